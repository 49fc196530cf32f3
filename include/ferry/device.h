/* Devices, memory, streams, events and copies, for programs that run unchanged with and without a
 * GPU. docs/devices.md is the manual.
 *
 * The CPU device always exists. Its streams are threads that run host tasks in order, and its
 * device memory can be mapped by other processes, so its buffers take the routes that a GPU's do.
 *
 * A failure in the background is kept by its device. The next call that allocates, enqueues or
 * waits there returns it, once, and starts nothing. Calls that release something always do so.
 */
#ifndef FERRY_DEVICE_H
#define FERRY_DEVICE_H

#include <ferry.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Devices ---- */

typedef enum {
    FERRY_DEVICE_CUDA = FERRY_STREAM_CUDA,
    FERRY_DEVICE_CPU = FERRY_STREAM_CPU
} ferry_device_kind_t;

typedef struct {
    ferry_device_kind_t kind;
    int index;
} ferry_device_t;

/** How many devices of `kind` this process can use. Without a driver, or in the fork of a process
 *  that has started CUDA, there are no CUDA devices. */
int ferry_device_count(ferry_device_kind_t kind);

typedef struct {
    char name[128];
    unsigned char uuid[16]; /**< Zero for the CPU. */
    int major, minor;       /**< The compute capability. Zero for the CPU. */
    int multiprocessors;    /**< For the CPU, the cores that this thread may use. */
    int clock_khz;          /**< Zero if unknown. */
    int warp_size;
    int threads_per_block;
    int threads_per_multiprocessor;
    int max_block[3], max_grid[3];
    int shared_bytes_per_block;
    size_t memory_bytes;
    size_t alignment; /**< Of all that Ferry allocates. */
    uint64_t reserved[8];
} ferry_device_info_t;

/** Makes no CUDA context. */
ferry_status_t ferry_device_info(ferry_device_t device, ferry_device_info_t *info);

#define FERRY_LAUNCHER_RANK (-1) /**< The local rank that the launcher put in the environment. */

/** GPU `local_rank` modulo their number, or the CPU if there is none. */
ferry_status_t ferry_device_pick(int local_rank, ferry_device_t *device);

/** Starts the device's context and default stream in the background; their first use waits.
 *  Only the default stream and user data need an open device. Opens are counted. */
ferry_status_t ferry_device_open(ferry_device_t device);

/** The last close waits for the default stream and destroys it, runs the destructors of the user
 *  data, newest first, and trims the pools. */
ferry_status_t ferry_device_close(ferry_device_t device);

/** For the calling thread. For a GPU this is cudaSetDevice. */
ferry_status_t ferry_device_set_current(ferry_device_t device);

/** The CPU if this thread chose it or has no CUDA context, else the GPU of that context. */
ferry_device_t ferry_device_current(void);

typedef void (*ferry_task_fn)(void *argument);

/** Keeps `value` under the address `key`, and destroys the value that was there. A NULL value
 *  removes the key. `destructor` may be NULL. */
ferry_status_t ferry_device_set_data(ferry_device_t device, const void *key, void *value,
                                     ferry_task_fn destructor);

/** NULL if there is none. */
void *ferry_device_data(ferry_device_t device, const void *key);

/** Leaves an error for the device's next call, unless one is waiting. A task may call this. */
ferry_status_t ferry_device_fail(ferry_device_t device, ferry_status_t status, const char *reason);

/* ---- Memory ---- */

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

/** Makes the caller's host memory pinned memory. An empty range does nothing. */
ferry_status_t ferry_pin(ferry_device_t device, void *memory, size_t bytes);

/** Takes the range that ferry_pin was given. On a GPU this may wait for the device. */
ferry_status_t ferry_unpin(void *memory, size_t bytes);

typedef struct {
    ferry_memory_kind_t kind;
    ferry_device_t device; /**< The CPU for ordinary host memory. */
    void *base;            /**< The allocation around the pointer. NULL if it is unknown. */
    size_t bytes;
    uint64_t reserved[4];
} ferry_memory_info_t;

/** Describes any pointer, whoever allocated it. Managed memory counts as device memory. */
ferry_status_t ferry_memory_info(const void *pointer, ferry_memory_info_t *info);

