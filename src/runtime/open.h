/* What a device has while it is open: a default stream, made in the background, and user data. */
#ifndef FERRY_RUNTIME_OPEN_H
#define FERRY_RUNTIME_OPEN_H

#include <ferry/device.h>
#include <stdbool.h>

bool fy_is_default_stream(ferry_stream_t stream);
uint32_t fy_open_gpus(void); /* a bit for each that ferry_device_open has been called on */

#endif
