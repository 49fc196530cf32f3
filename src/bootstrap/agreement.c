#include "bootstrap/agreement.h"

#include "base/descriptors.h"
#include "base/list.h"
#include "bootstrap/peer.h"
#include "bootstrap/uptime.h"
#include "bootstrap/wire.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define NAP (20 * FY_MS) /* between looks at what wakes no descriptor */
#define SHARED_NAP FY_MS

typedef struct {
    const fy_agreement_t *plan;
    uint64_t key;
    int64_t start;
    fy_peer_t *peers;
    struct pollfd *polls;
    size_t set_bytes;
    uint8_t *absent; /* a bit for each address */
    bool decided;
} state_t;

/* Takes what it needs from that peer. FERRY_PENDING until it has. */
typedef ferry_status_t (*step_t)(state_t *state, int peer);

static bool is_absent(const state_t *state, int peer)
{
    return state->absent[peer / 8] >> peer % 8 & 1;
}

/* ---- Listening ---- */

static void take_greeting(state_t *state, int index)
{
    const fy_agreement_t *plan = state->plan;
    fy_peer_t *peer = &state->peers[index];
    fy_join_request_t request = {plan->addresses[plan->own].identity, plan->epoch, state->key};
    peer->greeted = peer->body && peer->packet.type == FY_PACKET_GREETING &&
                    peer->packet.bytes == sizeof(uint64_t) &&
                    !memcmp(peer->body, &plan->addresses[index].identity, sizeof(uint64_t));
    fy_peer_drop_packet(peer);
    if (peer->greeted)
        send(peer->in, &request, sizeof request, MSG_NOSIGNAL);
    else
        fy_peer_lose(peer, "another process has its port now");
}

/* Reads up to the next packet that is for a step. If one is there already, it is link info that
 * waits for its sender's join request, and the sender has hung up. What follows the link info tells
 * why. */
static ferry_status_t listen_to(state_t *state, int index)
{
    fy_peer_t *peer = &state->peers[index];
    if (fy_peer_has_packet(peer))
        fy_peer_drop_packet(peer);
    ferry_status_t status = fy_peer_read_packet(peer);
    if (status != FERRY_OK || peer->gone || !fy_peer_has_packet(peer))
        return status;
    if (!peer->greeted) {
        take_greeting(state, index);
    } else if (peer->packet.type == FY_PACKET_QUIT) {
        char why[FY_ERROR_MAX / 2];
        fy_copy_printable(why, sizeof why, peer->body, peer->packet.bytes);
        return fy_fail(FERRY_ERR_BOOTSTRAP, "address %d has given up: %s", index, why);
    }
    return FERRY_OK;
}

/* ---- Waiting ---- */

static bool is_awaited(const state_t *state, int index)
{
    const fy_peer_t *peer = &state->peers[index];
    return index != state->plan->own && !peer->gone && !peer->heard;
}

static ferry_status_t fail_late(const state_t *state)
{
    fy_ranks_t late = {0};
    for (int index = 0; index < state->plan->count; index++) {
        if (is_awaited(state, index))
            fy_ranks_add(&late, index);
    }
    return fy_fail(FERRY_ERR_TIMEOUT, "%s of the list did not come or finish within %.3g s",
                   fy_ranks_words(&late), fy_seconds(state->plan->timeout));
}

static ferry_status_t sleep_and_listen(state_t *state)
{
    const fy_agreement_t *plan = state->plan;
    int64_t now = fy_bootstrap_now();
    int64_t deadline = fy_after(state->start, plan->timeout);
    if (plan->calls->is_aborted(plan->context))
        return fy_fail(FERRY_ERR_ABORTED, "the base communicator was aborted or destroyed");
    if (now >= deadline)
        return fail_late(state);
    for (int index = 0; index < plan->count; index++) {
        const fy_peer_t *peer = &state->peers[index];
        bool listens = fy_peer_has_packet(peer) ? peer->out < 0 : !peer->decided;
        state->polls[index] = (struct pollfd){
            .fd = listens ? peer->in : -1, .events = fy_peer_has_packet(peer) ? POLLRDHUP : POLLIN};
    }
    state->polls[plan->own].fd = fy_listener_descriptor(plan->listener);
    int64_t nap = fy_listener_agreements(plan->listener) > 1 ? SHARED_NAP : NAP;
    fy_wire_poll(state->polls, plan->count, FY_MIN(now + nap, deadline));

    ferry_status_t status = FERRY_OK;
    for (int index = 0; status == FERRY_OK && index < plan->count; index++) {
        if (state->polls[index].revents)
            status =
                index == plan->own ? fy_listener_serve(plan->listener) : listen_to(state, index);
    }
    return status;
}

