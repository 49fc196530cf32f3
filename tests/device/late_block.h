/* The library's kernels for mailboxes, with block 0 held back until all others have finished. */
#ifndef DEVICE_LATE_BLOCK_H
#define DEVICE_LATE_BLOCK_H

#include "device/exchange.h"

#include <cuda_runtime_api.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Sets `was_last` to whether the others did finish without it. With `withdraw`, block 0 then finds
 * that the first descriptor has been withdrawn. */
cudaError_t launch_with_block_0_late(cudaStream_t stream, fy_launch_t launch, unsigned columns,
                                     bool withdraw, uint32_t *was_last);

/* The same for a polling wait of `blocks` blocks. */
cudaError_t poll_with_block_0_late(cudaStream_t stream, fy_exchange_t exchange, unsigned blocks,
                                   uint32_t *was_last);

#ifdef __cplusplus
}
#endif

#endif
