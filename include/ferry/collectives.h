/* Collectives, built on the transfers and matched apart from them.
 *
 * Every rank of `comm` makes the same calls in the same order, one at a time, with the same sizes,
 * type, operation and root. With a stream, the whole collective runs in stream order, the thread
 * goes on, and a later failure shows in ferry_comm_status. With ferry_no_stream() the thread waits,
 * up to the deadline. A collective that fails once it has started fails the communicator.
 *
 * Device memory takes a stream of its device, or none. Host memory takes a CPU stream, or none.
 * `send` and `recv` lie on the same device, and overlap only in the way that a call names as "in
 * place". A buffer that a rank does not use may be NULL. docs/collectives.md has the details. */
#ifndef FERRY_COLLECTIVES_H
#define FERRY_COLLECTIVES_H

#include <ferry.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Moving bytes. `bytes` is the size of one rank's block. ---- */

/** Ends on no rank before every rank has reached it. */
ferry_status_t ferry_barrier(ferry_comm_t *comm, ferry_stream_t stream);

ferry_status_t ferry_broadcast(ferry_comm_t *comm, void *buffer, size_t bytes, int root,
                               ferry_stream_t stream);

/** The root's `recv` holds a block for each rank. In place: `send` is the root's block of it. */
ferry_status_t ferry_gather(ferry_comm_t *comm, const void *send, void *recv, size_t bytes,
                            int root, ferry_stream_t stream);

/** The root's `send` holds a block for each rank. In place: `recv` is the root's block of it. */
ferry_status_t ferry_scatter(ferry_comm_t *comm, const void *send, void *recv, size_t bytes,
                             int root, ferry_stream_t stream);

/** `recv` holds a block for each rank. In place: `send` is this rank's block of it. */
ferry_status_t ferry_all_gather(ferry_comm_t *comm, const void *send, void *recv, size_t bytes,
                                ferry_stream_t stream);

/** The gathers with blocks of any size. `recv_bytes` and `recv_offsets` are as for
 *  ferry_all_to_all_v, and only the ranks that receive use them. Every rank fails unless item i of
 *  each `recv_bytes` is rank i's `send_bytes`. In place: `send` is this rank's block of `recv`. */
ferry_status_t ferry_gather_v(ferry_comm_t *comm, const void *send, size_t send_bytes, void *recv,
                              const size_t *recv_bytes, const size_t *recv_offsets, int root,
                              ferry_stream_t stream);
ferry_status_t ferry_all_gather_v(ferry_comm_t *comm, const void *send, size_t send_bytes,
                                  void *recv, const size_t *recv_bytes, const size_t *recv_offsets,
                                  ferry_stream_t stream);

/** Block j of rank i's `send` becomes block i of rank j's `recv`. In place: `send` is `recv`. */
ferry_status_t ferry_all_to_all(ferry_comm_t *comm, const void *send, void *recv, size_t bytes,
                                ferry_stream_t stream);

/** The same with blocks of any size. Each array has an item for each rank, counts bytes, and is
 *  read before the call returns. NULL offsets mean that the blocks follow each other.
 *  In place: `send` is `recv`, and the two layouts may still differ. */
ferry_status_t ferry_all_to_all_v(ferry_comm_t *comm, const void *send, const size_t *send_bytes,
                                  const size_t *send_offsets, void *recv, const size_t *recv_bytes,
                                  const size_t *recv_offsets, ferry_stream_t stream);

/* ---- Reductions. `count` is in elements, and buffers are aligned to one element. ---- */

typedef enum {
    FERRY_INT8 = 0,
    FERRY_UINT8 = 1,
    FERRY_INT32 = 2,
    FERRY_UINT32 = 3,
    FERRY_INT64 = 4,
    FERRY_UINT64 = 5,
    FERRY_FLOAT16 = 6,
    FERRY_BFLOAT16 = 7,
    FERRY_FLOAT32 = 8,
    FERRY_FLOAT64 = 9,
    FERRY_INT16 = 10,
    FERRY_UINT16 = 11,
    FERRY_FLOAT8_E4M3 = 12, /**< e4m3fn: no infinities. Results saturate at 448. */
    FERRY_FLOAT8_E5M2 = 13  /**< Finite results saturate at 57344. */
} ferry_type_t;

/** The bytes of one element, or 0 if `type` is none of the above. */
size_t ferry_type_size(ferry_type_t type);

