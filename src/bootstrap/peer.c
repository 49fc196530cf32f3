#include "bootstrap/peer.h"

#include "base/clock.h"
#include "base/list.h"
#include "bootstrap/wire.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void fy_peer_hang_up(fy_peer_t *peer, const char *why)
{
    if (peer->out >= 0 && why)
        fy_packet_send(peer->out, FY_PACKET_QUIT, why, strlen(why));
    if (peer->out >= 0)
        close(peer->out);
    if (peer->in >= 0)
        close(peer->in);
    peer->in = peer->out = -1;
}

void fy_peer_lose(fy_peer_t *peer, const char *why)
{
    peer->gone = why;
    fy_peer_hang_up(peer, "it has taken this rank for dead");
}

ferry_status_t fy_peer_dial(fy_peer_t *peer, int index, const fy_address_t *address,
                            int64_t patience)
{
    const int on = 1;
    const int patience_ms = (int)FY_MIN(patience / FY_MS, INT_MAX);
    fy_socket_address_t at;
    socklen_t length = fy_address_to_socket(address, &at);
    peer->in = fy_wire_socket(at.any.sa_family);
    if (peer->in >= 0) {
        setsockopt(peer->in, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
        setsockopt(peer->in, IPPROTO_TCP, TCP_KEEPIDLE, &on, sizeof on);
        setsockopt(peer->in, IPPROTO_TCP, TCP_KEEPINTVL, &on, sizeof on);
        setsockopt(peer->in, IPPROTO_TCP, TCP_USER_TIMEOUT, &patience_ms, sizeof patience_ms);
    }
    if (peer->in >= 0 && (!connect(peer->in, &at.any, length) || errno == EINPROGRESS))
        return FERRY_OK;
    if (errno != ECONNREFUSED)
        return fy_fail_errno(FERRY_ERR_BOOTSTRAP, errno, "cannot call address %d", index);
    fy_peer_lose(peer, "nothing listens there any more");
    return FERRY_OK;
}

bool fy_peer_has_packet(const fy_peer_t *peer)
{
    return peer->body && peer->got == sizeof peer->packet + peer->packet.bytes;
}

void fy_peer_drop_packet(fy_peer_t *peer)
{
    free(peer->body);
    peer->body = NULL;
    peer->got = 0;
}

static const char *why_closed(const fy_peer_t *peer, int error)
{
    if (error == ECONNREFUSED)
        return "nothing listens there any more";
    if (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH)
        return "its host cannot be reached";
    return peer->greeted ? "its process has ended meanwhile" : "its process has ended";
}

ferry_status_t fy_peer_read_packet(fy_peer_t *peer)
{
    const size_t header = sizeof peer->packet;
    while (!peer->gone && !fy_peer_has_packet(peer)) {
        bool in_body = peer->got >= header;
        char *to = in_body ? peer->body + (peer->got - header) : (char *)&peer->packet + peer->got;
        ssize_t got =
            recv(peer->in, to, header + (in_body ? peer->packet.bytes : 0) - peer->got, 0);
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            break;
        if (got <= 0) {
            fy_peer_lose(peer, why_closed(peer, got ? errno : 0));
            break;
        }
        peer->got += (size_t)got;
        if (peer->got != header)
            continue;
        if (peer->packet.magic != FY_PACKET_MAGIC || peer->packet.bytes > FY_BLOB_MAX)
            fy_peer_lose(peer, "another program has its port now");
        else if (!(peer->body = malloc((size_t)peer->packet.bytes + 1)))
            return fy_fail_memory("another rank's link info");
    }
    return FERRY_OK;
}
