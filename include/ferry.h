/* Ferry: tagged, stream-ordered transfers of GPU and host buffers between the ranks of a job.
 *
 * Any thread may make any call. Outputs come last and are written on success only, except a
 * ferry_message_t, which also describes a failed transfer. A call that returns FERRY_ERR_INVALID
 * has started nothing. docs/guarantees.md states what every transfer promises. */
#ifndef FERRY_H
#define FERRY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FERRY_VERSION_MAJOR 0
#define FERRY_VERSION_MINOR 2
#define FERRY_VERSION_PATCH 0
#define FERRY_VERSION                                                                              \
    (FERRY_VERSION_MAJOR * 10000 + FERRY_VERSION_MINOR * 100 + FERRY_VERSION_PATCH)

/** The FERRY_VERSION of the library that is loaded. */
int ferry_version(void);

/* ---- Errors and logging ---- */

typedef enum {
    FERRY_OK = 0,
    FERRY_PENDING = 1,         /**< Not finished. The only status that can still change. */
    FERRY_ERR_INVALID = 2,     /**< An argument, a setting or a request handle is wrong. */
    FERRY_ERR_SIZE = 3,        /**< The message does not fit the receive. */
    FERRY_ERR_TIMEOUT = 4,     /**< The communicator's deadline ran out. */
    FERRY_ERR_PEER = 5,        /**< The other rank is dead, gone or out of reach. */
    FERRY_ERR_CANCELED = 6,    /**< The transfer was withdrawn before it matched. */
    FERRY_ERR_ABORTED = 7,     /**< ferry_comm_abort was called here. */
    FERRY_ERR_NOMEM = 8,       /**< Memory, descriptors or threads ran out. */
    FERRY_ERR_UNSUPPORTED = 9, /**< This build, UCX or device cannot do it. */
    FERRY_ERR_BOOTSTRAP = 10,  /**< The ranks could not find each other, or disagree. */
    FERRY_ERR_TRANSPORT = 11,  /**< UCX reported an error. */
    FERRY_ERR_DEVICE = 12,     /**< The CUDA driver reported an error. */
    FERRY_ERR_ACCESS = 13      /**< A window's key is stale or revoked, or does not cover it. */
} ferry_status_t;

/** A short constant description of `status`. */
const char *ferry_status_string(ferry_status_t status);

/** Why this thread's latest failed call failed. Valid until the thread's next Ferry call. */
const char *ferry_last_error(void);

typedef enum {
    FERRY_LOG_OFF = 0,
    FERRY_LOG_ERROR = 1,
    FERRY_LOG_WARN = 2,
    FERRY_LOG_INFO = 3,
    FERRY_LOG_DEBUG = 4
} ferry_log_level_t;

typedef void (*ferry_log_fn)(void *context, ferry_log_level_t level, const char *line);

/** Sends the lines that FERRY_LOG lets through to `callback`; NULL sends them to stderr again.
 *  The callback runs on any thread, one line at a time, and must not call Ferry. */
void ferry_set_log_callback(ferry_log_fn callback, void *context);

/** Describes this process: versions, UCX and its transports, GPUs, launcher and settings.
 *  Like snprintf, it truncates to `capacity` and returns the length of the whole text. */
size_t ferry_describe(char *text, size_t capacity);

/* ---- Streams, requests and messages ---- */

enum {
    FERRY_STREAM_NONE = 0,
    FERRY_STREAM_CUDA = 1,
    FERRY_STREAM_CPU = 2 /**< Made by ferry_stream_create in ferry/device.h. */
};

typedef struct {
    int kind;
    void *handle;
} ferry_stream_t;

/** For a buffer that is ready when the call is made. */
ferry_stream_t ferry_no_stream(void);

/** Wraps a cudaStream_t or CUstream. NULL is the legacy stream of the current context. */
ferry_stream_t ferry_cuda_stream(void *cuda_stream);

/** Names a posted transfer. All zero names none, and arrays of requests may hold such gaps. */
typedef struct {
    uint64_t id;
} ferry_request_t;

typedef enum {
    FERRY_ROUTE_AUTO = 0,   /**< As a setting: choose per message. As a result: nothing moved. */
    FERRY_ROUTE_HOST = 1,   /**< Between host buffers, through UCX. */
    FERRY_ROUTE_IPC = 2,    /**< Between device buffers on one host, by a copy on the device. */
    FERRY_ROUTE_STAGED = 3, /**< Through pinned host memory and UCX. */
    FERRY_ROUTE_DIRECT = 4, /**< UCX gets the device pointer, and the host does all waiting. */
    FERRY_ROUTE_RDMA = 5    /**< The NIC reads and writes device memory, and streams can wait. */
} ferry_route_t;

