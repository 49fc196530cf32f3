/* The version, and the names of the public enumerations. */
#include "base/error.h"
#include "base/list.h"

int ferry_version(void)
{
    return FERRY_VERSION;
}

static const char *const statuses[] = {
    [FERRY_OK] = "success",
    [FERRY_PENDING] = "pending",
    [FERRY_ERR_INVALID] = "invalid argument",
    [FERRY_ERR_SIZE] = "size mismatch",
    [FERRY_ERR_TIMEOUT] = "deadline passed",
    [FERRY_ERR_PEER] = "peer lost",
    [FERRY_ERR_CANCELED] = "canceled",
    [FERRY_ERR_ABORTED] = "aborted",
    [FERRY_ERR_NOMEM] = "out of resources",
    [FERRY_ERR_UNSUPPORTED] = "unsupported",
    [FERRY_ERR_BOOTSTRAP] = "bootstrap failed",
    [FERRY_ERR_TRANSPORT] = "transport error",
    [FERRY_ERR_DEVICE] = "device error",
    [FERRY_ERR_ACCESS] = "access refused",
};

const char *ferry_status_string(ferry_status_t status)
{
    return (size_t)status < FY_COUNT(statuses) ? statuses[status] : "unknown status";
}

bool fy_status_is_error(ferry_status_t status)
{
    return (size_t)status > FERRY_PENDING && (size_t)status < FY_COUNT(statuses);
}

const char *ferry_route_string(ferry_route_t route)
{
    static const char *const names[] = {
        [FERRY_ROUTE_AUTO] = "auto",     [FERRY_ROUTE_HOST] = "host",
        [FERRY_ROUTE_IPC] = "ipc",       [FERRY_ROUTE_STAGED] = "staged",
        [FERRY_ROUTE_DIRECT] = "direct", [FERRY_ROUTE_RDMA] = "rdma",
    };
    return (size_t)route < FY_COUNT(names) ? names[route] : "unknown route";
}
