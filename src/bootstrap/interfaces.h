/* Chooses the network devices that UCX may use, so that it avoids ones that reach no peer. */
#ifndef FERRY_BOOTSTRAP_INTERFACES_H
#define FERRY_BOOTSTRAP_INTERFACES_H

#include "bootstrap/bootstrap.h"

enum {
    FY_DEVICE_LIST_MAX = 1024
};

/* One exchange among all ranks, with `mine` as in fy_bootstrap_exchange. Writes a value for UCX's
 * NET_DEVICES, or an empty string to leave the choice to UCX. */
ferry_status_t fy_interfaces_choose(fy_bootstrap_t *bootstrap, ferry_status_t mine,
                                    char devices[FY_DEVICE_LIST_MAX]);

#endif
