/* What the harness needs from a device. Work on a stream runs in that stream's order. */
#ifndef HARNESS_BACKEND_H
#define HARNESS_BACKEND_H

#include "buffers.h"
#include "pattern.h"

typedef struct {
    int memory_kinds; /* The first so many of memory_t. */
    const char *(*open)(void);
    void *(*alloc)(memory_t kind, size_t bytes);
    void (*free)(memory_t kind, void *memory, size_t bytes);
    ferry_stream_t (*stream_create)(void);
    void (*stream_destroy)(ferry_stream_t stream);
    void (*synchronize)(ferry_stream_t stream);

    /* `mismatch`, `released` and `reached` are in pinned memory. `released` may be NULL. */
    void (*paint)(ferry_stream_t stream, memory_t kind, picture_t picture);
    void (*compare)(ferry_stream_t stream, memory_t kind, picture_t picture, uint64_t *mismatch);
    void (*delay)(ferry_stream_t stream, int64_t ms, const uint64_t *released);
    void (*mark)(ferry_stream_t stream, uint64_t *reached);
} backend_t;

extern const backend_t cpu_backend;
extern const backend_t cuda_backend;

/* The same work as host tasks, for a stream to run. A task frees its argument. */
typedef struct {
    picture_t picture;
    uint64_t *mismatch;
} picture_task_t;

picture_task_t *picture_task_new(picture_t picture, uint64_t *mismatch);
void paint_task(void *task);
void compare_task(void *task);

#endif