/** Takes a block from a pool of the stream's device, for work that is enqueued on `stream` from
 *  now on. Peers can map device blocks. Host blocks come from the pinned pool. Zero bytes yield
 *  NULL. It never waits for a stream. */
ferry_status_t ferry_alloc_async(ferry_memory_kind_t kind, size_t bytes, ferry_stream_t stream,
                                 void **memory);

/** Returns a block. `stream` can reuse it at once, and others when `stream` has got this far. */
ferry_status_t ferry_free_async(void *memory, ferry_stream_t stream);

/** Caps what a pool holds, in use or not. Beyond that ferry_alloc_async yields FERRY_ERR_NOMEM.
 *  SIZE_MAX, the default, is no limit. */
ferry_status_t ferry_pool_set_limit(ferry_device_t device, ferry_memory_kind_t kind, size_t bytes);

/** Gives unused memory back until the pool holds at most `keep` bytes. If a stream is waiting for
 *  a peer or the host, that ends in the background. */
ferry_status_t ferry_pool_trim(ferry_device_t device, ferry_memory_kind_t kind, size_t keep);

/** What a pool holds, and how much of that is allocated. Either output may be NULL. */
ferry_status_t ferry_pool_usage(ferry_device_t device, ferry_memory_kind_t kind, size_t *held,
                                size_t *used);

/** `alloc` returns memory that is aligned to 256 bytes and that no work uses, or NULL. Both run on
 *  any thread, with the device's context current, and must not call Ferry. */
typedef struct {
    void *(*alloc)(void *context, size_t bytes);
    void (*free)(void *context, void *memory, size_t bytes);
    void *context;
} ferry_allocator_t;

/** Has ferry_alloc and the pool take this kind of memory from `allocator`, which is copied. NULL
 *  restores Ferry's own. Memory always returns to the allocator that it came from. */
ferry_status_t ferry_set_allocator(ferry_device_t device, ferry_memory_kind_t kind,
                                   const ferry_allocator_t *allocator);

typedef enum {
    FERRY_MEMORY_ALLOCATED = 0, /**< For ferry_alloc, for a pool, or for Ferry's own use. */
    FERRY_MEMORY_FREED = 1,
    FERRY_MEMORY_TAKEN = 2, /**< A block has left the pool of ferry_alloc_async. */
    FERRY_MEMORY_RETURNED = 3
} ferry_memory_change_t;

typedef void (*ferry_memory_fn)(void *context, ferry_memory_change_t change,
                                const ferry_memory_info_t *memory);

/** The callback runs on any thread, one call at a time, and must not call Ferry. NULL ends it. */
void ferry_set_memory_callback(ferry_memory_fn callback, void *context);

/* ---- Streams. ferry_cuda_stream in ferry.h wraps an existing one. ---- */

/** A CUDA stream made here does not synchronise with the legacy stream. Its `handle` is the
 *  cudaStream_t. */
ferry_status_t ferry_stream_create(ferry_device_t device, ferry_stream_t *stream);

/** Waits for the stream's work, then frees the stream. */
ferry_status_t ferry_stream_destroy(ferry_stream_t stream);

/** Waits for the work that is on the stream now. */
ferry_status_t ferry_stream_synchronize(ferry_stream_t stream);

/** Makes later work on `stream` wait for the work that is on `other` now, on any device. */
ferry_status_t ferry_stream_wait(ferry_stream_t stream, ferry_stream_t other);

/** Runs `task` on a host thread, in stream order. A task must not call CUDA, nor Ferry except for
 *  ferry_event_finish and ferry_device_fail. */
ferry_status_t ferry_stream_call(ferry_stream_t stream, ferry_task_fn task, void *argument);

typedef void (*ferry_part_fn)(void *argument, size_t part);

/** Like ferry_stream_call, for each part from 0 to `parts` - 1, on all the stream's threads. */
ferry_status_t ferry_stream_spread(ferry_stream_t stream, ferry_part_fn task, void *argument,
                                   size_t parts);

/** Waits for a CPU stream, then gives it 1 to 1024 threads, of which the first runs its ordinary
 *  tasks. Thread i is bound to the core `cpus[i]`. With NULL none is bound. */
