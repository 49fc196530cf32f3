/* Finds the device of a context, and describes the GPUs. Nothing here makes a context but
 * fy_cuda_device. */
#include "cuda/gpu.h"

#include <stdlib.h>
#include <string.h>

static pthread_mutex_t gpus_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(fy_gpu_t *) gpus_known;

static bool enter(fy_device_t *device)
{
    CUcontext wanted = fy_gpu_of(device)->context;
    CUcontext current = NULL;
    fy_cu.CtxGetCurrent(&current);
    return current != wanted && fy_cu.CtxPushCurrent(wanted) == CUDA_SUCCESS;
}

static void leave(void)
{
    CUcontext popped;
    fy_cu.CtxPopCurrent(&popped);
}

static ferry_status_t make_current(fy_device_t *device)
{
    return fy_cuda_check(fy_cu.CtxSetCurrent(fy_gpu_of(device)->context), "cuCtxSetCurrent");
}

fy_scope_t fy_scope_enter(fy_device_t *device, bool relaxed)
{
    fy_scope_t scope = {enter(device), relaxed, CU_STREAM_CAPTURE_MODE_RELAXED};
    if (relaxed)
        fy_cu.ThreadExchangeStreamCaptureMode(&scope.mode);
    return scope;
}

ferry_status_t fy_scope_leave(fy_scope_t scope, CUresult result, const char *call)
{
    if (scope.relaxed)
        fy_cu.ThreadExchangeStreamCaptureMode(&scope.mode);
    if (scope.pushed)
        leave();
    return fy_cuda_check(result, call);
}

static const fy_device_ops_t gpu_ops = {
    .stream_create = fy_gpu_stream_create,
    .stream_destroy = fy_gpu_stream_destroy,
    .synchronize = fy_gpu_synchronize,
    .call = fy_gpu_call,
    .copy = fy_gpu_copy,
    .signal = fy_gpu_signal,
    .run = fy_gpu_run,
    .run_mailbox = fy_gpu_serve,
    .alloc = fy_gpu_alloc,
    .free = fy_gpu_free,
    .exists = fy_gpu_exists,
    .export = fy_gpu_export,
    .map = fy_gpu_map,
    .unmap = fy_gpu_unmap,
    .pin = fy_gpu_pin,
    .unpin = fy_gpu_unpin,
    .prepare = fy_gpu_prepare,
    .health = fy_gpu_health,
    .enter = enter,
    .leave = leave,
    .make_current = make_current,
    .probe = fy_gpu_probe,
    .events = &fy_gpu_events,
};

static fy_uuid_t uuid_of(CUdevice ordinal)
{
    CUuuid native = {{0}};
    fy_uuid_t uuid;
    fy_cu.DeviceGetUuid(&native, ordinal);
    memcpy(uuid.bytes, native.bytes, sizeof uuid.bytes);
    return uuid;
}

static fy_gpu_t *find(unsigned long long context_id)
{
    fy_gpu_t *gpu = gpus_known;
    while (gpu && gpu->context_id != context_id)
        gpu = gpu->next;
    return gpu;
}

static ferry_status_t add(CUcontext context, unsigned long long context_id)
{
    fy_gpu_t *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return fy_fail_memory("a device");
    gpu->context = context;
    gpu->context_id = context_id;

    CUdevice ordinal = 0;
    int multiprocessors = 0;
    fy_scope_t scope = fy_scope_enter(&gpu->device, false);
    CUresult result = fy_cu.CtxGetDevice(&ordinal);
    if (result == CUDA_SUCCESS)
        result = fy_cu.DeviceGetAttribute(&multiprocessors,
                                          CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, ordinal);
    ferry_status_t status = fy_scope_leave(scope, result, "cuCtxGetDevice");
    if (status != FERRY_OK) {
        free(gpu);
        return status;
    }
    fy_device_init(&gpu->device, &gpu_ops, (ferry_device_t){FERRY_DEVICE_CUDA, ordinal});
    gpu->device.uuid = uuid_of(ordinal);
    gpu->multiprocessors = (unsigned)multiprocessors;
    gpu->next = gpus_known;
    gpus_known = gpu;
    return FERRY_OK;
}

