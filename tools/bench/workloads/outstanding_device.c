/* Calls of the device layer on the CPU device, which only the leader makes. */
#include "outstanding.h"

enum {
    BLOCK = 256
};

typedef void thing_fn(trial_t *trial, size_t i);

/* For the things that `each` has left. */
static void for_the_rest(trial_t *trial, thing_fn *call)
{
    for (size_t i = 0; trial->leader && i < trial->count; i++)
        if (i < trial->first || i >= trial->end)
            call(trial, i);
}

static void for_all(trial_t *trial, thing_fn *call)
{
    for (size_t i = 0; trial->leader && i < trial->count; i++)
        call(trial, i);
}

static void hold(trial_t *trial)
{
    if (trial->leader)
        trial_hold(trial);
}

/* ---- Events ---- */

static void create_event(trial_t *trial, size_t i)
{
    must(ferry_event_create(trial->cpu, 0, &trial->things[i].event));
}

static void destroy_event(trial_t *trial, size_t i)
{
    must(ferry_event_destroy(trial->things[i].event));
}

static void record_for_host(trial_t *trial, size_t i)
{
    must(ferry_event_record(trial->things[i].event, ferry_no_stream()));
}

static void record_on_stream(trial_t *trial, size_t i)
{
    must(ferry_event_record(trial->things[i].event, trial_stream(trial, i)));
}

static void query_event(trial_t *trial, size_t i)
{
    trial_expect(trial, ferry_event_wait(trial->things[i].event, 0), FERRY_PENDING);
}

static void finish_event(trial_t *trial, size_t i)
{
    must(ferry_event_finish(trial->things[i].event, FERRY_OK));
}

static void await_event(trial_t *trial, size_t i)
{
    must(ferry_stream_wait_event(trial_stream(trial, i), trial->things[i].event));
}

static void create_events(trial_t *trial)
{
    for_all(trial, create_event);
}

static void pile_host_events(trial_t *trial)
{
    hold(trial);
    create_events(trial);
    for_all(trial, record_for_host);
}

static void await_events(trial_t *trial)
{
    for_all(trial, await_event);
}

static void pile_awaited_events(trial_t *trial)
{
    pile_host_events(trial);
    await_events(trial);
}

static void hold_and_create_events(trial_t *trial)
{
    hold(trial);
    create_events(trial);
}

static void record_events(trial_t *trial)
{
    for_all(trial, record_on_stream);
}

static void pile_stream_events(trial_t *trial)
{
    hold_and_create_events(trial);
    record_events(trial);
}

static void destroy_events(trial_t *trial)
{
    for_all(trial, destroy_event);
}

static void destroy_other_events(trial_t *trial)
{
    for_the_rest(trial, destroy_event);
}

static void finish_and_destroy_events(trial_t *trial)
{
    for_the_rest(trial, finish_event);
    destroy_events(trial);
}

/* ---- The pool ---- */

static void take_block(trial_t *trial, size_t i)
{
    must(ferry_alloc_async(FERRY_MEMORY_DEVICE, BLOCK, trial->spare_stream,
                           &trial->things[i].block));
}

static void return_block(trial_t *trial, size_t i)
{
    must(ferry_free_async(trial->things[i].block, trial->spare_stream));
}

static void return_behind_work(trial_t *trial, size_t i)
{
    must(ferry_free_async(trial->things[i].block, trial_stream(trial, i)));
}

static void describe_block(trial_t *trial, size_t i)
{
    ferry_memory_info_t info;
    must(ferry_memory_info(trial->things[i].block, &info));
}

static void ask_usage(trial_t *trial, size_t i)
{
    size_t used;
    must(ferry_pool_usage(trial->cpu, FERRY_MEMORY_DEVICE, NULL, &used));
    trial->wrong |= used < i * BLOCK;
}

static void take_blocks(trial_t *trial)
{
    for_all(trial, take_block);
}

static void trim(trial_t *trial)
{
    trial_drain(trial);
    must(ferry_stream_synchronize(trial->spare_stream));
    must(ferry_pool_trim(trial->cpu, FERRY_MEMORY_DEVICE, 0));
}

static void return_blocks(trial_t *trial)
{
    for_all(trial, return_block);
}

static void clear_blocks(trial_t *trial)
{
    return_blocks(trial);
    trim(trial);
}

static void clear_other_blocks(trial_t *trial)
{
    for_the_rest(trial, return_block);
    trim(trial);
}

static void pile_free_blocks(trial_t *trial)
{
    take_blocks(trial);
    return_blocks(trial);
}

/* No other stream may have these yet. */
static void pile_busy_blocks(trial_t *trial)
{
    hold(trial);
    take_blocks(trial);
    for_all(trial, return_behind_work);
}