/** "auto", "host", "ipc", "staged", "direct" or "rdma". */
const char *ferry_route_string(ferry_route_t route);

typedef struct {
    ferry_status_t status;
    int peer;
    int64_t tag;
    size_t bytes; /**< The length that was sent, even when it did not fit. */
    ferry_route_t route;
    uint32_t reserved32;
    uint64_t reserved[4];
} ferry_message_t;

#define FERRY_ANY_PEER (-1) /**< Receives and probes only. */
#define FERRY_NO_PEER (-2)  /**< The transfer succeeds at once and moves nothing. */
#define FERRY_ANY_TAG (-1)  /**< Receives and probes only. */
#define FERRY_TAG_MAX INT64_MAX
#define FERRY_FOREVER (-1)

/* ---- Communicators ---- */

typedef struct ferry_comm ferry_comm_t;

/** Gathers `bytes` from every rank into `all`, in rank order. Returns 0 on success.
 *  Ferry calls it a few times inside ferry_comm_create, with equal `bytes` on every rank. */
typedef int (*ferry_allgather_fn)(void *context, const void *mine, void *all, size_t bytes);

/** How a stream waits for a transfer. Ranks need not agree. Those that share a GPU without MPS
 *  always park; ferry_comm_dump tells which mode holds. */
typedef enum {
    FERRY_WAIT_DEFAULT = 0, /**< As the variable FERRY_WAIT says. */
    FERRY_WAIT_PARK = 1,    /**< On a flag, which holds no SM. */
    FERRY_WAIT_POLL = 2     /**< In a small kernel, which answers sooner and slows other kernels. */
} ferry_wait_mode_t;

/** A failure keeps the streams that wait for the communicator waiting, and its graphs' replays too,
 *  until ferry_comm_abort or ferry_comm_destroy. A call that returns the failure holds nothing. */
#define FERRY_CONFIG_HOLD_STREAMS 1U

/** Start from FERRY_CONFIG_INIT. A field left at zero takes its FERRY_* variable or default. */
typedef struct ferry_config {
    size_t struct_size;

    /** With `allgather` set, it and `rank` and `size` take the place of the launcher. */
    ferry_allgather_fn allgather;
    void *allgather_context;
    int rank;
    int size;

    int64_t timeout_ms;           /**< FERRY_TIMEOUT, or FERRY_FOREVER. */
    int64_t bootstrap_timeout_ms; /**< FERRY_BOOTSTRAP_TIMEOUT, or FERRY_FOREVER. */
    size_t unexpected_limit;      /**< FERRY_UNEXPECTED_LIMIT. */
    size_t staging_limit;         /**< FERRY_STAGING_LIMIT. */
    ferry_route_t route;          /**< FERRY_ROUTE. */
    /* clang-format off */
#ifdef __GNUC__
    __extension__ /* C99 has no unnamed unions */
#endif
    union {
        uint32_t reserved32;    /**< The name of `wait` in programs that leave it at zero. */
        ferry_wait_mode_t wait; /**< FERRY_WAIT. Splits inherit it. */
    };
    int64_t stall_warning_ms; /**< FERRY_STALL_WARNING, or FERRY_FOREVER. */
    uint64_t flags;           /**< FERRY_CONFIG_* flags, also for the communicator's descendants. */
} ferry_config_t;

#define FERRY_CONFIG_INIT                                                                          \
    {sizeof(ferry_config_t), NULL, NULL, 0, 0, 0, 0, 0, 0, FERRY_ROUTE_AUTO, {0}, 0, 0}
/* clang-format on */

/** This process's rank among those that its launcher started on this host, or 0 without a
 *  launcher. Take it modulo the number of visible GPUs to choose one, before ferry_comm_create.
 *  It waits for no other rank. FERRY_ERR_BOOTSTRAP if the launcher does not tell. */
ferry_status_t ferry_launcher_local_rank(int *local_rank);

/** Joins the job. Every rank calls it. `config` may be NULL. Without a launcher the size is 1.
 *  The ranks choose their routes by the GPUs that are current or open now. A GPU that is chosen
 *  later works too, but may get a slower route or wait. */
