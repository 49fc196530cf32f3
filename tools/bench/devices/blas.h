/* Matrix products by cuBLAS, which load a GPU as a training step does. */
#ifndef BENCH_DEVICES_BLAS_H
#define BENCH_DEVICES_BLAS_H

#include "util.h"

/* Whether cuBLAS works here. The first call loads it and runs a product on `stream`, so no stream
 * may be waiting then. */
bool blas_open(ferry_stream_t stream);

/* One product, on the stream that blas_open was given. */
void blas_multiply(ferry_stream_t stream);

void blas_close(void);

#endif
