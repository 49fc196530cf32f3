#include "environment.h"

#include "util.h"

#include <stdlib.h>

static const char *names[32];
static int count;

void environment_default(const char *name, const char *value)
{
    if (getenv(name))
        return;
    if (count == COUNT_OF(names) || setenv(name, value, 0) != 0)
        die("cannot set %s", name);
    names[count++] = name;
}

int environment_mark(void)
{
    return count;
}

void environment_restore(int mark)
{
    while (count > mark)
        unsetenv(names[--count]);
}
