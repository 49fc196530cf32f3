/* Calls every listing of the manual on two ranks. test_listings.py extracts them into pages.h. */
#include <ferry/device.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pages.h"

static ferry_device_t cpu;

#define CHECK(condition) check(condition, #condition)

static void check(int holds, const char *condition)
{
    if (!holds) {
        fprintf(stderr, "failed: %s; last error: %s\n", condition, ferry_last_error());
        exit(1);
    }
}

static void on_the_thread(ferry_comm_t *comm, int rank, int peer)
{
    char text[32] = "";
    ferry_message_t got;
    CHECK(greet(comm, text, sizeof text, &got) == FERRY_OK);
    CHECK(rank == 0 || (strcmp(text, "hello") == 0 && got.bytes == 6 && got.peer == 0));

    int in = -1;
    CHECK(receive_within(comm, &in, sizeof in, peer, 2, 10) == FERRY_ERR_CANCELED && in == -1);
    CHECK(ferry_isend(comm, &rank, sizeof rank, peer, 3, ferry_no_stream(), NULL) == FERRY_OK);
    CHECK(receive_within(comm, &in, sizeof in, peer, 3, 30000) == FERRY_OK && in == peer);
    CHECK(ferry_flush(comm) == FERRY_OK);
}

/* `grid` has three rows of four. The host can read the CPU device's memory. */
static void on_a_stream(ferry_comm_t *comm, int rank, int peer, double *grid, ferry_stream_t stream)
{
    for (int i = 0; i < 12; i++)
        grid[i] = 100 * rank + i;
    CHECK(swap(comm, &grid[1], &grid[0], sizeof *grid, peer, stream) == FERRY_OK);
    CHECK(ferry_stream_synchronize(stream) == FERRY_OK);
    CHECK(grid[0] == 100 * peer + 1 && ferry_comm_status(comm) == FERRY_OK);
}

/* The listings wait for their own transfers alone, and rank 1 takes this one only afterwards. */
static void beside_another_transfer(ferry_comm_t *comm, int rank, int peer, double *grid,
                                    ferry_stream_t stream)
{
    static char unrelated[1 << 20];
    if (rank == 0)
        CHECK(ferry_isend(comm, unrelated, sizeof unrelated, 1, 99, stream, NULL) == FERRY_OK);
    int in = -1;
    CHECK(swap(comm, &rank, &in, sizeof in, peer, ferry_no_stream()) == FERRY_OK && in == peer);
    on_a_stream(comm, rank, peer, grid, stream);
    if (rank == 1)
        CHECK(ferry_recv(comm, unrelated, sizeof unrelated, 0, 99, stream, NULL) == FERRY_OK);
}

static void in_batches(ferry_comm_t *comm, int rank, int peer, double *grid, ferry_stream_t stream)
{
    for (int i = 0; i < 12; i++)
        grid[i] = 100 * rank + i;
    CHECK(send_pages(comm, (char *)grid, sizeof *grid, peer, stream) == FERRY_OK);
    CHECK(receive_column(comm, &grid[5], 2, 4, peer, stream) == FERRY_OK);
    CHECK(ferry_flush(comm) == FERRY_OK);
    CHECK(grid[5] == 100 * peer + 7 && grid[9] == 100 * peer + 2);

    float gradient = (float)rank;
    CHECK(average(comm, &gradient, 1, ferry_no_stream()) == FERRY_OK && gradient == 0.5F);
    ferry_request_t summed;
    CHECK(post_sum(comm, &gradient, 1, stream, &summed) == FERRY_OK);
    CHECK(ferry_wait(comm, summed, FERRY_FOREVER, NULL) == FERRY_OK && gradient == 1);

    void *data = NULL;
    ferry_message_t found;
    CHECK((rank == 0 ? upload_and_send(cpu, "samples", 8, comm, peer)
                     : take_next(comm, &data, &found)) == FERRY_OK);
    CHECK(rank == 0 || (data && found.bytes == 8 && strcmp(data, "samples") == 0));
    free(data);
}

static ferry_status_t served = FERRY_PENDING;

