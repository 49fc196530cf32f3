/* Pre-multiplied sums. */
#include "trial.h"

#include <string.h>

#define REFUSED(call, ...) (STATUS(call, FERRY_ERR_INVALID), ERROR_SAYS(__VA_ARGS__))

enum {
    SCALAR_SEED = 77
};

static uint64_t input(ferry_type_t type, uint64_t seed, int rank, size_t index)
{
    uint64_t bits = 0;
    model_input(&bits, type, seed, rank, index, 1);
    return bits;
}

static uint64_t predict(ferry_type_t type, uint64_t seed, size_t index)
{
    uint64_t products[MODEL_RANKS];
    for (int rank = 0; rank < job.size; rank++) {
        uint64_t pair[] = {input(type, seed, rank, index),
                           input(type, seed + SCALAR_SEED, rank, 0)};
        products[rank] = model_combine(type, FERRY_PRODUCT, pair, 2);
    }
    return model_combine(type, FERRY_SUM, products, job.size);
}

/* The ranks take turns at deferring the scalar. A deferred one arrives in stream order, after the
 * reduction was created; the other is overwritten at once. */
static void try_premul(site_t *site, call_t call, bool in_place)
{
    uint64_t seed = site->seed += 1000;
    uint64_t scalar = input(call.type, seed + SCALAR_SEED, job.rank, 0);
    bool deferred = (seed / 1000 + (uint64_t)job.rank) % 2;
    bool scatters = call.collective == REDUCE_SCATTER;
    bool receives = call.collective != REDUCE || job.rank == call.root;
    size_t element = model_size(call.type), first = scatters ? (size_t)job.rank * call.count : 0;
    size_t sent = call.count * (scatters ? (size_t)job.size : 1);
    size_t send = GUARD, recv = send + (in_place ? first : sent) * element;
    size_t bytes = send + (sent + call.count) * element + GUARD;
    unsigned char *arena = site->arena.data;
    test_note("%s of %zu, type %d, deferred %d, in place %d", call_name(call.collective),
              call.count, (int)call.type, deferred, in_place);

    memset(site->image, 0x5a, bytes);
    memcpy(site->image, &scalar, element);
    model_input(site->image + send, call.type, seed, job.rank, 0, sent);
    memcpy(site->expected, site->image, bytes);
    for (size_t i = 0; receives && i < call.count; i++) {
        uint64_t sum = predict(call.type, seed, first + i);
        memcpy(site->expected + recv + i * element, &sum, element);
    }

    OK(ferry_reduction_create_premul_sum(deferred ? (void *)arena : &scalar, call.type,
                                         deferred ? FERRY_SCALAR_DEFERRED : FERRY_SCALAR_NOW,
                                         &call.reduction));
    memset(&scalar, 0, sizeof scalar);
    site_load(site, bytes);
    OK(call_run(call, site->comm, arena + send, receives ? arena + recv : NULL, site->stream));
    OK(ferry_reduction_destroy(call.reduction));
    site_compare(site, bytes);
}

TEST(every_call, .ranks = {1, 3}, .variants = sites)
{
    static const size_t counts[] = {0, 1001, 12001};
    site_t site = site_open(400 * KIB);
    for (collective_t collective = REDUCE; collective <= REDUCE_SCATTER; collective++) {
        int root = collective == REDUCE ? job.size - 1 : 0;
        for (int i = 0; i < 2 * COUNT(counts); i++)
            try_premul(&site, (call_t){collective, counts[i / 2], FERRY_INT64, FERRY_SUM, root},
                       i % 2);
    }
}

TEST(every_type, .ranks = {3})
{
    site_t site = site_of(MEMORY_DEVICE, job.stream, 16 * KIB);
    for (int i = 0; i < 2 * TYPES; i++)
        try_premul(&site, (call_t){ALL_REDUCE, 1003, i / 2, FERRY_SUM, 0}, i % 2);
}

TEST(the_scalar_may_lie_in_the_result, .ranks = {2})
{
    size_t count = 5000;
    site_t site = site_of(MEMORY_DEVICE, job.stream, count);
    unsigned char *data = site.arena.data;
    ferry_reduction_t premul = FERRY_SUM;
    memset(site.image, 3 + job.rank, count);
    memset(site.expected, 3 * 3 + 4 * 4, count);
    site_load(&site, count);
    OK(ferry_reduction_create_premul_sum(data, FERRY_UINT8, FERRY_SCALAR_DEFERRED, &premul));
    OK(ferry_all_reduce(job.comm, data, data, count, FERRY_UINT8, premul, job.stream));
    OK(ferry_reduction_destroy(premul));
    site_compare(&site, count);
}

TEST(bad_arguments, .ranks = {1}, .flags = TEST_CPU)
{
    float data[] = {3, 5};
    ferry_reduction_t old = FERRY_SUM, next = FERRY_SUM;
    ferry_scalar_mode_t now = FERRY_SCALAR_NOW;
    REFUSED(ferry_reduction_create_premul_sum(NULL, FERRY_FLOAT32, now, &old), "scalar is NULL");
    REFUSED(ferry_reduction_create_premul_sum(data, FERRY_FLOAT32, now, NULL), "reduction is NULL");
    REFUSED(ferry_reduction_create_premul_sum(data, (ferry_type_t)14, now, &old), "type 14");
    REFUSED(ferry_reduction_create_premul_sum(data, FERRY_FLOAT32, 2, &old), "mode 2");
    REFUSED(ferry_reduction_create_premul_sum((char *)data + 1, FERRY_FLOAT32,
                                              FERRY_SCALAR_DEFERRED, &old),
            "aligned");
    REFUSED(ferry_reduction_destroy(FERRY_SUM), "never created");
    OK(ferry_reduction_create_premul_sum(data, FERRY_FLOAT32, now, &old));
    REFUSED(ferry_all_reduce(job.comm, data, data, 2, FERRY_INT32, old, NO_STREAM),
            "created for float32, not int32");
    OK(ferry_reduction_destroy(old));
    OK(ferry_reduction_create_premul_sum(data + 1, FERRY_FLOAT32, now, &next));
    REFUSED(ferry_reduction_destroy(old), "destroyed");
    REFUSED(ferry_all_reduce(job.comm, data, data, 2, FERRY_FLOAT32, old, NO_STREAM), "destroyed");
    OK(ferry_all_reduce(job.comm, data, data, 2, FERRY_FLOAT32, next, NO_STREAM));
    CHECK(data[0] == 15 && data[1] == 25);
    OK(ferry_reduction_destroy(next));
}
