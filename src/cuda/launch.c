/* Loads and launches the kernels, which are built into the library. */
#include "cuda/gpu.h"
#include "cuda/kernels.h"
#include "device/reduce_math.h"

#include <stdlib.h>
#include <string.h>

enum {
    ONE_BLOCK_BYTES = 32 << 10, /* up to here, more blocks cost more than they gain */
    BLOCK_BYTES = 8 << 10,
    STREAMING_BYTES = 64 << 20,
    STREAMING_BLOCK_BYTES = 32 << 10,
    MOST_BLOCKS = 1 << 15,         /* that the mailbox kernel can count */
    BLOCKS_PER_MULTIPROCESSOR = 3, /* four would fit */
    ONE_POLLING_BLOCK_BYTES = 64 << 10,
    POLLING_BLOCK_BYTES = 32 << 10,
    MOST_POLLING_BLOCKS = 32, /* more can keep out the peer's kernel on a shared GPU */
    LARGE_THREADS = 256,
    SMALL_THREADS = 128,
    WORD_BYTES = 16,
    THREAD_BYTES = 2 * WORD_BYTES,
    REDUCE_WEIGHT = 4,
    REDUCE_BLOCKS_PER_MULTIPROCESSOR = 32
};

#define EMBED(name)                                                                                \
    __asm__(".pushsection .rodata\n"                                                               \
            ".balign 16\n"                                                                         \
            "fy_" #name "_image: .incbin \"" FY_IMAGE_FOLDER "/" #name ".fatbin\"\n"               \
            ".popsection");                                                                        \
    extern const char fy_##name##_image[] __attribute__((visibility("hidden")))

EMBED(collectives);
EMBED(exchange);
EMBED(kernels);
EMBED(window);

/* A kernel that is loaded lazily, behind a parked stream, would stall the process. Asking for an
 * attribute loads it now. */
static CUresult load_kernels(fy_gpu_t *gpu)
{
    static const struct {
        const char *image, *name;
    } kernels[FY_KERNELS] = {
        [FY_KERNEL_MAILBOX_ONE] = {fy_kernels_image, "ferry_copy_mailbox_one"},
        [FY_KERNEL_MAILBOX] = {fy_kernels_image, "ferry_copy_mailbox"},
        [FY_KERNEL_COPY_ONE] = {fy_kernels_image, "ferry_copy_one"},
        [FY_KERNEL_COPY_MANY] = {fy_kernels_image, "ferry_copy_many"},
        [FY_KERNEL_EXCHANGE] = {fy_exchange_image, "ferry_exchange"},
        [FY_KERNEL_REDUCE] = {fy_collectives_image, "ferry_reduce_ranks"},
        [FY_KERNEL_EXCHANGE_EPILOGUE] = {fy_collectives_image, "ferry_exchange_epilogue"},
        [FY_KERNEL_MAILBOX_EPILOGUE] = {fy_collectives_image, "ferry_mailbox_epilogue"},
        [FY_KERNEL_WINDOW_TASK] = {fy_window_image, "ferry_window_task"},
        [FY_KERNEL_WINDOW_COPY] = {fy_window_image, "ferry_window_copy"},
    };
    CUmodule module = NULL;
    CUresult result = CUDA_SUCCESS;
    int value = 0;
    for (int i = 0; i < FY_KERNELS && result == CUDA_SUCCESS; i++) {
        if (!i || kernels[i].image != kernels[i - 1].image)
            result = fy_cu.ModuleLoadData(&module, kernels[i].image);
        if (result == CUDA_SUCCESS)
            result = fy_cu.ModuleGetFunction(&gpu->kernels[i], module, kernels[i].name);
        if (result == CUDA_SUCCESS)
            result = fy_cu.FuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_PTX_VERSION, gpu->kernels[i]);
    }
    gpu->starts_early = value >= 90;
    return result;
}

/* A blocking launch behind a park would hold the driver while the peer is awaited. */
static bool launches_block(void)
{
    const char *setting = getenv("CUDA_LAUNCH_BLOCKING");
    return setting && strtol(setting, NULL, 10);
}

