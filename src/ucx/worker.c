#include "ucx/worker.h"

#include "base/log.h"
#include "ucx/context.h"
#include "ucx/log.h"
#include "ucx/ports.h"
#include "ucx/transports.h"
#include "ucx/version.h"

#include <stdlib.h>

enum {
    MESSAGE_ID = 0,
    PORT_TRIES = 256
};

struct fy_worker {
    ucp_context_h context;
    ucp_worker_h handle;
    ucp_address_t *address;
    size_t address_bytes;
    int descriptor;
    uint32_t transports;
    bool takes_gpu_memory;
    bool misses_events;
    bool lasting_keys;
    void (*on_arrival)(void *context, const fy_arrival_t *arrival);
    void *arrival_context;
};

static ucs_status_t on_message(void *argument, const void *header, size_t header_bytes, void *data,
                               size_t bytes, const ucp_am_recv_param_t *param)
{
    fy_worker_t *worker = argument;
    fy_arrival_t arrival = {.header = header, .header_bytes = header_bytes, .bytes = bytes};
    if (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)
        arrival.rendezvous = data;
    else
        arrival.data = data;
    worker->on_arrival(worker->arrival_context, &arrival);
    return UCS_OK;
}

/* Beside GPU memory UCX has other protocols, which need their threshold. */
static bool needs_lasting_keys(ucp_context_h context, const fy_worker_options_t *options)
{
    uint32_t connected = fy_transport_bit("rc_") | fy_transport_bit("dc_");
    uint32_t srd = fy_transport_bit("srd");
    return fy_ucx_version() >= 120 && !options->gpu_pointers && !options->tcp_only &&
           (fy_context_resources(context).transports & (srd | connected)) == srd;
}

/* Only a context can tell which transports there are, and its settings are fixed by then. */
static ferry_status_t make_context(fy_worker_t *worker, fy_worker_options_t options)
{
    ferry_status_t status = fy_context_create(&options, &worker->context);
    worker->lasting_keys = status == FERRY_OK && needs_lasting_keys(worker->context, &options);
    if (!worker->lasting_keys)
        return status;
    ucp_cleanup(worker->context);
    worker->context = NULL;
    options.lasting_keys = true;
    return fy_context_create(&options, &worker->context);
}

/* The context has chosen the port, and another rank may take that first. */
static ferry_status_t make_handles(fy_worker_t *worker, const fy_worker_options_t *options)
{
    ucp_worker_params_t params = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
        .thread_mode = UCS_THREAD_MODE_SERIALIZED,
    };
    for (int tries = 1;; tries++) {
        fy_ports_t ports;
        ferry_status_t status = make_context(worker, *options);
        if (status != FERRY_OK)
            return status;
        fy_ucx_clear_error();
        ucs_status_t result = ucp_worker_create(worker->context, &params, &worker->handle);
        if (result == UCS_OK)
            return FERRY_OK;
        if (result != UCS_ERR_BUSY || !fy_ports_survey(&ports))
            return fy_ucx_fail(result, "to make a worker");
        if (!ports.is_free || tries == PORT_TRIES)
            return fy_ports_fail(&ports);
        ucp_cleanup(worker->context);
        worker->context = NULL;
    }
}

static ferry_status_t start_worker(fy_worker_t *worker)
{
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
        .id = MESSAGE_ID,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = on_message,
        .arg = worker,
    };
    fy_ucx_clear_error();
    ucs_status_t result = ucp_worker_set_am_recv_handler(worker->handle, &handler);
    if (result == UCS_OK)
        result = ucp_worker_get_efd(worker->handle, &worker->descriptor);
    if (result == UCS_OK)
        result = ucp_worker_get_address(worker->handle, &worker->address, &worker->address_bytes);
    return result == UCS_OK ? FERRY_OK : fy_ucx_fail(result, "to set up its worker");
}

