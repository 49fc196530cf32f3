#include "ucx/config.h"

#include "base/clock.h"
#include "base/list.h"
#include "ucx/log.h"
#include "ucx/ports.h"
#include "ucx/version.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Of Linux's TCP. */
enum {
    LONGEST_GAP = 120, /* seconds between two tries */
    SYN_DOUBLINGS = 7, /* tries at a connection until the gap is that long */
    USUAL_RETRIES = 15,
    PROBES = 10 /* of an idle connection, in the time that a peer may be silent */
};

/* Of UCX's RDMA transports. A queue pair waits 4.096 us times a power of two before it tries again.
 */
#define RC_USUAL_WAIT (INT64_C(4096) << 18)   /* 1.07 s */
#define RC_LONGEST_WAIT (INT64_C(4096) << 22) /* one lost packet can cost this, 17 s */
#define UD_USUAL_PATIENCE (30 * FY_SECOND)
enum {
    RC_RETRIES = 7 /* the most that there can be */
};

/* UCX accepts a key with any of several prefixes. */
static bool user_sets_any(const char *const *prefixes, const char *key)
{
    for (; *prefixes; prefixes++) {
        char name[64];
        snprintf(name, sizeof name, "UCX_%s%s", *prefixes, key);
        if (getenv(name))
            return true;
    }
    return false;
}

static bool user_sets(const char *key)
{
    static const char *const prefixes[] = {"", "MM_", "POSIX_", "SYSV_", "TCP_", NULL};
    return user_sets_any(prefixes, key);
}

/* A transport's key takes its prefix only from 1.17 on. */
static void set_tcp(ucp_config_t *config, const char *key, const char *value)
{
    char name[64];
    snprintf(name, sizeof name, "%s%s", fy_ucx_version() >= 117 ? "TCP_" : "", key);
    ucp_config_modify(config, name, value);
}

static void suggest_tcp(ucp_config_t *config, const char *key, const char *value)
{
    if (!user_sets(key))
        set_tcp(config, key, value);
}

