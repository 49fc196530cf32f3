/* The arguments of the kernels whose jobs are known at the launch. */
#ifndef FERRY_CUDA_KERNELS_H
#define FERRY_CUDA_KERNELS_H

#include "device/desk.h"

enum {
    FY_BLOCK_THREADS = 1024
};

typedef struct {
    fy_job_t jobs[FY_DESK_JOBS];
} fy_job_list_t;

#endif
