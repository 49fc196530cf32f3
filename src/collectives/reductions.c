/* Which reductions there are: the built-in ones, and those that the program has created. */
#include "collectives/call.h"
#include "device/reduce_math.h"

#include <pthread.h>
#include <stdlib.h>

/* A created reduction's value is generation * SLOTS + slot, so that a destroyed one is noticed. */
enum {
    SLOTS = 1 << 16,
    GENERATIONS = FERRY_REDUCTION_LIMIT / SLOTS - 1
};

typedef struct {
    unsigned generation; /* from 1 */
    ferry_type_t type;
    fy_factor_t factor; /* does not apply in a free slot */
} created_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static created_t *slots;
static unsigned slot_count;

static void lock_slots(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_slots(void)
{
    pthread_mutex_unlock(&lock);
}

/* A forked child keeps the reductions, so it must find them whole. */
__attribute__((constructor)) static void lock_around_forks(void)
{
    pthread_atfork(lock_slots, unlock_slots, unlock_slots);
}

static ferry_status_t add_locked(ferry_type_t type, fy_factor_t factor,
                                 ferry_reduction_t *reduction)
{
    unsigned slot = 0;
    while (slot < slot_count && slots[slot].factor.applies)
        slot++;
    if (slot == SLOTS)
        return fy_fail(FERRY_ERR_NOMEM, "%d created reductions exist already; destroy some", SLOTS);
    if (slot == slot_count) {
        created_t *more = realloc(slots, (slot_count + 1) * sizeof *more);
        if (!more)
            return fy_fail_memory("a reduction");
        slots = more;
        slots[slot_count++].generation = 0;
    }
    slots[slot] = (created_t){slots[slot].generation % GENERATIONS + 1, type, factor};
    *reduction = (ferry_reduction_t)(slots[slot].generation * SLOTS + slot);
    return FERRY_OK;
}

/* The result's factor does not apply if there is no such reduction. */
static created_t look_up(ferry_reduction_t reduction, bool destroy)
{
    unsigned slot = (unsigned)reduction % SLOTS;
    created_t found = {0};
    pthread_mutex_lock(&lock);
    if (slot < slot_count && slots[slot].generation == (unsigned)reduction / SLOTS) {
        found = slots[slot];
        if (destroy)
            slots[slot].factor.applies = false;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static ferry_status_t refuse_type(ferry_type_t type)
{
    return fy_fail(FERRY_ERR_INVALID, "type %d is no ferry_type_t", (int)type);
}

ferry_status_t ferry_reduction_create_premul_sum(const void *scalar, ferry_type_t type,
                                                 ferry_scalar_mode_t mode,
                                                 ferry_reduction_t *reduction)
{
    size_t element = fy_type_size(type);
    fy_factor_t factor = {.applies = true};
    if (!scalar || !reduction)
        return fy_fail(FERRY_ERR_INVALID, "%s is NULL", scalar ? "reduction" : "scalar");
    if (!element)
        return refuse_type(type);
    if (mode == FERRY_SCALAR_NOW)
        memcpy(&factor.bits, scalar, element);
    else if (mode == FERRY_SCALAR_DEFERRED)
        factor.address = scalar;
    else
        return fy_fail(FERRY_ERR_INVALID, "mode %d is no ferry_scalar_mode_t", (int)mode);
    if ((uintptr_t)factor.address % element)
        return fy_fail(FERRY_ERR_INVALID, "scalar is not aligned to its %zu bytes", element);
    pthread_mutex_lock(&lock);
    ferry_status_t status = add_locked(type, factor, reduction);
    pthread_mutex_unlock(&lock);
    return status;
}

ferry_status_t ferry_reduction_destroy(ferry_reduction_t reduction)
{
    if (!look_up(reduction, true).factor.applies)
        return fy_fail(FERRY_ERR_INVALID, "reduction %d was never created, or has been destroyed",
                       (int)reduction);
    return FERRY_OK;
}

static ferry_status_t resolve_created(fy_call_t *call, ferry_reduction_t reduction)
{
    created_t created = look_up(reduction, false);
    if (!created.factor.applies)
        return fy_fail(FERRY_ERR_INVALID,
                       "reduction %d is no ferry_reduction_t, or has been destroyed",
                       (int)reduction);
    if (created.type != call->type)
        return fy_fail(FERRY_ERR_INVALID, "the pre-multiplied sum was created for %s, not %s",
                       fy_type_name(created.type), fy_type_name(call->type));
    call->reduction = FERRY_SUM;
    call->factor = created.factor;
    return FERRY_OK;
}

ferry_status_t fy_reduction_resolve(fy_call_t *call, ferry_type_t type, ferry_reduction_t reduction)
{
    if (!fy_type_size(type))
        return refuse_type(type);
    call->type = type;
    if ((unsigned)reduction >= FY_REDUCTIONS)
        return resolve_created(call, reduction);
    if (!(fy_type_reductions(type) >> reduction & 1))
        return fy_fail(FERRY_ERR_INVALID, "a %s needs an integer type, not %s",
                       fy_reduction_name(reduction), fy_type_name(type));
    call->reduction = reduction;
    return FERRY_OK;
}
