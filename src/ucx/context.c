#include "ucx/context.h"

#include "base/list.h"
#include "ucx/log.h"
#include "ucx/transports.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    SPARE_DESCRIPTORS = 24
};

static unsigned runtime_version(void)
{
    unsigned major;
    unsigned minor;
    unsigned release;
    ucp_get_version(&major, &minor, &release);
    return major * 100 + minor;
}

bool fy_ucx_aborts_in_wireup(void)
{
    return runtime_version() < 114;
}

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
    if (!options->gpu_pointers && runtime_version() >= 118 && !user_sets("RNDV_FRAG_MEM_TYPES"))
        ucp_config_modify(config, "RNDV_FRAG_MEM_TYPES", "host");
    if (!options->net_devices[0] || !is_all(config, "NET_DEVICES"))
        return;
    ucp_config_modify(config, "NET_DEVICES", options->net_devices);
    /* UCX hides bridges, but one that is on the list leads to the peers. */
    if (runtime_version() >= 117 && !user_sets("BRIDGE_ENABLE"))
        ucp_config_modify(config, "TCP_BRIDGE_ENABLE", "y");
}

/* A key that this UCX does not know costs speed only, so failures are ignored. */
static void apply_defaults(ucp_config_t *config, const fy_worker_options_t *options)
{
    /* Endpoints that report failures avoid shared memory without this. */
    if (!user_sets("ERROR_HANDLING"))
        ucp_config_modify(config, "MM_ERROR_HANDLING", "y");

    /* A blocking connect to a host that is down would stop all progress. */
    bool prefixed = runtime_version() >= 117;
    if (!user_sets("CONN_NB"))
        ucp_config_modify(config, prefixed ? "TCP_CONN_NB" : "CONN_NB", "y");

    /* The two sizes depend on each other, so a user who sets one decides both. */
    if (!user_sets("TX_SEG_SIZE") && !user_sets("RX_SEG_SIZE")) {
        ucp_config_modify(config, prefixed ? "TCP_TX_SEG_SIZE" : "TX_SEG_SIZE", "288k");
        ucp_config_modify(config, prefixed ? "TCP_RX_SEG_SIZE" : "RX_SEG_SIZE", "288k");
    }
    choose_transports(config, options);

    /* The cache takes memory that was allocated out of its sight for host memory. */
    if (options->gpu_pointers && options->on_arrival && !user_sets("MEMTYPE_CACHE"))
        ucp_config_modify(config, "MEMTYPE_CACHE", "n");
}

/* UCX aborts the process if it cannot start its thread, and misnames other shortages. */
static ferry_status_t check_descriptors(void)
{
    int held[SPARE_DESCRIPTORS];
    size_t count = 0;
    while (count < FY_COUNT(held) && (held[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        count++;
    int cause = count < FY_COUNT(held) ? errno : 0;
    while (count > 0)
        close(held[--count]);
    return cause ? fy_fail_errno(FERRY_ERR_NOMEM, cause, "UCX needs %d spare descriptors",
                                 SPARE_DESCRIPTORS)
                 : FERRY_OK;
}

ferry_status_t fy_context_create(const fy_worker_options_t *options, ucp_context_h *context)
{
    if (runtime_version() < 113)
        return fy_fail(FERRY_ERR_UNSUPPORTED,
                       "UCX %s is loaded, and Ferry needs 1.13 or later; see ferry-info",
                       ucp_get_version_string());

    ferry_status_t status = check_descriptors();
    if (status != FERRY_OK)
        return status;

    ucp_config_t *config;
    ucs_status_t result = ucp_config_read(NULL, NULL, &config);
    if (result != UCS_OK)
        return fy_ucx_fail(result, "to read its settings");
    apply_defaults(config, options);
    fy_ucx_clear_error();

    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_NAME,
        .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
        .name = "ferry",
    };
    result = ucp_init(&params, config, context);
    ucp_config_release(config);
    return result == UCS_OK ? FERRY_OK : fy_ucx_fail(result, "to make a context");
}

bool fy_context_takes_gpu_memory(ucp_context_h context)
{
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    return ucp_context_query(context, &attributes) == UCS_OK &&
           (attributes.memory_types & (UINT64_C(1) << UCS_MEMORY_TYPE_CUDA));
}

void fy_ucx_describe(fy_text_t *text)
{
    Dl_info library = {0};
    dladdr(ucp_get_version_string(), &library);
    fy_text_add(text, "UCX: %s, from %s (built against %d.%d)\n", ucp_get_version_string(),
                library.dli_fname ? library.dli_fname : "an unknown file", UCP_API_MAJOR,
                UCP_API_MINOR);

    ucp_context_h context = NULL;
    fy_ucx_depth++;
    if (fy_context_create(&(fy_worker_options_t){.net_devices = "", .gpu_pointers = true},
                          &context) == FERRY_OK) {
        fy_text_add(text, "UCX transports:");
        fy_context_list_resources(context, text);
        fy_text_add(text, "\nUCX takes GPU memory: %s\n",
                    fy_context_takes_gpu_memory(context) ? "yes"
                                                         : "no (only the direct route needs that)");
        ucp_cleanup(context);
    } else {
        fy_text_add(text, "UCX transports: none; %s\n", ferry_last_error());
    }
    fy_ucx_depth--;
}
