/* A process that uses Ferry listens on abstract Unix sockets named ferry.PID.N, and writes its
 * state to whoever connects. */
#include "info.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    TIMEOUT_SECONDS = 5,
    LISTENING = 1 << 16 /* in the flags of /proc/net/unix */
};

/* Returns the socket's name, in `line`, if it is one of the process's listeners. */
static const char *listener_in(char *line, int pid)
{
    char prefix[32];
    unsigned flags = 0;
    int start = 0, length = snprintf(prefix, sizeof prefix, "@ferry.%d.", pid);
    line[strcspn(line, "\n")] = '\0';
    if (sscanf(line, "%*s %*s %*s %x %*s %*s %*s %n", &flags, &start) != 1 || !(flags & LISTENING))
        return NULL;
    const char *name = line + start;
    if (strncmp(name, prefix, (size_t)length) != 0)
        return NULL;
    const char *number = name + length;
    return *number && !number[strspn(number, "0123456789")] ? name + 1 : NULL;
}

static int copy_to_stdout(int descriptor, const char *name)
{
    char text[4096];
    bool any = false;
    for (ssize_t length; (length = read(descriptor, text, sizeof text)) != 0; any = true) {
        if (length < 0 && errno == EAGAIN)
            return complain("%s gave no answer in %d s; is the process stopped?", name,
                            TIMEOUT_SECONDS);
        if (length < 0)
            return complain("cannot read from %s: %s", name, strerror(errno));
        fwrite(text, 1, (size_t)length, stdout);
    }
    return any ? EXIT_SUCCESS : complain("%s said nothing; does another user own it?", name);
}

static int print_one(const char *name)
{
    struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strnlen(name, sizeof address.sun_path - 1);
    memcpy(address.sun_path + 1, name, length);
    length += offsetof(struct sockaddr_un, sun_path) + 1;

    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return complain("cannot make a socket: %s", strerror(errno));
    bool connected =
        setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
        setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0 &&
        connect(descriptor, (struct sockaddr *)&address, (socklen_t)length) == 0;
    int status = connected ? copy_to_stdout(descriptor, name)
                           : complain("cannot connect to %s: %s", name, strerror(errno));
    close(descriptor);
    return status;
}

/* Copies the names of the process's listeners to `names`, one a line. All are found before the
 * first is used, because each connection changes the kernel's list. */
static bool find_listeners(int pid, FILE *names)
{
    char line[512];
    FILE *list = fopen("/proc/net/unix", "r");
    if (!list)
        return false;
    while (fgets(line, sizeof line, list)) {
        const char *name = listener_in(line, pid);
        if (name)
            fprintf(names, "%s\n", name);
    }
    fclose(list);
    return true;
}

static int explain_absence(int pid)
{
    if (kill(pid, 0) != 0 && errno == ESRCH)
        return complain("there is no process %d", pid);
    return complain("process %d has no Ferry communicator, has FERRY_DUMP_SOCKET=off, or is in "
                    "another network namespace",
                    pid);
}

int print_dump(int pid)
{
    char *names = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&names, &length);
    if (!stream)
        return complain("out of memory");
    bool listed = find_listeners(pid, stream);
    fclose(stream);

    int status = EXIT_SUCCESS;
    if (!listed)
        status = complain("cannot read /proc/net/unix");
    else if (length == 0)
        status = explain_absence(pid);
    for (char *rest = names, *name; (name = strsep(&rest, "\n")) && *name;)
        status |= print_one(name);
    free(names);
    return status;
}
