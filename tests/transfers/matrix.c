/* Every size, kind of memory and call form. The settings of a run choose the route. */
#include "pass.h"

#define LARGEST (16 * MIB + 4099)

static const size_t thresholds[] = {1,         16,  8000,    32 * KIB, 64 * KIB,
                                    256 * KIB, MIB, 2 * MIB, 4 * MIB};

static const char *const memory_pairs[] = {"device_to_device", "host_to_host", "device_to_host",
                                           "host_to_device", NULL};

static pass_t between_memories(int pair)
{
    return (pass_t){.to = 1,
                    .from_memory = pair % 2 == 0 ? MEMORY_DEVICE : MEMORY_HOST,
                    .to_memory = pair % 3 == 0 ? MEMORY_DEVICE : MEMORY_HOST};
}

/* Five ways to misalign the two buffers, against a host wait and a stream wait on each side. */
static void pass_in_both_orders(pass_t spec, int turn)
{
    static const size_t shifts[][2] = {{0, 0}, {1, 0}, {4, 12}, {3, 3}, {0, 7}};
    for (int order = 0; order < 2; order++) {
        int way = 2 * turn + order;
        spec.from_shift = shifts[way % COUNT(shifts)][0];
        spec.to_shift = shifts[way % COUNT(shifts)][1];
        spec.send_form = turn & 1 ? FORM_ENQUEUE : FORM_WAIT;
        spec.recv_form = turn & 2 ? FORM_WAIT : FORM_STREAM_WAIT;
        spec.receive_first = order;
        pass(spec);
    }
}

TEST(sizes_around_every_threshold, .ranks = {2}, .variants = memory_pairs)
{
    pass_t spec = between_memories(job.variant);
    pass_buffer(job.rank == 0 ? spec.from_memory : spec.to_memory, LARGEST);
    int turn = 0;
    for (int i = 0; i < COUNT(thresholds); i++)
        for (spec.bytes = thresholds[i] - 1; spec.bytes <= thresholds[i] + 1; spec.bytes++)
            pass_in_both_orders(spec, turn++);
    spec.bytes = LARGEST;
    pass_in_both_orders(spec, 1);
}

TEST(every_pair_of_call_forms, .ranks = {2}, .variants = memory_pairs)
{
    static const size_t sizes[] = {24, 70001, 0, 2 * MIB + 5, 8001};
    pass_t spec = between_memories(job.variant);
    pass_buffer(job.rank == 0 ? spec.from_memory : spec.to_memory, 2 * MIB + 5);
    for (int turn = 0; turn < 2 * FORMS * FORMS; turn++) {
        spec.send_form = (form_t)(turn / 2 % FORMS);
        spec.recv_form = (form_t)(turn / 2 / FORMS);
        spec.receive_first = turn % 2;
        spec.bytes = sizes[turn % COUNT(sizes)];
        pass(spec);
    }
}

TEST(every_pair_of_memory_kinds, .ranks = {2})
{
    static const size_t sizes[] = {300001, 13, 8001};
    int turn = 0;
    for (int from = 0; from < memory_kinds(); from++) {
        for (int to = 0; to < memory_kinds(); to++) {
            pass_t spec = {.from = turn % 2,
                           .to = 1 - turn % 2,
                           .from_memory = (memory_t)from,
                           .to_memory = (memory_t)to};
            for (int i = 0; i < COUNT(sizes); i++) {
                spec.bytes = sizes[i];
                pass_in_both_orders(spec, turn++);
            }
        }
    }
}

TEST(every_misalignment, .ranks = {2})
{
    pass_t spec = between_memories(0);
    pass_buffer(MEMORY_DEVICE, 4200);
    for (size_t turn = 0; turn < 64; turn++) {
        spec.from_shift = turn % 17;
        spec.to_shift = turn * 5 % 16;
        spec.bytes = turn % 2 ? turn : 4090 + turn;
        spec.send_form = turn % 3 ? FORM_WAIT : FORM_ENQUEUE;
        spec.recv_form = FORM_ENQUEUE;
        pass(spec);
    }
}

/* Small enough to run under compute-sanitizer. */
TEST(a_few_of_each_kind, .ranks = {2})
{
    pass_some(0, 1);
    for (int pair = 0; pair < 4; pair++) {
        pass_t spec = between_memories(pair);
        spec.bytes = 70001;
        pass_in_both_orders(spec, pair);
    }
}

static void all_to_all(buffer_t out, buffer_t in, bool on_stream, int round)
{
    ferry_request_t requests[2 * TEST_MAX_RANKS];
    int count = 0;
    for (int peer = 0; peer < job.size; peer++) {
        poison(buffer_at(in, peer), job.stream);
        fill(buffer_at(out, peer), payload(job.rank, round * job.size + peer), job.stream);
        requests[count++] = post_recv(buffer_at(in, peer), peer, round);
        requests[count++] = post_send(buffer_at(out, peer), peer, round);
    }
    if (on_stream)
        OK(ferry_enqueue_wait(job.comm, requests, (size_t)count, job.stream));
    else
        wait_all_ok(requests, count);
    for (int peer = 0; peer < job.size; peer++)
        expect(buffer_at(in, peer), in.bytes, payload(peer, round * job.size + job.rank),
               job.stream);
    settle();
    if (on_stream)
        wait_all_ok(requests, count);
}

TEST(everyone_sends_to_everyone, .ranks = {1, 2, 3, 4})
{
    static const size_t sizes[] = {40, 600001};
    for (int round = 0; round < 8; round += 2) {
        memory_t kind = round & 4 ? MEMORY_HOST : MEMORY_DEVICE;
        size_t bytes = sizes[round / 2 % 2];
        buffer_t out = buffer_array(kind, bytes, job.size);
        buffer_t in = buffer_array(kind, bytes, job.size);
        test_note("%zu bytes of %s memory", bytes, memory_name(kind));
        all_to_all(out, in, false, round);
        all_to_all(out, in, true, round + 1);
    }
}

/* The host enqueues every hop before it waits for any. */
TEST(a_chain_of_work_and_messages, .ranks = {2, 4}, .flags = TEST_SCALES)
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 20000);
    poison(buffer, job.stream);
    for (int lap = 0; lap < (job.full ? 5000 : 40); lap++) {
        test_note("lap %d", lap);
        for (int step = 0; step < 2; step++) {
            if ((step == 0) == (job.rank == 0)) {
                fill(buffer, payload(job.rank, lap), job.stream);
                OK(ferry_enqueue_send(job.comm, buffer.data, buffer.bytes, job.next, 0,
                                      job.stream));
            } else {
                OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, job.previous, 0,
                                      job.stream));
                expect(buffer, buffer.bytes, payload(job.previous, lap), job.stream);
            }
        }
        if (lap % 1000 == 999)
            settle();
    }
    settle();
    OK(ferry_flush(job.comm));
}
