/* The CPU device's mappings of other processes' memory, and its copies, which may write to those.
 */
#ifndef FERRY_CPU_MAPPING_H
#define FERRY_CPU_MAPPING_H

#include "device/interface.h"

ferry_status_t fy_cpu_map(fy_device_t *device, const fy_handle_t *handle, size_t bytes,
                          void **mapped);
void fy_cpu_unmap(fy_device_t *device, void *mapped);

/* As on a GPU, a copy to another process runs to its end even if this one is stopped. Resumed
 * later, it would write to a buffer that its owner has long taken back. */
void fy_cpu_copy(const fy_copy_desc_t *desc);

#endif
