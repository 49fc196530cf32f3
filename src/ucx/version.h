/* The version of the UCX that is loaded, as 113 for 1.13. */
#ifndef FERRY_UCX_VERSION_H
#define FERRY_UCX_VERSION_H

#include <ucp/api/ucp.h>

static inline unsigned fy_ucx_version(void)
{
    unsigned major;
    unsigned minor;
    unsigned release;
    ucp_get_version(&major, &minor, &release);
    return major * 100 + minor;
}

#endif