ferry_status_t fy_gpu_prepare(fy_device_t *device)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    fy_gpu_t *gpu = fy_gpu_of(device);
    ferry_status_t status = FERRY_OK;
    if (gpu->prepared)
        return status;
    pthread_mutex_lock(&lock);
    if (!gpu->prepared) {
        fy_scope_t scope = fy_scope_enter(device, true);
        status = fy_scope_leave(scope, load_kernels(gpu), "loading Ferry's kernels");
        device->can_park = !launches_block();
        gpu->prepared = status == FERRY_OK;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

typedef struct {
    unsigned columns, rows, threads;
} grid_t;

static grid_t grid_for(fy_device_t *device, fy_grid_hint_t hint, unsigned rows)
{
    grid_t grid = {.columns = 1, .rows = rows, .threads = SMALL_THREADS};
    /* One block reads the whole mailbox, a word for each thread. */
    if (rows * sizeof(fy_copy_desc_t) > (size_t)grid.threads * WORD_BYTES)
        grid.threads *= 2;
    if (hint.largest <= ONE_BLOCK_BYTES) {
        while (grid.threads < FY_BLOCK_THREADS && grid.threads * THREAD_BYTES < hint.largest)
            grid.threads *= 2;
        return grid;
    }
    unsigned full =
        fy_gpu_of(device)->multiprocessors * (hint.likely_idle ? 1 : BLOCKS_PER_MULTIPROCESSOR);
    unsigned limit = FY_MAX((hint.width ? hint.width : full) / rows, 1);
    /* Beyond the cache, blocks that come and go keep the memory busier than those that stay. */
    if (!hint.width && !hint.likely_idle && hint.largest * rows >= STREAMING_BYTES)
        limit = (unsigned)FY_MIN(hint.largest / STREAMING_BLOCK_BYTES, MOST_BLOCKS / rows);
    grid.columns = (unsigned)FY_MIN((hint.largest + BLOCK_BYTES - 1) / BLOCK_BYTES, limit);
    /* Few blocks need all of their threads to keep a link busy. */
    grid.threads = hint.width && grid.columns == limit ? FY_BLOCK_THREADS : LARGE_THREADS;
    return grid;
}

static ferry_status_t launch_kernel(fy_device_t *device, void *stream, fy_kernel_t kernel,
                                    grid_t grid, void **arguments)
{
    fy_scope_t scope = fy_scope_enter(device, false);
    CUresult result =
        fy_cu.LaunchKernel(fy_gpu_of(device)->kernels[kernel], grid.columns, grid.rows, 1,
                           grid.threads, 1, 1, 0, stream, arguments, NULL);
    return fy_scope_leave(scope, result, "cuLaunchKernel");
}

ferry_status_t fy_gpu_run_mailbox(fy_device_t *device, void *stream, const fy_launch_t *launch,
                                  fy_grid_hint_t hint)
{
    grid_t grid = grid_for(device, hint, launch->count);
    fy_kernel_t kernel = grid.columns * grid.rows == 1 ? FY_KERNEL_MAILBOX_ONE : FY_KERNEL_MAILBOX;
    return launch_kernel(device, stream, kernel, grid, (void *[]){(void *)launch});
}

/* A reduction reads its inputs one after the other, so each thread gets less of them. */
static size_t weight_of(const fy_epilogue_t *epilogue)
{
    return epilogue->reduce.ranks ? REDUCE_WEIGHT : 1;
}

ferry_status_t fy_gpu_run_epilogue(fy_device_t *device, void *stream, const fy_launch_t *launch,
                                   fy_grid_hint_t hint, const fy_epilogue_t *epilogue)
{
    if (hint.largest <= ONE_BLOCK_BYTES)
        hint.largest *= FY_MAX(launch->count, weight_of(epilogue));
    grid_t grid = grid_for(device, hint, 1);
    /* One block reads the whole mailbox, a word for each thread. */
    grid.threads = FY_MIN(FY_MAX(grid.threads, LARGE_THREADS), FY_EXCHANGE_THREADS);
    return launch_kernel(device, stream, FY_KERNEL_MAILBOX_EPILOGUE, grid,
                         (void *[]){(void *)launch, (void *)epilogue});
}

ferry_status_t fy_gpu_run(fy_device_t *device, void *stream, const fy_copy_desc_t *descs,
                          unsigned count, fy_grid_hint_t hint, fy_flag_value_t set)
{
    grid_t grid = grid_for(device, hint, count);
    bool kernel_sets = grid.columns * grid.rows == 1;
    ferry_status_t status;
    if (count == 1) {
        uint32_t *flag = kernel_sets ? set.flag : NULL;
        status = launch_kernel(device, stream, FY_KERNEL_COPY_ONE, grid,
                               (void *[]){(void *)descs, &flag, &set.value});
    } else {
        fy_desc_list_t list = {0};
        memcpy(list.descs, descs, count * sizeof *descs);
        status = launch_kernel(device, stream, FY_KERNEL_COPY_MANY, grid, (void *[]){&list});
    }
    if (status != FERRY_OK || kernel_sets || !set.flag)
        return status;
    return fy_gpu_signal(device, stream, set, (fy_flag_value_t){0});
}

static unsigned power_of_two_for(uint64_t bytes, unsigned each, unsigned least, unsigned most)
{
    unsigned count = least;
    while (count < most && (uint64_t)count * each < bytes)
        count *= 2;
    return count;
}

/* Where the kernel awaits the end of the one before by itself, its launch overlaps that end. */
static ferry_status_t launch_early(fy_device_t *device, void *stream, fy_kernel_t kernel,
                                   grid_t grid, void **arguments)
{
    fy_gpu_t *gpu = fy_gpu_of(device);
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {
        .gridDimX = grid.columns,
        .gridDimY = grid.rows,
        .gridDimZ = 1,
        .blockDimX = grid.threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .hStream = stream,
        .attrs = &early,
        .numAttrs = gpu->starts_early,
    };
    fy_scope_t scope = fy_scope_enter(device, false);
    CUresult result = fy_cu.LaunchKernelEx(&config, gpu->kernels[kernel], arguments, NULL);
    return fy_scope_leave(scope, result, "cuLaunchKernelEx");
}

ferry_status_t fy_gpu_exchange(fy_device_t *device, void *stream, const fy_exchange_t *exchange)
{
    const fy_epilogue_t *epilogue = &exchange->epilogue;
    fy_kernel_t kernel = epilogue->joint ? FY_KERNEL_EXCHANGE_EPILOGUE : FY_KERNEL_EXCHANGE;
    uint64_t bytes = exchange->poll_bytes * weight_of(epilogue) + epilogue->copy.bytes;
    unsigned blocks = bytes <= ONE_POLLING_BLOCK_BYTES
                          ? 1
                          : power_of_two_for(bytes, POLLING_BLOCK_BYTES, 1, MOST_POLLING_BLOCKS);
    uint64_t block_bytes = FY_MAX(exchange->put_bytes, bytes / blocks);
    grid_t grid = {
        .columns = (exchange->poll.mailbox ? blocks : 0) + (exchange->put.mailbox != NULL),
        .rows = 1,
        .threads = power_of_two_for(block_bytes, THREAD_BYTES, SMALL_THREADS, FY_EXCHANGE_THREADS),
    };
    return launch_early(device, stream, kernel, grid, (void *[]){(void *)exchange});
}

ferry_status_t fy_gpu_reduce(fy_device_t *device, void *stream, const fy_reduce_desc_t *desc)
{
    size_t wanted = desc->count * fy_type_size(desc->type) / (LARGE_THREADS * WORD_BYTES) + 1;
    size_t most = (size_t)fy_gpu_of(device)->multiprocessors * REDUCE_BLOCKS_PER_MULTIPROCESSOR;
    grid_t grid = {.columns = (unsigned)FY_MIN(wanted, most), .rows = 1, .threads = LARGE_THREADS};
    /* Blocks would queue up to read the alarm from host memory, for over a microsecond each. */
    if (desc->seals)
        grid = (grid_t){.columns = 1, .rows = 1, .threads = FY_EXCHANGE_THREADS};
    return launch_kernel(device, stream, FY_KERNEL_REDUCE, grid, (void *[]){(void *)desc});
}

ferry_status_t fy_gpu_run_window(fy_device_t *device, void *stream, const fy_window_task_t *task)
{
    uint64_t bytes = task->run.bytes;
    unsigned share = bytes < STREAMING_BYTES / 4 ? BLOCK_BYTES : FY_RUN_BYTES;
    uint64_t blocks = task->runs ? task->run_count : task->tally ? (bytes + share - 1) / share : 1;
    grid_t grid = {
        .columns = (unsigned)blocks,
        .rows = 1,
        .threads = power_of_two_for(bytes / blocks, THREAD_BYTES, 32,
                                    task->tally ? FY_WINDOW_THREADS : FY_BLOCK_THREADS),
    };
    return launch_early(device, stream, task->tally ? FY_KERNEL_WINDOW_COPY : FY_KERNEL_WINDOW_TASK,
                        grid, (void *[]){(void *)task, &share});
}
