/* A transfer that leaves the IPC route while that route's frames are still on their way. */
#include "comm/route/ipc_frame.h"
#include "comm/transport/channel.h"
#include "pass.h"

#define TAG 3

enum {
    FELL_BACK,
    READY_SENT
};

static atomic_bool crossing;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
__typeof__(fy_link_send) __real_fy_link_send, __wrap_fy_link_send;

/* Keeps the receiver's CTS back until the sender has said that it is ready. */
bool __wrap_fy_link_send(fy_link_t *link, fy_frame_t *frame, const void *payload, size_t bytes,
                         uint64_t notify)
{
    if (crossing && frame->type == FY_FRAME_CTS) {
        test_signal(FELL_BACK);
        test_await(READY_SENT, 1);
    }
    bool sent = __real_fy_link_send(link, frame, payload, bytes, notify);
    if (crossing && frame->type == FY_FRAME_TO_RECEIVER && frame->subtype == FY_IPC_READY)
        test_signal(READY_SENT);
    return sent;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static const char *const memories[] = {"host", "device", NULL};

TEST(a_late_ready_does_not_disturb_the_rendezvous, .ranks = {2}, .variants = memories,
     .env = "FERRY_IPC=no-map", .flags = TEST_FRESH)
{
    buffer_t buffer = buffer_new(job.rank && !job.variant ? MEMORY_HOST : MEMORY_DEVICE, 300 * KIB);
    crossing = true;
    if (job.rank == 0) {
        flag_t hold = stream_hold(job.stream);
        fill(buffer, payload(0, 0), job.stream);
        OK(ferry_enqueue_send(job.comm, buffer.data, buffer.bytes, 1, TAG, job.stream));
        test_await(FELL_BACK, 1);
        stream_release(hold);
        OK(ferry_flush(job.comm));
    } else {
        poison(buffer, job.stream);
        EQUAL(wait_ok(post_recv(buffer, 0, TAG)).route, FERRY_ROUTE_STAGED);
        expect(buffer, buffer.bytes, payload(0, 0), job.stream);
    }
    settle();
    EQUAL(test_signals(READY_SENT), 1);
}
