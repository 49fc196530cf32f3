#include "runtime/open.h"

#include "base/fork.h"
#include "base/thread.h"
#include "device/reclaim.h"
#include "runtime/check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    fy_list_t node;
    const void *key;
    void *value;
    ferry_task_fn destructor;
} datum_t;

typedef struct {
    ferry_device_t name;
    unsigned opens;
    fy_list_t data; /* newest first */
    pthread_t starter;
    ferry_status_t status; /* of the start, on which the rest depends */
    char error[256];
    fy_device_t *device;
    void *stream;
} open_device_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t started = PTHREAD_COND_INITIALIZER;
static open_device_t *open_devices[FY_DEVICES_MAX];
static ferry_stream_fn stream_callback;
static void *stream_context;

FY_IN_FORKED_CHILD(forget_devices)
{
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&started, NULL);
    memset(open_devices, 0, sizeof open_devices);
}

/* The kernels are loaded here too, since the first transfer would otherwise wait for that. */
static void *start(void *argument)
{
    open_device_t *opened = argument;
    fy_device_t *device = NULL;
    void *stream = NULL;
    ferry_status_t status = fy_device_get(opened->name, &device);
    if (status == FERRY_OK && device->ops->prepare)
        status = device->ops->prepare(device);
    if (status == FERRY_OK)
        status = device->ops->stream_create(device, false, &stream);
    if (status != FERRY_OK)
        fy_async_error_set(opened->name, status, ferry_last_error());

    pthread_mutex_lock(&lock);
    snprintf(opened->error, sizeof opened->error, "%s", ferry_last_error());
    opened->device = device;
    opened->stream = stream;
    opened->status = status;
    pthread_cond_broadcast(&started);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static ferry_status_t begin(ferry_device_t name, open_device_t **opened)
{
    open_device_t *made = malloc(sizeof *made);
    if (!made)
        return fy_fail_memory("a device");
    *made = (open_device_t){.name = name, .status = FERRY_PENDING};
    fy_list_init(&made->data);
    ferry_status_t status = fy_thread_start(&made->starter, "ferry-open", start, made);
    if (status == FERRY_OK)
        *opened = made;
    else
        free(made);
    return status;
}

ferry_status_t ferry_device_open(ferry_device_t device)
{
    ferry_status_t status = fy_device_check(device);
    if (status != FERRY_OK)
        return status;
    open_device_t **opened = &open_devices[fy_device_number(device)];
    pthread_mutex_lock(&lock);
    if (!*opened)
        status = begin(device, opened);
    if (status == FERRY_OK)
        (*opened)->opens++;
    pthread_mutex_unlock(&lock);
    return status;
}

/* On success the lock is held. */
static ferry_status_t lock_open_device(ferry_device_t name, open_device_t **opened)
{
    ferry_status_t status = fy_device_check(name);
    if (status != FERRY_OK)
        return status;
    pthread_mutex_lock(&lock);
    *opened = open_devices[fy_device_number(name)];
    if (*opened)
        return FERRY_OK;
    pthread_mutex_unlock(&lock);
    return fy_fail(FERRY_ERR_INVALID, "device is not open; call ferry_device_open first");
}

static void destroy_datum(datum_t *datum)
{
    if (datum && datum->destructor)
        datum->destructor(datum->value);
    free(datum);
}

/* A destructor may still use the default stream, so that goes last. */
static ferry_status_t end(open_device_t *opened)
{
    pthread_join(opened->starter, NULL);
    fy_device_t *device = opened->status == FERRY_OK ? opened->device : NULL;
    if (device)
        device->ops->synchronize(device, opened->stream);
    for (fy_list_t *node; (node = fy_list_pop(&opened->data));)
        destroy_datum(FY_OWNER(node, datum_t, node));
    ferry_status_t status = FERRY_OK;
    if (device) {
        status = device->ops->synchronize(device, opened->stream);
        device->ops->stream_destroy(device, opened->stream);
        for (size_t i = 0; i < FY_COUNT(device->workspaces); i++)
            fy_workspace_trim(&device->workspaces[i], 0, 0);
        fy_reclaim_wait(10 * FY_SECOND);
    }
    return status == FERRY_OK ? fy_async_error_take(opened->name) : status;
}

ferry_status_t ferry_device_close(ferry_device_t device)
{
    open_device_t *opened;
    ferry_status_t status = lock_open_device(device, &opened);
    if (status != FERRY_OK)
        return status;
    bool last = --opened->opens == 0;
    if (last)
        open_devices[fy_device_number(device)] = NULL;
    pthread_mutex_unlock(&lock);
    if (!last)
        return FERRY_OK;
    status = end(opened);
    free(opened);
    return status;
}

void ferry_set_stream_callback(ferry_stream_fn callback, void *context)
{
    pthread_mutex_lock(&lock);
    stream_callback = callback;
    stream_context = context;
    pthread_mutex_unlock(&lock);
}

static ferry_status_t default_stream(ferry_device_t name, ferry_stream_t *stream)
{
    open_device_t *opened;
    ferry_status_t status;
    while ((status = lock_open_device(name, &opened)) == FERRY_OK &&
           opened->status == FERRY_PENDING) {
        pthread_cond_wait(&started, &lock);
        pthread_mutex_unlock(&lock); /* it may have been closed meanwhile */
    }
    if (status != FERRY_OK)
        return status;
    status = opened->status;
    if (status == FERRY_OK)
        *stream = (ferry_stream_t){(int)name.kind, opened->stream};
    else
        fy_set_error("the device could not be opened: %s", opened->error);
    pthread_mutex_unlock(&lock);
    return status;
}

ferry_status_t ferry_stream_current(ferry_device_t device, ferry_stream_t *stream)
{
    if (!stream)
        return fy_fail(FERRY_ERR_INVALID, "stream is NULL");
    if (fy_device_check(device) != FERRY_OK)
        return FERRY_ERR_INVALID;
    pthread_mutex_lock(&lock);
    ferry_stream_fn callback = stream_callback;
    void *context = stream_context;
    pthread_mutex_unlock(&lock);
    ferry_stream_t supplied = callback ? callback(context, device) : ferry_no_stream();
    if (supplied.kind == FERRY_STREAM_NONE)
        return default_stream(device, stream);
    if (supplied.kind != (int)device.kind)
        return fy_fail(FERRY_ERR_INVALID,
                       "the stream callback returned a stream of another kind of device");
    *stream = supplied;
    return FERRY_OK;
}

bool fy_is_default_stream(ferry_stream_t stream)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    for (int slot = 0; slot < FY_DEVICES_MAX; slot++)
        found |= stream.handle && open_devices[slot] && open_devices[slot]->stream == stream.handle;
    pthread_mutex_unlock(&lock);
    return found;
}

