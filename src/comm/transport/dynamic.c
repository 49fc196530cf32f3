#include "comm/transport/dynamic.h"

#include "comm/transport/health.h"

#include <errno.h>
#include <stdlib.h>

enum {
    LEAST_SHARES = 16, /* of FERRY_UNEXPECTED_LIMIT, since nobody knows how many will come */
    ROUNDS = (UINT32_MAX - FY_RANKS_MAX) / FY_DYNAMIC_LINKS - 1
};

fy_link_t *fy_link_find(fy_transport_t *transport, uint64_t identity)
{
    fy_link_t *found = NULL;
    for (int place = 0; place < transport->places; place++) {
        fy_link_t *link = &transport->links[place];
        if (link->identity != identity)
            continue;
        if (fy_link_is_good(link))
            return link;
        if (!found || link->ended)
            found = link;
    }
    return found;
}

ferry_status_t fy_dynamic_link_add(fy_transport_t *transport, uint64_t identity, bool near,
                                   fy_link_t **link)
{
    const fy_core_t *core = transport->core;
    int place = core->size;
    while (place < transport->places && transport->links[place].identity)
        place++;
    if ((size_t)place == fy_link_places(core))
        return fy_fail(FERRY_ERR_NOMEM,
                       "a rank can know at most %d others by address; destroy the communicators "
                       "of those that have left",
                       FY_DYNAMIC_LINKS);
    fy_control_name_t name = {0};
    fy_pair_block_t *block = NULL;
    if (near && transport->control && !(block = fy_pair_block_create(&name)))
        return fy_fail_errno(FERRY_ERR_NOMEM, errno,
                             "no System V shared memory for a further rank (see kernel.shmmni)");

    /* The count starts at random, so that a frame meant for another process finds no link either.
     */
    uint64_t round =
        (transport->links[core->rank].identity + transport->dynamic_peers_met++) % ROUNDS;
    fy_link_t *made = &transport->links[place];
    fy_link_init(made, transport, place);
    made->number = (uint32_t)(round * FY_DYNAMIC_LINKS) + (uint32_t)place;
    made->identity = identity;
    made->host = "";
    made->pong_holds = 1; /* the peer may have this rank's info first, and ping */
    made->share = core->settings.unexpected_limit / (size_t)FY_MAX(core->size, LEAST_SHARES);
    made->dynamic.own = block;
    made->dynamic.own_name = name;
    made->failed_sign = block ? &block->failed : NULL;
    transport->places = FY_MAX(transport->places, place + 1);
    *link = made;
    return FERRY_OK;
}

void fy_dynamic_link_open(fy_link_t *link, uint32_t alias, fy_control_name_t pair_block)
{
    link->alias = alias;
    link->dynamic.their_name = pair_block;
    if (link->dynamic.own && link->locality.same_zone) {
        link->dynamic.reader = fy_pair_block_ring(link->dynamic.own);
        fy_list_append(&link->transport->dynamic_readers, &link->dynamic.reader_node);
    } else {
        link->failed_sign = NULL;
        fy_pair_block_close(&link->dynamic.own);
    }
    fy_link_open(link);
    fy_link_hold_pong(link, -1);
}

void fy_dynamic_link_remove(fy_link_t *link)
{
    free(link->why);
    free(link->dynamic.rank_info);
    fy_link_init(link, link->transport, link->rank);
    link->opened = link->closed = true;
}
