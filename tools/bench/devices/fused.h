/* The kernels that talk through windows themselves, for both C and CUDA. On the CPU a block is one
 * thread. A put or a wait that fails leaves wrong data, which the workloads report. */
#ifndef BENCH_DEVICES_FUSED_H
#define BENCH_DEVICES_FUSED_H

#include "devices/stencil.h"

#include <ferry/window_kernel.h>

#ifdef __CUDACC__
#define FUSED_THREAD threadIdx.x
#define FUSED_THREADS blockDim.x
#else
#define FUSED_THREAD 0U
#define FUSED_THREADS 1U
#endif

enum {
    FUSED_WORDS = 512 /* of a row, for one block */
};

/* Some rounds of the chain. The peer's window starts with its buffer. */
typedef struct {
    ferry_view_t in, out;
    uint8_t *buffer;
    size_t bytes;
    size_t last_offset; /* where the put of the round `rounds` - 1 goes */
    int first, count, rounds;
    bool leader;
} hops_t;

/* A step of the solver. The first of each pair is for the previous rank. */
typedef struct {
    stencil_t stencil;
    ferry_view_t in[2], out[2];
    size_t offsets[2]; /* of the neighbours' halo rows */
    size_t bytes;
    uint64_t signals; /* from each neighbour, for the steps before */
} fused_step_t;

PATTERN_FUNCTION uint64_t device_clock(void)
{
#ifdef __CUDACC__
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
#else
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec;
#endif
}

PATTERN_FUNCTION void fused_hops(const hops_t *hops, uint64_t *stamps)
{
    for (int round = hops->first; round < hops->first + hops->count; round++) {
        if (!hops->leader && !ferry_view_wait(&hops->in, FERRY_SCOPE_BLOCK, (uint64_t)round + 1))
            return;
        for (unsigned marker = FUSED_THREAD; marker < MARKER_LIMIT; marker += FUSED_THREADS)
            pattern_advance(hops->buffer, hops->bytes, marker, 1);
        if (!ferry_view_put(&hops->out, FERRY_SCOPE_BLOCK,
                            round == hops->rounds - 1 ? hops->last_offset : 0, hops->buffer,
                            hops->bytes, 1))
            return;
        if (FUSED_THREAD == 0)
            stamps[round] = device_clock();
        if (hops->leader && !ferry_view_wait(&hops->in, FERRY_SCOPE_BLOCK, (uint64_t)round + 1))
            return;
    }
}

/* The part of a row from word `first`. A neighbour's signal also says that it has read the halo
 * that this step's put overwrites. */
PATTERN_FUNCTION void fused_step(const fused_step_t *step, size_t row, size_t first)
{
    const stencil_t *stencil = &step->stencil;
    const bool edge = row == 0 || row == stencil->rows - 1;
    const int side = row != 0;
    if (edge && !ferry_view_wait(&step->in[side], FERRY_SCOPE_BLOCK, step->signals))
        return;
    for (size_t word = first + FUSED_THREAD; word < first + FUSED_WORDS && word < stencil->words;
         word += FUSED_THREADS)
        stencil_apply(stencil, row, word);
    const size_t start = first * sizeof(uint32_t), most = FUSED_WORDS * sizeof(uint32_t);
    if (edge)
        ferry_view_put(&step->out[side], FERRY_SCOPE_BLOCK, step->offsets[side] + start,
                       stencil->to + row * stencil->pitch + first,
                       step->bytes - start < most ? step->bytes - start : most, 1);
}

#endif
