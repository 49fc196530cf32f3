/* With TEST_SRD=on, the context seems to have EFA's transport. cma stands in for that: it has no
 * connections and cannot end a key either, so UCX denies it a rendezvous for the same reason. */
#include "comm/transport/frame.h"
#include "pass.h"
#include "ucx/transports.h"
#include "ucx/worker.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static atomic_size_t read_directly, loans, returns, sealed_early;
static atomic_bool refuses_memory;

/* UCX's cma finds this before the C library's function of that name. */
ssize_t count_read(pid_t pid, const struct iovec *local, unsigned long local_count,
                   const struct iovec *remote, unsigned long remote_count,
                   unsigned long flags) __asm__("process_vm_readv");

ssize_t count_read(pid_t pid, const struct iovec *local, unsigned long local_count,
                   const struct iovec *remote, unsigned long remote_count, unsigned long flags)
{
    long bytes =
        syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
    read_directly += bytes > 0 ? (size_t)bytes : 0;
    return bytes;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
__typeof__(fy_context_resources) __real_fy_context_resources, __wrap_fy_context_resources;
__typeof__(fy_endpoint_send) __real_fy_endpoint_send, __wrap_fy_endpoint_send;
__typeof__(ucp_mem_map) __real_ucp_mem_map, __wrap_ucp_mem_map;
__typeof__(ucp_mem_unmap) __real_ucp_mem_unmap, __wrap_ucp_mem_unmap;

fy_resources_t __wrap_fy_context_resources(ucp_context_h context)
{
    fy_resources_t resources = __real_fy_context_resources(context);
    resources.transports |= test_env_is("TEST_SRD", "on") ? fy_transport_bit("srd") : 0;
    resources.transports |= test_env_is("TEST_RC", "on") ? fy_transport_bit("rc_") : 0;
    return resources;
}

fy_outcome_t __wrap_fy_endpoint_send(fy_endpoint_t *endpoint, const void *header,
                                     size_t header_bytes, const void *data, size_t bytes,
                                     unsigned flags, fy_completion_t *completion)
{
    const fy_frame_t *frame = header;
    sealed_early += (flags & FY_SEND_RENDEZVOUS) && (frame->flags & FY_FLAG_SEALED);
    return __real_fy_endpoint_send(endpoint, header, header_bytes, data, bytes, flags, completion);
}

ucs_status_t __wrap_ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params,
                                ucp_mem_h *memory)
{
    ucs_status_t result =
        refuses_memory ? UCS_ERR_IO_ERROR : __real_ucp_mem_map(context, params, memory);
    loans += result == UCS_OK;
    return result;
}

ucs_status_t __wrap_ucp_mem_unmap(ucp_context_h context, ucp_mem_h memory)
{
    returns++;
    return __real_ucp_mem_unmap(context, memory);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static const char *const memories[] = {"host", "device", NULL};

static void pass_and_count(size_t bytes)
{
    memory_t memory = job.variant ? MEMORY_DEVICE : MEMORY_HOST;
    read_directly = loans = returns = sealed_early = 0;
    test_barrier();
    pass((pass_t){.to = 1, .bytes = bytes, .from_memory = memory, .to_memory = memory});
}

TEST(the_receiver_reads_all_of_a_long_message_from_the_senders_memory, .ranks = {2},
     .variants = memories)
{
    static const size_t sizes[] = {64 * KIB, 64 * KIB + 1, 4 * MIB, 9 * MIB + 3};
    for (int i = 0; i < COUNT(sizes); i++) {
        pass_and_count(sizes[i]);
        EQUAL(read_directly, job.rank == 1 && i > 0 ? sizes[i] : 0);
        EQUAL(loans > 0, job.rank == 0 && i > 0);
        EQUAL(returns, loans);
        EQUAL(sealed_early, 0);
    }
}

TEST(memory_that_cannot_be_registered_is_copied, .ranks = {2}, .variants = memories)
{
    refuses_memory = true;
    pass_and_count(256 * KIB);
    refuses_memory = false;
    EQUAL(read_directly, 0);
}

TEST(beside_a_transport_with_connections_ucx_keeps_its_rules, .ranks = {2}, .flags = TEST_FRESH,
     .env = "TEST_RC=on")
{
    pass_and_count(4 * MIB);
    EQUAL(read_directly, 0);
    EQUAL(loans, 0);
}

TEST(a_stalled_receiver_gets_nothing_of_a_send_that_was_given_up, .ranks = {2},
     .variants = memories, .env = "FERRY_TIMEOUT=0.3", .flags = TEST_FRESH)
{
    buffer_t buffer = buffer_new(job.variant ? MEMORY_DEVICE : MEMORY_HOST, 256 * KIB);
    ferry_request_t request;
    pass_and_count(256 * KIB);
    loans = returns = 0;
    if (job.rank == 1) {
        test_await(0, 1);
        OK(ferry_irecv(job.comm, buffer.data, buffer.bytes, 0, 0, NO_STREAM, &request));
        test_signal(1);
        STATUS(ferry_wait(job.comm, request, job.patience_ms, NULL), FERRY_ERR_PEER);
    } else {
        flag_t hold = stream_hold(job.stream);
        OK(ferry_isend(job.comm, buffer.data, buffer.bytes, 1, 0, job.stream, &request));
        test_signal(0);
        test_await(1, 1);
        test_sleep_ms(50);
        test_kill(1, SIGSTOP);
        stream_release(hold);
        OK(ferry_enqueue_wait(job.comm, &request, 1, job.stream));
        stream_sync(job.stream);
        STATUS(ferry_comm_status(job.comm), FERRY_ERR_TIMEOUT);
        (void)test_comm_destroy();
        EQUAL(loans, 1);
        EQUAL(returns, 1);
        test_kill(1, SIGCONT);
    }
    test_barrier();
    if (job.comm)
        (void)test_comm_destroy();
}
