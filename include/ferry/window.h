/* One-sided access: a rank exposes memory, and a peer puts into it or gets from it with no matching
 * call. docs/windows.md is the manual, and ferry/window_kernel.h has the calls for kernels.
 *
 * A key that is stale or revoked, or that does not cover an access, yields FERRY_ERR_ACCESS at the
 * origin: from the call if it knows by then, and else as the outcome. Nothing is touched. */
#ifndef FERRY_WINDOW_H
#define FERRY_WINDOW_H

#include <ferry.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- At the owner ---- */

typedef struct ferry_window ferry_window_t;

/** Exposes host or device memory, of which no peer can reach anything until it is granted. No
 *  other rank takes part. It may allocate on the device. */
ferry_status_t ferry_window_create(ferry_comm_t *comm, void *base, size_t bytes,
                                   ferry_window_t **window);

/** Revokes all of its grants and waits for that, up to the deadline, also after the communicator
 *  has failed. After an error the window still exists, and its memory must not be reused.
 *  ferry_comm_destroy does this for the windows that are left, and frees them. NULL is accepted. */
ferry_status_t ferry_window_destroy(ferry_window_t *window);

/** Names a grant in its communicator, and never another. Pass it to the peer by any means. */
typedef struct {
    uint64_t id;
    int owner, peer;
} ferry_key_t;

typedef struct {
    size_t offset, bytes;
} ferry_range_t;

#define FERRY_MAY_GET 1U
#define FERRY_MAY_PUT 2U
#define FERRY_BLOCKS_MAX 65536 /**< Ranges in a grant, and blocks in an access. */

/** Lets `peer` reach those ranges, or the whole window if `ranges` is NULL. It sees them as one run
 *  of bytes, in that order and from offset zero. The grant has a counter, which starts at zero and
 *  which the peer may raise whatever its `rights`. It waits for no peer and calls no device. */
ferry_status_t ferry_grant(ferry_window_t *window, int peer, const ferry_range_t *ranges,
                           size_t count, unsigned rights, ferry_key_t *key);

/** Starts to end a grant. Once the request has succeeded, nothing reads or writes under that key
 *  again. It is pending for as long as a stopped peer might, and ferry_comm_dump then names that
 *  peer. With `request` NULL it belongs to the next flush. Waits for the grant's counter end with
 *  FERRY_ERR_CANCELED, or with FERRY_ERR_ACCESS if a stream waits. */
ferry_status_t ferry_revoke(ferry_comm_t *comm, ferry_key_t key, ferry_request_t *request);

/** Waits for the grant's counter to be `count` above what earlier waits have taken, and takes that.
 *  So each replay of a captured wait needs new signals. The three forms are those of ferry_recv,
 *  ferry_enqueue_recv and ferry_irecv. Stream waits for one counter must follow each other. */
ferry_status_t ferry_wait_signal(ferry_comm_t *comm, ferry_key_t key, uint32_t count);
ferry_status_t ferry_enqueue_wait_signal(ferry_comm_t *comm, ferry_key_t key, uint32_t count,
                                         ferry_stream_t stream);
ferry_status_t ferry_iwait_signal(ferry_comm_t *comm, ferry_key_t key, uint32_t count,
                                  ferry_request_t *request);

/* ---- At the peer ----
 *
 * An access starts after the work that is on `stream` at the call. It copies its blocks, which lie
 * in one kind of memory, and then adds `signal` to the grant's counter. The list is copied, and may
 * be empty. A put has ended when its data is in the window. The three forms are those of
 * ferry_send, ferry_enqueue_send and ferry_isend. ferry_cancel has no effect on their requests. */

typedef struct {
    void *address; /**< On this rank. */
    size_t offset; /**< In the grant. */
    size_t bytes;
} ferry_block_t;

ferry_status_t ferry_put(ferry_comm_t *comm, ferry_key_t key, const ferry_block_t *blocks,
                         size_t count, uint32_t signal, ferry_stream_t stream);
ferry_status_t ferry_get(ferry_comm_t *comm, ferry_key_t key, const ferry_block_t *blocks,
                         size_t count, uint32_t signal, ferry_stream_t stream);

ferry_status_t ferry_enqueue_put(ferry_comm_t *comm, ferry_key_t key, const ferry_block_t *blocks,
                                 size_t count, uint32_t signal, ferry_stream_t stream);
ferry_status_t ferry_enqueue_get(ferry_comm_t *comm, ferry_key_t key, const ferry_block_t *blocks,
                                 size_t count, uint32_t signal, ferry_stream_t stream);

ferry_status_t ferry_iput(ferry_comm_t *comm, ferry_key_t key, const ferry_block_t *blocks,
                          size_t count, uint32_t signal, ferry_stream_t stream,
                          ferry_request_t *request);
ferry_status_t ferry_iget(ferry_comm_t *comm, ferry_key_t key, const ferry_block_t *blocks,
                          size_t count, uint32_t signal, ferry_stream_t stream,
                          ferry_request_t *request);

/* ---- For kernels ---- */

/** A grant as kernels see it. Pass it by value; its fields are Ferry's own. */
typedef struct {
    char *base;
    uint64_t bytes, key;
    uint64_t *refcount, *raised;
    struct ferry_impl_status *grant, *pair;
    struct ferry_impl_queue *queue;
    uint64_t grant_state, pair_state, timeout_ns;
    uint32_t generation, flags;
    uint64_t reserved[4];
} ferry_view_t;

/** For the kernels of `stream`'s device: at the owner to wait, if the window lies on that device,
 *  and at the peer to put and signal, if the grant is one range. It may allocate and map. Nothing
 *  has to be undone, but such kernels must have ended before ferry_comm_destroy. */
ferry_status_t ferry_key_view(ferry_comm_t *comm, ferry_key_t key, ferry_stream_t stream,
                              ferry_view_t *view);

#ifdef __cplusplus
}
#endif

#endif
