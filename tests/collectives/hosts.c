/* Collectives whose ranks lie on several hosts. Here only the hosts' names differ. */
#include "names.h"
#include "trial.h"

static const collective_t chained[] = {BROADCAST, ALL_GATHER, REDUCE, ALL_REDUCE, REDUCE_SCATTER};

/* Each message comes to about `bytes` in all, and ends in a short slice. */
static void try_chained(site_t *site, size_t bytes)
{
    for (int i = 0; i < COUNT(chained); i++) {
        bool in_blocks = chained[i] == ALL_GATHER || chained[i] == REDUCE_SCATTER;
        size_t count = bytes / sizeof(double) / (in_blocks ? (size_t)job.size : 1) + 3;
        for (unsigned flags = 0; flags <= IN_PLACE; flags++) {
            int root =
                call_has_root(chained[i]) ? (int)(site->seed / 1000 % (unsigned)job.size) : 0;
            trial(site, (call_t){chained[i], count, FERRY_FLOAT64, FERRY_SUM, root}, flags);
        }
    }
}

/* In the last, the ranks of a host are not consecutive. */
static const char *const layouts[] = {"aabbb", "abbbb", "aaaab", "aabcc", "abbab", NULL};

TEST(any_layout, .ranks = {5}, .variants = layouts, .flags = TEST_NO_COMM, .seconds = 90)
{
    join_on_hosts(layouts[job.variant]);
    /* The first has two rails of two pieces, and the others several pieces or none. */
    size_t bytes = job.variant == 0 ? 4200 * KIB : job.variant == 1 ? 2100 * KIB : 1100 * KIB;
    site_t site = job.variant % 2 ? site_of(MEMORY_HOST, NO_STREAM, bytes + 64 * KIB)
                                  : site_of(MEMORY_DEVICE, job.stream, bytes + 64 * KIB);
    try_chained(&site, bytes);
}

TEST(every_root, .ranks = {4}, .flags = TEST_NO_COMM | TEST_CPU, .seconds = 60)
{
    join_on_hosts("abbc");
    site_t site = site_of(MEMORY_HOST, NO_STREAM, MIB);
    for (int root = 0; root < job.size; root++) {
        trial(&site, (call_t){BROADCAST, 70001, FERRY_UINT64, FERRY_SUM, root}, 0);
        trial(&site, (call_t){REDUCE, 70001, FERRY_UINT64, FERRY_SUM, root}, 0);
    }
}

/* The model adds in rank order and rounds once, as ranks on one host do. */
TEST(a_carry_changes_no_bit, .ranks = {4}, .flags = TEST_NO_COMM, .seconds = 90)
{
    join_on_hosts("abbc");
    site_t site = site_of(MEMORY_DEVICE, job.stream, 128 * KIB);
    for (int i = 0; i < TYPES * REDUCTIONS; i++) {
        call_t call = {ALL_REDUCE, .type = i / REDUCTIONS, .reduction = i % REDUCTIONS};
        call.count = 64 * KIB / model_size(call.type) + 3;
        if (model_has(call.type, call.reduction))
            trial(&site, call, i % 2 ? IN_PLACE : MISALIGNED);
    }
}

TEST(many_hosts, .ranks = {10}, .flags = TEST_NO_COMM | TEST_CPU | TEST_UNSANITIZED, .seconds = 90)
{
    join_on_hosts("abcdefghij");
    site_t site = site_of(MEMORY_HOST, NO_STREAM, MIB);
    try_chained(&site, 520 * KIB);
}

TEST(a_part_has_hosts_of_its_own, .ranks = {5}, .flags = TEST_NO_COMM | TEST_CPU, .seconds = 60)
{
    join_on_hosts("ababa");
    site_t part = site_of(MEMORY_HOST, NO_STREAM, MIB);
    OK(ferry_comm_split(job.comm, 0, job.rank % 2, &part.comm));
    trial(&part, (call_t){ALL_REDUCE, 100000, FERRY_FLOAT64, FERRY_AVERAGE, 0}, 0);
    OK(ferry_comm_destroy(part.comm));
}

static const char *const mishaps[] = {"disagrees", "aborts", NULL};

TEST(one_rank_fails_the_whole_chain, .ranks = {4}, .variants = mishaps,
     .flags = TEST_NO_COMM | TEST_CPU)
{
    join_on_hosts("aabb");
    site_t site = site_of(MEMORY_DEVICE, job.stream, 2 * MIB);
    size_t count = job.rank == 3 ? 300000 : 400000;
    if (job.rank == 3 && job.variant)
        OK(ferry_comm_abort(job.comm));
    ferry_all_reduce(job.comm, site.arena.data, site.arena.data, count, FERRY_INT32, FERRY_SUM,
                     job.stream);
    stream_sync(job.stream);
    ferry_status_t status = ferry_comm_status(job.comm);
    CHECK(status != FERRY_OK && status != FERRY_ERR_TIMEOUT);
    test_barrier();
    test_comm_destroy();
}
