/* Memory that other processes of this user can map by number. It has no name in /dev/shm, holds
 * no descriptor, and vanishes with its last user, however that one ends. */
#ifndef FERRY_BASE_SHM_H
#define FERRY_BASE_SHM_H

#include <stddef.h>

/* Both return NULL and leave errno set on failure. New memory is zeroed. */
void *fy_shm_create(size_t bytes, int *id);
void *fy_shm_attach(int id, size_t bytes);
void fy_shm_detach(void *memory);

#endif
