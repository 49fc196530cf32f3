#include "ucx/config.h"

#include "base/list.h"
#include "ucx/log.h"
#include "ucx/version.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* UCX accepts a key with any of several prefixes. */
static bool user_sets(const char *key)
{
    static const char *const prefixes[] = {"", "MM_", "POSIX_", "SYSV_", "TCP_"};
    for (size_t i = 0; i < FY_COUNT(prefixes); i++) {
        char name[64];
        snprintf(name, sizeof name, "UCX_%s%s", prefixes[i], key);
        if (getenv(name))
            return true;
    }
    return false;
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
    snprintf(line, sizeof line, "UCX_%s=all\n", key);
    bool all = report && strstr(report, line) && !user_sets(key);
    free(report);
    return all;
}

static void choose_transports(ucp_config_t *config, const fy_worker_options_t *options)
{
    /* UCX's own CUDA calls can stall behind a parked stream, so it makes none unless it must.
     * POSIX shared memory would only repeat System V's, and fill a container's /dev/shm. */
    static const char *const without[2][2] = {{"^cuda", "^cuda,posix"}, {"all", "^posix"}};
    if (options->tcp_only)
        ucp_config_modify(config, "TLS", "tcp");
    else if (is_all(config, "TLS"))
        ucp_config_modify(config, "TLS", without[options->gpu_pointers][options->system_v]);
    if (!options->gpu_pointers && fy_ucx_version() >= 118 && !user_sets("RNDV_FRAG_MEM_TYPES"))
        ucp_config_modify(config, "RNDV_FRAG_MEM_TYPES", "host");
    if (!options->net_devices[0] || !is_all(config, "NET_DEVICES"))
        return;
    ucp_config_modify(config, "NET_DEVICES", options->net_devices);
    /* UCX hides bridges, but one that is on the list leads to the peers. */
    if (fy_ucx_version() >= 116)
        suggest_tcp(config, "BRIDGE_ENABLE", "y");
}

static void tune_tcp(ucp_config_t *config)
{
    /* A blocking connect to a host that is down would stop all progress. */
    suggest_tcp(config, "CONN_NB", "y");

    /* UCX would read the routing table as connections come and go, and abort if it had no
     * descriptor for that. */
    suggest_tcp(config, "PREFER_DEFAULT", "n");

    /* The two sizes depend on each other, so a user who sets one decides both. */
    if (!user_sets("TX_SEG_SIZE") && !user_sets("RX_SEG_SIZE")) {
        set_tcp(config, "TX_SEG_SIZE", "288k");
        set_tcp(config, "RX_SEG_SIZE", "288k");
    }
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
    tune_tcp(config);
    choose_transports(config, options);

    /* The cache takes memory that was allocated out of its sight for host memory. */
    if (fy_options_move_gpu_memory(options) && !user_sets("MEMTYPE_CACHE"))
        ucp_config_modify(config, "MEMTYPE_CACHE", "n");
}

ferry_status_t fy_config_make(const fy_worker_options_t *options, ucp_config_t **config)
{
    fy_ucx_clear_error();
    ucs_status_t result = ucp_config_read(NULL, NULL, config);
    if (result != UCS_OK)
        return fy_ucx_fail(result, "to read its settings");
    apply_defaults(*config, options);
    fy_ucx_clear_error();
    return FERRY_OK;
}
