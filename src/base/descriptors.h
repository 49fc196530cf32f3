/* The process's file descriptors: how many are left, and who has the standard three. */
#ifndef FERRY_BASE_DESCRIPTORS_H
#define FERRY_BASE_DESCRIPTORS_H

#include "base/error.h"

#include <stdbool.h>

/* Fails unless the limit leaves `count` for `user`. It takes none to find out, since another thread
 * may need the last one just then. Like all that leads to new descriptors, it plugs first. */
ferry_status_t fy_descriptors_check(int count, const char *user);

/* Fills the place of a closed stdin, stdout or stderr for good, so that no socket gets it. Reads
 * and writes there fail as before, dup2 replaces the plug, and exec drops it. */
void fy_stdio_plug(void);

/* For a start: plugs. What stdout and stderr are at the first one is the program's choice. */
void fy_stdio_guard(void);

/* False if the program has closed that one of the two since, and a connection has its number. */
bool fy_stdio_takes_text(int fd);

#endif
