/* To add a setting, give it a field in settings.h and a row here. Then build the target
 * `settings-page`, which rewrites the table in docs/settings.md. */
#include "base/settings.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/settings_kinds.h"
#include "base/settings_values.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "FERRY_"
#define ROW(NAME, KIND, FIELD, DEFAULT)                                                            \
    .name = PREFIX #NAME, .kind = &fy_kind_##KIND, .offset = offsetof(fy_settings_t, FIELD),       \
    .fallback = (DEFAULT)

static const fy_setting_t table[] = {
    {ROW(BOOTSTRAP, choice, bootstrap, "auto"), .words = "auto|pmix|tcp|none",
     .help = "How the ranks find each other. `none` makes every process a job of size 1."},
    {ROW(BOOTSTRAP_TIMEOUT, duration, bootstrap_timeout, "300s"), .least = FY_MS, .most = FY_NEVER,
     .help = "How long `ferry_comm_create` waits for the other ranks."},
    {ROW(RANK, count, rank, NULL), .most = FY_RANKS_MAX - 1,
     .help = "This process's rank, when no launcher gives it."},
    {ROW(SIZE, count, size, NULL), .least = 1, .most = FY_RANKS_MAX,
     .help = "The number of ranks, when no launcher gives it."},
    {ROW(ROOT, root, root_host, NULL), .help = "Where rank 0 listens in a start over TCP."},
    {ROW(JOB, text, job, NULL), .most = sizeof((fy_settings_t *)NULL)->job - 1,
     .help = "The job's token in a start over TCP. Rank 0 turns away ranks that bring another."},
    {ROW(CONNECT, choice, connect, "auto"), .words = "auto|eager|lazy",
     .help =
         "Whether ranks connect at the start or on first use. `auto` is `eager` up to 16 ranks."},

    {ROW(TIMEOUT, duration, timeout, "600s"), .least = FY_MS, .most = FY_NEVER,
     .help = "The deadline of blocking transfers, flushes and stream waits."},
    {ROW(PEER_TIMEOUT, duration, peer_timeout, "20s"), .least = FY_MS, .most = FY_NEVER,
     .help = "How long a rank on another host may be silent before it counts as lost."},
    {ROW(STALL_WARNING, duration, stall_warning, "forever"), .least = FY_MS, .most = FY_NEVER,
     .help = "How long a wait with a deadline lasts before the log says what it waits for. Each "
             "warning doubles that time for its communicator, up to 32-fold."},

    {ROW(ROUTE, choice, route, "auto"), .words = "auto|host|ipc|staged|direct|rdma",
     .help = "Forces the [route](routes.md) of device buffers. All ranks must agree."},
    {ROW(IPC, choice, ipc, "on"), .words = "on|stand-in|pull-only|no-map|off",
     .help = "Forces a fallback of the IPC route, as if no buffer could be exported (`stand-in`), "
             "senders could not map their receivers (`pull-only`), every mapping failed "
             "(`no-map`), or the GPUs had no peer access (`off`)."},
    {ROW(CUDA, switch, cuda, "on"), .help = "`off` keeps Ferry from loading the CUDA driver."},
    {ROW(RINGS, switch, rings, "on"),
     .help = "Where UCX chooses shared memory, gives each pair of ranks a queue of its own."},
    {ROW(WAIT, choice, wait, "park"), .words = "park|poll",
     .help = "Whether a waiting stream [parks or polls](api.md#choose-how-streams-wait)."},
    {ROW(HOST_WAITS, switch, host_waits, "off"),
     .help = "Makes the calling thread wait wherever a stream would."},
    {ROW(SYNC_SENDS, switch, sync_sends, "off"),
     .help = "Makes every send wait for its receive, to expose a program that depends on "
             "buffering."},
    {ROW(COPY_BLOCKS, count, copy_blocks, "32"), .least = 1, .most = 4096,
     .help =
         "Blocks of the copy kernel when a link, not the GPU's own memory, limits the copy. "
         "NVLink gets twice as many. A staged receive that nobody waits for yet takes a quarter."},

    {ROW(EAGER_LIMIT, size, eager_limit, "8000"), .most = 64 << 10,
     .help = "The longest message that may be [buffered](routes.md#short-messages), so that its "
             "send need not wait for its receive."},
    {ROW(UNEXPECTED_LIMIT, size, unexpected_limit, "64M"), .most = INT64_MAX,
     .help = "The cap on the payload that a rank holds for messages that no receive has matched."},
    {ROW(STAGING_LIMIT, size, staging_limit, "off"), .most = INT64_MAX,
     .help = "The cap on the staging that a communicator's operations hold. Beyond it a post fails "
             "with `FERRY_ERR_NOMEM`."},
    {ROW(REGISTRATION_LIMIT, size, registration_limit, "32G"), .most = INT64_MAX,
     .help = "The cap on the device memory that stays [registered](routes.md#registrations) with "
             "the NIC between messages. 0 turns the rdma route off."},
    {ROW(POOL_IDLE, duration, pool_idle, "5s"), .most = FY_NEVER,
     .help = "How long unused staging is kept before it is freed."},

    {ROW(SPIN, effort, spin, "2ms"), .most = FY_NEVER,
     .help = "How long a waiting thread polls before it backs off. Here `off` means 0."},
    {ROW(AFFINITY, choice, affinity, "wide"), .words = "wide|inherit",
     .help = "`wide` lets Ferry's threads leave the cores that the launcher bound the rank to, and "
             "keeps them and pinned memory on the GPU's [NUMA node](networks.md#numa-nodes)."},
    {ROW(TCP_THREADS, count, tcp_threads, NULL), .most = FY_TCP_THREADS_MAX,
     .help = "Threads, each with a connection of its own, that share a long message over TCP. "
             "Unset, Ferry [chooses](networks.md#long-messages-over-tcp) from 0 to 4."},
    {ROW(CPU_QUEUE, count, cpu_queue, "0"), .most = 1 << 20,
     .help = "Above 0, all CPU streams of the process share one queue of this depth, as CUDA "
             "streams do at worst."},

    {ROW(LOG, choice, log, "warn"), .words = "off|error|warn|info|debug",
     .help = "What is written to stderr or to the log callback."},
    {ROW(DUMP_SOCKET, switch, dump_socket, "on"),
     .help = "Lets `ferry-info --dump PID` query the running process."},

    {ROW(NCCL_VERSION, count, nccl_version, "23207"), .least = 20900, .most = 29999,
     .help = "What [`ferry-run`](migrating.md) reports as NCCL's version."},
};

