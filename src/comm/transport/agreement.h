/* Refuses a start whose ranks have set UCX so differently that a pair of them could not work. */
#ifndef FERRY_COMM_TRANSPORT_AGREEMENT_H
#define FERRY_COMM_TRANSPORT_AGREEMENT_H

#include "bootstrap/bootstrap.h"
#include "comm/transport/rank_info.h"

/* On every rank, without the lock. Unless all have the same terms, each checks its own pairs, and a
 * further exchange tells the others. */
ferry_status_t fy_ranks_agree(fy_bootstrap_t *bootstrap, const fy_gathered_t *infos,
                              const fy_rank_info_t *mine);

#endif
