#include "runtime/event_ipc.h"

#include "base/shm.h"
#include "base/thread.h"
#include "device/flag.h"
#include "device/reclaim.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC UINT64_C(0x3176657972726566)

typedef struct {
    uint32_t flag;
    uint32_t failed, status; /* the latest record of this slot that failed, and how */
} slot_t;

typedef struct {
    uint64_t nonce;
    uint64_t pid_space;
    int32_t pid;
    uint32_t latest;
    slot_t slots[FY_LEDGER_SLOTS];
} page_t;

typedef struct {
    uint64_t magic, nonce;
    int64_t segment;
} name_t;

struct fy_ledger {
    atomic_int holds;
    page_t *page;
    name_t name;
    fy_device_t *pinned_by;
    fy_deferred_free_t chore;
};

/* A process id means something only inside its namespace. Zero: unknown. */
static uint64_t pid_space(void)
{
    struct stat space;
    return stat("/proc/self/ns/pid", &space) ? 0 : space.st_ino;
}

static ferry_status_t adopt(page_t *page, name_t name, fy_ledger_t **ledger)
{
    *ledger = malloc(sizeof **ledger);
    if (!*ledger) {
        fy_shm_detach(page);
        return fy_fail_memory("an event");
    }
    **ledger = (fy_ledger_t){.holds = 1, .page = page, .name = name};
    return FERRY_OK;
}

ferry_status_t fy_ledger_create(fy_device_t *device, fy_ledger_t **ledger)
{
    int segment;
    page_t *page = fy_shm_create(sizeof *page, &segment);
    if (!page)
        return fy_fail_errno(FERRY_ERR_NOMEM, errno, "making shared memory for an event");
    *page = (page_t){.nonce = fy_nonce(), .pid_space = pid_space(), .pid = getpid()};
    fy_ledger_t *made;
    ferry_status_t status = adopt(page, (name_t){MAGIC, page->nonce, segment}, &made);
    if (status != FERRY_OK)
        return status;
    status = device->ops->pin ? device->ops->pin(device, page, sizeof *page) : FERRY_OK;
    if (status != FERRY_OK) {
        fy_shm_detach(page);
        free(made);
        return status;
    }
    made->pinned_by = device->ops->pin ? device : NULL;
    *ledger = made;
    return FERRY_OK;
}

void fy_ledger_export(const fy_ledger_t *ledger, ferry_event_handle_t *handle)
{
    *handle = (ferry_event_handle_t){0};
    memcpy(handle->bytes, &ledger->name, sizeof ledger->name);
}

ferry_status_t fy_ledger_import(const ferry_event_handle_t *handle, fy_ledger_t **ledger)
{
    name_t name;
    memcpy(&name, handle->bytes, sizeof name);
    if (name.magic != MAGIC)
        return fy_fail(FERRY_ERR_INVALID, "handle did not come from ferry_event_export");
    page_t *page = fy_shm_attach((int)name.segment, sizeof *page);
    if (page && page->nonce == name.nonce)
        return adopt(page, name, ledger);
    if (page)
        fy_shm_detach(page);
    return fy_fail(FERRY_ERR_INVALID, "the event of this handle was destroyed, or belongs to "
                                      "another host, container or user");
}

fy_ledger_t *fy_ledger_hold(fy_ledger_t *ledger)
{
    ledger->holds++;
    return ledger;
}

static void close_ledger(fy_deferred_free_t *chore)
{
    fy_ledger_t *ledger = FY_OWNER(chore, fy_ledger_t, chore);
    if (ledger->pinned_by)
        ledger->pinned_by->ops->unpin(ledger->pinned_by, ledger->page);
    fy_shm_detach(ledger->page);
    free(ledger);
}

void fy_ledger_drop(fy_ledger_t *ledger)
{
    if (--ledger->holds)
        return;
    ledger->chore.run = close_ledger;
    if (ledger->pinned_by)
        fy_reclaim_add(&ledger->chore, sizeof *ledger->page);
    else
        close_ledger(&ledger->chore);
}

static slot_t *slot_of(const fy_ledger_t *ledger, uint32_t record)
{
    return &ledger->page->slots[record % FY_LEDGER_SLOTS];
}

fy_flag_value_t fy_ledger_latest(const fy_ledger_t *ledger)
{
    uint32_t record = fy_flag_read(&ledger->page->latest);
    return (fy_flag_value_t){.flag = &slot_of(ledger, record)->flag, .value = record};
}

ferry_status_t fy_ledger_next(const fy_ledger_t *ledger, fy_flag_value_t *mark)
{
    uint32_t record = fy_flag_read(&ledger->page->latest) + 1;
    *mark = (fy_flag_value_t){.flag = &slot_of(ledger, record)->flag, .value = record};
    if (!fy_flag_reached(mark->flag, record - FY_LEDGER_SLOTS))
        return fy_fail(
            FERRY_ERR_NOMEM,
            "an interprocess event can be recorded at most %d times ahead of its streams",
            FY_LEDGER_SLOTS);
    return FERRY_OK;
}

void fy_ledger_publish(fy_ledger_t *ledger, fy_flag_value_t mark)
{
    fy_flag_write(&ledger->page->latest, mark.value);
}

void fy_ledger_finish(fy_ledger_t *ledger, fy_flag_value_t mark, ferry_status_t status)
{
    slot_t *slot = slot_of(ledger, mark.value);
    if (status != FERRY_OK) {
        fy_flag_write(&slot->status, status);
        fy_flag_write(&slot->failed, mark.value);
    }
    fy_flag_write(&slot->flag, mark.value);
}

ferry_status_t fy_ledger_outcome(const fy_ledger_t *ledger, fy_flag_value_t mark)
{
    const slot_t *slot = slot_of(ledger, mark.value);
    return fy_flag_read(&slot->failed) == mark.value ? fy_flag_read(&slot->status) : FERRY_OK;
}

/* A signal would not tell a zombie from the living. */
bool fy_ledger_creator_died(const fy_ledger_t *ledger)
{
    if (!ledger->page->pid_space || ledger->page->pid_space != pid_space())
        return false;
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/stat", ledger->page->pid);
    FILE *file = fopen(text, "re");
    if (!file)
        return errno == ENOENT || errno == ESRCH;
    const char *name_end = fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
    fclose(file);
    return name_end && (!strncmp(name_end, ") Z", 3) || !strncmp(name_end, ") X", 3));
}
