#include "leftovers.h"

#include "harness.h"

#include <stdio.h>
#include <string.h>
#include <sys/shm.h>
#include <unistd.h>

void leftovers_note(leftovers_t *leftovers, pid_t pid)
{
    char line[512];
    snprintf(line, sizeof line, "/proc/%d/maps", (int)pid);
    FILE *maps = fopen(line, "re");
    CHECK(maps);
    leftovers->count = 0;
    while (fgets(line, sizeof line, maps) && leftovers->count < COUNT(leftovers->paths)) {
        const char *path = strstr(line, "/dev/shm/");
        /* The CUDA driver's own files are not Ferry's to remove. */
        if (path && !strstr(path, "(deleted)") && !strstr(path, "/cuda"))
            snprintf(leftovers->paths[leftovers->count++], sizeof leftovers->paths[0], "%.*s",
                     (int)strcspn(path, "\n"), path);
    }
    fclose(maps);
}

void leftovers_check_files(const leftovers_t *leftovers)
{
    for (int i = 0; i < leftovers->count; i++)
        if (access(leftovers->paths[i], F_OK) == 0)
            FAIL("%s was left behind", leftovers->paths[i]);
}

void leftovers_check_segments(pid_t pid)
{
    struct shm_info table;
    int highest = shmctl(0, SHM_INFO, (struct shmid_ds *)&table);
    for (int index = 0; index <= highest; index++) {
        struct shmid_ds segment;
        int id = shmctl(index, SHM_STAT, &segment);
        if (id >= 0 && segment.shm_cpid == pid && !(segment.shm_perm.mode & SHM_DEST))
            FAIL("System V segment %d of %zu bytes was left behind", id, segment.shm_segsz);
    }
}
