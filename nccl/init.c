/* NCCL's calls that make ids and communicators. */
#include "bootstrap.h"
#include "ending.h"
#include "group.h"
#include "interface.h"
#include "root.h"
#include "settings.h"
#include "start.h"

#include <stdlib.h>
#include <string.h>

/* What the calls have in common. */
typedef struct {
    const char *call;
    ncclComm_t *out;
    const ncclConfig_t *config;
    ncclComm_t parent;
    const int *device; /* NULL: the parent's, or the thread's */
} request_t;

/* ---- Ids ---- */

static ncclResult_t make_id(const char *call, bool is_local, ncclUniqueId *out)
{
    nl_error_t error;
    nl_address_t address = nl_loopback();
    nl_id_t id;
    if (!out)
        return nl_refuse_null(call, "uniqueId");
    if (!is_local && nl_variable("NCCL_COMM_ID"))
        return nl_refuse(ncclInvalidUsage, call,
                         "Ferry does not serve NCCL_COMM_ID; unset it, and "
                         "pass one rank's id to the others");
    if ((!is_local && nl_interface_choose(&address, &error) != ncclSuccess) ||
        nl_root_start(address, &id, &error) != ncclSuccess)
        return nl_refuse(error.result, call, "%s", error.why);
    nl_id_write(&id, out);
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    return make_id(__func__, false, id);
}
NCCL_TWIN(ncclGetUniqueId);

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id)
{
    return comm ? make_id(__func__, false, id) : nl_refuse_null(__func__, "comm");
}
NCCL_TWIN(ncclCommGetUniqueId);

static ncclResult_t read_id(const char *call, const ncclUniqueId *given, nl_id_t *id)
{
    if (!given)
        return nl_refuse_null(call, "the id");
    if (nl_id_read(given, id))
        return ncclSuccess;
    return nl_refuse(ncclInvalidArgument, call,
                     "the id is not one of Ferry's; start every rank with ferry-run");
}

/* ---- What all starts do ---- */

static void announce(void)
{
    static atomic_flag done = ATOMIC_FLAG_INIT;
    if (nl_variable("NCCL_DEBUG") && !atomic_flag_test_and_set(&done))
        nl_print("info", "Ferry %d.%d.%d stands in for NCCL", FERRY_VERSION_MAJOR,
                 FERRY_VERSION_MINOR, FERRY_VERSION_PATCH);
}

/* Its other fields tune NCCL, and change no result. */
static ncclResult_t read_config(const request_t *request, bool *blocking)
{
    const ncclConfig_t *config = request->config;
    const char *forced = nl_variable("NCCL_COMM_BLOCKING");
    *blocking = config || !request->parent || request->parent->blocking;
    if (config && nl_check_header(&config->header, offsetof(ncclConfig_t, blocking) + sizeof(int),
                                  request->call) != ncclSuccess)
        return ncclInvalidArgument;
    if (config && config->blocking != NCCL_CONFIG_UNDEF_INT) {
        if (config->blocking != 0 && config->blocking != 1)
            return nl_refuse(ncclInvalidArgument, request->call, "blocking is %d, not 0 or 1",
                             config->blocking);
        *blocking = config->blocking;
    }
    if (forced && (*forced == '0' || *forced == '1'))
        *blocking = *forced == '1';
    return ncclSuccess;
}

static ferry_device_t device_of(const request_t *request)
{
    ferry_device_t device = request->parent ? request->parent->device : nl_current_device();
    if (request->device && device.kind == FERRY_DEVICE_CUDA)
        device.index = *request->device;
    return device;
}

/* Takes `start` over, which is NULL if there was no memory for it. */
static ncclResult_t submit(const request_t *request, nl_start_t *start, bool makes_one)
{
    bool blocking = true;
    ncclComm_t made = NULL;
    ncclResult_t result = read_config(request, &blocking);
    if (result == ncclSuccess)
        result = nl_ferry_load(request->call);
    if (result == ncclSuccess && start && makes_one)
        made = nl_comm_new(device_of(request), blocking);
    if (result != ncclSuccess || !start || (makes_one && !made)) {
        free(start);
        return nl_group_note(result ? result
                                    : nl_refuse(ncclSystemError, request->call, "out of memory"));
    }
    announce();
    start->task.call = request->call;
    start->task.parent = request->parent;
    start->task.blocking = request->parent ? request->parent->blocking : blocking;
    start->task.out = request->out;
    *request->out = start->task.made = made;
    return nl_group_add_task(&start->task);
}

