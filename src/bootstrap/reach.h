/* Where ranks that are not known yet can reach this one. */
#ifndef FERRY_BOOTSTRAP_REACH_H
#define FERRY_BOOTSTRAP_REACH_H

#include "bootstrap/address.h"
#include "bootstrap/interfaces.h"

/* Puts the likeliest interface, and the RDMA ports nearest `gpus`, in the place of loopback. */
void fy_paths_for_dynamic_peers(const fy_pci_t *gpus, size_t gpu_count, fy_paths_t *paths);

/* All of this rank's address but the port. Its IP is that of a device that UCX uses. */
ferry_status_t fy_address_make(const fy_paths_t *paths, const char *job, uint64_t identity,
                               fy_address_t *address);

#endif
