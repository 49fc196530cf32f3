/* What the kernel says of this process's network. Nothing here sends a packet. */
#ifndef FERRY_BOOTSTRAP_NETWORK_H
#define FERRY_BOOTSTRAP_NETWORK_H

#include "base/text.h"

#include <stdbool.h>

typedef enum {
    FY_NETIF_PLAIN,
    FY_NETIF_DOUBTFUL, /* a bridge with ports, or a device without neighbours such as a dummy */
    FY_NETIF_DEAD_END  /* a bridge without ports */
} fy_netif_kind_t;

/* An address of an interface that is up. */
typedef struct {
    char name[16];
    uint8_t address[16]; /* IPv4 addresses are mapped into IPv6 */
    uint8_t prefix;      /* of those 128 bits */
    uint8_t kind;        /* fy_netif_kind_t */
    uint8_t hidden;      /* from UCX: it is on loopback or an alias, or not its family's first */
    uint8_t has_rival;   /* the interface has the other family too */
} fy_netif_t;

enum {
    FY_FABRIC_SET_BYTES = 16
};

/* The fabrics of a rank's RDMA ports, and of those nearest its GPUs. Each sets one bit by its hash.
 */
typedef struct {
    uint8_t all[FY_FABRIC_SET_BYTES], nearest[FY_FABRIC_SET_BYTES];
} fy_fabrics_t;

/* Where a process runs. It consists of bytes, so it can be read at any alignment. */
typedef struct {
    char kernel[72];
    uint8_t net_space[8], ipc_space[8], pid_space[8];
    uint8_t has_loopback;
    uint8_t family; /* 4 or 6 if UCX_TCP_AF_PRIO puts that first */
    fy_fabrics_t fabrics;
} fy_place_t;

/* Ranks exchange the place, and the addresses that follow it. Those are in rising order, and the
 * loopback addresses proper are not among them. */
typedef struct {
    const fy_place_t *place;
    const fy_netif_t *netifs;
    size_t count;
} fy_network_t;

/* The caller frees `blob`. */
ferry_status_t fy_network_survey(const fy_fabrics_t *fabrics, char **blob, size_t *bytes);

/* Points `network` into a blob. False if that cannot be one. */
bool fy_network_read(const char *blob, size_t bytes, fy_network_t *network);

/* Whether the two share a loopback device. */
bool fy_network_is_same(const fy_network_t *one, const fy_network_t *other);

bool fy_netif_is_ipv4(const fy_netif_t *netif);

/* The address of `network` that the routing table would send from to reach `remote`, or -1. */
int fy_network_route(const fy_network_t *network, const fy_netif_t *remote);

/* Adds the interface's name and address, for a message. */
void fy_network_add_netif(fy_text_t *text, const fy_netif_t *netif);

/* Adds `name` to a comma-separated list, unless it does not fit whole. */
void fy_network_add_name(fy_text_t *list, const char *name);
bool fy_network_has_name(const char *list, const char *name);

#endif