static ferry_status_t check_enough(const state_t *state)
{
    int left = state->plan->count;
    int first = -1;
    for (int index = state->plan->count; index-- > 0;) {
        if (state->decided ? is_absent(state, index) : state->peers[index].gone != NULL) {
            left--;
            first = index;
        }
    }
    if (left >= state->plan->least || first < 0)
        return FERRY_OK;
    const char *why = state->peers[first].gone;
    return fy_fail(FERRY_ERR_PEER, "address %d is stale: %s. At most %d are left, and %d needed",
                   first, why ? why : "another rank has found it gone", left, state->plan->least);
}

/* Until each peer has been heard or is gone. */
static ferry_status_t run_step(state_t *state, step_t step, int *heard)
{
    *heard = 0;
    for (int index = 0; index < state->plan->count; index++)
        state->peers[index].heard = false;
    for (;;) {
        bool pending = false;
        for (int index = 0; index < state->plan->count; index++) {
            ferry_status_t status = is_awaited(state, index) ? step(state, index) : FERRY_PENDING;
            if (status != FERRY_OK && status != FERRY_PENDING)
                return status;
            state->peers[index].heard |= status == FERRY_OK;
            *heard += status == FERRY_OK;
            pending |= is_awaited(state, index);
        }
        ferry_status_t status = check_enough(state);
        if (status == FERRY_OK && pending)
            status = sleep_and_listen(state);
        if (status != FERRY_OK || !pending)
            return status;
    }
}

/* ---- The steps ---- */

static ferry_status_t fail_garbled(int index)
{
    return fy_fail(FERRY_ERR_BOOTSTRAP, "address %d has sent something malformed", index);
}

static ferry_status_t give_link_info(state_t *state, int index)
{
    char *link_info;
    size_t bytes;
    ferry_status_t status =
        state->plan->calls->write_link_info(state->plan->context, index, &link_info, &bytes);
    if (status != FERRY_OK)
        return status;
    fy_packet_send(state->peers[index].out, FY_PACKET_LINK_INFO, link_info, bytes);
    free(link_info);
    state->peers[index].has_link_info = true;
    return FERRY_PENDING;
}

static bool holds_set(const state_t *state, const fy_peer_t *peer)
{
    return (peer->packet.type == FY_PACKET_ROUND || peer->packet.type == FY_PACKET_DECISION) &&
           peer->packet.bytes == state->set_bytes;
}

/* A dead rank's port need not refuse: a child that it has forked may keep it open, or a program
 * that says nothing may have taken it. */
static bool is_known_dead(const state_t *state, int index)
{
    for (int other = 0; other < state->plan->count; other++) {
        const fy_peer_t *witness = &state->peers[other];
        if (witness->met && fy_peer_has_packet(witness) && holds_set(state, witness) &&
            (uint8_t)witness->body[index / 8] >> index % 8 & 1)
            return true;
    }
    return state->plan->calls->has_ended(state->plan->context, index);
}

static ferry_status_t swap_link_info(state_t *state, int index)
{
    const fy_agreement_t *plan = state->plan;
    fy_peer_t *peer = &state->peers[index];
    fy_join_request_t request = {plan->addresses[index].identity, plan->epoch, state->key};
    bool differs = false;
    if (peer->out < 0)
        peer->out = fy_listener_admit(plan->listener, request, &differs);
    if (differs)
        return fy_fail(FERRY_ERR_BOOTSTRAP, "address %d has another list of addresses", index);
    if (!peer->greeted && fy_bootstrap_now() - state->start > NAP && is_known_dead(state, index))
        fy_peer_lose(peer, "its process has ended");
    else if (!peer->greeted && fy_bootstrap_now() - state->start > plan->patience)
        fy_peer_lose(peer, "it has not answered within FERRY_PEER_TIMEOUT");
    if (peer->out < 0)
        return FERRY_PENDING;

    ferry_status_t status = peer->has_link_info ? FERRY_PENDING : give_link_info(state, index);
    if (status != FERRY_PENDING || !fy_peer_has_packet(peer))
        return status;
    if (peer->packet.type != FY_PACKET_LINK_INFO)
        return fail_garbled(index);
    status = plan->calls->read_link_info(plan->context, index, peer->body, peer->packet.bytes);
    fy_peer_drop_packet(peer);
    peer->met = status == FERRY_OK;
    return status == FERRY_PENDING ? give_link_info(state, index) : status;
}

/* A decision stays in place for the last step. */
static ferry_status_t hear_round(state_t *state, int index)
{
    fy_peer_t *peer = &state->peers[index];
    if (!fy_peer_has_packet(peer))
        return FERRY_PENDING;
    if (!holds_set(state, peer))
        return fail_garbled(index);
    if (peer->packet.type == FY_PACKET_DECISION) {
        memcpy(state->absent, peer->body, state->set_bytes);
        state->decided = true;
        return FERRY_OK;
    }
    for (size_t i = 0; !state->decided && i < state->set_bytes; i++)
        state->absent[i] |= (uint8_t)peer->body[i];
    fy_peer_drop_packet(peer);
    return FERRY_OK;
}

