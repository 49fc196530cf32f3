/* Put, signal and wait from inside a CUDA kernel, on a view from ferry_key_view. They also compile
 * as C or C++ with POSIX clocks, where the CPU device's memory is meant and a group is one thread.
 *
 * The `scope` of a call is a group of threads: FERRY_SCOPE_THREAD, FERRY_SCOPE_WARP or
 * FERRY_SCOPE_BLOCK. Every thread of the group makes the call, with the same arguments, and gets
 * the same result. A warp is 32 threads. All that is named ferry_impl is Ferry's own. */
#ifndef FERRY_WINDOW_KERNEL_H
#define FERRY_WINDOW_KERNEL_H

#include <ferry/window_impl.h>

/** Copies to `offset` in the grant, and then adds `signal` to its counter. It sees what the group
 *  has written to `from`, which may be any memory and can be reused on return. Whoever sees the
 *  signal also sees this data, and that of the puts under this key that had returned before.
 *
 *  False if the view does not cover the put, and nothing is touched then. Where the window is
 *  mapped, a revoked key gives false too. Elsewhere the put is queued: false means that the peer is
 *  lost, and the next ferry_flush waits for the queue and reports a refusal. */
FERRY_IMPL bool ferry_view_put(const ferry_view_t *view, ferry_scope_t scope, size_t offset,
                               const void *from, size_t bytes, uint32_t signal)
{
    if (offset > view->bytes || bytes > view->bytes - offset)
        return false;
    if (!(view->flags & FERRY_IMPL_MAPS))
        return view->queue &&
               ferry_impl_enqueue(view, scope, offset, (const char *)from, bytes, signal);
    if (!ferry_impl_any(scope, !ferry_impl_member(scope) && ferry_impl_enter(view)))
        return false;
    ferry_impl_copy(scope, view->base + offset, (const char *)from, bytes);
    ferry_impl_sync(scope);
    if (!ferry_impl_member(scope))
        ferry_impl_leave(view, signal);
    return true;
}

/** A put of nothing. */
FERRY_IMPL bool ferry_view_signal(const ferry_view_t *view, ferry_scope_t scope, uint32_t signal)
{
    return ferry_view_put(view, scope, 0, NULL, 0, signal);
}

/** At the owner: waits until the grant's counter has reached `total`. It takes nothing, so any
 *  number of groups can wait for one signal. False if the communicator fails or is aborted, the
 *  peer is lost, the grant is revoked, or FERRY_TIMEOUT passes, which fails the pair of ranks. */
FERRY_IMPL bool ferry_view_wait(const ferry_view_t *view, ferry_scope_t scope, uint64_t total)
{
    return view->grant &&
           ferry_impl_any(scope, !ferry_impl_member(scope) && !ferry_impl_await(view, total, 0));
}

#endif
