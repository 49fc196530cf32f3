/* ferry_comm_split. The ranks swap their choices through the parent, and the part shares its
 * engine. */
#include "comm/engine/close.h"
#include "comm/engine/post.h"
#include "comm/engine/progress.h"
#include "comm/request/handle.h"
#include "comm/request/op_state.h"

#include <stdlib.h>

typedef struct {
    int color, key, rank;
    uint32_t context; /* zero if the rank could not make its part */
} choice_t;

static ferry_status_t swap(ferry_comm_t *comm, const void *out, int to, void *in, int from,
                           size_t bytes)
{
    fy_plan_t plan;
    ferry_request_t sent;
    fy_plan_init(&plan, true, out, bytes, to, FY_TAG_SPLIT, true);
    ferry_status_t status =
        fy_post_unlocked(comm, &plan, 1, ferry_no_stream(), FY_POST_ONLY, &sent, NULL);
    if (status != FERRY_OK)
        return status;
    fy_plan_init(&plan, false, in, bytes, from, FY_TAG_SPLIT, true);
    status = fy_post_unlocked(comm, &plan, 1, ferry_no_stream(), FY_POST_HOST_WAITS, NULL, NULL);

    fy_call_enter(comm, "ferry_comm_split");
    fy_op_t *op = fy_request_op(comm, sent);
    fy_op_add_wait(op, FY_HOST_WAITS | FY_WITH_DEADLINE);
    ferry_status_t delivery = fy_call_leave(comm, fy_op_wait_may_unlock(op, NULL));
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

static ferry_status_t add_members(ferry_comm_t *comm, choice_t *choices, int color,
                                  ferry_comm_t *part)
{
    qsort(choices, (size_t)comm->size, sizeof *choices, by_key);
    for (int i = 0; i < comm->size; i++) {
        if (choices[i].color != FERRY_NO_COLOR && !choices[i].context)
            return fy_fail(FERRY_ERR_NOMEM, "rank %d is out of memory or of communicators",
                           choices[i].rank);
    }
    fy_lock(comm->core);
    for (int i = 0; part && i < comm->size; i++) {
        if (choices[i].color == color)
            fy_comm_add_member(part, comm->members[choices[i].rank].link, choices[i].context);
    }
    fy_unlock(comm->core);
    return FERRY_OK;
}

ferry_status_t ferry_comm_split(ferry_comm_t *comm, int color, int key, ferry_comm_t **part)
{
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    if (!part)
        return fy_fail(FERRY_ERR_INVALID, "part is NULL");
    if (color < FERRY_NO_COLOR)
        return fy_fail(FERRY_ERR_INVALID, "color %d is negative", color);
    choice_t *choices = malloc((size_t)comm->size * sizeof *choices);
    if (!choices)
        return fy_fail_memory("a split");

    ferry_comm_t *made = NULL;
    comm->callers++;
    fy_lock(comm->core);
    ferry_status_t status = fy_comm_check(comm);
    ferry_status_t mine = status == FERRY_OK && color != FERRY_NO_COLOR
                              ? fy_comm_add(comm->requests, comm->size, &made)
                              : FERRY_OK;
    if (made)
        made->polls = comm->polls;
    fy_unlock(comm->core);
    choices[0] = (choice_t){color, key, comm->rank, made ? made->context : 0};
    if (status == FERRY_OK)
        status = allgather(comm, (char *)choices, sizeof *choices);
    if (status == FERRY_OK)
        status = mine == FERRY_OK ? add_members(comm, choices, color, made) : mine;
    /* Nobody may send in the part before everybody knows who is in it. */
    if (status == FERRY_OK)
        status = allgather(comm, (char *)choices, 0);
    free(choices);

    if (status == FERRY_OK) {
        *part = made;
    } else if (made) {
        fy_lock(comm->core);
        fy_comm_remove(made);
        fy_unlock(comm->core);
    }
    comm->callers--;
    return status;
}