ferry_status_t ferry_stream_set_threads(ferry_stream_t stream, int threads, const int *cpus);

/** The stream that the stream callback names, or else the default stream of the open device. */
ferry_status_t ferry_stream_current(ferry_device_t device, ferry_stream_t *stream);

/** Returns a framework's current stream for the calling thread, or ferry_no_stream(). */
typedef ferry_stream_t (*ferry_stream_fn)(void *context, ferry_device_t device);

void ferry_set_stream_callback(ferry_stream_fn callback, void *context);

/* ---- Events ---- */

/** All zero names none. */
typedef struct {
    uint64_t id;
} ferry_event_t;

enum {
    FERRY_EVENT_TIMING = 1,      /**< For ferry_event_elapsed. */
    FERRY_EVENT_BLOCKING = 2,    /**< A host that waits sleeps at once, and does not poll first. */
    FERRY_EVENT_INTERPROCESS = 4 /**< For ferry_event_export. */
};

/** An event that was never recorded counts as finished. */
ferry_status_t ferry_event_create(ferry_device_t device, unsigned flags, ferry_event_t *event);

/** Does not wait. What the host has yet to finish fails with FERRY_ERR_CANCELED. */
ferry_status_t ferry_event_destroy(ferry_event_t event);

/** The event now stands for the work that is on `stream`, a stream of its device. With
 *  ferry_no_stream() it is pending until ferry_event_finish. Earlier waits are not affected. */
ferry_status_t ferry_event_record(ferry_event_t event, ferry_stream_t stream);

/** Ends an event that was recorded without a stream, with FERRY_OK or an error. Host waits return
 *  that error. Waiting streams go on, and their devices report it at the next call. */
ferry_status_t ferry_event_finish(ferry_event_t event, ferry_status_t status);

/** Waits on the host. FERRY_PENDING if `timeout_ms` passes first, so zero only queries. */
ferry_status_t ferry_event_wait(ferry_event_t event, int64_t timeout_ms);

/** Makes later work on `stream` wait for an event of any device. The caller does not wait. */
ferry_status_t ferry_stream_wait_event(ferry_stream_t stream, ferry_event_t event);

/** The time between two timing events of one device. FERRY_PENDING until both have finished. */
ferry_status_t ferry_event_elapsed(ferry_event_t start, ferry_event_t end, double *milliseconds);

typedef struct {
    unsigned char bytes[64];
} ferry_event_handle_t;

/** Names an interprocess event for this user's other processes on this host. */
ferry_status_t ferry_event_export(ferry_event_t event, ferry_event_handle_t *handle);

/** The result can be waited for and destroyed. Only the event's creator records it. */
ferry_status_t ferry_event_import(const ferry_event_handle_t *handle, ferry_event_t *event);

/* ---- Copies ---- */

/** Copies in stream order, between ranges that do not overlap. A CUDA stream takes any memory, of
 *  any GPU; a CPU stream takes all but a GPU's. The caller never waits, so pageable memory too must
 *  be left alone until the stream has made the copy. */
ferry_status_t ferry_copy(void *to, const void *from, size_t bytes, ferry_stream_t stream);

typedef struct ferry_transferer ferry_transferer_t;

typedef struct {
    uint64_t id;
} ferry_ticket_t;

/** A transferer makes copies on a stream of its own, one after another. */
ferry_status_t ferry_transferer_create(ferry_device_t device, ferry_transferer_t **transferer);

/** Waits for all its copies. */
ferry_status_t ferry_transferer_destroy(ferry_transferer_t *transferer);

/** Starts a copy behind the work that is on `after` now, which may be ferry_no_stream(). */
ferry_status_t ferry_transferer_copy(ferry_transferer_t *transferer, void *to, const void *from,
                                     size_t bytes, ferry_stream_t after, ferry_ticket_t *ticket);

/** Like ferry_event_wait. Any result but FERRY_PENDING uses the ticket up. */
ferry_status_t ferry_transferer_wait(ferry_transferer_t *transferer, ferry_ticket_t ticket,
                                     int64_t timeout_ms);

#ifdef __cplusplus
}
#endif

#endif