/** Integers wrap around. A NaN among the inputs gives a NaN, also for the minimum and maximum. */
typedef enum {
    FERRY_SUM = 0,
    FERRY_PRODUCT = 1,
    FERRY_MIN = 2,
    FERRY_MAX = 3,
    FERRY_AVERAGE = 4, /**< The sum divided by the number of ranks; for integers, towards zero. */
    FERRY_BIT_AND = 5, /**< The bitwise reductions take integer types only. */
    FERRY_BIT_OR = 6,
    FERRY_BIT_XOR = 7,
    /** Integers only: the sum wraps around in their own width before it is divided, as in NCCL. */
    FERRY_WRAPPED_AVERAGE = 8,
    FERRY_REDUCTION_LIMIT = 0x7fffffff /**< No reduction: it makes room for the created ones. */
} ferry_reduction_t;

/** When the scalar of a pre-multiplied sum is read. */
typedef enum {
    FERRY_SCALAR_NOW = 0,     /**< At the creation, from memory that the host can read. */
    FERRY_SCALAR_DEFERRED = 1 /**< By each collective, in stream order, as if it were in `send`. */
} ferry_scalar_mode_t;

/** Creates a sum in which this rank's input is first multiplied by `*scalar`, an element of `type`,
 *  and rounded to that type. The call is local: each rank makes its own, with any scalar and mode.
 *  The result serves reductions of `type` on any communicator of this process, from any thread.
 *  A deferred scalar is aligned, and lies on the device of each collective's buffers. */
ferry_status_t ferry_reduction_create_premul_sum(const void *scalar, ferry_type_t type,
                                                 ferry_scalar_mode_t mode,
                                                 ferry_reduction_t *reduction);

/** Destroys a created reduction. Collectives whose calls have returned are not affected, though
 *  they may have yet to read a deferred scalar. */
ferry_status_t ferry_reduction_destroy(ferry_reduction_t reduction);

/** Only the root uses `recv`. In place: `send` is `recv`. */
ferry_status_t ferry_reduce(ferry_comm_t *comm, const void *send, void *recv, size_t count,
                            ferry_type_t type, ferry_reduction_t reduction, int root,
                            ferry_stream_t stream);

/** Every rank gets the same bits. In place: `send` is `recv`. */
ferry_status_t ferry_all_reduce(ferry_comm_t *comm, const void *send, void *recv, size_t count,
                                ferry_type_t type, ferry_reduction_t reduction,
                                ferry_stream_t stream);

/** `send` holds a block of `count` elements for each rank, and rank i gets the reduction of the
 *  blocks i. In place: `recv` is this rank's block of `send`. */
ferry_status_t ferry_reduce_scatter(ferry_comm_t *comm, const void *send, void *recv, size_t count,
                                    ferry_type_t type, ferry_reduction_t reduction,
                                    ferry_stream_t stream);

/* ---- Posting ---- */

typedef enum {
    FERRY_COLLECTIVE_BARRIER = 1,
    FERRY_COLLECTIVE_BROADCAST = 2,
    FERRY_COLLECTIVE_GATHER = 3,
    FERRY_COLLECTIVE_SCATTER = 4,
    FERRY_COLLECTIVE_ALL_GATHER = 5,
    FERRY_COLLECTIVE_GATHER_V = 6,
    FERRY_COLLECTIVE_ALL_GATHER_V = 7,
    FERRY_COLLECTIVE_ALL_TO_ALL = 8,
    FERRY_COLLECTIVE_ALL_TO_ALL_V = 9,
    FERRY_COLLECTIVE_REDUCE = 10,
    FERRY_COLLECTIVE_ALL_REDUCE = 11,
    FERRY_COLLECTIVE_REDUCE_SCATTER = 12
} ferry_collective_kind_t;

/** The arguments of one of the calls above. The fields that it does not take are ignored.
 *  Zero it, then set `struct_size` to sizeof(ferry_collective_t): later versions add fields. */
typedef struct {
    size_t struct_size;
    ferry_collective_kind_t kind;
    int root;
    const void *send;
    void *recv;   /**< Also the buffer of a broadcast. */
    size_t count; /**< The call's `count` or `bytes`, or the `send_bytes` of an uneven gather. */
    ferry_type_t type;
    ferry_reduction_t reduction;
    const size_t *send_bytes, *send_offsets, *recv_bytes, *recv_offsets; /**< They are copied. */
} ferry_collective_t;

/** Only posts: the collectives run in order, after the work that is on `stream` now, and neither
 *  that stream nor this thread waits for them. Each counts as one call, which other ranks may
 *  answer in either form. All are checked before any starts, and their buffers lie on one device.
 *  Leave those alone until a wait for `request` has ended; NULL leaves the batch to the next flush.
 *  The request cannot be cancelled. A stream that waits for anything may wait for these too. */
ferry_status_t ferry_post_collectives(ferry_comm_t *comm, const ferry_collective_t *collectives,
                                      size_t count, ferry_stream_t stream,
                                      ferry_request_t *request);

#ifdef __cplusplus
}
#endif

#endif
