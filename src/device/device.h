/* What a device does for the routes. The CPU device and src/cuda implement it. */
#ifndef FERRY_DEVICE_DEVICE_H
#define FERRY_DEVICE_DEVICE_H

#include "base/text.h"
#include "device/mailbox.h"
#include "device/slot.h"
#include "device/workspace.h"

#include <ferry/device.h>
#include <stdatomic.h>

enum {
    FY_HANDLE_BYTES = 64,
    FY_UUID_BYTES = 16,
    FY_GPUS_MAX = 32
};

typedef struct {
    unsigned char bytes[FY_HANDLE_BYTES];
} fy_handle_t;

typedef struct {
    unsigned char bytes[FY_UUID_BYTES];
} fy_uuid_t;

/* The copies of one launch. `width` caps the blocks of a kernel; zero lets it fill the device. */
typedef struct {
    size_t largest;
    unsigned width;
    bool likely_idle; /* so it should leave room for a kernel that does have work */
} fy_grid_hint_t;

/* A flag and the value that it is set to, or awaited at. A NULL flag means neither. */
typedef struct {
    uint32_t *flag;
    uint32_t value;
    bool closable; /* the park also ends if the word behind the flag is set; values do not wrap */
    bool rewind;   /* the awaited flag is first put back to the seq before `value` */
} fy_flag_value_t;

/* A device's own events, with which its streams wait for each other without a park. */
typedef struct {
    ferry_status_t (*create)(fy_device_t *device, bool timing, void **event);
    void (*destroy)(fy_device_t *device, void *event);
    ferry_status_t (*record)(fy_device_t *device, void *stream, void *event);
    ferry_status_t (*await)(fy_device_t *device, void *stream, void *event);
    ferry_status_t (*health)(fy_device_t *device, void *event);
    ferry_status_t (*elapsed)(fy_device_t *device, void *start, void *end, double *milliseconds);
} fy_event_ops_t;

/* The calls that take a stream only enqueue, but may block as any launch may. `map` and `exists`
 * never wait for a stream, so the progress thread may call those two and no others. */
typedef struct {
    ferry_status_t (*stream_create)(fy_device_t *device, bool urgent, void **stream);
    void (*stream_destroy)(fy_device_t *device, void *stream);
    ferry_status_t (*synchronize)(fy_device_t *device, void *stream);
    ferry_status_t (*call)(fy_device_t *device, void *stream, ferry_task_fn task, void *argument);
    ferry_status_t (*copy)(fy_device_t *device, void *stream, void *to, const void *from,
                           size_t bytes);

    /* Sets one flag, then parks on another. */
    ferry_status_t (*signal)(fy_device_t *device, void *stream, fy_flag_value_t set,
                             fy_flag_value_t await);
    /* Runs up to FY_MAILBOX_DESCS jobs that are known now, then sets a flag. */
    ferry_status_t (*run)(fy_device_t *device, void *stream, const fy_copy_desc_t *jobs,
                          unsigned count, fy_grid_hint_t extent, fy_flag_value_t set);
    /* Runs the jobs that a mailbox holds when the stream gets there. */
    ferry_status_t (*run_mailbox)(fy_device_t *device, void *stream, const fy_launch_t *launch,
                                  fy_grid_hint_t extent);

    ferry_status_t (*alloc)(fy_device_t *device, size_t bytes, ferry_memory_kind_t kind,
                            fy_memory_t *memory);
    void (*free)(const fy_memory_t *memory);
    bool (*exists)(const fy_memory_t *memory);
    bool (*export)(const fy_memory_t *memory, fy_handle_t *handle);
    ferry_status_t (*map)(fy_device_t *device, const fy_handle_t *handle, size_t bytes,
                          void **mapped);
    void (*unmap)(fy_device_t *device, void *mapped);

    /* The rest may be NULL. */
    ferry_status_t (*pin)(fy_device_t *device, void *memory, size_t bytes); /* at that address */
    ferry_status_t (*unpin)(fy_device_t *device, void *memory);
    ferry_status_t (*prepare)(fy_device_t *device); /* loads the kernels; cheap when repeated */
    ferry_status_t (*health)(fy_device_t *device, void *stream);
    bool (*enter)(fy_device_t *device); /* makes it current; true if `leave` must follow */
    void (*leave)(void);
    ferry_status_t (*make_current)(fy_device_t *device);
    ferry_status_t (*probe)(fy_device_t *device); /* `health` without a stream */
    const fy_event_ops_t *events;
} fy_device_ops_t;

