#include "ucx/shortage.h"

#include "base/descriptors.h"
#include "base/list.h"
#include "base/log.h"
#include "base/thread.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

enum {
    SPARE_DESCRIPTORS = 24,
    SPARE_MIB = 16,
    /* What UCX holds at once while it makes a TCP connection, and one for its next accept: if that
     * lacks one, UCX stops listening for good. */
    CONNECTION_DESCRIPTORS = 5
};

static ferry_status_t check_address_space(void)
{
    size_t bytes = (size_t)SPARE_MIB << 20;
    void *room = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return fy_fail_errno(FERRY_ERR_NOMEM, errno, "UCX needs %d MiB of spare address space",
                             SPARE_MIB);
    munmap(room, bytes);
    return FERRY_OK;
}

ferry_status_t fy_ucx_check_room(int connections)
{
    ferry_status_t status = fy_descriptors_check(connections * CONNECTION_DESCRIPTORS, "UCX");
    return status == FERRY_OK ? check_address_space() : status;
}

ferry_status_t fy_ucx_check_start(void)
{
    ferry_status_t status = fy_descriptors_check(SPARE_DESCRIPTORS, "UCX");
    if (status == FERRY_OK)
        status = fy_thread_check("for UCX");
    return status == FERRY_OK ? check_address_space() : status;
}

/* UCX reports these under any status, and often only in its log. */
static struct shortage {
    const char *words[4];
    const char *cause;
    _Atomic int64_t latest;
} shortages[] = {
    {.words = {"Too many open files", "max open files"},
     .cause = "this process has run out of descriptors; raise the descriptor limit (ulimit -n)"},
    {.words = {"Cannot allocate memory", "Out of memory", "ailed to allocate", "get a buffer"},
     .cause = "this process has run out of memory; free some, or raise the limits (ulimit -v, "
              "ulimit -l)"},
};

static struct shortage *find(const char *line)
{
    for (size_t i = 0; i < FY_COUNT(shortages); i++) {
        for (size_t j = 0; j < FY_COUNT(shortages[i].words); j++) {
            if (shortages[i].words[j] && strstr(line, shortages[i].words[j]))
                return &shortages[i];
        }
    }
    return NULL;
}

const char *fy_ucx_shortage_in(const char *line)
{
    const struct shortage *shortage = find(line);
    return shortage ? shortage->cause : NULL;
}

void fy_ucx_note_shortage(const char *line)
{
    struct shortage *shortage = find(line);
    if (shortage && !atomic_exchange(&shortage->latest, fy_now()))
        fy_log_later(FERRY_LOG_WARN, "%s; UCX says: %s", shortage->cause, line);
}

const char *fy_ucx_shortage(int64_t since)
{
    for (size_t i = 0; i < FY_COUNT(shortages); i++) {
        if (shortages[i].latest > since)
            return shortages[i].cause;
    }
    return NULL;
}
