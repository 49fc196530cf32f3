#include "environment.h"

#include "util.h"

#include <stdlib.h>
#include <string.h>

static struct {
    const char *name;
    char *before; /* NULL if it was not set */
} changes[32];
static int count;

void environment_override(const char *name, const char *value)
{
    const char *current = getenv(name);
    char *before = current ? strdup(current) : NULL;
    if (count == COUNT_OF(changes) || (current && !before) || setenv(name, value, 1) != 0)
        die("cannot set %s", name);
    changes[count].name = name;
    changes[count++].before = before;
}

void environment_default(const char *name, const char *value)
{
    if (!getenv(name))
        environment_override(name, value);
}

int environment_mark(void)
{
    return count;
}

void environment_restore(int mark)
{
    while (count > mark) {
        const char *name = changes[--count].name;
        char *before = changes[count].before;
        if ((before ? setenv(name, before, 1) : unsetenv(name)) != 0)
            die("cannot restore %s", name);
        free(before);
    }
}
