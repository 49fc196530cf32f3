#include "comm/transport/link.h"

#include <stdarg.h>
#include <stdio.h>

void fy_link_fail(fy_link_t *link, ferry_status_t status, const char *format, ...)
{
    if (!fy_link_is_good(link))
        return;
    link->status = status;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&link->why, format, arguments) < 0)
        link->why = NULL;
    va_end(arguments);
    if (link->transport->control)
        link->transport->control->link_failed[link->rank] = true;
    fy_core_schedule(link->transport->core, FY_QUEUE_FAILED_LINKS, &link->failed_node);
}

void fy_link_fail_ended(fy_link_t *link)
{
    fy_link_fail(link, FERRY_ERR_PEER, "its process (%d on %s) has ended or left the job",
                 link->pid, link->host);
}

void fy_link_fail_ucx(fy_link_t *link, ferry_status_t status, const char *cause)
{
    if (link->control && !fy_control_alive(link->control))
        fy_link_fail_ended(link);
    else
        fy_link_fail(
            link, status, "its process (%d on %s) has died or cannot be reached: %s%s", link->pid,
            link->host, cause,
            link->frames_taken || link->locality.same_host
                ? ""
                : "; nothing has ever come from it, so check UCX_NET_DEVICES and the firewall");
}

const char *fy_link_why(const fy_link_t *link)
{
    return link->why ? link->why : ferry_status_string(link->status);
}

static void on_endpoint_error(fy_endpoint_t *endpoint, const char *cause)
{
    fy_link_fail_ucx(FY_OWNER(endpoint, fy_link_t, endpoint), FERRY_ERR_PEER, cause);
}

void fy_link_open(fy_link_t *link)
{
    fy_transport_t *transport = link->transport;
    fy_core_t *core = transport->core;
    if (link->opened)
        return;
    link->opened = true;
    fy_list_append(&transport->opened, &link->opened_node);

    bool gone = false;
    if (link->locality.same_zone && link->control_name.cookie)
        link->control = fy_control_open(link->control_name, core->size, &gone);
    if (gone) {
        fy_link_fail_ended(link);
        return;
    }
    link->endpoint.on_error = on_endpoint_error;
    ferry_status_t status = fy_endpoint_open(transport->worker, link->address, &link->endpoint);
    if (status != FERRY_OK)
        fy_link_fail_ucx(link, status == FERRY_ERR_NOMEM ? status : FERRY_ERR_PEER,
                         ferry_last_error());
    core->wakeup.unarmed = true;
    link->medium = fy_endpoint_medium(&link->endpoint);
    if (link->medium == FY_MEDIUM_SHARED_MEMORY && link->control && core->settings.rings)
        link->ring = fy_control_claim_ring(link->control, core->size);
    transport->links_on_ucx += !link->ring.ring;
}
