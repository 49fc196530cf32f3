/* The public calls on addresses. */
#include "comm/api/check.h"
#include "comm/engine/form.h"
#include "comm/engine/progress.h"

#include <stdlib.h>

ferry_status_t ferry_comm_address(ferry_comm_t *comm, int rank, ferry_address_t *address)
{
    if (fy_check_rank(comm, "rank", rank) != FERRY_OK)
        return FERRY_ERR_INVALID;
    if (!address)
        return fy_fail(FERRY_ERR_INVALID, "address is NULL");
    fy_address_t found;
    if (rank == comm->rank) {
        ferry_status_t status = fy_form_address_unlocked(fy_engine_of(comm), &found);
        if (status != FERRY_OK)
            return status;
    } else {
        fy_lock(comm->core);
        found = comm->members[rank].link->contact;
        fy_unlock(comm->core);
    }
    if (!found.port)
        return fy_fail(FERRY_ERR_UNSUPPORTED,
                       "rank %d came by the launcher, so it must pass its address on itself", rank);
    fy_address_print(&found, address);
    return FERRY_OK;
}

/* Sets the agreement's `own`. */
static ferry_status_t read_addresses(ferry_comm_t *base, const ferry_address_t *texts,
                                     fy_address_t *addresses, fy_agreement_t *agreement)
{
    fy_address_t own;
    ferry_status_t status = fy_form_address_unlocked(fy_engine_of(base), &own);
    if (status != FERRY_OK)
        return status;
    agreement->own = -1;
    for (int i = 0; i < agreement->count; i++) {
        if (fy_address_parse(&texts[i], &addresses[i]) != FERRY_OK ||
            fy_address_check(&addresses[i], &own) != FERRY_OK)
            return fy_fail(FERRY_ERR_INVALID, "address %d %s", i, ferry_last_error());
        for (int earlier = 0; earlier < i; earlier++) {
            if (addresses[earlier].identity == addresses[i].identity)
                return fy_fail(FERRY_ERR_INVALID, "addresses %d and %d are the same", earlier, i);
        }
        if (addresses[i].identity == own.identity)
            agreement->own = i;
    }
    if (agreement->own < 0)
        return fy_fail(FERRY_ERR_INVALID, "this rank's own address is not in the list; a process "
                                          "that has restarted has a new one");
    return FERRY_OK;
}

ferry_status_t ferry_comm_form(ferry_comm_t *base, const ferry_address_t *addresses, int count,
                               int least, uint64_t epoch, int64_t timeout_ms, ferry_comm_t **comm)
{
    if (fy_check_timeout(base, timeout_ms) != FERRY_OK)
        return FERRY_ERR_INVALID;
    if (!addresses || !comm)
        return fy_fail(FERRY_ERR_INVALID, "%s is NULL", comm ? "addresses" : "comm");
    if (count < 1 || count > base->core->size + FY_DYNAMIC_LINKS)
        return fy_fail(FERRY_ERR_INVALID, "count is %d, and must be from 1 to %d", count,
                       base->core->size + FY_DYNAMIC_LINKS);
    if (least < 1 || least > count)
        return fy_fail(FERRY_ERR_INVALID, "least is %d, and must be from 1 to count, %d", least,
                       count);
    fy_address_t *parsed = malloc((size_t)count * sizeof *parsed);
    if (!parsed)
        return fy_fail_memory("the addresses");
    fy_agreement_t agreement = {
        .addresses = parsed,
        .count = count,
        .least = least,
        .epoch = epoch,
        .timeout = timeout_ms ? fy_from_ms(timeout_ms) : base->core->settings.bootstrap_timeout,
    };
    fy_call_enter_unlocked(base, __func__);
    ferry_status_t status = read_addresses(base, addresses, parsed, &agreement);
    if (status == FERRY_OK)
        status = fy_form_unlocked(base, &agreement, comm);
    free(parsed);
    return fy_call_leave_unlocked(base, status);
}