static nl_start_t *new_start(ncclResult_t (*run)(nl_task_t *task), int rank, int size,
                             int survivors)
{
    nl_start_t *start = calloc(1, sizeof *start + (size_t)survivors * sizeof *start->survivors);
    if (start) {
        start->task.run = run;
        start->rank = rank;
        start->size = size;
    }
    return start;
}

static ncclResult_t clear_output(const request_t *request)
{
    if (!request->out)
        return nl_refuse_null(request->call, "the pointer to the new communicator");
    *request->out = NULL;
    return ncclSuccess;
}

/* ---- By an id ---- */

/* An old rank of a communicator that grows may come without the id. */
static ncclResult_t join(const request_t *request, int size, const ncclUniqueId *given, int rank)
{
    nl_id_t id = {0};
    ncclResult_t result = clear_output(request);
    if (result == ncclSuccess && (size < 1 || size > NL_RANKS_MAX || rank < 0 || rank >= size))
        result = nl_refuse(ncclInvalidArgument, request->call,
                           "rank %d of %d is out of range, with at most %d ranks", rank, size,
                           NL_RANKS_MAX);
    if (result == ncclSuccess && (given || !request->parent))
        result = read_id(request->call, given, &id);
    if (result != ncclSuccess)
        return nl_group_note(result);
    nl_start_t *start = new_start(request->parent ? nl_start_grow : nl_start_join, rank, size, 0);
    if (start)
        start->id = id;
    return submit(request, start, true);
}

ncclResult_t ncclCommInitRank(ncclComm_t *made, int size, ncclUniqueId id, int rank)
{
    return join(&(request_t){__func__, .out = made}, size, &id, rank);
}
NCCL_TWIN(ncclCommInitRank);

ncclResult_t ncclCommInitRankConfig(ncclComm_t *made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    return join(&(request_t){__func__, made, .config = config}, size, &id, rank);
}
NCCL_TWIN(ncclCommInitRankConfig);

/* The first id's root serves all ranks. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *made, int size, int rank, int id_count,
                                      ncclUniqueId *ids, ncclConfig_t *config)
{
    nl_id_t spare;
    if (id_count < 1 || id_count > size)
        return nl_group_note(nl_refuse(ncclInvalidArgument, __func__,
                                       "%d ids are out of range for %d ranks", id_count, size));
    if (ids && rank > 0 && rank < id_count && memcmp(&ids[rank], ids, sizeof *ids) != 0 &&
        nl_id_read(&ids[rank], &spare))
        nl_id_dismiss(&spare);
    return join(&(request_t){__func__, made, .config = config}, size, ids, rank);
}
NCCL_TWIN(ncclCommInitRankScalable);

static ncclResult_t check_devices(const char *call, int size, const int *devices)
{
    ncclResult_t result = nl_ferry_load(call);
    int gpus = result == ncclSuccess ? ferry.device_count(FERRY_DEVICE_CUDA) : 0;
    for (int rank = 0; gpus && rank < size; rank++) {
        int device = devices ? devices[rank] : rank;
        if (device < 0 || device >= gpus)
            return nl_refuse(ncclInvalidArgument, call, "there is no GPU %d, of %d", device, gpus);
    }
    return result;
}

ncclResult_t ncclCommInitAll(ncclComm_t *made, int size, const int *devices)
{
    ncclUniqueId id;
    if (!made)
        return nl_group_note(nl_refuse_null(__func__, "comms"));
    if (size < 1 || size > NL_RANKS_MAX)
        return nl_group_note(
            nl_refuse(ncclInvalidArgument, __func__, "%d devices are out of range", size));
    ncclResult_t result = check_devices(__func__, size, devices);
    if (result != ncclSuccess || (result = make_id(__func__, true, &id)) != ncclSuccess)
        return nl_group_note(result);
    ncclGroupStart();
    for (int rank = 0; rank < size; rank++)
        join(&(request_t){__func__, &made[rank], .device = devices ? &devices[rank] : &rank}, size,
             &id, rank);
    return ncclGroupEnd();
}
NCCL_TWIN(ncclCommInitAll);

/* ---- From a parent, which the caller has entered ---- */

