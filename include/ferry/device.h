/* Memory and streams for programs that run unchanged with and without a GPU.
 *
 * The CPU device always exists. Its streams are threads that run host tasks in order, and its
 * device memory can be mapped by other processes, so its buffers take the routes that a GPU's do.
 */
#ifndef FERRY_DEVICE_H
#define FERRY_DEVICE_H

#include <ferry.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    FERRY_DEVICE_CUDA = FERRY_STREAM_CUDA,
    FERRY_DEVICE_CPU = FERRY_STREAM_CPU
} ferry_device_kind_t;

typedef struct {
    ferry_device_kind_t kind;
    int index;
} ferry_device_t;

/** How many devices of `kind` this process can use. Without a driver there are no CUDA devices. */
int ferry_device_count(ferry_device_kind_t kind);

typedef enum {
    FERRY_MEMORY_HOST = 0,   /**< Ordinary host memory. */
    FERRY_MEMORY_PINNED = 1, /**< Host memory that the device reads and writes directly. */
    FERRY_MEMORY_DEVICE = 2
} ferry_memory_kind_t;

/** Allocates memory aligned to 256 bytes. Zero bytes yield NULL. */
ferry_status_t ferry_alloc(ferry_device_t device, ferry_memory_kind_t kind, size_t bytes,
                           void **memory);

/** Frees what ferry_alloc returned, once no work uses it. On a GPU this waits for the device. */
ferry_status_t ferry_free(void *memory);

/** A CUDA stream made here does not synchronise with the legacy stream. Its `handle` is the
 *  cudaStream_t. */
ferry_status_t ferry_stream_create(ferry_device_t device, ferry_stream_t *stream);

/** Waits for the stream's work, then frees the stream. */
ferry_status_t ferry_stream_destroy(ferry_stream_t stream);

/** Waits for the work that is on the stream now. */
ferry_status_t ferry_stream_synchronize(ferry_stream_t stream);

typedef void (*ferry_task_fn)(void *argument);

/** Runs `task` on a host thread, in stream order. A task must not call CUDA or Ferry. */
ferry_status_t ferry_stream_call(ferry_stream_t stream, ferry_task_fn task, void *argument);

/** Copies in stream order, between any two kinds of memory that the stream's device can reach. */
ferry_status_t ferry_copy(void *to, const void *from, size_t bytes, ferry_stream_t stream);

#ifdef __cplusplus
}
#endif

#endif
