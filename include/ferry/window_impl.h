/* What ferry/window_kernel.h is made of. Programs have this compiled in, so the layouts and the
 * protocol here are part of the ABI. docs/architecture.md describes them. */
#ifndef FERRY_WINDOW_IMPL_H
#define FERRY_WINDOW_IMPL_H

#include <ferry/window.h>

#include <sched.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>

#ifdef __CUDACC__
#define FERRY_IMPL static __host__ __device__ __forceinline__
#else
#define FERRY_IMPL static inline
#endif

typedef enum {
    FERRY_SCOPE_THREAD = 0,
    FERRY_SCOPE_WARP = 1,
    FERRY_SCOPE_BLOCK = 2
} ferry_scope_t;

/* A view's flags. */
enum {
    FERRY_IMPL_MAPS = 1,   /* puts take a reference */
    FERRY_IMPL_NEAR = 2,   /* which is on this GPU */
    FERRY_IMPL_COUNTS = 4, /* waits look at the counter behind the refcount */
};

typedef enum {
    FERRY_IMPL_DONE,
    FERRY_IMPL_REVOKED,
    FERRY_IMPL_LOST,
    FERRY_IMPL_EXPIRED
} ferry_impl_outcome_t;

enum {
    FERRY_IMPL_COUNTER_BITS = 48, /* the refcount's generation lies above them */
    FERRY_IMPL_POLLS = 64,        /* of device memory, between two looks at the host's */
    FERRY_IMPL_ENTRIES = 64,
    FERRY_IMPL_ENTRY_BYTES = 16 << 10
};

/* In host memory. The host changes `state` when a grant or a pair of ranks ends. */
typedef struct ferry_impl_status {
    uint64_t state;
    uint64_t value; /* a grant's signals that came by the host; a pair's state once it expired */
} ferry_impl_status_t;

typedef struct {
    uint64_t stamp; /* the ticket plus one, written last */
    uint64_t key, offset;
    uint32_t bytes, signal;
} ferry_impl_entry_t;

/* In host memory. Kernels draw the tickets, and the host frees the entries in that order. */
typedef struct ferry_impl_queue {
    uint64_t tickets, device_padding[15];
    uint64_t freed, host_padding[15];
    ferry_impl_entry_t entries[FERRY_IMPL_ENTRIES];
    char data[FERRY_IMPL_ENTRIES][FERRY_IMPL_ENTRY_BYTES];
} ferry_impl_queue_t;

/* ---- What differs between a GPU and a CPU ---- */

#ifdef __CUDA_ARCH__

FERRY_IMPL unsigned ferry_impl_member(ferry_scope_t scope)
{
    const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    return scope == FERRY_SCOPE_BLOCK ? thread : scope == FERRY_SCOPE_WARP ? thread % 32 : 0;
}

FERRY_IMPL void ferry_impl_sync(ferry_scope_t scope)
{
    if (scope == FERRY_SCOPE_BLOCK)
        __syncthreads();
    else if (scope == FERRY_SCOPE_WARP)
        __syncwarp();
}

/* These two also synchronise the group. The second gives the first member's value. */
FERRY_IMPL bool ferry_impl_any(ferry_scope_t scope, bool mine)
{
    if (scope == FERRY_SCOPE_BLOCK)
        return __syncthreads_or(mine);
    ferry_impl_sync(scope);
    return scope == FERRY_SCOPE_WARP ? __any_sync(~0U, mine) : mine;
}

FERRY_IMPL uint64_t ferry_impl_share(ferry_scope_t scope, uint64_t mine)
{
    if (scope != FERRY_SCOPE_BLOCK) {
        ferry_impl_sync(scope);
        return scope == FERRY_SCOPE_WARP ? __shfl_sync(~0U, mine, 0) : mine;
    }
    __shared__ uint64_t shared;
    __syncthreads();
    if (!ferry_impl_member(scope))
        shared = mine;
    __syncthreads();
    return shared;
}