static ncclResult_t split(const request_t *request, int color, int key)
{
    if (color < NCCL_SPLIT_NOCOLOR)
        return nl_group_note(
            nl_refuse(ncclInvalidArgument, request->call, "color %d is negative", color));
    nl_start_t *start = new_start(nl_start_split, 0, 0, 0);
    if (start) {
        start->color = color == NCCL_SPLIT_NOCOLOR ? FERRY_NO_COLOR : color;
        start->key = key;
    }
    return submit(request, start, color != NCCL_SPLIT_NOCOLOR);
}

static ncclResult_t check_shrink(const request_t *request, const int *excluded, int count,
                                 int flags)
{
    if (!excluded)
        return nl_refuse_null(request->call, "the list of ranks");
    if (count < 1 || (flags & ~NCCL_SHRINK_ABORT))
        return nl_refuse(ncclInvalidArgument, request->call,
                         "%d ranks or the flags %#x are out of range", count, (unsigned)flags);
    for (int i = 0; i < count; i++) {
        if (excluded[i] < 0 || excluded[i] >= request->parent->size ||
            excluded[i] == request->parent->rank)
            return nl_refuse(ncclInvalidArgument, request->call,
                             "rank %d of %d cannot exclude rank %d", request->parent->rank,
                             request->parent->size, excluded[i]);
    }
    return ncclSuccess;
}

static ncclResult_t shrink(const request_t *request, const int *excluded, int count, int flags)
{
    ncclComm_t parent = request->parent;
    ncclResult_t result = check_shrink(request, excluded, count, flags);
    if (result != ncclSuccess)
        return nl_group_note(result);
    if (flags & NCCL_SHRINK_ABORT)
        nl_comm_revoke(parent);
    nl_start_t *start = new_start(nl_start_shrink, 0, 0, parent->size);
    if (start) {
        memcpy(start->survivors, parent->addresses,
               (size_t)parent->size * sizeof *parent->addresses);
        for (int i = 0; i < count; i++)
            start->survivors[excluded[i]].text[0] = '\0';
        for (int rank = 0; rank < parent->size; rank++) {
            if (start->survivors[rank].text[0])
                start->survivors[start->size++] = parent->addresses[rank];
        }
    }
    return submit(request, start, true);
}

static ncclResult_t grow(const request_t *request, int size, const ncclUniqueId *id, int rank)
{
    if (rank == -1 && size > request->parent->size)
        return join(request, size, id, request->parent->rank);
    return nl_group_note(nl_refuse(ncclInvalidArgument, request->call,
                                   "an old rank passes rank -1 and over %d ranks, not %d and %d",
                                   request->parent->size, rank, size));
}

static ncclResult_t enter_parent(const request_t *request)
{
    ncclResult_t result = clear_output(request);
    return nl_group_note(result ? result : nl_comm_enter_ready(request->parent, request->call));
}

static ncclResult_t leave_parent(ncclComm_t parent, ncclResult_t result)
{
    nl_comm_leave(parent);
    return result;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *made,
                           ncclConfig_t *config)
{
    request_t request = {__func__, made, config, .parent = comm};
    ncclResult_t result = enter_parent(&request);
    return result ? result : leave_parent(comm, split(&request, color, key));
}
NCCL_TWIN(ncclCommSplit);

ncclResult_t ncclCommShrink(ncclComm_t comm, int *excluded, int excluded_count, ncclComm_t *made,
                            ncclConfig_t *config, int flags)
{
    request_t request = {__func__, made, config, .parent = comm};
    ncclResult_t result = enter_parent(&request);
    return result ? result : leave_parent(comm, shrink(&request, excluded, excluded_count, flags));
}
NCCL_TWIN(ncclCommShrink);

ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId *id, int rank,
                          ncclComm_t *made, ncclConfig_t *config)
{
    request_t request = {__func__, made, config, .parent = comm};
    if (!comm)
        return join(&request, size, id, rank);
    ncclResult_t result = enter_parent(&request);
    return result ? result : leave_parent(comm, grow(&request, size, id, rank));
}
NCCL_TWIN(ncclCommGrow);