uint32_t fy_open_gpus(void)
{
    uint32_t open = 0;
    pthread_mutex_lock(&lock);
    for (int index = 0; index < FY_GPUS_MAX; index++)
        open |= (uint32_t)(open_devices[index] != NULL) << index;
    pthread_mutex_unlock(&lock);
    return open;
}

static datum_t *find(open_device_t *opened, const void *key)
{
    FY_EACH (node, &opened->data)
        if (FY_OWNER(node, datum_t, node)->key == key)
            return FY_OWNER(node, datum_t, node);
    return NULL;
}

ferry_status_t ferry_device_set_data(ferry_device_t device, const void *key, void *value,
                                     ferry_task_fn destructor)
{
    datum_t *datum = value ? malloc(sizeof *datum) : NULL;
    if (value && !datum)
        return fy_fail_memory("user data");
    open_device_t *opened;
    ferry_status_t status = lock_open_device(device, &opened);
    if (status != FERRY_OK) {
        free(datum);
        return status;
    }
    datum_t *before = find(opened, key);
    if (before)
        fy_list_remove(&before->node);
    if (before && before->value == value)
        before->destructor = NULL;
    if (datum) {
        *datum = (datum_t){.key = key, .value = value, .destructor = destructor};
        fy_list_prepend(&opened->data, &datum->node);
    }
    pthread_mutex_unlock(&lock);
    destroy_datum(before);
    return FERRY_OK;
}

void *ferry_device_data(ferry_device_t device, const void *key)
{
    open_device_t *opened;
    if (lock_open_device(device, &opened) != FERRY_OK)
        return NULL;
    const datum_t *datum = find(opened, key);
    void *value = datum ? datum->value : NULL;
    pthread_mutex_unlock(&lock);
    return value;
}
