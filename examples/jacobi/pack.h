/* The packing of columns that the MPI solver does by hand. */
#ifndef EXAMPLES_JACOBI_PACK_H
#define EXAMPLES_JACOBI_PACK_H

#include "jacobi.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Copies up to two columns in one launch. Pitches count points. */
typedef struct {
    double *to[2];
    const double *from[2];
    long to_pitch, from_pitch;
    int columns, rows;
} pack_t;

void gpu_pack(pack_t pack, ferry_stream_t stream);

#ifdef __cplusplus
}
#endif

#endif
