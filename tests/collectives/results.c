/* What the collectives deliver. */
#include "trial.h"

#include <string.h>

/* In elements of 8 bytes, this is past the size at which every collective changes algorithm. */
#define LARGE (256 * KIB / 8 / (size_t)job.size + 8195)

static void try_every_collective(site_t *site, size_t count)
{
    int size = ferry_size(site->comm);
    for (collective_t collective = 0; collective < BARRIER; collective++) {
        for (unsigned flags = 0; flags <= IN_PLACE; flags++) {
            int root = call_has_root(collective) ? (int)(site->seed / 1000 % (unsigned)size) : 0;
            trial(site, (call_t){collective, count, FERRY_INT64, FERRY_SUM, root}, flags);
        }
    }
}

TEST(every_collective, .ranks = {1, 2, 3}, .variants = sites)
{
    site_t site = site_open(LARGE * 8 * (size_t)job.size);
    size_t counts[] = {0, 1, 1001, LARGE};
    for (int i = 0; i < COUNT(counts); i++)
        try_every_collective(&site, counts[i]);
}

/* From 9 ranks on, the logarithmic algorithms take several steps. */
TEST(many_ranks, .ranks = {8, 9, 16}, .flags = TEST_CPU, .seconds = 60)
{
    site_t host = site_of(MEMORY_HOST, NO_STREAM, LARGE * 8 * (size_t)job.size);
    site_t device = site_of(MEMORY_DEVICE, job.stream, LARGE * 8 * (size_t)job.size);
    try_every_collective(&host, 0);
    try_every_collective(&host, 3);
    try_every_collective(job.size == 9 ? &device : &host, 33);
    if (job.size == 9)
        try_every_collective(&host, LARGE);
}

TEST(every_root, .ranks = {3, 10}, .flags = TEST_CPU, .seconds = 60)
{
    site_t site = site_of(MEMORY_HOST, NO_STREAM, 100 * KIB);
    for (int root = 0; root < job.size; root++) {
        for (collective_t collective = 0; collective < BARRIER; collective++) {
            if (call_has_root(collective))
                trial(&site, (call_t){collective, 5, FERRY_INT32, FERRY_MAX, root}, 0);
        }
        trial(&site, (call_t){BROADCAST, 64 * KIB + 1, FERRY_UINT8, FERRY_SUM, root}, 0);
    }
}

/* The model adds in rank order, so this also shows that every run gives the same bits. */
TEST(every_type_and_reduction, .ranks = {3}, .seconds = 60)
{
    site_t site = site_of(MEMORY_DEVICE, job.stream, 256 * KIB);
    for (ferry_type_t type = 0; type < (int)TYPES; type++) {
        EQUAL(ferry_type_size(type), model_size(type));
        for (ferry_reduction_t reduction = 0; reduction < (int)REDUCTIONS; reduction++) {
            size_t large = 90 * KIB / model_size(type) + 3;
            if (!model_has(type, reduction))
                continue;
            trial(&site, (call_t){ALL_REDUCE, 1003, type, reduction, 0}, MISALIGNED);
            trial(&site, (call_t){ALL_REDUCE, large, type, reduction, 0}, IN_PLACE);
        }
    }
}

/* The first rounds find no slots, and the later ones do if they fit. */
TEST(at_the_limit_of_a_slot, .ranks = {2, 4})
{
    site_t site = site_of(MEMORY_DEVICE, job.stream, 64 * KIB);
    for (unsigned round = 0; round < 12; round++) {
        size_t count = 32 * KIB / sizeof(float) + round % 3 - 1;
        trial(&site, (call_t){ALL_REDUCE, count, FERRY_FLOAT32, FERRY_SUM, 0},
              round % 2 ? IN_PLACE : 0);
    }
}

TEST(odd_sizes_and_addresses, .ranks = {2, 3})
{
    site_t site = site_of(MEMORY_DEVICE, job.stream, MIB);
    for (collective_t collective = 0; collective < BARRIER; collective++) {
        trial(&site, (call_t){collective, 7, FERRY_INT8, FERRY_MIN, 1}, MISALIGNED);
        trial(&site, (call_t){collective, 70001, FERRY_BFLOAT16, FERRY_AVERAGE, 1}, MISALIGNED);
    }
}

/* More elements than a launch has threads, and several chunks on the staged route. */
TEST(megabytes, .ranks = {2}, .seconds = 60)
{
    size_t count = (job.cuda ? 40 : 6) * MIB / 8 + 1;
    site_t site = site_of(MEMORY_DEVICE, job.stream, count * 8);
    trial(&site, (call_t){ALL_REDUCE, count, FERRY_UINT64, FERRY_SUM, 0}, IN_PLACE);
    trial(&site, (call_t){ALL_REDUCE, count / 4, FERRY_UINT64, FERRY_SUM, 0}, MISALIGNED);
}

TEST(ranks_may_differ_in_memory_and_in_who_waits, .ranks = {3})
{
    for (int turn = 0; turn < memory_kinds(); turn++) {
        memory_t memory = (memory_t)((turn + job.rank) % memory_kinds());
        bool streams = on_device(memory) && (turn + job.rank / 2) % 2;
        site_t site = site_of(memory, streams ? job.stream : NO_STREAM, 200 * KIB);
        trial(&site, (call_t){ALL_REDUCE, 1000, FERRY_FLOAT16, FERRY_PRODUCT, 0}, 0);
        trial(&site, (call_t){ALL_REDUCE, 40000, FERRY_FLOAT32, FERRY_SUM, 0}, IN_PLACE);
    }
}

