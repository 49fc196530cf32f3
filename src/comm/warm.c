/* Pays in advance for what would make a first message slow. */
#include "comm/comm.h"
#include "comm/share.h"
#include "comm/trail.h"
#include "comm/wait.h"

typedef struct {
    ferry_comm_t *comm;
    const int *peers;
    size_t count;
    size_t answered;
} greeting_t;

static bool all_have_answered(void *argument)
{
    greeting_t *greeting = argument;
    const ferry_comm_t *comm = greeting->comm;
    for (; greeting->answered < greeting->count; greeting->answered++) {
        int peer = greeting->peers[greeting->answered];
        const fy_member_t *member = peer >= 0 ? &comm->members[peer] : NULL;
        if (member && member->link->pongs != member->link->pings)
            return member->status != FERRY_OK || comm->status != FERRY_OK;
    }
    return true;
}

/* A peer's progress thread answers once it has dealt with everything sent before. */
static ferry_status_t greet(greeting_t *greeting)
{
    ferry_comm_t *comm = greeting->comm;
    fy_engine_t *engine = comm->engine;
    for (size_t i = 0; i < greeting->count; i++) {
        int peer = greeting->peers[i];
        if (peer < 0)
            continue;
        fy_member_contact(comm, peer);
        fy_link_ping(comm->members[peer].link);
    }

    engine->wildcards++; /* so that silence is noticed */
    bool answered = fy_progress_until(engine, all_have_answered, greeting,
                                      fy_after(fy_now(), engine->settings.timeout));
    engine->wildcards--;
    if (!answered)
        return fy_fail(FERRY_ERR_TIMEOUT, "rank %d has not answered within FERRY_TIMEOUT",
                       greeting->peers[greeting->answered]);
    for (size_t i = 0; i < greeting->count; i++) {
        int peer = greeting->peers[i];
        if (peer >= 0 && comm->members[peer].status != FERRY_OK)
            return fy_fail(comm->members[peer].status, "rank %d is lost: %s", peer,
                           comm->members[peer].why);
    }
    return fy_comm_check(comm);
}

static ferry_status_t check_peers(greeting_t *greeting)
{
    ferry_status_t status = fy_check_address(greeting->comm, 0, 0, false);
    if (status == FERRY_OK && !greeting->peers && greeting->count)
        return fy_fail(FERRY_ERR_INVALID, "peers is NULL, with a count of %zu", greeting->count);
    for (size_t i = 0; status == FERRY_OK && i < greeting->count; i++)
        status = fy_check_address(greeting->comm, greeting->peers[i], 0, false);
    return status;
}

ferry_status_t ferry_connect(ferry_comm_t *comm, const int *peers, size_t count)
{
    greeting_t greeting = {comm, peers, count, 0};
    ferry_status_t status = check_peers(&greeting);
    if (status != FERRY_OK)
        return status;
    fy_call_enter(comm, __func__);
    return fy_call_leave(comm, greet(&greeting));
}

/* Plans a send and drops it: the pools keep what that allocated, and the peer maps the memory. */
static ferry_status_t rehearse(ferry_comm_t *comm, const void *buffer, size_t bytes, int peer)
{
    fy_plan_t plan;
    fy_stream_t on;
    fy_slot_t *slot = NULL;
    fy_plan_init(&plan, true, buffer, bytes, peer, 0, true);
    ferry_status_t status = fy_plan_locate(&plan, 1, ferry_no_stream(), &on);
    if (status != FERRY_OK)
        return status;
    status = fy_plan_route(comm, &plan, &on, false);
    if (status == FERRY_OK && plan.port)
        status = fy_slot_take(plan.memory.device, FY_SLOT_FLAG, &slot);
    if (slot)
        fy_slot_give(slot);
    fy_lock(comm->engine);
    if (status == FERRY_OK && plan.exported)
        fy_share_in_advance(comm->members[peer].link, &plan);
    fy_plan_release(comm->engine, &plan);
    fy_unlock(comm->engine);
    return status;
}

static bool trails_are_made(void *argument)
{
    const greeting_t *greeting = argument;
    for (size_t i = 0; i < greeting->count; i++) {
        int peer = greeting->peers[i];
        const fy_link_t *link = peer >= 0 ? greeting->comm->members[peer].link : NULL;
        if (link && !link->cut && fy_trails_connecting(link))
            return false;
    }
    return true;
}

/* The peers' own offers come ahead of their answers. A trail that cannot connect is no error. */
static ferry_status_t make_trails(greeting_t *greeting, size_t bytes)
{
    fy_engine_t *engine = greeting->comm->engine;
    for (size_t i = 0; i < greeting->count; i++) {
        int peer = greeting->peers[i];
        fy_link_t *link = peer >= 0 ? greeting->comm->members[peer].link : NULL;
        if (link && fy_trails_suit(link, bytes))
            fy_trails_offer(link, true);
    }
    greeting->answered = 0;
    ferry_status_t status = greet(greeting);
    if (status == FERRY_OK)
        fy_progress_until(engine, trails_are_made, greeting, fy_now() + FY_SECOND);
    return status;
}

ferry_status_t ferry_register(ferry_comm_t *comm, const void *buffer, size_t bytes,
                              const int *peers, size_t count)
{
    greeting_t greeting = {comm, peers, count, 0};
    ferry_status_t status = check_peers(&greeting);
    for (size_t i = 0; status == FERRY_OK && i < count; i++)
        status = rehearse(comm, buffer, bytes, peers[i]);
    if (status != FERRY_OK)
        return status;
    fy_call_enter(comm, __func__);
    status = greet(&greeting);
    if (status == FERRY_OK && comm->engine->porters.count)
        status = make_trails(&greeting, bytes);
    return fy_call_leave(comm, status);
}
