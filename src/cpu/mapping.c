#include "cpu/mapping.h"

#include "base/fork.h"
#include "base/shm.h"
#include "device/layout.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

typedef struct {
    uintptr_t start, end;
} range_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *mappings;

FY_IN_FORKED_CHILD(forget_mappings)
{
    pthread_mutex_init(&lock, NULL);
    mappings = NULL;
}

/* Ranges that overlap are equal. */
static int compare(const void *left, const void *right)
{
    const range_t *a = left;
    const range_t *b = right;
    return a->end <= b->start ? -1 : b->end <= a->start;
}

static range_t *find(const void *address)
{
    range_t **found =
        tfind(&(range_t){(uintptr_t)address, (uintptr_t)address + 1}, &mappings, compare);
    return found ? *found : NULL;
}

ferry_status_t fy_cpu_map(fy_device_t *device, const fy_handle_t *handle, size_t bytes,
                          void **mapped)
{
    (void)device;
    int segment;
    memcpy(&segment, handle->bytes, sizeof segment);
    char *base = fy_shm_attach(segment, bytes);
    if (!base)
        return fy_fail_errno(FERRY_ERR_DEVICE, errno, "shmat");
    range_t *range = malloc(sizeof *range);
    if (range)
        *range = (range_t){(uintptr_t)base, (uintptr_t)base + bytes};
    pthread_mutex_lock(&lock);
    bool listed = range && tsearch(range, &mappings, compare);
    pthread_mutex_unlock(&lock);
    if (!listed) {
        free(range);
        fy_shm_detach(base);
        return fy_fail_memory("a mapping");
    }
    *mapped = base;
    return FERRY_OK;
}

void fy_cpu_unmap(fy_device_t *device, void *mapped)
{
    (void)device;
    pthread_mutex_lock(&lock);
    range_t *range = find(mapped);
    tdelete(range, &mappings, compare);
    pthread_mutex_unlock(&lock);
    free(range);
    fy_shm_detach(mapped);
}

/* A stop waits for the end of this system call, which takes up to 2 GiB at a time. What it refuses,
 * as under some sandboxes, is copied in the usual way. */
static void copy_in_kernel(char *to, const char *from, size_t bytes)
{
    while (bytes) {
        ssize_t done = process_vm_writev(getpid(), &(struct iovec){(void *)from, bytes}, 1,
                                         &(struct iovec){to, bytes}, 1, 0);
        if (done <= 0)
            break;
        to += done, from += done, bytes -= (size_t)done;
    }
    memcpy(to, from, bytes);
}

void fy_cpu_copy(const fy_copy_desc_t *desc)
{
    pthread_mutex_lock(&lock);
    bool pushes = desc->bytes && find(desc->to);
    pthread_mutex_unlock(&lock);
    /* The host may be withdrawing `seq` meanwhile, so that is not read. */
    fy_copy_desc_t gather = {.from = desc->from,
                             .bytes = desc->bytes,
                             .scattered = desc->scattered,
                             .offset = desc->offset,
                             .shift = desc->shift};
    if (pushes && !desc->scattered) {
        copy_in_kernel(desc->to, desc->from, desc->bytes);
    } else if (pushes && (gather.to = malloc(desc->bytes))) {
        fy_copy_desc_run(&gather);
        copy_in_kernel(desc->to, gather.to, desc->bytes);
        free(gather.to);
    } else {
        fy_copy_desc_run(desc);
    }
}
