/* What the kernel says of this process's network. Nothing here sends a packet. */
#ifndef FERRY_BOOTSTRAP_NETWORK_H
#define FERRY_BOOTSTRAP_NETWORK_H

#include "base/text.h"

#include <stdbool.h>

enum {
    FY_NETIFS_MAX = 32
};

typedef enum {
    FY_NETIF_PLAIN,
    FY_NETIF_DOUBTFUL, /* a bridge with ports, or a device without neighbours such as a dummy */
    FY_NETIF_DEAD_END  /* a bridge without ports */
} fy_netif_kind_t;

/* An interface that is up, with the address that UCX would use on it. */
typedef struct {
    char name[16];
    uint8_t address[16]; /* IPv4 addresses are mapped into IPv6 */
    uint8_t prefix;      /* of those 128 bits */
    uint8_t kind;        /* fy_netif_kind_t */
} fy_netif_t;

/* Ranks exchange it up to the last interface in use, and share a loopback device if all that is
 * equal. The interfaces count too, because hosts cloned from a running image have one boot id. */
typedef struct {
    char stack[96]; /* the kernel and the network namespace */
    uint32_t has_loopback;
    uint32_t netif_count;
    fy_netif_t netifs[FY_NETIFS_MAX]; /* loopback is not among them */
} fy_network_t;

ferry_status_t fy_network_survey(fy_network_t *network);

/* The interface of `network` that the routing table would send from to reach `remote`, or -1. */
int fy_network_route(const fy_network_t *network, const fy_netif_t *remote);

/* Adds the interface's name and address, for a message. */
void fy_network_add_netif(fy_text_t *text, const fy_netif_t *netif);

/* Adds the active ports under `folder` (/sys/class/infiniband) to a comma-separated list. */
void fy_network_add_rdma(fy_text_t *list, const char *folder);

/* Adds `name` to a comma-separated list, unless it does not fit whole. */
void fy_network_add_name(fy_text_t *list, const char *name);

#endif
