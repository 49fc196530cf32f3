/* The ranks on a list of addresses swap link info, and agree on which of them are left out.
 *
 * Each calls every other's listener, listens on that connection, and speaks on the one that the
 * other has made. A rank is *gone* when its connection is refused, closes without a word or finds
 * nobody who greets. A live rank that gives up says so, which fails the agreement: only death
 * leaves a rank out, so that a latecomer never goes on by itself.
 *
 * After that, all send each other in rounds whom they know to be gone. A rank decides on the
 * union once a round has brought word from as many as the one before, or adopts a decision that it
 * hears of. It then adds the members, tells its decision, and waits for those of the others. */
#ifndef FERRY_BOOTSTRAP_AGREEMENT_H
#define FERRY_BOOTSTRAP_AGREEMENT_H

#include "bootstrap/listener.h"

/* The calls get `context`, and a position in the list. */
typedef struct {
    /* Makes this rank's link info for that one, which the agreement frees. */
    ferry_status_t (*write_link_info)(void *context, int peer, char **link_info, size_t *bytes);
    /* FERRY_PENDING if both ranks find that they must swap again. */
    ferry_status_t (*read_link_info)(void *context, int peer, const char *link_info, size_t bytes);
    /* Whether it is known in some other way that the rank's process has ended. */
    bool (*has_ended)(void *context, int peer);
    bool (*is_aborted)(void *context);
    /* For each member in order, this rank included, before any of them returns. */
    void (*add_member)(void *context, int peer);
} fy_agreement_calls_t;

typedef struct {
    fy_listener_t *listener;
    const fy_address_t *addresses;
    int count, own, least;
    uint64_t epoch;
    int64_t timeout;
    int64_t patience; /* with a host or a listener that is silent */
    const fy_agreement_calls_t *calls;
    void *context;
} fy_agreement_t;

ferry_status_t fy_agreement_run(const fy_agreement_t *agreement);

#endif