ferry_status_t fy_worker_create(const fy_worker_options_t *options, fy_worker_t **worker)
{
    fy_worker_t *made = calloc(1, sizeof *made);
    if (!made)
        return fy_fail_memory("a worker");
    made->on_arrival = options->on_arrival;
    made->arrival_context = options->context;

    fy_ucx_depth++;
    ferry_status_t status = make_handles(made, options);
    if (status == FERRY_OK)
        status = start_worker(made);
    fy_ucx_depth--;
    if (status != FERRY_OK) {
        fy_worker_destroy(made);
        return status;
    }
    made->takes_gpu_memory = fy_context_takes_gpu_memory(made->context);
    fy_resources_t resources = fy_context_resources(made->context);
    bool half_shared =
        options->half_shared && (resources.transports & fy_transports_of(FY_MEDIUM_SHARED_MEMORY));
    made->transports = resources.transports;
    made->misses_events = half_shared || resources.deaf;
    if (half_shared)
        fy_warn_once("some ranks share an IPC namespace, but not a network or PID namespace. UCX's "
                     "shared memory cannot wake or find such a peer, so this rank polls while it "
                     "is idle; connect them by a network, and leave UCX_TLS unset");
    *worker = made;
    return FERRY_OK;
}

void fy_worker_destroy(fy_worker_t *worker)
{
    fy_ucx_depth++;
    if (worker->address)
        ucp_worker_release_address(worker->handle, worker->address);
    if (worker->handle)
        ucp_worker_destroy(worker->handle);
    if (worker->context)
        ucp_cleanup(worker->context);
    fy_ucx_depth--;
    free(worker);
}

const void *fy_worker_address(const fy_worker_t *worker, size_t *bytes)
{
    *bytes = worker->address_bytes;
    return worker->address;
}

bool fy_worker_takes_gpu_memory(const fy_worker_t *worker)
{
    return worker->takes_gpu_memory;
}

void fy_worker_terms(const fy_worker_t *worker, const fy_worker_options_t *options,
                     fy_ucx_terms_t *terms)
{
    fy_ucx_depth++;
    fy_ucx_terms_read(worker->transports, options, terms);
    fy_ucx_depth--;
}

bool fy_worker_progress(fy_worker_t *worker)
{
    fy_ucx_depth++;
    unsigned events = ucp_worker_progress(worker->handle);
    fy_ucx_depth--;
    return events;
}

int fy_worker_arm(fy_worker_t *worker)
{
    fy_ucx_depth++;
    ucs_status_t result = ucp_worker_arm(worker->handle);
    fy_ucx_depth--;
    return result == UCS_OK && !worker->misses_events ? worker->descriptor : -1;
}

static void on_sent(void *request, ucs_status_t result, void *argument)
{
    fy_completion_t *completion = argument;
    ucp_request_free(request);
    completion->done(completion, result == UCS_OK ? NULL : ucs_status_string(result));
}

static void on_fetched(void *request, ucs_status_t result, size_t bytes, void *argument)
{
    (void)bytes;
    on_sent(request, result, argument);
}

/* Naming host memory keeps UCX from asking CUDA about the pointer. */
static ucp_request_param_t request_param(unsigned flags, fy_completion_t *completion)
{
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE |
                        (completion ? UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA
                                    : UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL),
        .memory_type = flags & FY_GPU_MEMORY ? UCS_MEMORY_TYPE_UNKNOWN : UCS_MEMORY_TYPE_HOST,
        .user_data = completion,
    };
}

static fy_outcome_t outcome_of(ucs_status_ptr_t request, bool may_wait, const char *doing)
{
    if (!request)
        return FY_FINISHED;
    if (!UCS_PTR_IS_ERR(request))
        return FY_STARTED;
    if (!may_wait && UCS_PTR_STATUS(request) == UCS_ERR_NO_RESOURCE)
        return FY_BUSY;
    fy_ucx_fail(UCS_PTR_STATUS(request), doing);
    return FY_BROKEN;
}

fy_outcome_t fy_worker_fetch(fy_worker_t *worker, void *rendezvous, void *buffer, size_t bytes,
                             unsigned flags, fy_completion_t *completion)
{
    ucp_request_param_t param = request_param(flags, completion);
    param.cb.recv_am = on_fetched;
    return outcome_of(ucp_am_recv_data_nbx(worker->handle, rendezvous, buffer, bytes, &param), true,
                      "to receive");
}