/* Devices last as long as the process, and so do their slots. */
struct fy_device {
    const fy_device_ops_t *ops;
    ferry_device_kind_t kind;
    int index;
    fy_uuid_t uuid;
    bool can_park; /* valid once prepared */
    fy_pool_t staging, bounce;
    fy_slots_t slots;
    fy_workspace_t workspaces[2];
    ferry_allocator_t allocators[FERRY_MEMORY_DEVICE + 1];
    atomic_bool lost;    /* its streams will raise no more flags */
    atomic_bool probing; /* a thread is finding out whether it is lost */
};

/* A public stream with its device. `identity` is never shared with another stream; 0: unknown. */
struct fy_stream {
    fy_device_t *device; /* NULL for no stream */
    void *handle;
    uint64_t identity;
    uint64_t capture; /* names the graph that it is being captured into; 0: none */
    void *graph;
};

void fy_device_init(fy_device_t *device, const fy_device_ops_t *ops, ferry_device_t name);
ferry_status_t fy_device_get(ferry_device_t name, fy_device_t **device);

/* `hint` is the device whose legacy stream is meant on a thread that has no context. */
ferry_status_t fy_stream_resolve(ferry_stream_t stream, fy_device_t *hint, fy_stream_t *resolved);

/* ---- For the public calls ---- */

enum {
    FY_DEVICES_MAX = FY_GPUS_MAX + 1
};

/* Where a valid device is in an array of FY_DEVICES_MAX. */
static inline int fy_device_number(ferry_device_t name)
{
    return name.kind == FERRY_DEVICE_CPU ? FY_GPUS_MAX : name.index % FY_GPUS_MAX;
}

static inline ferry_device_t fy_device_name(const fy_device_t *device)
{
    return (ferry_device_t){device->kind, device->index};
}

/* Refuses a device that does not exist. It makes no context. */
ferry_status_t fy_device_check(ferry_device_t name);

/* Keeps a failure in the background for the device's next call, which takes it. */
void fy_fault_leave(ferry_device_t name, ferry_status_t status, const char *reason);
ferry_status_t fy_fault_take(ferry_device_t name);

/* `require` refuses ferry_no_stream(). The two `use` also take the device's fault. */
ferry_status_t fy_device_use(ferry_device_t name, fy_device_t **device);
ferry_status_t fy_stream_require(ferry_stream_t stream, fy_stream_t *on);
ferry_status_t fy_stream_use(ferry_stream_t stream, fy_stream_t *on);
ferry_status_t fy_stream_refuse_capture(const fy_stream_t *on, const char *what);

bool fy_is_default_stream(ferry_stream_t stream);
uint32_t fy_open_gpus(void); /* a bit for each that ferry_device_open has been called on */

/* Has the stream raise the slot's flag to its next value, which is then `issued`. */
ferry_status_t fy_stream_mark(const fy_stream_t *on, fy_slot_t *slot);

/* Gives back a flag that a stream may yet raise to `issued`. */
void fy_flag_slot_give(fy_slot_t *slot);

/* ---- The CPU device ---- */

fy_device_t *fy_cpu_device(void);
uint64_t fy_cpu_stream_identity(void *stream);

/* ---- CUDA. A build without it has no GPUs. ---- */

/* The GPUs that a process may use, and which of them can map each other's memory. */
typedef struct {
    uint32_t count;
    uint32_t in_use; /* a bit for the current one, or else for each open one, or else for all */
    fy_uuid_t uuids[FY_GPUS_MAX];
    uint32_t reaches[FY_GPUS_MAX];
} fy_gpus_t;

/* Loads the driver. Until that has been done, all memory counts as host memory. */
int fy_cuda_count(void);
void fy_cuda_survey(fy_gpus_t *gpus);
void fy_cuda_describe(fy_text_t *text);
ferry_status_t fy_cuda_device(int index, fy_device_t **device);
fy_device_t *fy_cuda_current(void); /* NULL on a thread without a context */
ferry_status_t fy_cuda_stream(void *handle, fy_device_t *hint, fy_stream_t *resolved);

/* Has `ended` called, on any thread, once the graph and all that was made from it are gone. */
ferry_status_t fy_cuda_graph_follow(const fy_stream_t *on, ferry_task_fn ended, void *argument);

/* Fills `memory` if the pointer is the GPU's. Memory that belongs to no context goes to `hint`. */
ferry_status_t fy_cuda_classify(const void *pointer, fy_device_t *hint, fy_memory_t *memory);

/* Fills `info` if the range is GPU memory, or all of it lies in one piece of pinned memory. It
 * makes no context. */
void fy_cuda_locate(const void *pointer, size_t bytes, ferry_memory_info_t *info);
ferry_status_t fy_cuda_info(int index, ferry_device_info_t *info);

/* Ranges for a profiler. They cost next to nothing without one. */
void fy_trace_push(const char *name);
void fy_trace_pop(void);

#endif
