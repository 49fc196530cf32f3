/* The CPU's reductions, and the choice between them and the kernel. */
#include "device/reduce.h"

#include "base/error.h"

#include <stdlib.h>

enum {
    TILE = 512 /* elements whose partial results stay in the cache */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
#define DEFINE_LOOP(name, element, wide, ...)                                                      \
    static void fold_##name(const fy_reduce_desc_t *fold, size_t start, size_t count)              \
    {                                                                                              \
        wide partial[TILE];                                                                        \
        ferry_reduction_t reduction = fold->reduction;                                             \
        const element *from = (const element *)fy_fold_source(fold, 0) + start;                    \
        element *to = (element *)fold->to + start;                                                 \
        for (size_t i = 0; i < count; i++)                                                         \
            partial[i] = fy_widen_##name(from[i]);                                                 \
        for (int rank = 1; rank < fold->ranks; rank++) {                                           \
            from = (const element *)fy_fold_source(fold, rank) + start;                            \
            for (size_t i = 0; i < count; i++)                                                     \
                partial[i] = fy_combine_##name(partial[i], fy_widen_##name(from[i]), reduction);   \
        }                                                                                          \
        for (size_t i = 0; reduction == FERRY_AVERAGE && i < count; i++)                           \
            partial[i] /= (wide)fold->ranks;                                                       \
        for (size_t i = 0; i < count; i++)                                                         \
            to[i] = fy_narrow_##name(partial[i]);                                                  \
    }
FY_TYPES(DEFINE_LOOP)
/* NOLINTEND(bugprone-macro-parentheses) */

#define TYPE_ROW(name, element, ...) [FERRY_##name] = {sizeof(element), fold_##name},
static const struct {
    size_t bytes;
    void (*fold)(const fy_reduce_desc_t *fold, size_t start, size_t count);
} types[] = {FY_TYPES(TYPE_ROW)};

size_t ferry_type_size(ferry_type_t type)
{
    return (unsigned)type < FY_COUNT(types) ? types[type].bytes : 0;
}

static void run(const fy_reduce_desc_t *fold)
{
    for (size_t start = 0; start < fold->count; start += TILE)
        types[fold->type].fold(fold, start, FY_MIN(fold->count - start, (size_t)TILE));
}

static void run_and_free(void *fold)
{
    run(fold);
    free(fold);
}

ferry_status_t fy_reduce_prepare(fy_device_t *device)
{
    return device->kind == FERRY_DEVICE_CUDA ? fy_cuda_reduce_prepare(device) : FERRY_OK;
}

ferry_status_t fy_reduce(const fy_stream_t *on, const fy_reduce_desc_t *fold)
{
    if (!on->device || !fold->count) {
        run(fold);
        return FERRY_OK;
    }
    if (on->device->kind == FERRY_DEVICE_CUDA)
        return fy_cuda_reduce(on, fold);
    fy_reduce_desc_t *copy = malloc(sizeof *copy);
    if (!copy)
        return fy_fail_memory("a reduction");
    *copy = *fold;
    ferry_status_t status = on->device->ops->call(on->device, on->handle, run_and_free, copy);
    if (status != FERRY_OK)
        free(copy);
    return status;
}
