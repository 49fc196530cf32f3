/* The parts of ferry-info. Each returns the program's exit status. */
#ifndef INFO_INFO_H
#define INFO_INFO_H

#include <ferry.h>

enum {
    WAIT_MODE_MAX = 512 /* of the line that says how a rank's streams wait */
};

/* Every rank calls it, and rank 0 prints each rank's wait mode and way to each peer. It overwrites
 * `wait_mode`, which is this rank's. */
int print_peers(ferry_comm_t *comm, char wait_mode[WAIT_MODE_MAX]);

/* Prints what the communicators of process `pid` are waiting for. */
int print_dump(int pid);

/* Prints the message on stderr and returns 1. */
int complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
