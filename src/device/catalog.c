/* Which devices there are, what they are like, and which one a thread uses. */
#include "base/settings_values.h"
#include "device/device.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const ferry_device_t cpu = {FERRY_DEVICE_CPU, 0};
static _Thread_local bool cpu_is_current;

int ferry_device_count(ferry_device_kind_t kind)
{
    return kind == FERRY_DEVICE_CUDA ? fy_cuda_count() : kind == FERRY_DEVICE_CPU;
}

/* What follows the colon of a line that starts with `key`, or NULL. */
static const char *field(const char *line, const char *key)
{
    const char *colon = strncmp(line, key, strlen(key)) ? NULL : strchr(line, ':');
    return colon ? colon + 1 + strspn(colon + 1, " ") : NULL;
}

static void read_first_processor(ferry_device_info_t *info)
{
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return;
    char line[256];
    for (int lines = 0; lines < 16 && fgets(line, sizeof line, file); lines++) {
        const char *value = field(line, "model name");
        if (value)
            snprintf(info->name, sizeof info->name, "%.*s", (int)strcspn(value, "\n"), value);
        else if ((value = field(line, "cpu MHz")))
            info->clock_khz = (int)strtol(value, NULL, 10) * 1000;
    }
    fclose(file);
}

static void describe_cpu(ferry_device_info_t *info)
{
    cpu_set_t usable;
    *info = (ferry_device_info_t){
        .name = "CPU",
        .multiprocessors = sched_getaffinity(0, sizeof usable, &usable) ? 1 : CPU_COUNT(&usable),
        .warp_size = 1,
        .threads_per_block = 1,
        .threads_per_multiprocessor = 1,
        .max_block = {1, 1, 1},
        .max_grid = {INT_MAX, 1, 1},
        .memory_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE),
    };
    read_first_processor(info);
}

ferry_status_t ferry_device_info(ferry_device_t device, ferry_device_info_t *info)
{
    if (!info)
        return fy_fail(FERRY_ERR_INVALID, "info is NULL");
    ferry_device_info_t found = {0};
    ferry_status_t status = fy_device_check(device);
    if (status == FERRY_OK && device.kind == FERRY_DEVICE_CUDA)
        status = fy_cuda_info(device.index, &found);
    else if (status == FERRY_OK)
        describe_cpu(&found);
    found.alignment = FY_ALIGNMENT;
    if (status == FERRY_OK)
        *info = found;
    return status;
}

/* The innermost launcher comes first, since srun may have started the others. */
static ferry_status_t read_local_rank(int *local_rank)
{
    static const char *const names[] = {
        "FERRY_RANK",
        "LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "MV2_COMM_WORLD_LOCAL_RANK",
        "MPI_LOCALRANKID",
        "SLURM_LOCALID",
    };
    *local_rank = 0;
    for (size_t i = 0; i < FY_COUNT(names); i++) {
        const char *raw = getenv(names[i]);
        char value[FY_VALUE_MAX] = "";
        int64_t number;
        if (!raw || (fy_value_trim(raw, value) && !*value))
            continue;
        if (!fy_value_integer(value, &number) || number < 0 || number > INT_MAX)
            return fy_fail(FERRY_ERR_INVALID, "%s=\"%.40s\" is not a rank", names[i], raw);
        *local_rank = (int)number;
        break;
    }
    return FERRY_OK;
}

ferry_status_t ferry_device_pick(int local_rank, ferry_device_t *device)
{
    if (!device)
        return fy_fail(FERRY_ERR_INVALID, "device is NULL");
    if (local_rank < FERRY_LAUNCHER_RANK)
        return fy_fail(FERRY_ERR_INVALID, "local_rank %d is negative", local_rank);
    if (local_rank == FERRY_LAUNCHER_RANK && read_local_rank(&local_rank) != FERRY_OK)
        return FERRY_ERR_INVALID;
    int gpus = fy_cuda_count();
    *device = gpus ? (ferry_device_t){FERRY_DEVICE_CUDA, local_rank % gpus} : cpu;
    return FERRY_OK;
}

ferry_status_t ferry_device_set_current(ferry_device_t device)
{
    fy_device_t *chosen;
    ferry_status_t status = fy_device_get(device, &chosen);
    if (status == FERRY_OK && chosen->ops->make_current)
        status = chosen->ops->make_current(chosen);
    if (status == FERRY_OK)
        cpu_is_current = device.kind == FERRY_DEVICE_CPU;
    return status;
}

ferry_device_t ferry_device_current(void)
{
    const fy_device_t *gpu = cpu_is_current ? NULL : fy_cuda_current();
    return gpu ? fy_device_name(gpu) : cpu;
}

ferry_status_t ferry_device_fail(ferry_device_t device, ferry_status_t status, const char *reason)
{
    if (status <= FERRY_PENDING || status > FERRY_ERR_DEVICE)
        return fy_fail(FERRY_ERR_INVALID, "status %d is not an error", (int)status);
    if (fy_device_check(device) != FERRY_OK)
        return FERRY_ERR_INVALID;
    fy_fault_leave(device, status, reason ? reason : ferry_status_string(status));
    return FERRY_OK;
}
