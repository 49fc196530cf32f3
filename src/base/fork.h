/* A forked child has its parent's memory but none of its threads, not even one that held a lock. */
#ifndef FERRY_BASE_FORK_H
#define FERRY_BASE_FORK_H

#include <pthread.h>

/* Heads a function that runs in every forked child. It must not block or allocate. */
#define FY_IN_FORKED_CHILD(name)                                                                   \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        pthread_atfork(NULL, NULL, name);                                                          \
    }                                                                                              \
    static void name(void)

/* Differs from its value in every process that this one was forked from. */
extern unsigned fy_fork_depth;

#endif
