/* Finds rank 0 through MPICH's mpiexec, so that the TCP client can do the rest. */
#ifndef FERRY_BOOTSTRAP_PMI_H
#define FERRY_BOOTSTRAP_PMI_H

#include "bootstrap/client.h"

/* Fills in the size, the root and the token, where `launcher` lacks them. Only a process's first
 * call talks to mpiexec; the later ones repeat its outcome. Needs the launcher lock. */
ferry_status_t fy_pmi_complete(const fy_bootstrap_t *bootstrap, fy_launcher_t *launcher);

#endif
