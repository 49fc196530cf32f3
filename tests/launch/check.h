/* Checks for the programs of this folder. The first one that fails ends the process. */
#ifndef LAUNCH_CHECK_H
#define LAUNCH_CHECK_H

#include <ferry.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline void check_at(const char *file, int line, int holds, const char *condition)
{
    if (holds)
        return;
    fprintf(stderr, "%s:%d: %s is false; last error: %s\n", file, line, condition,
            ferry_last_error());
    exit(1);
}

static inline void contains_at(const char *file, int line, const char *text, const char *part)
{
    if (strstr(text, part))
        return;
    fprintf(stderr, "%s:%d: \"%s\" is not in \"%s\"\n", file, line, part, text);
    exit(1);
}

/* The payload: it differs by sender, round and offset. */
static inline uint64_t word_of(int sender, long round, size_t index)
{
    return (index + 1) * UINT64_C(0x9e3779b97f4a7c15) + ((uint64_t)sender << 32) + (uint64_t)round;
}

#define CHECK(condition) check_at(__FILE__, __LINE__, !!(condition), #condition)
#define CONTAINS(text, part) contains_at(__FILE__, __LINE__, text, part)

#endif
