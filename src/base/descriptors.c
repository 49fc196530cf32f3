#include "base/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static atomic_bool guarded;
static _Atomic ino_t programs_own[STDERR_FILENO + 1];

static bool is_free(int fd)
{
    return fcntl(fd, F_GETFD) < 0;
}

/* Numbers are given out from the bottom, so this seldom looks at more than `count`. */
ferry_status_t fy_descriptors_check(int count, const char *user)
{
    struct rlimit limit;
    int missing = count;
    fy_stdio_plug();
    if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur > INT_MAX)
        return FERRY_OK;
    for (int fd = (int)limit.rlim_cur - 1; fd >= 0 && missing > 0; fd--)
        missing -= is_free(fd);
    if (missing <= 0)
        return FERRY_OK;
    return fy_fail_errno(FERRY_ERR_NOMEM, EMFILE,
                         "%s needs %d spare descriptors, and this process has %d", user, count,
                         count - missing);
}

void fy_stdio_plug(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        int plug = is_free(fd) ? open("/", O_PATH | O_CLOEXEC) : -1;
        if (plug > STDERR_FILENO) /* another thread was quicker */
            close(plug);
    }
}

/* Zero for anything but a network socket. Only those come into being after the start. */
static ino_t connection_at(int fd)
{
    int family;
    socklen_t bytes = sizeof family;
    struct stat file;
    if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &bytes) || family == AF_UNIX ||
        fstat(fd, &file))
        return 0;
    return file.st_ino;
}

void fy_stdio_guard(void)
{
    fy_stdio_plug();
    for (int fd = STDOUT_FILENO; !guarded && fd <= STDERR_FILENO; fd++)
        programs_own[fd] = connection_at(fd);
    guarded = true;
}

bool fy_stdio_takes_text(int fd)
{
    if (!guarded)
        return true;
    fy_stdio_plug();
    ino_t connection = connection_at(fd);
    return !connection || connection == programs_own[fd];
}
