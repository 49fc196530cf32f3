/* A rank's connection to the root of a unique id (root.h). */
#ifndef FERRY_NCCL_BOOTSTRAP_H
#define FERRY_NCCL_BOOTSTRAP_H

#include "report.h"
#include "wire.h"

#include <stdatomic.h>

typedef struct {
    nl_id_t id;
    int rank, size;
    const atomic_bool *canceled; /* ends any wait */
    nl_error_t *error;           /* of a call that has failed */
    int fd;
    int64_t start, deadline, warn_after;
    char missing[256];
} nl_bootstrap_t;

/* False if no root of this layer has made it. */
bool nl_id_read(const ncclUniqueId *given, nl_id_t *id);
void nl_id_write(const nl_id_t *id, ncclUniqueId *out);

/* The fields up to `error` must be set. Close it after any outcome. */
bool nl_bootstrap_open(nl_bootstrap_t *bootstrap);
void nl_bootstrap_close(nl_bootstrap_t *bootstrap);

/* A ferry_allgather_fn. */
int nl_bootstrap_gather(void *bootstrap, const void *mine, void *all, size_t bytes);

/* Lets the root of an id that nobody will use end. */
void nl_id_dismiss(const nl_id_t *id);

#endif