static size_t uneven(int from, int to, size_t unit)
{
    return (size_t)((3 * from + 2 * to + 1) % 4) * unit;
}

/* With offsets, the blocks lie in reverse order and have gaps between them. */
static size_t lay_out(const size_t *sizes, size_t *offsets, bool given)
{
    size_t end = 0;
    for (int i = 0; i < job.size; i++) {
        int rank = given ? job.size - 1 - i : i;
        offsets[rank] = end + (given ? 3 : 0);
        end = offsets[rank] + sizes[rank];
    }
    return end;
}

static void try_uneven(const site_t *site, size_t unit, bool offsets, bool in_place)
{
    size_t out[TEST_MAX_RANKS] = {0}, out_at[TEST_MAX_RANKS] = {0};
    size_t in[TEST_MAX_RANKS] = {0}, in_at[TEST_MAX_RANKS] = {0};
    for (int peer = 0; peer < job.size; peer++) {
        out[peer] = uneven(job.rank, peer, unit);
        in[peer] = uneven(peer, job.rank, unit);
    }
    size_t send = GUARD, send_bytes = lay_out(out, out_at, offsets);
    size_t recv = in_place ? send : send + send_bytes;
    size_t bytes = send + send_bytes + lay_out(in, in_at, offsets) + GUARD;
    test_note("unit %zu, offsets %d, in place %d", unit, offsets, in_place);
    memset(site->image, 0x5a, bytes);
    for (int peer = 0; peer < job.size; peer++)
        model_input(site->image + send + out_at[peer], FERRY_UINT8, 100 * (uint64_t)peer, job.rank,
                    0, out[peer]);
    memcpy(site->expected, site->image, bytes);
    for (int peer = 0; peer < job.size; peer++)
        model_input(site->expected + recv + in_at[peer], FERRY_UINT8, 100 * (uint64_t)job.rank,
                    peer, 0, in[peer]);
    site_load(site, bytes);
    OK(ferry_all_to_all_v(job.comm, site->arena.data + send, out, offsets ? out_at : NULL,
                          site->arena.data + recv, in, offsets ? in_at : NULL, site->stream));
    site_compare(site, bytes);
}

TEST(uneven_blocks, .ranks = {1, 3}, .variants = sites)
{
    static const size_t units[] = {0, 1, 33333};
    site_t site = site_open(400 * KIB);
    for (int i = 0; i < 4 * COUNT(units); i++)
        try_uneven(&site, units[i / 4], i & 1, i & 2);
}

/* A root of -1 stands for the all-gather. */
static void try_uneven_gather(const site_t *site, size_t unit, int root, bool offsets,
                              bool in_place)
{
    size_t sizes[TEST_MAX_RANKS] = {0}, at[TEST_MAX_RANKS] = {0};
    bool receives = root < 0 || root == job.rank;
    for (int peer = 0; peer < job.size; peer++)
        sizes[peer] = uneven(peer, 0, unit);
    size_t mine = sizes[job.rank], recv = GUARD + mine;
    size_t bytes = recv + lay_out(sizes, at, offsets) + GUARD;
    size_t send = in_place ? recv + at[job.rank] : GUARD;
    test_note("unit %zu, root %d, offsets %d, in place %d", unit, root, offsets, in_place);
    memset(site->image, 0x5a, bytes);
    model_input(site->image + send, FERRY_UINT8, unit, job.rank, 0, mine);
    memcpy(site->expected, site->image, bytes);
    for (int peer = 0; receives && peer < job.size; peer++)
        model_input(site->expected + recv + at[peer], FERRY_UINT8, unit, peer, 0, sizes[peer]);
    site_load(site, bytes);
    unsigned char *from = mine ? site->arena.data + send : NULL, *to = site->arena.data + recv;
    if (root < 0)
        OK(ferry_all_gather_v(job.comm, from, mine, to, sizes, offsets ? at : NULL, site->stream));
    else
        OK(ferry_gather_v(job.comm, from, mine, receives ? to : NULL, receives ? sizes : NULL,
                          offsets ? at : NULL, root, site->stream));
    site_compare(site, bytes);
}

TEST(uneven_gathers, .ranks = {1, 3}, .variants = sites)
{
    static const size_t units[] = {0, 1, 33333};
    site_t site = site_open(400 * KIB);
    for (int i = 0; i < 4 * COUNT(units); i++) {
        try_uneven_gather(&site, units[i / 4], -1, i & 1, i & 2);
        try_uneven_gather(&site, units[i / 4], i % job.size, i & 1, i & 2);
    }
}

TEST(parts_of_a_communicator, .ranks = {5}, .flags = TEST_CPU)
{
    site_t whole = site_of(MEMORY_DEVICE, job.stream, 8 * KIB), part = whole;
    OK(ferry_comm_split(job.comm, job.rank % 2, -job.rank, &part.comm));
    for (int turn = 0; turn < 2; turn++) {
        try_every_collective(&part, 100);
        trial(&whole, (call_t){ALL_REDUCE, 100, FERRY_FLOAT64, FERRY_SUM, 0}, 0);
    }
    OK(ferry_comm_destroy(part.comm));
}
