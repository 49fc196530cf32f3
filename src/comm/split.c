/* ferry_comm_split. The ranks swap their choices through the parent, and the part shares its
 * engine. */
#include "comm/comm.h"
#include "comm/post.h"
#include "comm/wait.h"

#include <stdlib.h>
#include <string.h>

enum {
    SPLIT_TAG = FERRY_ANY_TAG - 1
};

typedef struct {
    int color, key, rank;
    uint32_t context; /* zero if the rank could not make its part */
} choice_t;

static ferry_status_t swap(ferry_comm_t *comm, const void *out, int to, void *in, int from,
                           size_t bytes)
{
    fy_plan_t plan;
    ferry_request_t sent;
    fy_plan_init(&plan, true, out, bytes, to, SPLIT_TAG, true);
    ferry_status_t status = fy_post(comm, &plan, 1, ferry_no_stream(), FY_POST_ONLY, &sent, NULL);
    if (status != FERRY_OK)
        return status;
    fy_plan_init(&plan, false, in, bytes, from, SPLIT_TAG, true);
    status = fy_post(comm, &plan, 1, ferry_no_stream(), FY_HOST_WAITS, NULL, NULL);

    fy_call_enter(comm, "ferry_comm_split");
    fy_op_t *op = fy_request_op(comm, sent);
    fy_op_host_waits(op, true);
    ferry_status_t delivery = fy_call_leave(comm, fy_wait_for(op, NULL));
    return delivery == FERRY_OK ? status : delivery;
}

/* Bruck's allgather: items[i] becomes that of the rank i places after this one. With items of no
 * size it is a barrier. */
static ferry_status_t allgather(ferry_comm_t *comm, char *items, size_t item_bytes)
{
    ferry_status_t status = FERRY_OK;
    int size = comm->size;
    for (int have = 1; status == FERRY_OK && have < size; have *= 2)
        status = swap(comm, items, (comm->rank - have + size) % size, items + have * item_bytes,
                      (comm->rank + have) % size, FY_MIN(have, size - have) * item_bytes);
    return status;
}

static int by_key(const void *left, const void *right)
{
    const choice_t *a = left;
    const choice_t *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return a->rank - b->rank;
}

static ferry_status_t seat_members(ferry_comm_t *comm, choice_t *choices, int color,
                                   ferry_comm_t *part)
{
    qsort(choices, (size_t)comm->size, sizeof *choices, by_key);
    for (int i = 0; i < comm->size; i++) {
        if (choices[i].color != FERRY_NO_COLOR && !choices[i].context)
            return fy_fail(FERRY_ERR_NOMEM, "rank %d is out of memory or of communicators",
                           choices[i].rank);
    }
    fy_lock(comm->engine);
    for (int i = 0; part && i < comm->size; i++) {
        if (choices[i].color == color)
            fy_comm_seat(part, comm->members[choices[i].rank].link, choices[i].context);
    }
    fy_unlock(comm->engine);
    return FERRY_OK;
}

ferry_status_t ferry_comm_split(ferry_comm_t *comm, int color, int key, ferry_comm_t **part)
{
    if (!comm || !part)
        return fy_fail(FERRY_ERR_INVALID, "%s is NULL", comm ? "part" : "comm");
    if (color < FERRY_NO_COLOR)
        return fy_fail(FERRY_ERR_INVALID, "color %d is negative", color);
    choice_t *choices = malloc((size_t)comm->size * sizeof *choices);
    if (!choices)
        return fy_fail_memory("a split");

    fy_engine_t *engine = comm->engine;
    ferry_comm_t *made = NULL;
    comm->callers++;
    fy_lock(engine);
    ferry_status_t status = fy_comm_check(comm);
    ferry_status_t mine = status == FERRY_OK && color != FERRY_NO_COLOR
                              ? fy_comm_add(engine, comm->size, &made)
                              : FERRY_OK;
    fy_unlock(engine);
    choices[0] = (choice_t){color, key, comm->rank, made ? made->context : 0};
    if (status == FERRY_OK)
        status = allgather(comm, (char *)choices, sizeof *choices);
    if (status == FERRY_OK)
        status = mine == FERRY_OK ? seat_members(comm, choices, color, made) : mine;
    /* Nobody may send in the part before everybody knows who is in it. */
    if (status == FERRY_OK)
        status = allgather(comm, (char *)choices, 0);
    free(choices);

    if (status == FERRY_OK) {
        *part = made;
    } else if (made) {
        fy_lock(engine);
        fy_comm_remove(made);
        fy_unlock(engine);
    }
    comm->callers--;
    return status;
}
