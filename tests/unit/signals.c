/* What kernels tell each other without their hosts, and the counters behind all waits. */
#include "../transfers/modes.h"
#include "comm/engine/engine.h"

static const char *const size_names[] = {"slot", "one_block", "many_blocks", NULL};
static const size_t sizes[] = {SHORT_MAX, 20 * KIB, MIB};

static bool start_polling(void)
{
    job.comm = comm_in_mode(FERRY_WAIT_POLL, 0);
    if (!polling_holds(job.comm, true))
        return false;
    await_slots(0, 1);
    await_slots(1, 0);
    return true;
}

static void hop(int from, buffer_t buffer, uint64_t seed)
{
    if (job.rank == from) {
        fill(buffer, seed, job.stream);
        OK(ferry_enqueue_send(job.comm, buffer.data, buffer.bytes, job.next, 0, job.stream));
        poison(buffer, job.stream);
    } else {
        poison(buffer, job.stream);
        OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, job.next, 0, job.stream));
        expect(buffer, buffer.bytes, seed, job.stream);
    }
}

static void map(buffer_t buffer)
{
    hop(0, buffer, 1);
    settle();
    OK(ferry_flush(job.comm));
}

/* Lets the hosts finish matching, and then stops both engines. Each connect is a round trip. */
static void freeze_hosts(void)
{
    for (int i = 0; i < 2; i++) {
        test_barrier();
        OK(ferry_connect(job.comm, &job.next, 1));
    }
    test_barrier();
    fy_lock(job.comm->core);
    test_barrier();
}

static void thaw_hosts(void)
{
    test_barrier();
    fy_unlock(job.comm->core);
    settle();
    OK(ferry_flush(job.comm));
}

TEST(a_matched_hop_needs_no_host, .ranks = {2}, .variants = size_names, .flags = TEST_NO_COMM)
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, sizes[job.variant]);
    if (!start_polling())
        return;
    map(buffer);
    flag_t hold = stream_hold(job.stream);
    hop(0, buffer, 2);
    flag_t behind = stream_mark(job.stream);
    freeze_hosts();
    stream_release(hold);
    await_mark(behind);
    thaw_hosts();
}

/* Rank 1 passes on what it has pulled. Only its host can tell whether that was good. */
TEST(a_send_behind_an_unverified_copy_waits_for_its_host, .ranks = {2}, .variants = size_names,
     .flags = TEST_NO_COMM)
{
    buffer_t pulled = buffer_new(MEMORY_DEVICE, 20 * KIB);
    buffer_t answer = buffer_new(MEMORY_DEVICE, sizes[job.variant]);
    if (!start_polling())
        return;
    map(pulled);
    hop(1, answer, 1);
    settle();
    flag_t hold = stream_hold(job.stream);
    hop(0, pulled, 2);
    flag_t between = stream_mark(job.stream);
    hop(1, answer, 3);
    flag_t behind = stream_mark(job.stream);
    freeze_hosts();
    stream_release(hold);
    await_mark(between);
    test_sleep_ms(100);
    bool released = job.rank == 0 && reached(behind);
    thaw_hosts();
    CHECK(!released);
}

static void set_counters(uint32_t value)
{
    fy_device_t *device;
    OK(fy_device_get(job.device, &device));
    pthread_mutex_lock(&device->slots.lock);
    for (int kind = 0; kind < FY_SLOT_KINDS; kind++) {
        FY_EACH (node, &device->slots.free[kind]) {
            fy_slot_t *slot = FY_OWNER(node, fy_slot_t, node);
            slot->issued = value;
            fy_slot_reset(slot);
        }
    }
    pthread_mutex_unlock(&device->slots.lock);
}

static void exchange(buffer_t out, buffer_t in, int round)
{
    ferry_op_t ops[] = {op_for(FERRY_OP_RECV, in, job.next, 1),
                        op_for(FERRY_OP_SEND, out, job.next, 1)};
    fill(out, payload(job.rank, round), job.stream);
    poison(in, job.stream);
    OK(ferry_enqueue_batch(job.comm, ops, 2, job.stream));
    expect(in, in.bytes, payload(job.next, round), job.stream);
}

static const char *const mode_names[] = {"park", "poll", NULL};

/* Each start puts the wrap at another step of a wait, for unsigned and for signed comparisons. */
TEST(counters_wrap_round, .ranks = {2}, .variants = mode_names, .flags = TEST_NO_COMM | TEST_FRESH)
{
    buffer_t buffers = buffer_array(MEMORY_DEVICE, MIB, 2);
    job.comm = comm_in_mode(job.variant ? FERRY_WAIT_POLL : FERRY_WAIT_PARK, 0);
    if (!polling_holds(job.comm, job.variant))
        return;
    await_slots(0, 1);
    await_slots(1, 0);
    for (int round = 0; round < 16 * COUNT(sizes); round++) {
        size_t bytes = sizes[round / 16];
        buffer_t first = buffer_view(buffers, 0, bytes);
        set_counters((round % 2 ? 0 : UINT32_C(1) << 31) - (uint32_t)round % 16 / 2 * FY_SEQ_STEP);
        hop(0, first, payload(0, round));
        hop(1, first, payload(1, round));
        exchange(first, buffer_view(buffer_at(buffers, 1), 0, bytes), round);
        settle();
        OK(ferry_flush(job.comm));
    }
}
