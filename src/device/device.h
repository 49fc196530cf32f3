/* A device: its interface, and the memory, slots and pools that are built on that. */
#ifndef FERRY_DEVICE_DEVICE_H
#define FERRY_DEVICE_DEVICE_H

#include "device/interface.h"
#include "device/registry.h"
#include "device/slot.h"
#include "device/workspace.h"

void fy_device_init(fy_device_t *device, const fy_device_ops_t *ops, ferry_device_t name);

#endif