ferry_status_t fy_gpu_of_context(CUcontext context, fy_device_t **device)
{
    unsigned long long id = 0;
    ferry_status_t status = fy_cuda_check(fy_cu.CtxGetId(context, &id), "cuCtxGetId");
    if (status == FERRY_OK && !find(id)) {
        pthread_mutex_lock(&gpus_lock);
        status = find(id) ? FERRY_OK : add(context, id);
        pthread_mutex_unlock(&gpus_lock);
    }
    if (status == FERRY_OK)
        *device = &find(id)->device;
    return status;
}

ferry_status_t fy_cuda_device(int index, fy_device_t **device)
{
    static _Atomic(CUcontext) primaries[FY_GPUS_MAX];
    if (index >= FY_GPUS_MAX)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "Ferry uses only the first %d GPUs", FY_GPUS_MAX);
    CUcontext context = primaries[index];
    if (context && fy_gpu_of_context(context, device) == FERRY_OK)
        return FERRY_OK;
    ferry_status_t status =
        fy_cuda_check(fy_cu.DevicePrimaryCtxRetain(&context, index), "cuDevicePrimaryCtxRetain");
    if (status != FERRY_OK)
        return status;
    primaries[index] = context;
    return fy_gpu_of_context(context, device);
}

fy_device_t *fy_cuda_current(void)
{
    CUcontext context = NULL;
    fy_device_t *device = NULL;
    if (fy_cuda_count() && fy_cu.CtxGetCurrent(&context) == CUDA_SUCCESS && context)
        fy_gpu_of_context(context, &device);
    return device;
}

void fy_cuda_survey(fy_gpus_t *gpus)
{
    int count = fy_cuda_count();
    fy_device_t *current = fy_cuda_current();
    uint32_t chosen = current ? 1U << current->index % FY_GPUS_MAX : fy_open_gpus();
    *gpus = (fy_gpus_t){.count = (uint32_t)count};
    for (int from = 0; from < count; from++) {
        gpus->uuids[from] = uuid_of(from);
        if (!chosen || chosen >> from & 1)
            gpus->in_use |= 1U << from;
        for (int to = 0; to < count; to++) {
            int reaches = from == to;
            if (!reaches)
                fy_cu.DeviceCanAccessPeer(&reaches, from, to);
            gpus->reaches[from] |= (uint32_t)(reaches != 0) << to;
        }
    }
}

ferry_status_t fy_cuda_info(int index, ferry_device_info_t *info)
{
    const struct {
        int *field;
        CUdevice_attribute name;
    } attributes[] = {
        {&info->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
        {&info->minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
        {&info->multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
        {&info->clock_khz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE},
        {&info->warp_size, CU_DEVICE_ATTRIBUTE_WARP_SIZE},
        {&info->threads_per_block, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
        {&info->threads_per_multiprocessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
        {&info->max_block[0], CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X},
        {&info->max_block[1], CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y},
        {&info->max_block[2], CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z},
        {&info->max_grid[0], CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X},
        {&info->max_grid[1], CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y},
        {&info->max_grid[2], CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z},
        {&info->shared_bytes_per_block, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK},
    };
    memcpy(info->uuid, uuid_of(index).bytes, sizeof info->uuid);
    CUresult result = fy_cu.DeviceGetName(info->name, sizeof info->name, index);
    if (result == CUDA_SUCCESS)
        result = fy_cu.DeviceTotalMem(&info->memory_bytes, index);
    for (size_t i = 0; i < FY_COUNT(attributes) && result == CUDA_SUCCESS; i++)
        result = fy_cu.DeviceGetAttribute(attributes[i].field, attributes[i].name, index);
    return fy_cuda_check(result, "reading the GPU's attributes");
}

void fy_cuda_describe(fy_text_t *text)
{
    int count = fy_cuda_count();
    if (!count) {
        fy_text_add(text, "GPUs: none; %s\n", fy_cuda_absence());
        return;
    }
    int version = 0;
    fy_cu.DriverGetVersion(&version);
    fy_text_add(text, "GPUs: %d, driver for CUDA %d.%d (built against %d.%d)\n", count,
                version / 1000, version % 1000 / 10, CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
    for (int i = 0; i < count; i++) {
        char name[128] = "";
        fy_uuid_t uuid = uuid_of(i);
        fy_cu.DeviceGetName(name, sizeof name, i);
        fy_text_add(text, "  GPU %d: %s, GPU-", i, name);
        for (int at = 0; at < FY_UUID_BYTES; at++)
            fy_text_add(text, "%s%02x", at >= 4 && at <= 10 && at % 2 == 0 ? "-" : "",
                        uuid.bytes[at]);
        fy_text_add(text, "\n");
    }
}
