/* The public calls that make a communicator and end it. */
#include "comm/api/check.h"
#include "comm/engine/close.h"
#include "comm/engine/failure.h"
#include "comm/engine/lifecycle.h"
#include "comm/engine/progress.h"
#include "comm/route/routes.h"
#include "comm/window/hooks.h"

#include <inttypes.h>
#include <string.h>

enum {
    FIRST_CONFIG = offsetof(ferry_config_t, wait) + sizeof(ferry_wait_mode_t),
    LARGEST_CONFIG = 4096
};

/* A caller built against an earlier header gets zeros for what it lacks. */
static ferry_status_t read_config(const ferry_config_t *given, ferry_config_t *config)
{
    *config = (ferry_config_t)FERRY_CONFIG_INIT;
    if (!given)
        return FERRY_OK;
    if (given->struct_size < FIRST_CONFIG || given->struct_size > LARGEST_CONFIG)
        return fy_fail(FERRY_ERR_INVALID,
                       "config->struct_size is %zu; start from FERRY_CONFIG_INIT",
                       given->struct_size);
    if (fy_sets_unknown_field(given, sizeof *config, given->struct_size))
        return fy_fail(FERRY_ERR_UNSUPPORTED,
                       "config sets a field that this version of Ferry does not have");
    memcpy(config, given, FY_MIN(given->struct_size, sizeof *config));
    return FERRY_OK;
}

static ferry_status_t check_config(const ferry_config_t *config)
{
    if (config->allgather && config->size < 1)
        return fy_fail(FERRY_ERR_INVALID, "config->size is %d, and must be at least 1",
                       config->size);
    if (config->allgather && (config->rank < 0 || config->rank >= config->size))
        return fy_fail(FERRY_ERR_INVALID, "config->rank %d is out of range for config->size %d",
                       config->rank, config->size);
    if (!config->allgather && (config->rank || config->size))
        return fy_fail(FERRY_ERR_INVALID,
                       "config->rank and config->size are set, but config->allgather is NULL");
    if (config->timeout_ms < FERRY_FOREVER)
        return fy_fail(FERRY_ERR_INVALID, "config->timeout_ms %" PRId64 " is negative",
                       config->timeout_ms);
    if (config->bootstrap_timeout_ms < FERRY_FOREVER)
        return fy_fail(FERRY_ERR_INVALID, "config->bootstrap_timeout_ms %" PRId64 " is negative",
                       config->bootstrap_timeout_ms);
    if (config->stall_warning_ms < FERRY_FOREVER)
        return fy_fail(FERRY_ERR_INVALID, "config->stall_warning_ms %" PRId64 " is negative",
                       config->stall_warning_ms);
    if (config->flags & ~(uint64_t)FERRY_CONFIG_HOLD_STREAMS)
        return fy_fail(FERRY_ERR_INVALID, "config->flags 0x%" PRIx64 " are not all known",
                       config->flags);
    if (config->route && !fy_route_can_be_chosen(config->route))
        return fy_fail(FERRY_ERR_INVALID, "config->route %d is no route", (int)config->route);
    if ((unsigned)config->wait > FERRY_WAIT_POLL)
        return fy_fail(FERRY_ERR_INVALID, "config->wait %d is no wait mode", (int)config->wait);
    return FERRY_OK;
}

static void apply_config(const ferry_config_t *config, fy_settings_t *settings)
{
    if (config->timeout_ms)
        settings->timeout = fy_from_ms(config->timeout_ms);
    if (config->bootstrap_timeout_ms)
        settings->bootstrap_timeout = fy_from_ms(config->bootstrap_timeout_ms);
    if (config->stall_warning_ms)
        settings->stall_warning = fy_from_ms(config->stall_warning_ms);
    settings->hold_streams = config->flags & FERRY_CONFIG_HOLD_STREAMS;
    if (config->unexpected_limit)
        settings->unexpected_limit = config->unexpected_limit;
    if (config->staging_limit)
        settings->staging_limit = config->staging_limit;
    if (config->route)
        settings->route = (int)config->route;
    if (config->wait)
        settings->wait =
            config->wait == FERRY_WAIT_POLL ? FY_WAIT_CHOICE_POLL : FY_WAIT_CHOICE_PARK;
}

static int gather_alone(void *context, const void *mine, void *all, size_t bytes)
{
    (void)context;
    memcpy(all, mine, bytes);
    return 0;
}

static ferry_status_t create(const ferry_config_t *config, bool alone, ferry_comm_t **comm)
{
    if (!comm)
        return fy_fail(FERRY_ERR_INVALID, "comm is NULL");
    ferry_config_t whole;
    fy_settings_t settings;
    ferry_status_t status = read_config(config, &whole);
    if (status == FERRY_OK)
        status = check_config(&whole);
    if (status != FERRY_OK)
        return status;
    if (alone && whole.allgather)
        return fy_fail(FERRY_ERR_INVALID,
                       "config->allgather is set, which is for ferry_comm_create");
    if (alone) {
        whole.allgather = gather_alone;
        whole.size = 1;
    }
    /* The caller's allgather has no deadline, so the other ranks must not be left in it. */
    status = fy_settings_read(&settings);
    if (status != FERRY_OK && !whole.allgather)
        return status;
    apply_config(&whole, &settings);

    ferry_comm_t *world;
    fy_trace_push(alone ? "ferry_comm_open" : "ferry_comm_create");
    status = fy_engine_create_unlocked(&whole, &settings, status, alone, &fy_window_hooks, &world);
    fy_log_flush();
    fy_trace_pop();
    if (status == FERRY_OK)
        *comm = world;
    return status;
}

ferry_status_t ferry_comm_create(const ferry_config_t *config, ferry_comm_t **comm)
{
    return create(config, false, comm);
}

ferry_status_t ferry_comm_open(const ferry_config_t *config, ferry_comm_t **comm)
{
    return create(config, true, comm);
}

ferry_status_t ferry_comm_abort(ferry_comm_t *comm)
{
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    fy_call_enter(comm, __func__);
    fy_progress_poll(fy_engine_of(comm)); /* what has been put into slots counts as buffered */
    comm->status_seen = true;
    comm->aborts++;
    fy_comm_release_streams(comm);
    fy_comm_fail(comm, FERRY_ERR_ABORTED, "ferry_comm_abort was called");
    return fy_call_leave(comm, FERRY_OK);
}

ferry_status_t ferry_comm_destroy(ferry_comm_t *comm)
{
    if (!comm)
        return FERRY_OK;
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    fy_engine_t *engine = fy_engine_of(comm);
    char why[FY_ERROR_MAX];
    fy_trace_push(__func__);
    fy_lock(&engine->core);
    fy_text_t text = fy_text(why, sizeof why);
    ferry_status_t status = fy_comm_close_may_unlock(comm, &text);
    bool last = fy_list_empty(&engine->requests.comms);
    fy_core_leave(&engine->core);
    if (last)
        fy_engine_destroy_unlocked(engine);
    fy_log_flush();
    fy_trace_pop();
    return fy_fail(status, "%s", why);
}
