/* usage: launch-collective-rank CALL BYTES
 *
 * Makes one collective on floats that come to BYTES in all, and checks its result. */
#include <ferry/collectives.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static ferry_status_t run(ferry_comm_t *comm, const char *call, float *data, size_t count)
{
    size_t share = count / (size_t)ferry_size(comm);
    float *own = data + share * (size_t)ferry_rank(comm);
    ferry_stream_t none = ferry_no_stream();
    if (!strcmp(call, "broadcast"))
        return ferry_broadcast(comm, data, count * sizeof *data, 1, none);
    if (!strcmp(call, "all-gather"))
        return ferry_all_gather(comm, own, data, share * sizeof *data, none);
    if (!strcmp(call, "reduce-scatter"))
        return ferry_reduce_scatter(comm, data, own, share, FERRY_FLOAT32, FERRY_SUM, none);
    return ferry_all_reduce(comm, data, data, count, FERRY_FLOAT32, FERRY_SUM, none);
}

static size_t count_wrong(ferry_comm_t *comm, const char *call, const float *data, size_t count)
{
    size_t size = (size_t)ferry_size(comm), share = count / size, wrong = 0;
    for (size_t i = 0; i < share * size; i++) {
        size_t expected = !strcmp(call, "broadcast")    ? 1
                          : !strcmp(call, "all-gather") ? i / share
                                                        : size * (size - 1) / 2;
        if (strcmp(call, "reduce-scatter") != 0 || i / share == (size_t)ferry_rank(comm))
            wrong += data[i] != (float)expected;
    }
    return wrong;
}

static int count_peers(ferry_comm_t *comm)
{
    int peers = 0;
    for (int peer = 0; peer < ferry_size(comm); peer++) {
        ferry_peer_info_t info = {.struct_size = sizeof info};
        peers += ferry_peer_info(comm, peer, &info) == FERRY_OK && info.connected &&
                 peer != ferry_rank(comm);
    }
    return peers;
}

int main(int argc, char **argv)
{
    ferry_comm_t *comm = NULL;
    size_t count = argc == 3 ? strtoul(argv[2], NULL, 10) / sizeof(float) : 0;
    float *data = count ? malloc(count * sizeof *data) : NULL;
    if (!data)
        return 2;
    ferry_status_t status = ferry_comm_create(NULL, &comm);
    for (size_t i = 0; i < count; i++)
        data[i] = (float)ferry_rank(comm);
    if (status == FERRY_OK)
        status = run(comm, argv[1], data, count);
    if (status == FERRY_OK)
        printf("ok rank=%d size=%d wrong=%zu peers=%d\n", ferry_rank(comm), ferry_size(comm),
               count_wrong(comm, argv[1], data, count), count_peers(comm));
    else
        printf("failed (%s)\n", ferry_last_error());
    status = ferry_comm_destroy(comm) == FERRY_OK ? status : FERRY_ERR_PEER;
    free(data);
    return status != FERRY_OK;
}
