#include "comm/transport/placement.h"

#include "base/numa.h"
#include "bootstrap/reach.h"
#include "runtime/backends.h"

#include <stdlib.h>

ferry_status_t fy_placement_choose_unlocked(fy_transport_t *transport, fy_bootstrap_t *bootstrap,
                                            ferry_status_t mine)
{
    fy_pci_t gpus[FY_GPUS_MAX];
    fy_paths_t paths;
    size_t count = 0;
    for (uint32_t in_use = mine == FERRY_OK ? fy_gpus_in_use() : 0; in_use; in_use &= in_use - 1)
        fy_pci_find(fy_gpus_pci_id(__builtin_ctz(in_use)), &gpus[count++]);
    ferry_status_t status = fy_interfaces_choose(bootstrap, mine, gpus, count, &paths);
    if (status != FERRY_OK)
        return status;
    if (transport->core->expects_dynamic_peers)
        fy_paths_for_dynamic_peers(gpus, count, &paths);
    transport->paths = paths;
    if (transport->core->settings.affinity == FY_AFFINITY_WIDE)
        transport->core->node = fy_numa_node_of(gpus, count);
    return FERRY_OK;
}

void fy_placement_describe(const fy_transport_t *transport, fy_text_t *text)
{
    const char *wanted = getenv("UCX_NET_DEVICES");
    const char *chosen = transport->paths.devices;
    fy_text_add(text, "Network devices: ");
    if (wanted)
        fy_text_add(text, "%s, from UCX_NET_DEVICES", wanted);
    else
        fy_text_add(text, "%s", chosen[0] ? chosen : "all");
    if (transport->core->node >= 0)
        fy_text_add(text, "; NUMA node %d", transport->core->node);
    fy_text_add(text, "\n");
}
