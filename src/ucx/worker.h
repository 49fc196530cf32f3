/* A UCP context with its worker, and active messages between workers.
 *
 * The caller serialises all calls on one worker. Callbacks run inside these calls. */
#ifndef FERRY_UCX_WORKER_H
#define FERRY_UCX_WORKER_H

#include "base/text.h"
#include "ucx/kinds.h"
#include "ucx/options.h"
#include "ucx/terms.h"

#include <stdbool.h>

typedef struct fy_worker fy_worker_t;

typedef struct fy_endpoint {
    void *handle; /* NULL unless connected */
    void *lender; /* the context, if keys last */
    void (*on_error)(struct fy_endpoint *endpoint, const char *cause);
} fy_endpoint_t;

typedef struct fy_arrival {
    const void *header;
    size_t header_bytes;
    const void *data; /* NULL if the data is still at the sender */
    size_t bytes;
    void *rendezvous; /* then fy_worker_fetch takes this, inside the callback, or it is dropped */
} fy_arrival_t;

typedef struct fy_completion {
    void (*done)(struct fy_completion *completion, const char *failure /* NULL: none */);
} fy_completion_t;

typedef enum {
    FY_FINISHED, /* finished within the call */
    FY_STARTED,  /* the completion will be called */
    FY_BUSY,     /* nothing was sent */
    FY_BROKEN    /* ferry_last_error has the cause */
} fy_outcome_t;

enum {
    FY_SEND_EAGER = 1,      /* deliver the data with the header */
    FY_SEND_RENDEZVOUS = 2, /* let the receiver fetch it */
    FY_GPU_MEMORY = 4
};

ferry_status_t fy_worker_create(const fy_worker_options_t *options, fy_worker_t **worker);
void fy_worker_destroy(fy_worker_t *worker);
const void *fy_worker_address(const fy_worker_t *worker, size_t *bytes);
bool fy_worker_takes_gpu_memory(const fy_worker_t *worker);

/* `options` are those that it was made with. */
void fy_worker_terms(const fy_worker_t *worker, const fy_worker_options_t *options,
                     fy_ucx_terms_t *terms);

/* Returns whether anything happened. */
bool fy_worker_progress(fy_worker_t *worker);

/* A descriptor that turns readable at the next event, or -1 if events are waiting already or
 * would not show there. */
int fy_worker_arm(fy_worker_t *worker);

fy_outcome_t fy_worker_fetch(fy_worker_t *worker, void *rendezvous, void *buffer, size_t bytes,
                             unsigned flags, fy_completion_t *completion);

/* Set endpoint->on_error first. The second is for this folder's other workers. */
struct ucp_worker;
ferry_status_t fy_endpoint_open(fy_worker_t *worker, const void *address, fy_endpoint_t *endpoint);
ferry_status_t fy_endpoint_open_on(struct ucp_worker *worker, const void *address,
                                   fy_endpoint_t *endpoint);

/* Whether the peer can still fetch the data of a rendezvous once this end has given that up. So it
 * is on EFA, which has no connection to close. */
static inline bool fy_endpoint_keys_last(const fy_endpoint_t *endpoint)
{
    return endpoint->lender;
}

/* Fails what is in flight, without waiting for the peer. Not for use inside a callback. */
void fy_endpoint_close(fy_endpoint_t *endpoint);

/* Without a completion the message is sent at once or not at all. With one, the header and the
 * data must stay in place until it is called. */
fy_outcome_t fy_endpoint_send(fy_endpoint_t *endpoint, const void *header, size_t header_bytes,
                              const void *data, size_t bytes, unsigned flags,
                              fy_completion_t *completion);

/* The names of the endpoint's transports, separated by commas. */
void fy_endpoint_transports(const fy_endpoint_t *endpoint, fy_text_t *text);

/* For a transport that it does not know, it warns and answers TCP: eager messages suit any. */
fy_medium_t fy_endpoint_medium(const fy_endpoint_t *endpoint);

/* Whether the process may be aborted if a peer dies while it connects to it. */
bool fy_ucx_aborts_in_wireup(void);

/* The UCX that is loaded, and what it offers. */
void fy_ucx_describe(fy_text_t *text);

#endif