static ferry_status_t hear_decision(state_t *state, int index)
{
    fy_peer_t *peer = &state->peers[index];
    if (is_absent(state, index))
        return FERRY_OK;
    if (!fy_peer_has_packet(peer))
        return FERRY_PENDING;
    if (!holds_set(state, peer))
        return fail_garbled(index);
    peer->decided = peer->packet.type == FY_PACKET_DECISION;
    if (peer->decided && memcmp(state->absent, peer->body, state->set_bytes) != 0)
        return fy_fail(FERRY_ERR_BOOTSTRAP,
                       "address %d differs on who is left: some live ranks cannot reach each other",
                       index);
    fy_peer_drop_packet(peer);
    return peer->decided ? FERRY_OK : FERRY_PENDING;
}

static void tell_all(state_t *state, fy_packet_type_t type)
{
    for (int index = 0; index < state->plan->count; index++) {
        if (state->peers[index].out >= 0)
            fy_packet_send(state->peers[index].out, type, state->absent, state->set_bytes);
    }
}

static ferry_status_t decide(state_t *state, int heard)
{
    while (!state->decided) {
        int before = heard;
        for (int index = 0; index < state->plan->count; index++)
            state->absent[index / 8] |= (uint8_t)((state->peers[index].gone != NULL) << index % 8);
        tell_all(state, FY_PACKET_ROUND);
        ferry_status_t status = run_step(state, hear_round, &heard);
        if (status != FERRY_OK)
            return status;
        state->decided |= heard == before;
    }
    for (int index = 0; index < state->plan->count; index++) {
        bool absent = is_absent(state, index);
        if (index == state->plan->own ? absent : !absent && !state->peers[index].met)
            return fy_fail(FERRY_ERR_PEER, "this rank is left out: it and another cannot reach "
                                           "each other, or it was too slow to answer");
    }
    return check_enough(state);
}

static ferry_status_t run(state_t *state)
{
    const fy_agreement_t *plan = state->plan;
    int heard;
    ferry_status_t status =
        fy_descriptors_check(2 * (plan->count - 1), "agreeing with the other ranks");
    for (int index = 0; status == FERRY_OK && index < plan->count; index++) {
        if (index != plan->own)
            status =
                fy_peer_dial(&state->peers[index], index, &plan->addresses[index], plan->patience);
    }
    if (status == FERRY_OK)
        status = run_step(state, swap_link_info, &heard);
    if (status == FERRY_OK)
        status = decide(state, heard);
    if (status != FERRY_OK)
        return status;
    for (int index = 0; index < plan->count; index++) {
        if (!is_absent(state, index))
            plan->calls->add_member(plan->context, index);
    }
    tell_all(state, FY_PACKET_DECISION);
    return run_step(state, hear_decision, &heard);
}

static ferry_status_t run_and_leave(state_t *state)
{
    const fy_agreement_t *plan = state->plan;
    for (int index = 0; index < plan->count; index++) {
        state->peers[index].in = state->peers[index].out = -1;
        state->key = fy_digest(state->key, &plan->addresses[index].identity, sizeof(uint64_t));
    }
    if (!fy_listener_begin(plan->listener, state->key))
        return fy_fail(FERRY_ERR_INVALID, "it has been used with these addresses before");
    ferry_status_t status = run(state);
    for (int index = 0; index < plan->count; index++) {
        fy_peer_hang_up(&state->peers[index], status == FERRY_OK ? NULL : ferry_last_error());
        fy_peer_drop_packet(&state->peers[index]);
    }
    fy_listener_end(plan->listener, state->key);
    return status;
}

ferry_status_t fy_agreement_run(const fy_agreement_t *agreement)
{
    size_t count = (size_t)agreement->count;
    state_t state = {
        .plan = agreement,
        .key = fy_digest(0, &agreement->epoch, sizeof agreement->epoch),
        .start = fy_bootstrap_now(),
        .peers = calloc(count, sizeof *state.peers),
        .polls = calloc(count, sizeof *state.polls),
        .set_bytes = (count + 7) / 8,
        .absent = calloc((count + 7) / 8, 1),
    };
    ferry_status_t status = state.peers && state.polls && state.absent
                                ? run_and_leave(&state)
                                : fy_fail_memory("agreeing with the other ranks");
    free(state.absent);
    free(state.polls);
    free(state.peers);
    if (status == FERRY_OK)
        return status;
    return fy_fail(status, "cannot form epoch %" PRIu64 ": %s", agreement->epoch,
                   ferry_last_error());
}