enum {
    ROWS = sizeof table / sizeof *table,
    NAME_MAX_LENGTH = 63,
    WARNINGS_MAX = 32
};

static bool read_row(const fy_setting_t *row, const char *raw, fy_settings_t *settings)
{
    char value[FY_VALUE_MAX];
    return fy_value_trim(raw, value) && (!value[0] || row->kind->read(row, value, settings));
}

/* The value in `entry` if it sets `name`, or NULL. */
static const char *value_of(const char *entry, const char *name)
{
    size_t length = strlen(name);
    return strncmp(entry, name, length) == 0 && entry[length] == '=' ? entry + length + 1 : NULL;
}

static const char *look_up(char *const *entries, const char *name)
{
    const char *value = NULL;
    for (; entries && *entries && !value; entries++)
        value = value_of(*entries, name);
    return value;
}

ferry_status_t fy_settings_parse(char *const *entries, fy_settings_t *settings)
{
    char message[FY_ERROR_MAX];
    fy_text_t refusals = fy_text(message, sizeof message);
    memset(settings, 0, sizeof *settings);
    settings->rank = settings->size = settings->tcp_threads = -1;
    for (const fy_setting_t *row = table; row < table + ROWS; row++) {
        const char *raw = look_up(entries, row->name);
        if (row->fallback)
            read_row(row, row->fallback, settings);
        if (!raw || read_row(row, raw, settings))
            continue;
        fy_text_add(&refusals, "%s", refusals.length ? "; " : "");
        fy_value_cite(&refusals, row->name, raw);
        fy_text_add(&refusals, " is not valid: expected ");
        row->kind->forms(row, &refusals);
    }
    return refusals.length ? fy_fail(FERRY_ERR_INVALID, "%s", message) : FERRY_OK;
}

