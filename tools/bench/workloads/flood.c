/* Every other rank floods rank 0 with blocking sends while it sleeps, and then it takes them all.
 * The figures are the growth of its resident memory, which FERRY_UNEXPECTED_LIMIT is to bound. */
#include "job.h"
#include "options.h"
#include "workload.h"

#include <malloc.h>
#include <math.h>
#include <stdlib.h>

#define DEFAULT_COUNT 1000000
#define SLEEP_SECONDS 2.0

enum {
    WORDS = KIB / sizeof(uint64_t),
    MESSAGES_PER_LOOK = 4096
};

static uint64_t word_of(int sender, size_t message, size_t index)
{
    return ((uint64_t)sender << 48) + message * WORDS + index;
}

static void send_all(size_t count)
{
    uint64_t words[WORDS];
    for (size_t message = 0; message < count; message++) {
        for (size_t i = 0; i < WORDS; i++)
            words[i] = word_of(job.rank, message, i);
        must(ferry_send(job.comm, words, sizeof words, 0, 0, ferry_no_stream()));
    }
}

/* Returns the most resident memory seen. */
static double receive_all(batch_t *batch, size_t total)
{
    size_t *received = allocate((size_t)job.size, sizeof *received);
    double peak = 0;
    for (size_t n = 0; n < total; n++) {
        uint64_t words[WORDS];
        ferry_message_t got;
        if (n % MESSAGES_PER_LOOK == 0)
            peak = fmax(peak, resident_bytes());
        must(ferry_recv(job.comm, words, sizeof words, FERRY_ANY_PEER, 0, ferry_no_stream(), &got));
        size_t message = received[got.peer]++;
        for (size_t i = 0; i < WORDS; i++)
            batch->wrong |= words[i] != word_of(got.peer, message, i);
    }
    free(received);
    return peak;
}

static void run(batch_t *batch)
{
    size_t count = options.count ? options.count : DEFAULT_COUNT;
    size_t total = count * (size_t)(job.size - 1);
    malloc_trim(0);
    double before = resident_bytes();
    batch_start(batch);
    if (!batch->leader) {
        send_all(count);
        return;
    }
    sleep_for(SLEEP_SECONDS);
    double held = resident_bytes(), start = now();
    double peak = receive_all(batch, total);
    figures_add(&batch->figures, "count", (double)total);
    figures_add(&batch->figures, "held_mib", (held - before) / (double)MIB);
    figures_add(&batch->figures, "peak_mib", (fmax(peak, held) - before) / (double)MIB);
    figures_add(&batch->figures, "drain_us", (now() - start) * 1e6 / (double)total);
}

const workload_t flood_workload = {.name = "flood",
                                   .summary = "memory of a sleeping rank that all others flood",
                                   .run = run,
                                   .size = KIB,
                                   .everyone = true,
                                   .ferry_only = true,
                                   .host_only = true,
                                   .once = true};
