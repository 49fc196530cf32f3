/* The cases' one kernel, which the CPU device runs as a task. */
#ifndef WINDOWS_KERNEL_H
#define WINDOWS_KERNEL_H

#include <ferry/window_kernel.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    KERNEL_PUT,    /* each group puts its share of `bytes`, and signals once */
    KERNEL_WAIT,   /* for `count`, and then copies the window to `buffer` */
    KERNEL_RALLY,  /* passes a number to and fro `count` times, and checks it */
    KERNEL_HAMMER, /* puts until that fails or it has `count` times */
    KERNEL_ENTER,  /* these two are the halves of a put that is held up */
    KERNEL_LEAVE
} kernel_kind_t;

typedef struct {
    kernel_kind_t kind;
    ferry_scope_t scope;
    unsigned groups;
    ferry_view_t in, out;
    unsigned char *window, *buffer;
    size_t offset, bytes;
    uint32_t count;
    bool serves;       /* the rally */
    uint64_t *results; /* in pinned memory: whether any thread has failed, and any succeeded */
} kernel_t;

FERRY_IMPL bool kernel_rally(const kernel_t *kernel)
{
    const bool leads = !ferry_impl_member(kernel->scope);
    uint64_t *ball = (uint64_t *)(void *)kernel->buffer;
    for (uint64_t round = 1; round <= kernel->count; round++) {
        for (int turn = 0; turn < 2; turn++) {
            if (turn == kernel->serves) {
                if (!ferry_view_wait(&kernel->in, kernel->scope, round) ||
                    *(const uint64_t *)(const void *)kernel->window != 2 * round + turn)
                    return false;
                continue;
            }
            if (leads)
                *ball = 2 * round + turn;
            if (!ferry_view_put(&kernel->out, kernel->scope, 0, ball, sizeof *ball, 1))
                return false;
        }
    }
    return true;
}

FERRY_IMPL bool kernel_act(const kernel_t *kernel, unsigned group)
{
    const size_t share = (kernel->bytes + kernel->groups - 1) / kernel->groups;
    const size_t start = group * share < kernel->bytes ? group * share : kernel->bytes;
    const size_t bytes = kernel->bytes - start < share ? kernel->bytes - start : share;
    bool good = true;
    switch (kernel->kind) {
    case KERNEL_PUT:
        return ferry_view_put(&kernel->out, kernel->scope, kernel->offset + start,
                              kernel->buffer + start, bytes, 0) &&
               ferry_view_signal(&kernel->out, kernel->scope, 1);
    case KERNEL_WAIT:
        good = ferry_view_wait(&kernel->in, kernel->scope, kernel->count);
        if (good && bytes)
            ferry_impl_copy(kernel->scope, (char *)kernel->buffer + start,
                            (const char *)kernel->window + start, bytes);
        return good;
    case KERNEL_RALLY:
        return kernel_rally(kernel);
    case KERNEL_HAMMER:
        for (uint32_t i = 0; good && i < kernel->count; i++)
            good = ferry_view_put(&kernel->out, kernel->scope, start, kernel->buffer + start, bytes,
                                  1);
        return good;
    case KERNEL_ENTER:
        return ferry_impl_member(kernel->scope) || ferry_impl_enter(&kernel->out);
    default:
        if (!ferry_impl_member(kernel->scope))
            ferry_impl_leave(&kernel->out, 0);
        return true;
    }
}

FERRY_IMPL void kernel_run(const kernel_t *kernel, unsigned group)
{
    ferry_impl_store(&kernel->results[kernel_act(kernel, group)], 1);
}

/* A kernel that is loaded behind a waiting one would hold up the process. */
void kernel_load(void);
bool kernel_launch_on_gpu(const kernel_t *kernel, void *stream);

#ifdef __cplusplus
}
#endif

#endif
