#include "comm/engine/dump.h"

#include "comm/request/report.h"
#include "comm/request/wait_mode.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    SOCKET_ITEMS = 100,
    SOCKET_BYTES = 128 << 10
};

/* The socket is abstract, so it leaves no file. */
void fy_dump_listen(fy_engine_t *engine)
{
    static atomic_uint engines;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!engine->core.settings.dump_socket)
        return;
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "ferry.%d.%u",
                          (int)getpid(), engines++);
    socklen_t bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return;
    if (bind(listener, (struct sockaddr *)&address, bytes) || listen(listener, 4))
        close(listener);
    else
        engine->dump_socket = listener;
}

static bool is_entitled(int client)
{
    struct ucred who;
    socklen_t bytes = sizeof who;
    return !getsockopt(client, SOL_SOCKET, SO_PEERCRED, &who, &bytes) &&
           (who.uid == geteuid() || who.uid == 0);
}

void fy_dump_serve(fy_engine_t *engine)
{
    int client = engine->dump_socket < 0
                     ? -1
                     : accept4(engine->dump_socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (client < 0)
        return;
    char *lines = is_entitled(client) ? malloc(SOCKET_BYTES) : NULL;
    if (lines) {
        fy_text_t text = fy_text(lines, SOCKET_BYTES);
        FY_EACH (node, &engine->requests.comms) {
            const ferry_comm_t *comm = FY_OWNER(node, ferry_comm_t, node);
            fy_report_dump(comm, SOCKET_ITEMS, &text);
            fy_wait_mode_describe(comm, &text);
        }
        send(client, lines, FY_MIN(text.length, SOCKET_BYTES - 1), MSG_NOSIGNAL);
    }
    free(lines);
    close(client);
}
