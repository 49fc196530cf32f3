/* The sync-and-ack baseline on raw UCX: a tagged message one way and a one-byte acknowledgement the
 * other. Both are posted at once, so the acknowledgement adds no round trip. */
#include "environment.h"
#include "job.h"
#include "library.h"
#include "options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#define CLOSE_SECONDS 2.0

static ucp_context_h context;
static ucp_worker_h worker;
static char *addresses;
static size_t address_stride;
static ucp_ep_h *endpoints;
static void *requests[TRANSFER_LIMIT][2];
static char acknowledgements[TRANSFER_LIMIT];

static void ucx_must(ucs_status_t status, const char *doing)
{
    if (status != UCS_OK)
        die("UCX failed in %s: %s", doing, ucs_status_string(status));
}

static ucp_context_h new_context(void)
{
    ucp_params_t parameters = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h made;
    ucx_must(ucp_init(&parameters, NULL, &made), "ucp_init");
    return made;
}

static bool context_has_cuda(ucp_context_h asked)
{
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    ucx_must(ucp_context_query(asked, &attributes), "ucp_context_query");
    return attributes.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA);
}

bool ucx_has_cuda(void)
{
    ucp_context_h probe = new_context();
    bool has = context_has_cuda(probe);
    ucp_cleanup(probe);
    return has;
}

/* With the default 8 KiB segments, UCX's TCP is several times slower on large GPU buffers. */
void ucx_tune(void)
{
    if (!options.tcp)
        return;
    environment_default("UCX_TCP_TX_SEG_SIZE", "1m");
    environment_default("UCX_TCP_RX_SEG_SIZE", "1m");
}

static void gather_addresses(void)
{
    ucp_address_t *address;
    size_t length;
    ucx_must(ucp_worker_get_address(worker, &address, &length), "ucp_worker_get_address");
    address_stride = (size_t)job_max((double)length);
    char *padded = memcpy(allocate(1, address_stride), address, length);
    addresses = allocate((size_t)job.size, address_stride);
    job_allgather(padded, addresses, address_stride);
    free(padded);
    ucp_worker_release_address(worker, address);
}

static void open_ucx(library_state_t *state)
{
    ucp_worker_params_t parameters = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SINGLE};
    int mark = environment_mark();
    ucx_tune();
    context = new_context();
    ucx_must(ucp_worker_create(context, &parameters, &worker), "ucp_worker_create");
    environment_restore(mark);
    gather_addresses();
    endpoints = allocate((size_t)job.size, sizeof(ucp_ep_h));
    state->takes_gpu_pointers = context_has_cuda(context);
    snprintf(state->text, sizeof state->text, "UCX %s, sync and ack", ucp_get_version_string());
}

static ucp_ep_h endpoint(int peer)
{
    if (!endpoints[peer]) {
        ucp_ep_params_t parameters = {
            .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
            .address = (ucp_address_t *)(addresses + (size_t)peer * address_stride)};
        ucx_must(ucp_ep_create(worker, &parameters, &endpoints[peer]), "ucp_ep_create");
    }
    return endpoints[peer];
}

static void *start(bool send, void *buffer, size_t bytes, int peer, bool acknowledgement)
{
    static const ucp_request_param_t plain;
    ucp_tag_t tag = (ucp_tag_t)(send ? job.rank : peer) << 1 | acknowledgement;
    void *request = send ? ucp_tag_send_nbx(endpoint(peer), buffer, bytes, tag, &plain)
                         : ucp_tag_recv_nbx(worker, buffer, bytes, tag, ~(ucp_tag_t)0, &plain);
    if (UCS_PTR_IS_ERR(request))
        ucx_must(UCS_PTR_STATUS(request), "a post");
    return request;
}

static void finish(void *request)
{
    if (!request)
        return;
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    ucx_must(status, "a transfer");
    ucp_request_free(request);
}

static void post(const group_t *group)
{
    for (size_t i = 0; i < group->count; i++) {
        const transfer_t *t = &group->transfers[i];
        requests[i][0] = start(t->send, t->buffer, t->bytes, t->peer, false);
        requests[i][1] = start(!t->send, &acknowledgements[i], 1, t->peer, true);
    }
}

static void wait_posted(const group_t *group)
{
    for (size_t i = 0; i < group->count; i++) {
        finish(requests[i][0]);
        finish(requests[i][1]);
    }
}

static void progress(void)
{
    ucp_worker_progress(worker);
}

static void close_endpoint(ucp_ep_h closing)
{
    static const ucp_request_param_t flush;
    void *request = ucp_ep_close_nbx(closing, &flush);
    if (!UCS_PTR_IS_PTR(request))
        return;
    double deadline = now() + CLOSE_SECONDS;
    while (ucp_request_check_status(request) == UCS_INPROGRESS && now() < deadline)
        progress();
    ucp_request_free(request);
}

static void close_ucx(void)
{
    for (int peer = 0; peer < job.size; peer++)
        if (endpoints[peer])
            close_endpoint(endpoints[peer]);
    job_barrier();
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    free(endpoints);
    free(addresses);
}

const library_t ucx_library = {.name = "ucx",
                               .summary =
                                   "raw UCX: synchronise, send, and acknowledge each message",
                               .open = open_ucx,
                               .post = post,
                               .wait = wait_posted,
                               .close = close_ucx,
                               .progress = progress};
