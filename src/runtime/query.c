/* Which devices there are, what they are like, and which one a thread uses. */
#include "base/settings_values.h"
#include "device/reduce_math.h"
#include "runtime/check.h"
#include "runtime/open.h"

#include <limits.h>
#include <stdlib.h>

static const ferry_device_t cpu = {FERRY_DEVICE_CPU, 0};
static _Thread_local bool cpu_is_current;

ferry_status_t ferry_device_info(ferry_device_t device, ferry_device_info_t *info)
{
    if (!info)
        return fy_fail(FERRY_ERR_INVALID, "info is NULL");
    ferry_device_info_t found = {0};
    ferry_status_t status = fy_device_check(device);
    if (status == FERRY_OK)
        status = fy_backend_of(device.kind)->info(device.index, &found);
    found.alignment = FY_ALIGNMENT;
    if (status == FERRY_OK)
        *info = found;
    return status;
}

size_t ferry_type_size(ferry_type_t type)
{
    return fy_type_size(type);
}

uint32_t fy_gpus_in_use(void)
{
    uint32_t all = (uint32_t)((UINT64_C(1) << fy_gpus_count()) - 1);
    if (!all)
        return 0;
    const fy_device_t *current = fy_gpus_current();
    uint32_t chosen = current ? 1U << current->index % FY_GPUS_MAX : fy_open_gpus();
    return chosen ? chosen & all : all;
}

void fy_gpus_survey(fy_gpus_t *gpus)
{
    *gpus = (fy_gpus_t){0};
    if (!fy_gpus_count())
        return;
    fy_backend_of(FY_GPU_KIND)->survey(gpus);
    gpus->in_use = fy_gpus_in_use();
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
    int gpus = fy_gpus_count();
    *device = gpus ? (ferry_device_t){FY_GPU_KIND, local_rank % gpus} : cpu;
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
    const fy_device_t *gpu = cpu_is_current ? NULL : fy_gpus_current();
    return gpu ? fy_device_name(gpu) : cpu;
}

ferry_status_t ferry_device_fail(ferry_device_t device, ferry_status_t status, const char *reason)
{
    if (!fy_status_is_error(status))
        return fy_fail(FERRY_ERR_INVALID, "status %d is not an error", (int)status);
    if (fy_device_check(device) != FERRY_OK)
        return FERRY_ERR_INVALID;
    fy_async_error_set(device, status, reason ? reason : ferry_status_string(status));
    return FERRY_OK;
}
