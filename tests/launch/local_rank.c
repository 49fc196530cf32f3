/* launch-local-rank: compares the launcher's local rank with what the ranks then count. */
#include "check.h"

/* libpmix leaks a few bytes of its own for each process. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libpmix";
}

int main(void)
{
    ferry_comm_t *comm = NULL;
    int told = -1;
    CHECK(ferry_launcher_local_rank(NULL) == FERRY_ERR_INVALID);
    CHECK(ferry_launcher_local_rank(&told) == FERRY_OK);
    CHECK(ferry_comm_create(NULL, &comm) == FERRY_OK);
    printf("ok rank=%d size=%d agrees=%d\n", ferry_rank(comm), ferry_size(comm),
           told == ferry_local_rank(comm));
    CHECK(ferry_comm_destroy(comm) == FERRY_OK);
    return 0;
}
