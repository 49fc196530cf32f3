#include "start.h"

#include "bootstrap.h"
#include "settings.h"
#include "thread.h"

#include <stdlib.h>
#include <string.h>

enum {
    ENGINES_OFFERED = 4,
    LARGEST_FORM = 128 /* it connects every pair, and so leaves larger groups to a new engine */
};

/* The engines that a rank could take part with. */
typedef struct {
    uint64_t ids[ENGINES_OFFERED];
    ferry_address_t addresses[ENGINES_OFFERED];
} engine_list_t;

typedef struct {
    uint64_t nonce;
    ferry_address_t address;
} member_t;

static ncclResult_t out_of_memory(nl_task_t *task)
{
    return nl_error_set(&task->error, ncclSystemError, "out of memory");
}

static ncclResult_t form(nl_task_t *task, ferry_comm_t *base, const ferry_address_t *addresses,
                         int size, uint64_t epoch, ferry_comm_t **made)
{
    nl_task_block_on(task, base);
    ferry_status_t status = ferry.comm_form(base, addresses, size, size, epoch, 0, made);
    nl_task_block_on(task, NULL);
    return nl_error_take(&task->error, status);
}

static ncclResult_t gather(nl_task_t *task, ferry_comm_t *comm, const void *mine, void *all,
                           size_t bytes)
{
    nl_task_block_on(task, comm);
    ferry_status_t status = ferry.all_gather(comm, mine, all, bytes, (ferry_stream_t){0});
    nl_task_block_on(task, NULL);
    return nl_error_take(&task->error, status);
}

/* Makes `comm` the task's communicator, or destroys it. The ranks swap their addresses now, since a
 * shrink can ask nothing of those that it leaves out. */
static ncclResult_t complete(nl_task_t *task, ferry_comm_t *comm)
{
    ncclComm_t made = task->made;
    member_t mine = {nl_nonce(), made->engine->address};
    made->rank = ferry.rank(comm);
    made->size = ferry.size(comm);
    made->addresses = malloc((size_t)made->size * sizeof *made->addresses);
    member_t *members = made->addresses ? malloc((size_t)made->size * sizeof *members) : NULL;
    ncclResult_t result =
        members ? gather(task, comm, &mine, members, sizeof mine) : out_of_memory(task);
    if (members && result == ncclSuccess) {
        for (int rank = 0; rank < made->size; rank++)
            made->addresses[rank] = members[rank].address;
        made->key = members->nonce;
        made->ferry = comm;
        nl_comms_watch_exit();
    } else {
        ferry.comm_destroy(comm);
    }
    free(members);
    return result;
}

/* ---- Joining by an id ---- */

/* Lists the ranks' addresses in that engine. False unless each has one of its own: ranks of one
 * process and one device offer the same. */
static bool all_have(const engine_list_t *lists, int size, uint64_t id, ferry_address_t *addresses)
{
    for (int rank = 0; rank < size; rank++) {
        int i = 0;
        while (i < ENGINES_OFFERED && lists[rank].ids[i] != id)
            i++;
        if (i == ENGINES_OFFERED)
            return false;
        addresses[rank] = lists[rank].addresses[i];
        for (int earlier = 0; earlier < rank; earlier++) {
            if (memcmp(&addresses[earlier], &addresses[rank], sizeof *addresses) == 0)
                return false;
        }
    }
    return true;
}

/* Sets the engine of the task's communicator, if the ranks have one in common. All find the same.
 */
static ncclResult_t find_engine(nl_task_t *task, nl_bootstrap_t *bootstrap,
                                ferry_address_t *addresses)
{
    engine_list_t mine = {0};
    engine_list_t *lists = malloc((size_t)bootstrap->size * sizeof *lists);
    if (!lists)
        return out_of_memory(task);
    nl_engine_t *engines[ENGINES_OFFERED];
    int count = nl_engines_find(task->made->device, bootstrap->size, engines, ENGINES_OFFERED);
    for (int i = 0; i < count; i++) {
        mine.ids[i] = engines[i]->id;
        mine.addresses[i] = engines[i]->address;
    }
    bool met = nl_bootstrap_gather(bootstrap, &mine, lists, sizeof mine) == 0;
    uint64_t common = 0;
    for (int i = 0; met && !common && i < ENGINES_OFFERED && lists->ids[i]; i++)
        common = all_have(lists, bootstrap->size, lists->ids[i], addresses) ? lists->ids[i] : 0;
    for (int i = 0; i < count; i++) {
        if (engines[i]->id == common && !task->made->engine)
            task->made->engine = engines[i];
        else
            nl_engine_release(engines[i]);
    }
    free(lists);
    return met ? ncclSuccess : task->error.result;
}

