#include "process.h"

#include "harness.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

int directory_entries(const char *path)
{
    DIR *directory = opendir(path);
    if (!directory)
        test_fail("cannot read %s", path);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

int process_descriptors(void)
{
    return directory_entries("/proc/self/fd") - 1;
}

int process_threads(void)
{
    return directory_entries("/proc/self/task");
}

static FILE *open_to_read(const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        test_fail("cannot read %s", path);
    return file;
}

int process_mappings(void)
{
    FILE *maps = open_to_read("/proc/self/maps");
    int count = 0;
    for (int c; (c = getc(maps)) != EOF;)
        count += c == '\n';
    fclose(maps);
    return count;
}

static size_t bytes_listed(const char *path, const char *field)
{
    FILE *status = open_to_read(path);
    size_t kib = 0;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strncmp(line, field, strlen(field)) == 0)
            kib = strtoull(line + strlen(field), NULL, 10);
    fclose(status);
    return kib * KIB;
}

size_t process_resident_bytes(void)
{
    return bytes_listed("/proc/self/status", "VmRSS:");
}

size_t process_virtual_bytes(void)
{
    return bytes_listed("/proc/self/status", "VmSize:");
}

size_t host_available_bytes(void)
{
    return bytes_listed("/proc/meminfo", "MemAvailable:");
}

int64_t process_cpu_ms(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (int64_t)used.tv_sec * 1000 + used.tv_nsec / 1000000;
}
