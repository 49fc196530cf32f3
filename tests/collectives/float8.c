/* The 8-bit floats are few enough to try them all. */
#include "device/reduce_math.h"
#include "trial.h"

/* Every pair of codes is widened, and their sums and products meet every way to round: ties,
 * subnormals and overflow. */
TEST(every_pair, .ranks = {2})
{
    size_t pairs = 1 << 16;
    site_t site = site_of(MEMORY_DEVICE, job.stream, pairs);
    for (ferry_type_t type = FERRY_FLOAT8_E4M3; type <= FERRY_FLOAT8_E5M2; type++) {
        for (ferry_reduction_t reduction = 0; reduction <= FERRY_AVERAGE; reduction++) {
            test_note("type %d, reduction %d", (int)type, (int)reduction);
            for (size_t i = 0; i < pairs; i++) {
                uint64_t inputs[] = {i % 256, i / 256};
                site.image[i] = (unsigned char)inputs[job.rank];
                site.expected[i] = (unsigned char)model_combine(type, reduction, inputs, 2);
            }
            site_load(&site, pairs);
            OK(ferry_all_reduce(job.comm, site.arena.data, site.arena.data, pairs, type, reduction,
                                site.stream));
            site_compare(&site, pairs);
        }
    }
}

/* Rounding can depend only on a float's upper half, and on whether its lower half is zero. */
TEST(every_rounding, .ranks = {1}, .flags = TEST_CPU | TEST_NO_COMM)
{
    static const uint32_t lower[] = {0, 1, 0x8000, 0xffff};
    for (uint32_t i = 0; i < 4U << 16; i++) {
        float value = fy_float_of(i / 4 << 16 | lower[i % 4]);
        if (fy_to_e4m3(value) != model_round(FERRY_FLOAT8_E4M3, value) ||
            fy_to_e5m2(value) != model_round(FERRY_FLOAT8_E5M2, value))
            FAIL("%a becomes %#x in e4m3 and %#x in e5m2", value, fy_to_e4m3(value),
                 fy_to_e5m2(value));
    }
}
