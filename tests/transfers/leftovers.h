/* Shared memory that outlives a process. Other programs use /dev/shm too, so this looks only at
 * what the one process had. */
#ifndef TRANSFERS_LEFTOVERS_H
#define TRANSFERS_LEFTOVERS_H

#include <sys/types.h>

typedef struct {
    char paths[16][128];
    int count;
} leftovers_t;

/* Notes the files in /dev/shm that a live process has mapped. */
void leftovers_note(leftovers_t *leftovers, pid_t pid);
void leftovers_check_files(const leftovers_t *leftovers);

/* Fails if a System V segment made by `pid` would stay after its last user has gone. */
void leftovers_check_segments(pid_t pid);

#endif
