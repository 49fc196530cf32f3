#include <ferry.h>
#include <stdio.h>

int main(void)
{
    ferry_comm_t *comm = NULL;
    char text[32] = "";
    ferry_message_t got;

    ferry_status_t status = ferry_comm_create(NULL, &comm);
    if (status == FERRY_OK && ferry_rank(comm) == 0) {
        status = ferry_send(comm, "hello", 6, /* peer */ 1, /* tag */ 7, ferry_no_stream());
    } else if (status == FERRY_OK && ferry_rank(comm) == 1) {
        status = ferry_recv(comm, text, sizeof text, 0, 7, ferry_no_stream(), &got);
        if (status == FERRY_OK)
            printf("rank 1 got \"%s\" (%zu bytes) from rank %d\n", text, got.bytes, got.peer);
    }
    if (status != FERRY_OK)
        fprintf(stderr, "%s\n", ferry_last_error());
    return ferry_comm_destroy(comm) != FERRY_OK || status != FERRY_OK;
}
