/* launch-local-rank: asks for the launcher's local rank, and then joins the job. */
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
    printf("ok rank=%d size=%d told=%d\n", ferry_rank(comm), ferry_size(comm), told);
    CHECK(ferry_comm_destroy(comm) == FERRY_OK);
    return 0;
}
