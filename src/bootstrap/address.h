/* What a ferry_address_t says: where to connect, and who should answer. */
#ifndef FERRY_BOOTSTRAP_ADDRESS_H
#define FERRY_BOOTSTRAP_ADDRESS_H

#include "base/error.h"

#include <ferry/membership.h>
#include <netinet/in.h>
#include <stdbool.h>

typedef struct {
    struct in6_addr ip; /* IPv4 addresses are mapped */
    uint64_t identity;  /* random, and never zero */
    uint32_t job;       /* a digest of FERRY_JOB */
    uint32_t kernel;    /* a digest of the boot id */
    uint16_t port;
} fy_address_t;

typedef union {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
} fy_socket_address_t;

/* Start with a `digest` of zero. Not for cryptography. */
uint64_t fy_digest(uint64_t digest, const void *data, size_t bytes);

void fy_address_print(const fy_address_t *address, ferry_address_t *text);

/* Takes exactly what fy_address_print writes. The error continues a sentence about the address. */
ferry_status_t fy_address_parse(const ferry_address_t *text, fy_address_t *address);

/* Fails in the same way if the owner of `own` must not, or cannot, meet that of `address`. */
ferry_status_t fy_address_check(const fy_address_t *address, const fy_address_t *own);

/* Returns the length. */
socklen_t fy_address_to_socket(const fy_address_t *address, fy_socket_address_t *socket);

#endif
