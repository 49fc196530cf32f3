/* Long messages one way on a host, by who copies and with how many blocks. A link between GPUs may
 * carry writes better than reads, and may need more or fewer blocks than FERRY_COPY_BLOCKS.
 *
 * The side whose stream waits makes the copy. The other only posts, and waits once the clock has
 * stopped. */
#include "environment.h"
#include "job.h"
#include "workload.h"

#include <string.h>

enum {
    MESSAGES = 8
};

static const char *case_name(size_t index)
{
    static const char *const names[] = {"pull/16", "pull/32", "pull/64",  "pull/128", "push/16",
                                        "push/32", "push/64", "push/128", NULL};
    return names[index];
}

static ferry_comm_t *comm_for(const char *name)
{
    int mark = environment_mark();
    environment_override("FERRY_COPY_BLOCKS", strchr(name, '/') + 1);
    ferry_comm_t *comm = job_new_comm();
    environment_restore(mark);
    return comm;
}

static void post_all(const batch_t *batch, ferry_comm_t *comm, bool copies)
{
    ferry_stream_t stream = batch->device->stream;
    for (size_t i = 0; job.rank <= 1 && i < MESSAGES; i++) {
        void *data = batch_slot(batch, i);
        if (job.rank == 0)
            must(copies ? ferry_enqueue_send(comm, data, batch->bytes, 1, 0, stream)
                        : ferry_isend(comm, data, batch->bytes, 1, 0, stream, NULL));
        else
            must(copies ? ferry_enqueue_recv(comm, data, batch->bytes, 0, 0, stream)
                        : ferry_irecv(comm, data, batch->bytes, 0, 0, stream, NULL));
    }
}

static void pass(batch_t *batch, ferry_comm_t *comm, bool copies)
{
    for (size_t i = 0; i < MESSAGES; i++) {
        if (job.rank == 0)
            batch_fill(batch, i, (uint32_t)i);
        else
            batch_poison(batch, i);
    }
    if (!copies)
        post_all(batch, comm, false);

    batch_start(batch);
    if (copies)
        post_all(batch, comm, true);
    batch->device->busy = true;
    double seconds = batch_stop(batch);

    must(ferry_flush(comm));
    batch->seconds = job_max(copies ? seconds : 0);
    for (size_t i = 0; job.rank == 1 && i < MESSAGES; i++)
        batch_expect(batch, i, (uint32_t)i, 0);
}

static void run(batch_t *batch)
{
    const char *name = case_name(batch->case_index);
    bool copies = job.rank == (strncmp(name, "push", 4) ? 1 : 0);
    ferry_comm_t *comm = comm_for(name);
    pass(batch, comm, copies); /* maps the buffers */
    pass(batch, comm, copies);
    figures_add(&batch->figures, "gb_per_s",
                MESSAGES * (double)batch->bytes / batch->seconds / 1e9);
    job_barrier();
    must(ferry_comm_destroy(comm));
    job_barrier();
}

static size_t slots(size_t bytes)
{
    (void)bytes;
    return MESSAGES;
}

const workload_t copiers_workload = {.name = "copiers",
                                     .summary =
                                         "speed from rank 0 to 1, by who copies and how wide",
                                     .run = run,
                                     .case_name = case_name,
                                     .slots = slots,
                                     .size = 256 * MIB,
                                     .everyone = true,
                                     .needs_streams = true,
                                     .ferry_only = true,
                                     .once = true};