ferry_status_t ferry_comm_create(const ferry_config_t *config, ferry_comm_t **comm);

#define FERRY_NO_COLOR (-1)

/** Makes one communicator for each `color`, ranked by `key` and then by the rank in `comm`.
 *  Every rank of `comm` calls it, in the same order as its other splits of `comm`.
 *  FERRY_NO_COLOR yields NULL. The result shares connections and threads with `comm`, has its
 *  own matching and status, and may outlive it. */
ferry_status_t ferry_comm_split(ferry_comm_t *comm, int color, int key, ferry_comm_t **part);

/** Cancels unmatched receives, finishes the other transfers within the deadline, and frees `comm`
 *  whatever it returns. Other ranks need not call it. Returns the first error that nobody has
 *  seen among the transfers without a handle. Calls that other threads are blocked in end with
 *  FERRY_ERR_ABORTED; no call may start afterwards. NULL is accepted. */
ferry_status_t ferry_comm_destroy(ferry_comm_t *comm);

/** Fails every transfer of `comm` on this rank, and releases the threads and streams that wait
 *  for them. It does not block. Call ferry_comm_destroy afterwards. */
ferry_status_t ferry_comm_abort(ferry_comm_t *comm);

/** FERRY_OK, or what failed the whole communicator: an abort, a failed stream wait, or a device
 *  error. It does not block. */
ferry_status_t ferry_comm_status(ferry_comm_t *comm);

/** These four return -1 for NULL. The local rank counts the ranks of `comm` on this host. */
int ferry_rank(const ferry_comm_t *comm);
int ferry_size(const ferry_comm_t *comm);
int ferry_local_rank(const ferry_comm_t *comm);
int ferry_local_size(const ferry_comm_t *comm);

/** FERRY_OK while `peer` is alive as far as this rank knows, or what its transfers fail with.
 *  It does not block. From the first call on, Ferry watches that peer even when idle. */
ferry_status_t ferry_peer_status(ferry_comm_t *comm, int peer);

typedef struct {
    size_t struct_size; /**< Set it to sizeof(ferry_peer_info_t) before the call. */
    ferry_status_t status;
    int same_host;
    int same_gpu;        /**< Both ranks had the same GPU current, or can see only that one. */
    int connected;       /**< An endpoint exists. */
    ferry_route_t route; /**< For device buffers: the GPU's if there is one, else the CPU's. */
    uint32_t reserved32;
    char reason[128]; /**< Why that route. */
    char host[64];
    char transports[64]; /**< What UCX chose, such as "sysv" or "tcp". Empty until connected. */
    uint64_t messages_sent, bytes_sent; /**< Transfers of this communicator that succeeded. */
    uint64_t messages_received, bytes_received;
} ferry_peer_info_t;

ferry_status_t ferry_peer_info(ferry_comm_t *comm, int peer, ferry_peer_info_t *info);

/** Lists the transfers that `comm` waits for, and the messages that no receive has matched. The
 *  line that starts with "Stream waits: " gives the mode that holds on this rank.
 *  It scans them all. Like snprintf, it truncates to `capacity` and returns the whole length. */
size_t ferry_comm_dump(ferry_comm_t *comm, char *text, size_t capacity);

/* ---- Transfers ----
 *
 * A transfer touches its buffer only after the work that is on `stream` at the call. Leave the
 * buffer alone until a wait for the transfer has ended. The three forms differ in who waits, and
 * any form matches any other. Tags run from 0 to FERRY_TAG_MAX. Every `got` may be NULL.
 *
 * A CUDA graph can capture every call but those in which the thread waits. It must also capture a
 * stream wait for each post, and then each replay is a new message. See docs/api.md. */

/** The calling thread waits, up to the deadline. A message may be shorter than `capacity`. */
ferry_status_t ferry_send(ferry_comm_t *comm, const void *buffer, size_t bytes, int peer,
                          int64_t tag, ferry_stream_t stream);
ferry_status_t ferry_recv(ferry_comm_t *comm, void *buffer, size_t capacity, int peer, int64_t tag,
                          ferry_stream_t stream, ferry_message_t *got);

/** The stream waits, up to the deadline, and the thread goes on. The message must be exactly
 *  `bytes` long. A later failure shows in ferry_comm_status and in every later call.
 *  With ferry_no_stream() the thread waits. */
ferry_status_t ferry_enqueue_send(ferry_comm_t *comm, const void *buffer, size_t bytes, int peer,
                                  int64_t tag, ferry_stream_t stream);