static ncclResult_t share_engine(nl_task_t *task, nl_bootstrap_t *bootstrap, ferry_comm_t **comm)
{
    ferry_address_t addresses[LARGEST_FORM];
    ferry_comm_t *base;
    ncclResult_t result = find_engine(task, bootstrap, addresses);
    if (result != ncclSuccess || !task->made->engine)
        return result;
    if (nl_error_take(&task->error, nl_engine_base(task->made->engine, &base)) != ncclSuccess)
        return task->error.result;
    result = form(task, base, addresses, bootstrap->size, bootstrap->id.nonce, comm);
    ferry.comm_destroy(base);
    return result;
}

static ncclResult_t create_engine(nl_task_t *task, nl_bootstrap_t *bootstrap, ferry_comm_t **comm)
{
    ferry_config_t config = nl_ferry_config();
    config.allgather = nl_bootstrap_gather;
    config.allgather_context = bootstrap;
    config.rank = bootstrap->rank;
    config.size = bootstrap->size;
    ferry_status_t status = ferry.comm_create(&config, comm);
    if (status != FERRY_OK) /* the bootstrap knows better why its gather has failed */
        return task->error.result ? task->error.result : nl_error_take(&task->error, status);
    ncclResult_t result = nl_engine_adopt(*comm, bootstrap->id.nonce, task->made->device,
                                          &task->made->engine, &task->error);
    if (result != ncclSuccess)
        ferry.comm_destroy(*comm);
    return result;
}

ncclResult_t nl_start_join(nl_task_t *task)
{
    const nl_start_t *start = (nl_start_t *)task;
    nl_bootstrap_t bootstrap = {start->id, start->rank, start->size, &task->canceled,
                                .error = &task->error};
    ferry_comm_t *comm = NULL;
    ncclResult_t result = nl_bootstrap_open(&bootstrap) ? ncclSuccess : task->error.result;
    if (result == ncclSuccess && start->size <= LARGEST_FORM)
        result = share_engine(task, &bootstrap, &comm);
    if (result == ncclSuccess && !comm)
        result = create_engine(task, &bootstrap, &comm);
    nl_bootstrap_close(&bootstrap);
    return result == ncclSuccess ? complete(task, comm) : result;
}

/* ---- From a parent ---- */

/* The ranks of a parent that has been revoked first come together again. */
static ncclResult_t split(nl_task_t *task, int color, int key, ferry_comm_t **part)
{
    ncclComm_t parent = task->parent;
    ferry_comm_t *whole = parent->ferry;
    if (parent->revoked && form(task, parent->ferry, parent->addresses, parent->size,
                                parent->key - ++parent->reunions, &whole) != ncclSuccess)
        return task->error.result;
    nl_task_block_on(task, whole);
    ncclResult_t result = nl_error_take(&task->error, ferry.comm_split(whole, color, key, part));
    nl_task_block_on(task, NULL);
    if (whole != parent->ferry)
        ferry.comm_destroy(whole);
    return result;
}

static ncclResult_t inherit(nl_task_t *task, ferry_comm_t *comm)
{
    task->made->engine = nl_engine_retain(task->parent->engine);
    return complete(task, comm);
}

ncclResult_t nl_start_split(nl_task_t *task)
{
    const nl_start_t *start = (nl_start_t *)task;
    ferry_comm_t *part = NULL;
    ncclResult_t result = split(task, start->color, start->key, &part);
    return result == ncclSuccess && part ? inherit(task, part) : result;
}

/* The epoch does not depend on the list, so survivors that differ on it get an error. */
ncclResult_t nl_start_shrink(nl_task_t *task)
{
    const nl_start_t *start = (nl_start_t *)task;
    ncclComm_t parent = task->parent;
    ferry_comm_t *base;
    ferry_comm_t *rest;
    if (nl_error_take(&task->error, nl_engine_base(parent->engine, &base)) != ncclSuccess)
        return task->error.result;
    ncclResult_t result =
        form(task, base, start->survivors, start->size, parent->key + ++parent->shrinks, &rest);
    ferry.comm_destroy(base);
    return result == ncclSuccess ? inherit(task, rest) : result;
}

/* Only one of the old ranks need have the id. They pass it on apart from their collectives. */
ncclResult_t nl_start_grow(nl_task_t *task)
{
    nl_start_t *start = (nl_start_t *)task;
    int size = task->parent->size;
    ferry_comm_t *copy = NULL;
    nl_id_t *ids = malloc((size_t)size * sizeof *ids);
    if (!ids)
        return out_of_memory(task);
    ncclResult_t result = split(task, 0, 0, &copy);
    if (result == ncclSuccess)
        result = gather(task, copy, &start->id, ids, sizeof *ids);
    for (int rank = 0; result == ncclSuccess && !start->id.nonce && rank < size; rank++)
        start->id = ids[rank];
    ferry.comm_destroy(copy);
    free(ids);
    if (result == ncclSuccess && !start->id.nonce)
        return nl_error_set(&task->error, ncclInvalidUsage,
                            "none of the old ranks has passed the id");
    return result == ncclSuccess ? nl_start_join(task) : result;
}
