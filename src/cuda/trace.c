/* NVTX ranges, where the toolkit has the header. */
#include "cuda/gpu.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) (void)(name)
#define nvtxRangePop() (void)0
#endif

void fy_cuda_trace_push(const char *name)
{
    nvtxRangePushA(name);
}

void fy_cuda_trace_pop(void)
{
    nvtxRangePop();
}