ferry_status_t ferry_enqueue_recv(ferry_comm_t *comm, void *buffer, size_t bytes, int peer,
                                  int64_t tag, ferry_stream_t stream);

/** Only posts. With `request` NULL the transfer belongs to the next flush, and a message must be
 *  exactly `capacity` long. */
ferry_status_t ferry_isend(ferry_comm_t *comm, const void *buffer, size_t bytes, int peer,
                           int64_t tag, ferry_stream_t stream, ferry_request_t *request);
ferry_status_t ferry_irecv(ferry_comm_t *comm, void *buffer, size_t capacity, int peer, int64_t tag,
                           ferry_stream_t stream, ferry_request_t *request);

typedef enum {
    FERRY_OP_SEND = 1,
    FERRY_OP_RECV = 2
} ferry_op_kind_t;

/** A receive fails with FERRY_ERR_SIZE if the message is shorter too. */
#define FERRY_OP_EXACT 1U

/** For a send of device memory in ferry_post: the post copies the buffer aside, so later work on
 *  the stream may change it with no wait. The send itself ends as usual. FERRY_ERR_UNSUPPORTED
 *  unless the stream is of the buffer's device and is not being captured, and under
 *  FERRY_SYNC_SENDS and on the direct and host routes. */
#define FERRY_OP_BUFFERED 4U
#define FERRY_POST_MAX 1048576
#define FERRY_SEGMENTS_MAX 1048576

typedef struct {
    void *address;
    size_t bytes;
} ferry_segment_t;

/** Names a message that ferry_claim has set aside. All zero names none. */
typedef struct {
    uint64_t id;
} ferry_claim_t;

/** Zero it, then set `struct_size` to sizeof(ferry_op_t): later versions add fields at the end. */
typedef struct {
    size_t struct_size;
    ferry_op_kind_t kind;
    uint32_t flags;
    void *buffer;
    size_t bytes; /**< Of a receive: its capacity. */
    int64_t tag;
    int peer;
    uint32_t reserved32;

    /** A strided region: `planes` of `rows` of `bytes`, from `buffer`. A count of zero means one.
     *  The pitches are the distances in bytes between the starts of neighbours. */
    size_t rows, row_pitch;
    size_t planes, plane_pitch;

    /** Or a list of blocks in one kind of memory, with `buffer` and `bytes` zero. The list is
     *  copied. Either way the message is the blocks in order, and the peer's layout may differ. */
    const ferry_segment_t *segments;
    size_t segment_count;

    /** Makes a receive take that message, whatever `peer` and `tag` are. The post uses it up. */
    ferry_claim_t claim;
} ferry_op_t;

/** Posts all of the operations, in order, or none. They share their work on `stream`, but each
 *  matches and ends by itself, so the ranks need not batch alike. `requests` has `count` items, or
 *  is NULL as for ferry_irecv. */
ferry_status_t ferry_post(ferry_comm_t *comm, const ferry_op_t *ops, size_t count,
                          ferry_stream_t stream, ferry_request_t *requests);

/** ferry_post, with the stream waiting for all of the operations as it does for ferry_enqueue_send
 *  and ferry_enqueue_recv. In one call, sends and receives can share one kernel. */
ferry_status_t ferry_enqueue_batch(ferry_comm_t *comm, const ferry_op_t *ops, size_t count,
                                   ferry_stream_t stream);

/** Connects to `peers` now, so that the first message need not. It waits, up to the deadline, for
 *  their progress threads to answer; the peers need make no call. */
ferry_status_t ferry_connect(ferry_comm_t *comm, const int *peers, size_t count);

/** ferry_connect, and also has the peers map the buffer, or fills the staging pool for it. This is
 *  never required, and nothing has to be undone before the buffer is freed. */
ferry_status_t ferry_register(ferry_comm_t *comm, const void *buffer, size_t bytes,
                              const int *peers, size_t count);

/* ---- Waiting ----
 *
 * The next four calls return a transfer's outcome, after which its handle is stale. When
 * `timeout_ms` passes first they return FERRY_PENDING and every handle stays live. The
 * communicator's deadline does not apply to them. The all-zero request is already finished. */

ferry_status_t ferry_test(ferry_comm_t *comm, ferry_request_t request, ferry_message_t *got);
ferry_status_t ferry_wait(ferry_comm_t *comm, ferry_request_t request, int64_t timeout_ms,
                          ferry_message_t *got);

