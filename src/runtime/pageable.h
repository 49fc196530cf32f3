/* Copies between device memory and pageable host memory, through pinned blocks. CUDA's own would
 * hold the caller, and with it the driver, until the stream has got there. */
#ifndef FERRY_RUNTIME_PAGEABLE_H
#define FERRY_RUNTIME_PAGEABLE_H

#include "device/device.h"

typedef struct {
    char *device, *host;
    size_t bytes;
    bool upload;
} fy_pageable_t;

ferry_status_t fy_copy_pageable(const fy_stream_t *on, fy_pageable_t copy);

/* Between any two kinds of host memory, as a host task. */
ferry_status_t fy_copy_on_host(const fy_stream_t *on, void *to, const void *from, size_t bytes);

#endif