/* These two are also set for whole clusters, in ucx.conf, which only the printed settings show. */
static bool is_all(const ucp_config_t *config, const char *key)
{
    char line[64];
    char *report = NULL;
    size_t bytes = 0;
    FILE *stream = open_memstream(&report, &bytes);
    if (!stream)
        return !user_sets(key);
    ucp_config_print(config, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
    fclose(stream);
    snprintf(line, sizeof line, "UCX_%s=", key);
    const char *found = report ? strstr(report, line) : NULL;
    bool all = !user_sets(key) && (!found || !strncmp(found + strlen(line), "all\n", 4));
    free(report);
    return all;
}

static void choose_transports(ucp_config_t *config, const fy_worker_options_t *options)
{
    /* UCX's own CUDA calls can stall behind a parked stream, so it makes none unless it must.
     * POSIX shared memory would only repeat System V's, and fill a container's /dev/shm. */
    static const char *const without[2][3] = {{"^cuda", "^cuda,posix", "^cuda,sm"},
                                              {"all", "^posix", "^sm"}};
    int memory = fy_options_avoid_shared_memory(options) ? 2 : options->system_v;
    if (options->tcp_only)
        ucp_config_modify(config, "TLS", "tcp");
    else if (is_all(config, "TLS"))
        ucp_config_modify(config, "TLS", without[options->gpu_pointers][memory]);
    if (!options->gpu_pointers && fy_ucx_version() >= 118 && !user_sets("RNDV_FRAG_MEM_TYPES"))
        ucp_config_modify(config, "RNDV_FRAG_MEM_TYPES", "host");
    if (!options->net_devices[0] || !is_all(config, "NET_DEVICES"))
        return;
    ucp_config_modify(config, "NET_DEVICES", options->net_devices);
    /* UCX hides bridges, but one that is on the list leads to the peers. */
    if (fy_ucx_version() >= 116)
        suggest_tcp(config, "BRIDGE_ENABLE", "y");
}

static void suggest_tcp_number(ucp_config_t *config, const char *key, int64_t number,
                               const char *unit)
{
    char value[32];
    snprintf(value, sizeof value, "%" PRId64 "%s", number, unit);
    suggest_tcp(config, key, value);
}

/* How long the kernel repeats a segment: at first after 0.2 s, and then twice as late each time. */
static int64_t retransmission_seconds(void)
{
    char line[32];
    FILE *file = fopen("/proc/sys/net/ipv4/tcp_retries2", "re");
    long retries = file && fgets(line, sizeof line, file) ? strtol(line, NULL, 10) : USUAL_RETRIES;
    int64_t total = 0;
    if (file)
        fclose(file);
    for (int64_t gap = 200 * FY_MS; retries-- >= 0; gap = FY_MIN(2 * gap, LONGEST_GAP * FY_SECOND))
        total += gap;
    return total / FY_SECOND;
}

static int64_t seconds_beyond(int64_t patience)
{
    return FY_MIN(patience / FY_SECOND + 1, INT_MAX / 1000);
}

/* The kernel gives a connection up in three ways: while it is idle, while it is being made, and
 * while it has data to repeat. None may come before Ferry's own verdict. */
static void outwait(ucp_config_t *config, int64_t patience)
{
    int64_t seconds = seconds_beyond(patience);
    suggest_tcp_number(config, "KEEPCNT", PROBES + 1, "");
    suggest_tcp_number(config, "KEEPINTVL", FY_MIN(seconds / PROBES + 1, INT16_MAX), "s");

    /* Before 1.22, setting the first of these overwrites its neighbour, and the second is absent.
     */
    if (fy_ucx_version() < 122)
        return;
    suggest_tcp_number(config, "SYN_CNT", FY_MIN(SYN_DOUBLINGS + seconds / LONGEST_GAP, INT8_MAX),
                       "");
    /* This also ends the wait for a stopped receiver, so it is set only where it is needed. */
    if (seconds > retransmission_seconds())
        suggest_tcp_number(config, "USER_TIMEOUT", seconds + LONGEST_GAP, "s");
}

/* The two sizes depend on each other, so a user who sets one decides both. */
static bool user_sets_segments(void)
{
    return user_sets("TX_SEG_SIZE") || user_sets("RX_SEG_SIZE");
}

static void tune_tcp(ucp_config_t *config, const fy_worker_options_t *options)
{
    outwait(config, options->patience);
    if (options->ipv6)
        suggest_tcp(config, "AF_PRIO", "inet6,inet");

    /* A blocking connect to a host that is down would stop all progress. */
    suggest_tcp(config, "CONN_NB", "y");

    /* UCX would read the routing table as connections come and go, and abort if it had no
     * descriptor for that. */
    suggest_tcp(config, "PREFER_DEFAULT", "n");

    if (!user_sets_segments()) {
        suggest_tcp_number(config, "TX_SEG_SIZE", FY_TCP_SEGMENT, "");
        suggest_tcp_number(config, "RX_SEG_SIZE", FY_TCP_SEGMENT, "");
    }
}

/* A link that is down for a moment must not fail a pair before Ferry's own verdict. These two keys
 * have their prefix in every version. */
static void outwait_rdma(ucp_config_t *config, int64_t patience)
{
    static const char *const rc[] = {"RC_", "RC_VERBS_", "RC_MLX5_", "DC_MLX5_", NULL};
    static const char *const ud[] = {"UD_", "UD_VERBS_", "UD_MLX5_", NULL};
    char value[32];
    int64_t wait = RC_USUAL_WAIT;
    while (wait < RC_LONGEST_WAIT && wait * RC_RETRIES < patience)
        wait *= 2;
    snprintf(value, sizeof value, "%" PRId64 "ms", wait / FY_MS);
    if (wait > RC_USUAL_WAIT && !user_sets_any(rc, "TIMEOUT") && !user_sets_any(rc, "RETRY_COUNT"))
        ucp_config_modify(config, "RC_TIMEOUT", value);
    snprintf(value, sizeof value, "%" PRId64 "s", seconds_beyond(patience));
    if (patience >= UD_USUAL_PATIENCE && !user_sets_any(ud, "TIMEOUT"))
        ucp_config_modify(config, "UD_TIMEOUT", value);
}

/* With a threshold, UCX wants lanes that can end a key after a failure, and copies for want of
 * them. Ferry asks for each rendezvous by a flag, which needs no threshold. Only the receiver may
 * move the data: a sender that has been given up could write at any later time. */
static void allow_lasting_keys(ucp_config_t *config)
{
    ucp_config_modify(config, "RNDV_THRESH", "inf");
    ucp_config_modify(config, "RNDV_SCHEME", "get_zcopy");
}

/* A key that this UCX does not know is one that it can do without, so failures are ignored. */
static void apply_defaults(ucp_config_t *config, const fy_worker_options_t *options)
{
    /* Endpoints that report failures avoid shared memory without this. */
    if (!user_sets("ERROR_HANDLING"))
        ucp_config_modify(config, "MM_ERROR_HANDLING", "y");

    /* Ferry watches the peers itself. UCX takes one for dead if it has no descriptor to look at
     * /proc with, or if a fabric is down just then. "inf" would change its choice of lanes. */
    if (!user_sets("KEEPALIVE_INTERVAL"))
        ucp_config_modify(config, "KEEPALIVE_INTERVAL", "100000000s");

    /* It only shortens addresses, and holds only if all ranks have it and the same devices. */
    ucp_config_modify(config, "UNIFIED_MODE", "n");
    tune_tcp(config, options);
    if (!options->tcp_only && strchr(options->net_devices, ':')) /* as in "mlx5_0:1" */
        outwait_rdma(config, options->patience);
    choose_transports(config, options);
    if (options->lasting_keys)
        allow_lasting_keys(config);

    /* The cache takes memory that was allocated out of its sight for host memory. */
    if (fy_options_move_gpu_memory(options) && !user_sets("MEMTYPE_CACHE"))
        ucp_config_modify(config, "MEMTYPE_CACHE", "n");
}

/* Given a range whose ports are all taken, UCX would try for ever. */
static void pin_port(ucp_config_t *config)
{
    char value[16];
    fy_ports_t ports;
    if (!fy_ports_survey(&ports))
        return;
    snprintf(value, sizeof value, "%d", ports.choice);
    set_tcp(config, "PORT_RANGE", value);
}

ferry_status_t fy_config_make(const fy_worker_options_t *options, ucp_config_t **config)
{
    fy_ucx_clear_error();
    ucs_status_t result = ucp_config_read(NULL, NULL, config);
    if (result != UCS_OK)
        return fy_ucx_fail(result, "to read its settings");
    apply_defaults(*config, options);
    pin_port(*config);
    fy_ucx_clear_error();
    return FERRY_OK;
}

bool fy_config_value(fy_ucx_reader_t *reader, const char *transport, const char *key, char *value,
                     size_t capacity)
{
    if (strcmp(key, "RX_SEG_SIZE") == 0 && !user_sets_segments())
        return snprintf(value, capacity, "%d", FY_TCP_SEGMENT) > 0;
    if (strcmp(key, "ERROR_HANDLING") == 0 && !user_sets(key))
        return snprintf(value, capacity, "y") > 0;
    return fy_ucx_setting(reader, transport, key, value, capacity);
}
