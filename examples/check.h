/* The examples end at the first error. */
#ifndef EXAMPLES_CHECK_H
#define EXAMPLES_CHECK_H

#include <ferry.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(int ok, const char *problem)
{
    if (!ok) {
        fprintf(stderr, "%s\n", problem);
        exit(1);
    }
}

static inline void check(ferry_status_t status)
{
    if (status != FERRY_OK)
        require(0, ferry_last_error());
}

#endif
