#include "base/shm.h"

#include <errno.h>
#include <stdint.h>
#include <sys/shm.h>

static void *attach(int id)
{
    void *memory = shmat(id, NULL, 0);
    return (intptr_t)memory == -1 ? NULL : memory;
}

void *fy_shm_create(size_t bytes, int *id)
{
    *id = shmget(IPC_PRIVATE, bytes, IPC_CREAT | 0600);
    if (*id < 0)
        return NULL;
    void *memory = attach(*id);
    int cause = errno;
    /* Linux lets others attach a removed segment for as long as it is in use. */
    shmctl(*id, IPC_RMID, NULL);
    errno = cause;
    return memory;
}

void *fy_shm_attach(int id, size_t bytes)
{
    struct shmid_ds segment;
    if (shmctl(id, IPC_STAT, &segment))
        return NULL;
    if (segment.shm_segsz != bytes) {
        errno = EIDRM; /* the number has passed to another segment */
        return NULL;
    }
    return attach(id);
}

void fy_shm_detach(void *memory)
{
    shmdt(memory);
}
