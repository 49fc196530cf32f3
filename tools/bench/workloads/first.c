/* The first round trip between ranks 0 and 1, on a new communicator and new buffers, beside the
 * second. The first pays for the connection, the pools and the mapping of the peer's memory,
 * unless ferry_register has done that. */
#include "job.h"
#include "workload.h"

static double round_trip(batch_t *batch, ferry_comm_t *comm, uint32_t payload)
{
    ferry_stream_t none = ferry_no_stream();
    void *out = batch_slot(batch, 0), *in = batch_slot(batch, 1);
    if (job.rank == 0)
        batch_fill(batch, 0, payload);
    batch_poison(batch, 1);

    batch_start(batch);
    if (job.rank == 0) {
        must(ferry_send(comm, out, batch->bytes, 1, 0, none));
        must(ferry_recv(comm, in, batch->bytes, 1, 0, none, NULL));
    } else if (job.rank == 1) {
        must(ferry_recv(comm, in, batch->bytes, 0, 0, none, NULL));
        must(ferry_send(comm, in, batch->bytes, 0, 0, none));
    }
    double seconds = batch_stop(batch);

    if (job.rank <= 1)
        batch_expect(batch, 1, payload, 0);
    return seconds;
}

static void measure_first(batch_t *batch, bool registered)
{
    arena_t *usual = batch->channel.arena;
    arena_t fresh = {.memory = usual->memory, .bytes = 2 * slot_stride(batch->bytes)};
    fresh.base = fresh.memory->allocate(fresh.bytes);
    batch->channel.arena = &fresh;
    ferry_comm_t *comm = job_new_comm();

    int peer = job.rank <= 1 ? 1 - job.rank : FERRY_NO_PEER;
    for (size_t slot = 0; registered && slot < 2; slot++)
        must(ferry_register(comm, batch_slot(batch, slot), batch->bytes, &peer, 1));
    figures_add(&batch->figures, registered ? "registered_us" : "first_us",
                round_trip(batch, comm, 0) * 1e6 / 2);
    if (!registered)
        figures_add(&batch->figures, "second_us", round_trip(batch, comm, 1) * 1e6 / 2);

    job_barrier();
    must(ferry_comm_destroy(comm));
    job_barrier();
    batch->channel.arena = usual;
    fresh.memory->free(fresh.base, fresh.bytes);
}

static void run(batch_t *batch)
{
    measure_first(batch, false);
    measure_first(batch, true);
}

const workload_t first_workload = {.name = "first",
                                   .summary = "time per hop of the first and the second round trip",
                                   .run = run,
                                   .size = MIB,
                                   .everyone = true,
                                   .ferry_only = true};
