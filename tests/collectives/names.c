#include "names.h"

#include "harness.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

static char pretended[16];

/* Takes the place of the C library's, for Ferry too. */
int gethostname(char *name, size_t len)
{
    struct utsname real;
    uname(&real);
    snprintf(name, len, "%s", pretended[0] ? pretended : real.nodename);
    return 0;
}

void join_on_hosts(const char *layout)
{
    AT_MOST(job.size, strlen(layout));
    snprintf(pretended, sizeof pretended, "host-%c", layout[job.rank]);
    job.comm = test_comm_create();
    pretended[0] = '\0';
}
