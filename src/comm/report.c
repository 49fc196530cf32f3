#include "comm/report.h"

#include "comm/comm.h"
#include "comm/match.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    DUMP_ITEMS = 1000,
    SOCKET_ITEMS = 100,
    SOCKET_BYTES = 128 << 10
};

static void add_tag(fy_text_t *text, int64_t tag)
{
    if (tag >= 0)
        fy_text_add(text, "tag %" PRId64, tag);
    else
        fy_text_add(text, tag == FERRY_ANY_TAG ? "any tag" : "a message of Ferry's own");
}

static void add_address(fy_text_t *text, bool sends, int peer, int64_t tag, size_t bytes)
{
    add_tag(text, tag);
    if (peer == FERRY_ANY_PEER)
        fy_text_add(text, " from any rank (%zu bytes)", bytes);
    else
        fy_text_add(text, " %s rank %d (%zu bytes)", sends ? "to" : "from", peer, bytes);
}

static void add_transfer(fy_text_t *text, bool sends, int peer, int64_t tag, size_t bytes)
{
    fy_text_add(text, sends ? "the send of " : "the receive of ");
    add_address(text, sends, peer, tag, bytes);
    fy_text_add(text, " failed: ");
}

void fy_report_failure(const fy_op_t *op, fy_text_t *text)
{
    add_transfer(text, op->plan.sends, op->peer, op->tag, op->plan.bytes);
    if (op->why)
        fy_text_add(text, "%s", op->why);
    else if (op->status == FERRY_ERR_SIZE && op->tag <= FY_SIGNATURE_TAGS &&
             op->tag != op->plan.tag)
        fy_text_add(
            text,
            "it has called another collective, or with another size, type, reduction or root");
    else if (op->status == FERRY_ERR_SIZE)
        fy_text_add(text, "the message has %zu bytes, and the receive takes %s %zu bytes",
                    op->length, op->plan.exact ? "exactly" : "at most", op->plan.bytes);
    else
        fy_text_add(text, "%s", ferry_status_string(op->status));
}

ferry_status_t fy_report_error(const fy_op_t *op)
{
    char line[FY_ERROR_MAX];
    fy_text_t text = fy_text(line, sizeof line);
    fy_report_failure(op, &text);
    if (op->comm && op->comm->status == op->status)
        op->comm->status_seen = true;
    return fy_fail(op->status, "%s", line);
}

ferry_status_t fy_report_refusal(const fy_plan_t *plan, ferry_status_t status, const char *why)
{
    char line[FY_ERROR_MAX];
    fy_text_t text = fy_text(line, sizeof line);
    add_transfer(&text, plan->sends, plan->peer, plan->tag, plan->bytes);
    return fy_fail(status, "%s%s", line, why);
}

static const char *state_of(const fy_op_t *op)
{
    if (op->owner == FY_OWNED_BY_CLAIM)
        return "claimed, and neither posted nor discarded";
    if (!op->ready)
        return "its stream has not reached the post";
    if (!op->matched)
        return op->plan.sends ? "no receive has taken it" : "nothing has been sent to match";
    if (!op->plan.sends && op->by_ipc && op->message && !op->message->ready)
        return "matched, but the sender's stream has not reached its post";
    return "matched, and not yet moved";
}

static void add_op(fy_text_t *text, const fy_op_t *op)
{
    fy_text_add(text, op->plan.sends ? "\n  sending " : "\n  waiting for ");
    add_address(text, op->plan.sends, op->peer, op->tag, op->plan.bytes);
    fy_text_add(text, ": %s", state_of(op));
}

static void add_ops(fy_text_t *text, const ferry_comm_t *comm, const fy_op_t *first, size_t most)
{
    size_t count = 0;
    if (first) {
        add_op(text, first);
        count++;
    }
    FY_EACH (node, &comm->ops) {
        const fy_op_t *op = FY_OWNER(node, fy_op_t, node);
        if (op != first && count++ < most)
            add_op(text, op);
    }
    if (count > most)
        fy_text_add(text, "\n  and %zu more transfers", count - most);
    if (!count)
        fy_text_add(text, "\n  no transfer is pending");
}

static void add_messages(fy_text_t *text, const ferry_comm_t *comm, size_t most)
{
    size_t count = 0;
    FY_EACH (node, &comm->arrivals) {
        const fy_message_t *message = FY_OWNER(node, fy_message_t, node);
        if (count++ >= most)
            continue;
        fy_text_add(text, "\n  rank %d has sent ", message->peer);
        add_tag(text, message->tag);
        fy_text_add(text, " (%zu bytes), which no receive has matched", message->bytes);
    }
    if (count > most)
        fy_text_add(text, "\n  and %zu more unmatched messages", count - most);
}

void fy_report_comm(const ferry_comm_t *comm, const fy_op_t *first, size_t most, fy_text_t *text)
{
    fy_text_add(text, "On rank %d of %d:", comm->rank, comm->size);
    add_ops(text, comm, first, most);
    add_messages(text, comm, most);
}

static void dump(const ferry_comm_t *comm, size_t most, fy_text_t *text)
{
    fy_report_comm(comm, NULL, most, text);
    size_t lost = 0;
    for (int peer = 0; peer < comm->size; peer++) {
        if (comm->members[peer].status != FERRY_OK && lost++ < most)
            fy_text_add(text, "\n  rank %d is lost: %s", peer, comm->members[peer].why);
    }
    if (comm->why)
        fy_text_add(text, "\n  the communicator has failed: %s", comm->why);
    fy_text_add(text, "\n");
}

size_t ferry_comm_dump(ferry_comm_t *comm, char *text, size_t capacity)
{
    fy_text_t out = fy_text(text, capacity);
    if (!comm)
        return 0;
    fy_lock(comm->engine);
    dump(comm, DUMP_ITEMS, &out);
    fy_unlock(comm->engine);
    return out.length;
}

size_t ferry_describe(char *text, size_t capacity)
{
    fy_text_t out = fy_text(text, capacity);
    fy_settings_t settings;
    fy_text_add(&out, "Ferry %d.%d.%d\n", FERRY_VERSION_MAJOR, FERRY_VERSION_MINOR,
                FERRY_VERSION_PATCH);
    if (fy_settings_read(&settings) != FERRY_OK)
        fy_text_add(&out, "A setting is refused: %s\n", ferry_last_error());
    fy_ucx_describe(&out);
    fy_gpus_describe(&out);
    fy_bootstrap_describe(&settings, &out);
    fy_text_add(&out, "Settings:\n");
    fy_settings_describe(&settings, &out);
    return out.length;
}

/* The socket is abstract, so it leaves no file. Failing to make it costs only the dump. */
void fy_report_listen(fy_engine_t *engine)
{
    static atomic_uint engines;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!engine->settings.dump_socket)
        return;
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "ferry.%d.%u",
                          engine->pid, engines++);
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

void fy_report_serve(fy_engine_t *engine)
{
    int client = engine->dump_socket < 0
                     ? -1
                     : accept4(engine->dump_socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (client < 0)
        return;
    char *lines = is_entitled(client) ? malloc(SOCKET_BYTES) : NULL;
    if (lines) {
        fy_text_t text = fy_text(lines, SOCKET_BYTES);
        FY_EACH (node, &engine->comms)
            dump(FY_OWNER(node, ferry_comm_t, node), SOCKET_ITEMS, &text);
        send(client, lines, FY_MIN(text.length, SOCKET_BYTES - 1), MSG_NOSIGNAL);
    }
    free(lines);
    close(client);
}