static void clear_new_blocks(trial_t *trial)
{
    for (size_t i = trial->first; i < trial->end; i++)
        return_block(trial, i);
    trim(trial);
}

/* ---- Allocations and pins ---- */

static void allocate_one(trial_t *trial, size_t i)
{
    must(ferry_alloc(trial->cpu, FERRY_MEMORY_PINNED, BLOCK, &trial->things[i].block));
}

static void free_one(trial_t *trial, size_t i)
{
    must(ferry_free(trial->things[i].block));
}

static void allocate_all(trial_t *trial)
{
    for_all(trial, allocate_one);
}

static void free_all(trial_t *trial)
{
    for_all(trial, free_one);
}

static void pin_one(trial_t *trial, size_t i)
{
    must(ferry_pin(trial->cpu, &trial->words[i], sizeof *trial->words));
}

static void unpin_one(trial_t *trial, size_t i)
{
    must(ferry_unpin(&trial->words[i], sizeof *trial->words));
}

static void pin_all(trial_t *trial)
{
    for_all(trial, pin_one);
}

static void unpin_all(trial_t *trial)
{
    for_all(trial, unpin_one);
}

/* ---- Work on streams ---- */

static void count_up(void *word)
{
    ++*(uint64_t *)word;
}

static void queue_task(trial_t *trial, size_t i)
{
    must(ferry_stream_call(trial_stream(trial, i), count_up, &trial->words[i]));
}

static void queue_copy(trial_t *trial, size_t i)
{
    static const uint64_t one = 1;
    must(ferry_copy(&trial->words[i], &one, sizeof one, trial_stream(trial, i)));
}

static void queue_tasks(trial_t *trial)
{
    for_all(trial, queue_task);
}

static void queue_copies(trial_t *trial)
{
    for_all(trial, queue_copy);
}

static void expect_one(trial_t *trial, size_t i)
{
    trial->wrong |= trial->words[i] != 1;
}

static void check_work(trial_t *trial)
{
    trial_drain(trial);
    for_all(trial, expect_one);
}

static void start_copy(trial_t *trial, size_t i)
{
    static const uint64_t one = 1;
    must(ferry_transferer_copy(trial->transferer, &trial->words[i], &one, sizeof one,
                               ferry_no_stream(), &trial->things[i].ticket));
}

static void start_copies(trial_t *trial)
{
    if (trial->leader)
        must(ferry_transferer_create(trial->cpu, &trial->transferer));
    for_all(trial, start_copy);
}

static void await_copy(trial_t *trial, size_t i)
{
    must(ferry_transferer_wait(trial->transferer, trial->things[i].ticket, FERRY_FOREVER));
}

static void end_copies(trial_t *trial)
{
    if (trial->leader)
        must(ferry_transferer_destroy(trial->transferer));
    for_all(trial, expect_one);
}

const outstanding_case_t device_cases[] = {
    {"events/create", .all = create_events, .clear = destroy_events},
    {"events/record", hold_and_create_events, .all = record_events, .clear = destroy_events},
    {"events/wait", pile_stream_events, .each = query_event, .clear = destroy_events},
    {"events/stream_wait_event", pile_host_events, .all = await_events,
     .clear = finish_and_destroy_events},
    {"events/finish", pile_awaited_events, .each = finish_event,
     .clear = finish_and_destroy_events},
    {"events/destroy", pile_stream_events, .each = destroy_event, .clear = destroy_other_events},

    {"pool/alloc_async", .all = take_blocks, .clear = clear_blocks},
    {"pool/alloc_async-busy", pile_busy_blocks, .each = take_block, .clear = clear_new_blocks},
    {"pool/free_async", take_blocks, .each = return_block, .clear = clear_other_blocks},
    {"pool/memory_info", take_blocks, .each = describe_block, .clear = clear_blocks},
    {"pool/usage", take_blocks, .each = ask_usage, .clear = clear_blocks},
    {"pool/trim", pile_free_blocks, .all = trim},

    {"memory/alloc", .all = allocate_all, .clear = free_all},
    {"memory/free", allocate_all, .all = free_all},
    {"memory/memory_info", allocate_all, .each = describe_block, .clear = free_all},
    {"memory/send-recv", allocate_all, .each = trial_send_to_self, .clear = free_all},
    {"memory/pin", .all = pin_all, .clear = unpin_all},
    {"memory/unpin", pin_all, .all = unpin_all},

    {"tasks/stream_call", hold, .all = queue_tasks, .clear = check_work},
    {"tasks/copy", hold, .all = queue_copies, .clear = check_work},
    {"tickets/transferer_copy", .all = start_copies, .clear = end_copies},
    {"tickets/transferer_wait", start_copies, .each = await_copy, .clear = end_copies},
    {"tickets/transferer_destroy", start_copies, .all = end_copies},
    {0},
};