static int least_of(int a, int b)
{
    return a < b ? a : b;
}

/* Edit distance, blind to the case of `typed`, which has at most NAME_MAX_LENGTH characters. */
static int distance(const char *typed, const char *known)
{
    int costs[NAME_MAX_LENGTH + 1];
    int length = (int)strnlen(typed, NAME_MAX_LENGTH);
    for (int i = 0; i <= NAME_MAX_LENGTH; i++)
        costs[i] = i;
    for (; *known; known++) {
        int diagonal = costs[0]++;
        for (int i = 1; i <= length; i++) {
            int replaced = diagonal + ((typed[i - 1] | ' ') != (*known | ' '));
            diagonal = costs[i];
            costs[i] = least_of(replaced, least_of(costs[i], costs[i - 1]) + 1);
        }
    }
    return costs[length];
}

static const char *nearest_name(const char *typed)
{
    const char *nearest = table[0].name;
    for (const fy_setting_t *row = table; row < table + ROWS; row++)
        if (distance(typed, row->name) < distance(typed, nearest))
            nearest = row->name;
    return nearest;
}

static pthread_mutex_t warnings_lock = PTHREAD_MUTEX_INITIALIZER;

FY_IN_FORKED_CHILD(free_warnings_lock)
{
    pthread_mutex_init(&warnings_lock, NULL);
}

static bool first_warning(const char name[NAME_MAX_LENGTH + 1])
{
    static char warned[WARNINGS_MAX][NAME_MAX_LENGTH + 1];
    static int count;
    int i = 0;
    pthread_mutex_lock(&warnings_lock);
    while (i < count && strcmp(warned[i], name) != 0)
        i++;
    bool first = i == count && count < WARNINGS_MAX;
    if (first)
        memcpy(warned[count++], name, sizeof *warned);
    pthread_mutex_unlock(&warnings_lock);
    return first;
}

static bool is_unknown(const char *entry)
{
    static const char reserved[] = PREFIX "TEST_";
    if (strncasecmp(entry, PREFIX, sizeof PREFIX - 1) != 0 ||
        strncmp(entry, reserved, sizeof reserved - 1) == 0)
        return false;
    for (const fy_setting_t *row = table; row < table + ROWS; row++)
        if (value_of(entry, row->name))
            return false;
    return true;
}

void fy_settings_warn_unknown(char *const *entries)
{
    for (; entries && *entries; entries++) {
        char name[NAME_MAX_LENGTH + 1] = "";
        size_t length = strcspn(*entries, "=");
        if (!is_unknown(*entries))
            continue;
        memcpy(name, *entries, length < NAME_MAX_LENGTH ? length : NAME_MAX_LENGTH);
        if (first_warning(name))
            fy_log(FERRY_LOG_WARN, "%s is not a setting and is ignored; the nearest is %s", name,
                   nearest_name(name));
    }
}

ferry_status_t fy_settings_read(fy_settings_t *settings)
{
    ferry_status_t status = fy_settings_parse(environ, settings);
    fy_log_set_level((ferry_log_level_t)settings->log);
    fy_settings_warn_unknown(environ);
    return status;
}

void fy_settings_describe(const fy_settings_t *settings, fy_text_t *text)
{
    for (const fy_setting_t *row = table; row < table + ROWS; row++) {
        fy_text_add(text, "  %s=", row->name);
        row->kind->show(row, settings, text);
        fy_text_add(text, "\n");
    }
}

void fy_settings_reference(fy_text_t *text)
{
    fy_text_add(text, "| Variable | Default | Accepts | Meaning |\n|---|---|---|---|\n");
    for (const fy_setting_t *row = table; row < table + ROWS; row++) {
        fy_text_add(text, "| `%s` | %s | ", row->name, row->fallback ? row->fallback : "unset");
        row->kind->forms(row, text);
        fy_text_add(text, " | %s |\n", row->help);
    }
}
