/* The CPU, described as ferry_device_info describes a GPU. */
#include "cpu/backend.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

ferry_status_t fy_cpu_info(int index, ferry_device_info_t *info)
{
    (void)index;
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
    return FERRY_OK;
}
