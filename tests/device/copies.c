/* ferry_copy and the transferer. */
#include "backend.h"
#include "support.h"

static void copy_and_check(buffer_t to, buffer_t from, uint64_t seed)
{
    fill(from, seed, job.stream);
    poison(to, job.stream);
    OK(ferry_copy(to.data, from.data, from.bytes, job.stream));
    poison(from, job.stream);
    expect(to, to.bytes, seed, job.stream);
    settle();
}

TEST(every_direction_keeps_stream_order, ALONE)
{
    static const size_t sizes[] = {1, 70001, 512 * KIB + 1, 3 * MIB + 5};
    buffer_t sources[MEMORY_KINDS] = {0}, targets[MEMORY_KINDS] = {0};
    int kinds = memory_kinds();
    for (int kind = 0; kind < kinds; kind++) {
        sources[kind] = buffer_new(kind, 3 * MIB + 64);
        targets[kind] = buffer_new(kind, 3 * MIB + 64);
    }
    for (int turn = 0; turn < kinds * kinds * COUNT(sizes); turn++) {
        int from = turn % kinds, to = turn / kinds % kinds;
        size_t bytes = sizes[turn / kinds / kinds];
        test_note("%zu bytes from %s to %s", bytes, memory_name(from), memory_name(to));
        copy_and_check(buffer_view(targets[to], 3, bytes), buffer_view(sources[from], 1, bytes),
                       payload(0, turn));
    }
}

TEST(pageable_copies_do_not_hold_the_caller, ALONE)
{
    static const size_t sizes[] = {100, 20 * MIB + 7};
    for (int i = 0; i < COUNT(sizes); i++) {
        buffer_t from = buffer_new(MEMORY_HOST, sizes[i]), to = buffer_new(MEMORY_HOST, sizes[i]);
        buffer_t there = buffer_new(MEMORY_DEVICE, sizes[i]);
        test_note("%zu bytes", sizes[i]);
        poison(from, NO_STREAM);
        poison(to, NO_STREAM);
        ferry_event_t park = stream_park(job.stream);
        OK(ferry_copy(there.data, from.data, sizes[i], job.stream));
        OK(ferry_copy(to.data, there.data, sizes[i], job.stream));
        CHECK(is_held(job.stream));
        picture_t payload_now = {from.data, sizes[i], 0, sizes[i], 7};
        paint_task(picture_task_new(payload_now, NULL));
        stream_unpark(park);
        stream_sync(job.stream);
        expect(to, sizes[i], 7, NO_STREAM);
    }
}

TEST(bad_ranges_are_refused, ALONE)
{
    char bytes[64];
    void *memory = NULL;
    OK(ferry_alloc(job.device, FERRY_MEMORY_DEVICE, 32, &memory));
    REFUSED(ferry_copy(memory, bytes, 33, job.stream), "`to` ends after 32 bytes");
    REFUSED(ferry_copy(bytes, (char *)memory + 2, 31, job.stream), "`from` ends after 30 bytes");
    REFUSED(ferry_copy(bytes, bytes + 8, 9, job.stream), "overlap");
    REFUSED(ferry_copy(bytes, memory, SIZE_MAX, job.stream), "address space");
    REFUSED(ferry_copy(bytes, memory, 1, NO_STREAM), "needs one");
    OK(ferry_free(memory));
}

TEST(tickets_are_waited_for_in_any_order_and_once, ALONE)
{
    enum {
        COPIES = 4
    };
    buffer_t from[COPIES], to[COPIES];
    ferry_ticket_t tickets[COPIES];
    ferry_transferer_t *transferer = NULL, *other = NULL;
    OK(ferry_transferer_create(job.device, &transferer));
    OK(ferry_transferer_create(job.device, &other));
    for (int i = 0; i < COPIES; i++) {
        poison(from[i] = buffer_new(i % 2 ? MEMORY_HOST : MEMORY_PINNED, MIB), NO_STREAM);
        poison(to[i] = buffer_new(MEMORY_DEVICE, MIB), NO_STREAM);
    }
    ferry_event_t park = stream_park(job.stream);
    for (int i = 0; i < COPIES; i++) {
        fill(from[i], payload(0, i), job.stream);
        OK(ferry_transferer_copy(transferer, to[i].data, from[i].data, MIB, job.stream,
                                 &tickets[i]));
    }
    STATUS(ferry_transferer_wait(transferer, tickets[0], 0), FERRY_PENDING);
    STATUS(ferry_transferer_wait(transferer, tickets[1], 5), FERRY_PENDING);
    REFUSED(ferry_transferer_wait(other, tickets[0], 0), "unknown");
    stream_unpark(park);

    for (int i = COPIES - 1; i > 0; i--) {
        OK(ferry_transferer_wait(transferer, tickets[i], job.patience_ms));
        expect(to[i], MIB, payload(0, i), NO_STREAM);
        REFUSED(ferry_transferer_wait(transferer, tickets[i], 0), "used already");
    }
    REFUSED(ferry_transferer_copy(other, NULL, from[0].data, 1, NO_STREAM, tickets), "NULL");
    OK(ferry_transferer_destroy(other));
    OK(ferry_transferer_destroy(transferer));
    expect(to[0], MIB, payload(0, 0), NO_STREAM);
}
