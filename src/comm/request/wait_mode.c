#include "comm/request/wait_mode.h"

static void describe_sharing(uint32_t gpus, fy_text_t *text)
{
    fy_text_add(text, "another rank may use GPU ");
    for (; gpus; gpus &= gpus - 1)
        fy_text_add(text, "%d, ", __builtin_ctz(gpus));
    fy_text_add(text, "and the driver reports no MPS");
}

void fy_wait_mode_describe(const ferry_comm_t *comm, fy_text_t *text)
{
    const fy_settings_t *settings = &comm->core->settings;
    uint32_t in_use = comm->requests->transport->gpus.in_use;
    uint32_t parking = comm->requests->transport->gpus.taking_turns & in_use;
    fy_text_add(text, "Stream waits: ");
    if (settings->host_waits || settings->route == FERRY_ROUTE_DIRECT) {
        fy_text_add(text, "none; the host waits instead, because of %s",
                    settings->host_waits ? "FERRY_HOST_WAITS" : "the direct route");
    } else if (comm->polls && parking) {
        fy_text_add(text, parking == in_use ? "park, although poll was asked for: "
                                            : "poll, but park where ");
        describe_sharing(parking, text);
    } else {
        fy_text_add(text, comm->polls ? "poll" : "park");
    }
    fy_text_add(text, "\n");
}
