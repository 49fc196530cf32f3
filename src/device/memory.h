/* What kind of memory a pointer names. */
#ifndef FERRY_DEVICE_MEMORY_H
#define FERRY_DEVICE_MEMORY_H

#include <ferry/device.h>
#include <stdbool.h>

typedef struct fy_device fy_device_t;

/* An allocation. All zero describes host memory that Ferry knows nothing about. */
typedef struct {
    fy_device_t *device;
    char *base;
    size_t bytes;
    uint64_t id; /* never reused by this kind of device in this process */
    ferry_memory_kind_t kind;
    int segment;     /* the CPU device's number for it */
    bool exportable; /* another process may be able to map it */
    bool managed;
} fy_memory_t;

enum {
    FY_ALIGNMENT = 256
};

/* Whom an allocation is for. Ferry's own never comes from an outside allocator. */
typedef enum {
    FY_FOR_FERRY,
    FY_FOR_USER,
    FY_FOR_WORKSPACE
} fy_origin_t;

/* Refuses an unknown kind and an impossible size. */
ferry_status_t fy_memory_check(ferry_memory_kind_t kind, size_t bytes);

/* Tells the user's callback, if there is one. */
void fy_memory_report(ferry_memory_change_t change, const fy_memory_t *memory);

/* Allocations made here are remembered, so that they can be told from foreign pointers. */
ferry_status_t fy_memory_alloc(fy_device_t *device, ferry_memory_kind_t kind, size_t bytes,
                               fy_memory_t *memory);
ferry_status_t fy_memory_alloc_for(fy_origin_t origin, fy_device_t *device,
                                   ferry_memory_kind_t kind, size_t bytes, fy_memory_t *memory);
ferry_status_t fy_memory_free(void *base);
bool fy_memory_lookup(const void *pointer, fy_memory_t *memory);

/* Fills `memory` for device memory, and zeroes it for any host memory. */
ferry_status_t fy_memory_classify(const void *pointer, fy_device_t *hint, fy_memory_t *memory);

#endif