static void note_end(uint64_t i, ferry_status_t outcome)
{
    CHECK(i == 0);
    served = outcome;
}

/* The first message is too short for its receive. */
static void as_a_server(ferry_comm_t *comm, int rank, int peer, ferry_stream_t stream)
{
    int in[2] = {-1, -1};
    ferry_status_t outcome = FERRY_PENDING;
    CHECK(ferry_isend(comm, &rank, sizeof rank, peer, 0, ferry_no_stream(), NULL) == FERRY_OK);
    CHECK(take_from(comm, peer, in, sizeof in, stream, &outcome) == FERRY_OK);
    CHECK(ferry_stream_synchronize(stream) == FERRY_OK && outcome == FERRY_ERR_SIZE);
    CHECK(ferry_flush(comm) == FERRY_ERR_SIZE && ferry_comm_status(comm) == FERRY_OK);

    ferry_request_t request;
    CHECK(ferry_irecv(comm, in, sizeof in, peer, 0, ferry_no_stream(), &request) == FERRY_OK);
    CHECK(ferry_notify(comm, request, 0) == FERRY_OK);
    CHECK(ferry_isend(comm, &rank, sizeof rank, peer, 0, ferry_no_stream(), NULL) == FERRY_OK);
    CHECK(serve(comm, &request, note_end) == FERRY_OK && served == FERRY_OK && in[0] == peer);
}

static void by_address(ferry_comm_t *comm, int rank)
{
    ferry_address_t own, pair[2];
    ferry_comm_t *formed = NULL;
    CHECK(ferry_comm_address(comm, rank, &own) == FERRY_OK);
    CHECK(ferry_all_gather(comm, &own, pair, sizeof own, ferry_no_stream()) == FERRY_OK);
    CHECK(ferry_comm_form(comm, pair, 2, 2, 0, 10000, &formed) == FERRY_OK);
    CHECK(shrink(&formed, pair, 1) == FERRY_OK);
    CHECK(ferry_rank(formed) == rank && ferry_size(formed) == 2);
    CHECK(ferry_comm_destroy(formed) == FERRY_OK);
}

static void through_a_window(ferry_comm_t *comm, int rank, double *grid, ferry_stream_t stream)
{
    ferry_window_t *window = NULL;
    grid[0] = grid[5] = rank;
    if (rank == 1) {
        CHECK(fill_page(comm, 0, grid, sizeof *grid, stream) == FERRY_OK);
        CHECK(ferry_flush(comm) == FERRY_OK);
        return;
    }
    CHECK(ferry_window_create(comm, grid, 12 * sizeof *grid, &window) == FERRY_OK);
    CHECK(lend_page(comm, window, (ferry_range_t){5 * sizeof *grid, sizeof *grid}, 1) == FERRY_OK);
    CHECK(grid[0] == 0 && grid[5] == 1 && ferry_window_destroy(window) == FERRY_OK);
}

int main(void)
{
    ferry_comm_t *comm = NULL;
    ferry_stream_t stream;
    void *grid = NULL;
    CHECK(join(&comm) == FERRY_OK);
    cpu = ferry_device_current();
    CHECK(cpu.kind == FERRY_DEVICE_CPU && ferry_device_open(cpu) == FERRY_OK);
    CHECK(ferry_stream_create(cpu, &stream) == FERRY_OK);
    CHECK(ferry_alloc(cpu, FERRY_MEMORY_DEVICE, 12 * sizeof(double), &grid) == FERRY_OK);

    int rank = ferry_rank(comm);
    by_address(comm, rank);
    on_the_thread(comm, rank, 1 - rank);
    beside_another_transfer(comm, rank, 1 - rank, grid, stream);
    in_batches(comm, rank, 1 - rank, grid, stream);
    through_a_window(comm, rank, grid, stream);
    as_a_server(comm, rank, 1 - rank, stream);

    CHECK(ferry_device_close(cpu) == FERRY_OK && ferry_comm_destroy(comm) == FERRY_OK);
    CHECK(ferry_free(grid) == FERRY_OK && ferry_stream_destroy(stream) == FERRY_OK);
    printf("rank %d passed\n", rank);
    return 0;
}
