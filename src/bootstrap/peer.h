/* Another rank in an agreement (agreement.h): the two connections, and the packet being read. */
#ifndef FERRY_BOOTSTRAP_PEER_H
#define FERRY_BOOTSTRAP_PEER_H

#include "bootstrap/listener.h"

typedef struct {
    int in, out;      /* the connections that this rank and that one have made; or -1 */
    const char *gone; /* why, or NULL */
    bool greeted, has_link_info, met, decided;
    bool heard; /* in this step */
    size_t got; /* of the next packet */
    fy_packet_t packet;
    char *body;
} fy_peer_t;

/* Starts to connect. A refusal is no error: the peer is gone. `index` is its place in the list. */
ferry_status_t fy_peer_dial(fy_peer_t *peer, int index, const fy_address_t *address,
                            int64_t patience);

/* Closes both connections. Unless `why` is NULL, it first tells the peer that this rank quits. */
void fy_peer_hang_up(fy_peer_t *peer, const char *why);

/* Takes it for gone, and hangs up. */
void fy_peer_lose(fy_peer_t *peer, const char *why);

/* Reads what has come, up to the end of one packet. The peer may be gone afterwards. */
ferry_status_t fy_peer_read_packet(fy_peer_t *peer);
bool fy_peer_has_packet(const fy_peer_t *peer);
void fy_peer_drop_packet(fy_peer_t *peer);

#endif