/** Ends one request and stores its position in `index`, also if it failed. When the array holds
 *  only all-zero requests, it returns FERRY_OK and stores `count`. */
ferry_status_t ferry_wait_any(ferry_comm_t *comm, const ferry_request_t *requests, size_t count,
                              int64_t timeout_ms, size_t *index, ferry_message_t *got);

/** Ends all of the requests and returns the first error in array order. `got` has `count` items. */
ferry_status_t ferry_wait_all(ferry_comm_t *comm, const ferry_request_t *requests, size_t count,
                              int64_t timeout_ms, ferry_message_t *got);

/** Makes `stream` wait for the requests, up to the deadline. Their handles stay live, so wait for
 *  them or detach them as well. If one of them fails, other than by ferry_cancel, the stream is
 *  released and the whole communicator fails. */
ferry_status_t ferry_enqueue_wait(ferry_comm_t *comm, const ferry_request_t *requests, size_t count,
                                  ferry_stream_t stream);

/** ferry_enqueue_wait, but a request that fails does so alone. The stream then writes the `count`
 *  outcomes to `statuses`, 32 bits each, which lies in its device's memory or in pinned memory.
 *  Later work there must read them before it trusts a buffer, and may reuse the buffer of a failed
 *  request. Its sends go out regardless. The call's own result tells only whether the wait was
 *  enqueued. With ferry_no_stream() the thread waits. Not for requests of collectives. */
ferry_status_t ferry_enqueue_try_wait(ferry_comm_t *comm, const ferry_request_t *requests,
                                      size_t count, ferry_stream_t stream,
                                      ferry_status_t *statuses);

/** Gives up the handle. The transfer goes on, and the next flush reports it. */
ferry_status_t ferry_detach(ferry_comm_t *comm, ferry_request_t request);

/** Withdraws a transfer unless it has matched, or is a send that has been buffered. It does not
 *  block. The handle stays live, and its wait tells: after FERRY_ERR_CANCELED no receive gets the
 *  message. A send needs an answer from its peer's progress thread for that. Requests of
 *  collectives and captured ones are refused. */
ferry_status_t ferry_cancel(ferry_comm_t *comm, ferry_request_t request);

/** Waits, up to the deadline, for the transfers so far that have no handle, those of
 *  ferry_enqueue_send and ferry_enqueue_recv included. Returns their first error, once. */
ferry_status_t ferry_flush(ferry_comm_t *comm);

/** ferry_enqueue_wait for the transfers without a handle that were posted on `stream`. */
ferry_status_t ferry_enqueue_flush(ferry_comm_t *comm, ferry_stream_t stream);

/** Describes the message that a receive posted now would get, and leaves it in place.
 *  FERRY_PENDING if none has come within `timeout_ms`. */
ferry_status_t ferry_probe(ferry_comm_t *comm, int peer, int64_t tag, int64_t timeout_ms,
                           ferry_message_t *found);

/** ferry_probe, but the message is set aside, so that no other probe or receive can get it. Pass
 *  the claim to ferry_post or ferry_discard. With FERRY_NO_PEER it is all zero. */
ferry_status_t ferry_claim(ferry_comm_t *comm, int peer, int64_t tag, int64_t timeout_ms,
                           ferry_claim_t *claim, ferry_message_t *found);

/** Drops a claimed message without moving its data. Its send succeeds. */
ferry_status_t ferry_discard(ferry_comm_t *comm, ferry_claim_t claim);

/* ---- Event loops. None of these calls blocks, or costs more as requests pile up. ---- */

/** Has `word` queued once the request has ended, which may be now. No deadline applies. The handle
 *  stays live, and takes a word that is not yet collected with it when it goes stale. A second
 *  call replaces such a word. */
ferry_status_t ferry_notify(ferry_comm_t *comm, ferry_request_t request, uint64_t word);

/** Takes up to `capacity` words from the queue, earliest first; `count` may be zero. ferry_test
 *  then gives the outcome of each of their requests. */
ferry_status_t ferry_collect(ferry_comm_t *comm, uint64_t *words, size_t capacity, size_t *count);

/** A descriptor that is readable exactly while the queue has words. Only poll it, and take it out
 *  of your loop before ferry_comm_destroy closes it. */
ferry_status_t ferry_comm_fd(ferry_comm_t *comm, int *fd);

#ifdef __cplusplus
}
#endif

#endif
