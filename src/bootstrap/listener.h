/* The listener behind an address. It greets each caller with its identity, and the caller then
 * asks to join an agreement (agreement.h). It keeps the connection until that agreement admits it
 * here, and turns it away if that is over. Any thread may make any call, and none waits. */
#ifndef FERRY_BOOTSTRAP_LISTENER_H
#define FERRY_BOOTSTRAP_LISTENER_H

#include "bootstrap/address.h"

typedef struct fy_listener fy_listener_t;

#define FY_PACKET_MAGIC UINT32_C(0x4d595246)

/* What a caller hears. */
typedef enum {
    FY_PACKET_GREETING,  /* an identity */
    FY_PACKET_QUIT,      /* the text of the sender's error */
    FY_PACKET_LINK_INFO, /* the rest are agreement.c's */
    FY_PACKET_ROUND,
    FY_PACKET_DECISION
} fy_packet_type_t;

typedef struct {
    uint32_t magic, type;
    uint32_t bytes; /* that follow */
} fy_packet_t;

/* All that a caller says. */
typedef struct {
    uint64_t from, epoch;
    uint64_t key; /* a digest of the epoch and the list */
} fy_join_request_t;

/* A failure shows at the other end, as a connection that has closed. */
void fy_packet_send(int fd, fy_packet_type_t type, const void *body, size_t bytes);

/* Listens at the address's IP, and fills in its port. */
ferry_status_t fy_listener_open(fy_address_t *address, fy_listener_t **listener);
void fy_listener_close(fy_listener_t *listener);

/* Takes in callers and their requests. The descriptor is readable while there is any to take. */
ferry_status_t fy_listener_serve(fy_listener_t *listener);
int fy_listener_descriptor(const fy_listener_t *listener);

/* These bracket an agreement. The first is false if the key has been used lately. */
bool fy_listener_begin(fy_listener_t *listener, uint64_t key);
void fy_listener_end(fy_listener_t *listener, uint64_t key);

/* How many are under way. With several, one may take in the caller that another sleeps for. */
int fy_listener_agreements(const fy_listener_t *listener);

/* The connection that has made that request, now the caller's to close; or -1. Then `differs` tells
 * whether that rank has asked for the same epoch with another list. */
int fy_listener_admit(fy_listener_t *listener, fy_join_request_t request, bool *differs);

#endif
