#include "comm/transport/agreement.h"

#include <string.h>

ferry_status_t fy_ranks_agree(fy_bootstrap_t *bootstrap, const fy_gathered_t *infos,
                              const fy_rank_info_t *mine)
{
    int rank = fy_bootstrap_rank(bootstrap);
    bool alike = true;
    ferry_status_t status = FERRY_OK;
    for (int peer = 0; peer < fy_bootstrap_size(bootstrap); peer++) {
        fy_rank_info_t theirs;
        if (!fy_rank_info_read(infos->data + infos->offsets[peer],
                               infos->offsets[peer + 1] - infos->offsets[peer], &theirs))
            return FERRY_OK; /* fy_link_introduce names it */
        alike &= memcmp(&mine->terms, &theirs.terms, sizeof theirs.terms) == 0;
        if (status == FERRY_OK && peer != rank)
            status = fy_ucx_terms_check(&mine->terms, rank, &theirs.terms, peer,
                                        fy_ranks_share_ipc(mine, &theirs));
    }
    return alike ? FERRY_OK : fy_bootstrap_exchange(bootstrap, status, NULL, 0, NULL);
}