FERRY_IMPL uint64_t ferry_impl_load(const uint64_t *word)
{
    uint64_t value;
    asm volatile("ld.relaxed.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

FERRY_IMPL uint64_t ferry_impl_acquire(const uint64_t *word)
{
    uint64_t value;
    asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

FERRY_IMPL void ferry_impl_store(uint64_t *word, uint64_t value)
{
    asm volatile("st.relaxed.sys.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

FERRY_IMPL void ferry_impl_add(uint64_t *word, uint64_t value)
{
    asm volatile("red.relaxed.sys.add.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

FERRY_IMPL uint64_t ferry_impl_draw(uint64_t *word)
{
    uint64_t old;
    asm volatile("atom.relaxed.sys.add.u64 %0, [%1], 1;" : "=l"(old) : "l"(word) : "memory");
    return old;
}

FERRY_IMPL void ferry_impl_fence(bool near)
{
    if (near)
        asm volatile("fence.acq_rel.gpu;" ::: "memory");
    else
        asm volatile("fence.acq_rel.sys;" ::: "memory");
}

FERRY_IMPL void ferry_impl_count_inside(uint64_t *refcount, int change)
{
    asm volatile("red.relaxed.sys.add.s32 [%0], %1;" ::"l"(refcount), "r"(change) : "memory");
}

/* Counts one more inside, and returns the refcount's word. Over PCIe an addition is atomic only
 * among one GPU's threads, and so must keep off the half that the owner writes. */
FERRY_IMPL uint64_t ferry_impl_step_in(uint64_t *refcount, bool near)
{
    uint64_t old;
    if (near) {
        asm volatile("atom.acquire.gpu.add.u64 %0, [%1], 1;"
                     : "=l"(old)
                     : "l"(refcount)
                     : "memory");
        return old;
    }
    ferry_impl_count_inside(refcount, 1);
    asm volatile("fence.sc.sys;" ::: "memory");
    return ferry_impl_acquire(refcount);
}

FERRY_IMPL uint64_t ferry_impl_clock(void)
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

FERRY_IMPL void ferry_impl_pause(uint64_t idle_ns)
{
    if (idle_ns > 200000)
        __nanosleep(1000);
}

template <typename Word>
FERRY_IMPL void ferry_impl_copy_words(ferry_scope_t scope, char *to, const char *from, size_t bytes)
{
    const size_t threads = scope == FERRY_SCOPE_BLOCK  ? blockDim.x * blockDim.y * blockDim.z
                           : scope == FERRY_SCOPE_WARP ? 32
                                                       : 1;
    const size_t words = bytes / sizeof(Word);
    const Word *source = reinterpret_cast<const Word *>(from);
    Word *target = reinterpret_cast<Word *>(to);
    size_t at = ferry_impl_member(scope);
#pragma unroll 1
    for (; at + 3 * threads < words; at += 4 * threads) {
        const Word held[] = {source[at], source[at + threads], source[at + 2 * threads],
                             source[at + 3 * threads]};
        for (int i = 0; i < 4; i++)
            target[at + i * threads] = held[i];
    }
#pragma unroll 1
    for (; at < words; at += threads)
        target[at] = source[at];
}

FERRY_IMPL void ferry_impl_copy(ferry_scope_t scope, char *to, const char *from, size_t bytes)
{
    const size_t bits = reinterpret_cast<size_t>(to) | reinterpret_cast<size_t>(from) | bytes;
    if (bits % sizeof(uint4) == 0)
        ferry_impl_copy_words<uint4>(scope, to, from, bytes);
    else if (bits % sizeof(unsigned) == 0)
        ferry_impl_copy_words<unsigned>(scope, to, from, bytes);
    else
        ferry_impl_copy_words<char>(scope, to, from, bytes);
}

#else

FERRY_IMPL unsigned ferry_impl_member(ferry_scope_t scope)
{
    (void)scope;
    return 0;
}

FERRY_IMPL void ferry_impl_sync(ferry_scope_t scope)
{
    (void)scope;
}

FERRY_IMPL bool ferry_impl_any(ferry_scope_t scope, bool mine)
{
    (void)scope;
    return mine;
}

FERRY_IMPL uint64_t ferry_impl_share(ferry_scope_t scope, uint64_t mine)
{
    (void)scope;
    return mine;
}

/* Every access is sequentially consistent here, which leaves nothing for a fence to do. */
FERRY_IMPL uint64_t ferry_impl_load(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_SEQ_CST);
}

FERRY_IMPL uint64_t ferry_impl_acquire(const uint64_t *word)
{
    return ferry_impl_load(word);
}

FERRY_IMPL void ferry_impl_store(uint64_t *word, uint64_t value)
{
    __atomic_store_n(word, value, __ATOMIC_SEQ_CST);
}

FERRY_IMPL void ferry_impl_add(uint64_t *word, uint64_t value)
{
    __atomic_fetch_add(word, value, __ATOMIC_SEQ_CST);
}

FERRY_IMPL uint64_t ferry_impl_draw(uint64_t *word)
{
    return __atomic_fetch_add(word, 1, __ATOMIC_SEQ_CST);
}

FERRY_IMPL void ferry_impl_fence(bool near)
{
    (void)near;
}

FERRY_IMPL void ferry_impl_count_inside(uint64_t *refcount, int change)
{
    ferry_impl_add(refcount, (uint64_t)(int64_t)change);
}

FERRY_IMPL uint64_t ferry_impl_step_in(uint64_t *refcount, bool near)
{
    (void)near;
    return ferry_impl_draw(refcount);
}

FERRY_IMPL uint64_t ferry_impl_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

FERRY_IMPL void ferry_impl_pause(uint64_t idle_ns)
{
    const struct timespec nap = {0, idle_ns < 16000000 ? (long)(idle_ns / 16) : 1000000};
    if (idle_ns > 200000)
        nanosleep(&nap, NULL);
    else
        sched_yield();
}

FERRY_IMPL void ferry_impl_copy(ferry_scope_t scope, char *to, const char *from, size_t bytes)
{
    (void)scope;
    if (bytes)
        memcpy(to, from, bytes);
}

#endif

/* ---- The protocol ----
 *
 * A refcount is a word in the owner's device memory: the generation of its grant in the upper half,
 * and how many are inside in the lower. The counter follows it. One thread makes these calls. */

FERRY_IMPL bool ferry_impl_enter(const ferry_view_t *view)
{
    if (ferry_impl_step_in(view->refcount, view->flags & FERRY_IMPL_NEAR) >> 32 == view->generation)
        return true;
    ferry_impl_count_inside(view->refcount, -1);
    return false;
}

/* The owner's host cannot read the counter, so it has a copy of its own. */
FERRY_IMPL void ferry_impl_leave(const ferry_view_t *view, uint64_t signal)
{
    ferry_impl_fence(view->flags & FERRY_IMPL_NEAR);
    if (signal) {
        ferry_impl_add(view->refcount + 1, signal);
        ferry_impl_add(view->raised, signal);
    }
    ferry_impl_count_inside(view->refcount, -1);
}

/* Whether a wait must give up, by the words of the pair's status. `start` is zero at first. */
FERRY_IMPL ferry_impl_outcome_t ferry_impl_judge(const ferry_view_t *view, uint64_t state,
                                                 uint64_t expired, uint64_t *start)
{
    const uint64_t now = ferry_impl_clock();
    *start = *start && *start <= now ? *start : now;
    if (state != view->pair_state)
        return FERRY_IMPL_LOST;
    if (expired == state)
        return FERRY_IMPL_EXPIRED;
    if (now - *start <= view->timeout_ns) {
        ferry_impl_pause(now - *start);
        return FERRY_IMPL_DONE;
    }
    ferry_impl_store(&view->pair->value, state);
    return FERRY_IMPL_EXPIRED;
}

/* `served` is no more than the grant's status has. A signal that came before a failure counts. */
FERRY_IMPL ferry_impl_outcome_t ferry_impl_await(const ferry_view_t *view, uint64_t total,
                                                 uint64_t served)
{
    const bool counts = view->flags & FERRY_IMPL_COUNTS;
    const uint64_t zero = (uint64_t)view->generation << FERRY_IMPL_COUNTER_BITS;
    ferry_impl_outcome_t failure = FERRY_IMPL_DONE;
    uint64_t start = 0;
    for (unsigned polls = 1;; polls++) {
        const uint64_t raised = counts ? ferry_impl_acquire(view->refcount + 1) - zero : 0;
        if (raised >> FERRY_IMPL_COUNTER_BITS)
            return FERRY_IMPL_REVOKED;
        if (raised + served >= total)
            return FERRY_IMPL_DONE;
        if (counts && !failure && polls % FERRY_IMPL_POLLS)
            continue;
        const uint64_t pair = ferry_impl_load(&view->pair->state);
        const uint64_t expired = ferry_impl_load(&view->pair->value);
        const uint64_t grant = ferry_impl_load(&view->grant->state);
        served = ferry_impl_acquire(&view->grant->value);
        if (grant != view->grant_state)
            return FERRY_IMPL_REVOKED;
        if (raised + served >= total)
            return FERRY_IMPL_DONE;
        if (failure)
            return failure;
        failure = ferry_impl_judge(view, pair, expired, &start);
    }
}

/* Returns the stamp of an entry that is free, or zero. */
FERRY_IMPL uint64_t ferry_impl_reserve(const ferry_view_t *view)
{
    const uint64_t ticket = ferry_impl_draw(&view->queue->tickets);
    for (uint64_t start = 0;;) {
        const uint64_t pair = ferry_impl_load(&view->pair->state);
        const uint64_t expired = ferry_impl_load(&view->pair->value);
        const uint64_t freed = ferry_impl_acquire(&view->queue->freed);
        if (pair == view->pair_state && expired != pair && ticket - freed < FERRY_IMPL_ENTRIES)
            return ticket + 1;
        if (ferry_impl_judge(view, pair, expired, &start))
            return 0;
    }
}

/* By the whole group. */
FERRY_IMPL bool ferry_impl_enqueue(const ferry_view_t *view, ferry_scope_t scope, size_t offset,
                                   const char *from, size_t bytes, uint32_t signal)
{
    const bool leads = !ferry_impl_member(scope);
    const size_t most = FERRY_IMPL_ENTRY_BYTES;
    for (;; from += most, offset += most, bytes -= most) {
        const uint64_t stamp = ferry_impl_share(scope, leads ? ferry_impl_reserve(view) : 0);
        if (!stamp)
            return false;
        const size_t place = (stamp - 1) % FERRY_IMPL_ENTRIES;
        const size_t part = bytes < most ? bytes : most;
        ferry_impl_entry_t *entry = &view->queue->entries[place];
        ferry_impl_copy(scope, view->queue->data[place], from, part);
        ferry_impl_sync(scope);
        if (leads) {
            entry->key = view->key;
            entry->offset = offset;
            entry->bytes = (uint32_t)part;
            entry->signal = part == bytes ? signal : 0;
            ferry_impl_fence(false);
            ferry_impl_store(&entry->stamp, stamp);
        }
        if (part == bytes)
            return true;
    }
}

#endif