/* A registration of Ferry's own, for one send. UCX takes it from its cache. If UCX had made it, UCX
 * would try to invalidate it after a failure, and might abort since the lane cannot. */
typedef struct {
    fy_completion_t completion, *sent;
    ucp_context_h context;
    ucp_mem_h memory;
} loan_t;

static void end_loan(loan_t *loan)
{
    ucp_mem_unmap(loan->context, loan->memory);
    free(loan);
}

static void on_loan_sent(fy_completion_t *completion, const char *failure)
{
    loan_t *loan = (loan_t *)completion;
    fy_completion_t *sent = loan->sent;
    end_loan(loan);
    sent->done(sent, failure);
}

static loan_t *lend(ucp_context_h context, const void *data, size_t bytes, fy_completion_t *sent)
{
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = (void *)data,
        .length = bytes,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    loan_t *loan = malloc(sizeof *loan);
    if (!loan)
        return NULL;
    *loan = (loan_t){.completion.done = on_loan_sent, .sent = sent, .context = context};
    if (ucp_mem_map(context, &params, &loan->memory) == UCS_OK)
        return loan;
    free(loan);
    return NULL;
}

fy_outcome_t fy_endpoint_send(fy_endpoint_t *endpoint, const void *header, size_t header_bytes,
                              const void *data, size_t bytes, unsigned flags,
                              fy_completion_t *completion)
{
    loan_t *loan = NULL;
    fy_ucx_depth++;
    if ((flags & FY_SEND_RENDEZVOUS) && fy_endpoint_keys_last(endpoint) &&
        !(loan = lend(endpoint->lender, data, bytes, completion)))
        flags = FY_SEND_EAGER;
    ucp_request_param_t param = request_param(flags, loan ? &loan->completion : completion);
    param.cb.send = on_sent;
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS | (loan ? UCP_OP_ATTR_FIELD_MEMH : 0);
    param.memh = loan ? loan->memory : NULL;
    param.flags = (flags & FY_SEND_EAGER ? UCP_AM_SEND_FLAG_EAGER : 0) |
                  (flags & FY_SEND_RENDEZVOUS ? UCP_AM_SEND_FLAG_RNDV : 0);
    ucs_status_ptr_t request =
        ucp_am_send_nbx(endpoint->handle, MESSAGE_ID, header, header_bytes, data, bytes, &param);
    if (loan && !UCS_PTR_IS_PTR(request))
        end_loan(loan);
    fy_ucx_depth--;
    return outcome_of(request, completion, "to send");
}

static void on_endpoint_error(void *argument, ucp_ep_h handle, ucs_status_t result)
{
    (void)handle;
    fy_endpoint_t *endpoint = argument;
    fy_ucx_fail(result, "on the connection");
    endpoint->on_error(endpoint, ferry_last_error());
}

ferry_status_t fy_endpoint_open(fy_worker_t *worker, const void *address, fy_endpoint_t *endpoint)
{
    endpoint->lender = worker->lasting_keys ? worker->context : NULL;
    return fy_endpoint_open_on(worker->handle, address, endpoint);
}

ferry_status_t fy_endpoint_open_on(ucp_worker_h worker, const void *address,
                                   fy_endpoint_t *endpoint)
{
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = address,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {.cb = on_endpoint_error, .arg = endpoint},
    };
    ucp_ep_h handle;
    fy_ucx_clear_error();
    fy_ucx_depth++;
    ucs_status_t result = ucp_ep_create(worker, &params, &handle);
    fy_ucx_depth--;
    if (result != UCS_OK)
        return fy_ucx_fail(result, "to connect");
    endpoint->handle = handle;
    return FERRY_OK;
}

void fy_endpoint_close(fy_endpoint_t *endpoint)
{
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
        .flags = UCP_EP_CLOSE_FLAG_FORCE,
    };
    ucp_ep_h handle = endpoint->handle;
    if (!handle)
        return;
    endpoint->handle = NULL;
    fy_ucx_depth++;
    ucs_status_ptr_t request = ucp_ep_close_nbx(handle, &param);
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
    fy_ucx_depth--;
}
