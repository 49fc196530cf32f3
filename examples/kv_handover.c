/* Ranks 1 and 2 fill pages of a KV cache and hand them to rank 0. A request's pages are scattered
 * differently on the two sides, and cross as one message whose tag is the request's id. One request
 * is cancelled. Rank 2 dies with another, which rank 1 then serves into other pages.
 *
 * It uses a GPU if there is one. mpirun would end the job at the death, so start it by hand:
 *   export FERRY_SIZE=3 FERRY_ROOT=127.0.0.1:5000 FERRY_JOB=kv
 *   for rank in 0 1 2; do FERRY_RANK=$rank kv_handover & done; wait */
#include "check.h"

#include <ferry/device.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>

enum {
    CONSUMER,
    SURVIVOR,
    DOOMED
};

enum {
    PAGES = 256,
    PAGE_WORDS = 4096,
    ORDER_TAG = 0
};

typedef uint64_t page_t[PAGE_WORDS];

/* The consumer sends this to a producer as its order. One without pages means stop. */
typedef struct {
    int64_t id;
    int first, pages; /* its entries in the page tables */
} request_t;

static ferry_comm_t *comm;
static ferry_stream_t stream;
static page_t *cache, *host; /* on the device, and pinned */

/* Stands for a page table, of which each rank has its own. */
static int page_of(const request_t *request, int i)
{
    return (request->first + i) * (37 + 14 * ferry_rank(comm)) % PAGES;
}

/* Stands for the model. */
static void compute_pages(const request_t *request, page_t *pages)
{
    for (int i = 0; i < request->pages; i++)
        for (int word = 0; word < PAGE_WORDS; word++)
            pages[page_of(request, i)][word] = (uint64_t)request->id + i * PAGE_WORDS + word;
}

static ferry_request_t post_pages(ferry_op_kind_t kind, const request_t *request, int peer)
{
    ferry_segment_t segments[PAGES];
    for (int i = 0; i < request->pages; i++)
        segments[i] = (ferry_segment_t){cache[page_of(request, i)], sizeof(page_t)};
    ferry_op_t op = {.struct_size = sizeof op,
                     .kind = kind,
                     .peer = peer,
                     .tag = request->id,
                     .segments = segments,
                     .segment_count = request->pages};
    ferry_request_t transfer;
    check(ferry_post(comm, &op, 1, stream, &transfer));
    return transfer;
}

static void produce(void)
{
    for (int served = 0;; served++) {
        request_t request;
        check(ferry_recv(comm, &request, sizeof request, CONSUMER, ORDER_TAG, ferry_no_stream(),
                         NULL));
        if (request.pages == 0)
            return;
        if (ferry_rank(comm) == DOOMED && served == 1)
            raise(SIGKILL);
        compute_pages(&request, host);
        check(ferry_copy(cache, host, PAGES * sizeof(page_t), stream));
        check(ferry_wait(comm, post_pages(FERRY_OP_SEND, &request, CONSUMER), FERRY_FOREVER, NULL));
    }
}

static void order(const request_t *request, int producer)
{
    check(ferry_send(comm, request, sizeof *request, producer, ORDER_TAG, ferry_no_stream()));
}

static ferry_request_t fetch(const request_t *request, int producer)
{
    ferry_request_t transfer = post_pages(FERRY_OP_RECV, request, producer);
    order(request, producer);
    return transfer;
}

/* The host waits, so a failure ends this transfer alone. Had a stream waited for it, the whole
 * communicator would fail. */
static ferry_status_t finish(const request_t *request, ferry_request_t transfer)
{
    ferry_message_t got;
    ferry_status_t status = ferry_wait(comm, transfer, FERRY_FOREVER, &got);
    printf("request %" PRIx64 ": ", request->id);
    if (status == FERRY_OK)
        printf("%zu pages from rank %d\n", got.bytes / sizeof(page_t), got.peer);
    else if (status == FERRY_ERR_CANCELED)
        puts("cancelled");
    else if (status == FERRY_ERR_PEER)
        puts("its producer died");
    else
        check(status);
    fflush(stdout);
    return status;
}

/* A failed transfer keeps its pages until ferry_comm_destroy: its producer may only seem dead, and
 * write them later. So the request moves to pages that nothing has used. */
static void move_to_spare_pages(request_t *request)
{
    static int next_spare = PAGES / 2;
    require(next_spare + request->pages <= PAGES, "the cache has no spare pages left");
    printf("request %" PRIx64 ": moves from entry %d to %d\n", request->id, request->first,
           next_spare);
    request->first = next_spare;
    next_spare += request->pages;
}

/* Every page counts. Those that were given up are still empty too, as rank 2 died before sending.
 */
static int count_wrong_pages(const request_t *delivered, int count)
{
    static page_t expected[PAGES];
    int wrong = 0;
    for (int i = 0; i < count; i++)
        compute_pages(&delivered[i], expected);
    check(ferry_copy(host, cache, sizeof expected, stream));
    check(ferry_stream_synchronize(stream));
    for (int page = 0; page < PAGES; page++)
        wrong += memcmp(host[page], expected[page], sizeof(page_t)) != 0;
    return wrong;
}

static int consume(void)
{
    request_t requests[] = {{0x7fffffff00000001, 0, 24},
                            {0x6fffffff00000001, 24, 7},
                            {0x5fffffff00000001, 31, 16},
                            {0x4fffffff00000001, 47, 40}};
    const request_t unwanted = {0x3fffffff00000001, 87, 12};

    /* Its pages are reserved, but its client hangs up before a producer has been asked. */
    ferry_request_t withdrawn = post_pages(FERRY_OP_RECV, &unwanted, SURVIVOR);

    for (int i = 0; i < 4; i += 2) {
        request_t *one = &requests[i], *other = &requests[i + 1];
        ferry_request_t from_survivor = fetch(one, SURVIVOR), from_doomed = fetch(other, DOOMED);
        check(finish(one, from_survivor));
        if (finish(other, from_doomed) == FERRY_ERR_PEER) {
            move_to_spare_pages(other);
            check(finish(other, fetch(other, SURVIVOR)));
        }
    }

    check(ferry_cancel(comm, withdrawn));
    require(finish(&unwanted, withdrawn) == FERRY_ERR_CANCELED, "the cancel had no effect");
    order(&(request_t){0}, SURVIVOR);
    return count_wrong_pages(requests, 4);
}

static page_t *new_pages(ferry_device_t device, ferry_memory_kind_t kind)
{
    void *pages;
    check(ferry_alloc(device, kind, PAGES * sizeof(page_t), &pages));
    return pages;
}

int main(void)
{
    ferry_device_t device;
    int local_rank;
    check(ferry_launcher_local_rank(&local_rank));
    check(ferry_device_pick(local_rank, &device));
    check(ferry_device_set_current(device));
    check(ferry_comm_create(NULL, &comm));
    require(ferry_size(comm) == 3, "this example takes three ranks");
    check(ferry_stream_create(device, &stream));
    cache = new_pages(device, FERRY_MEMORY_DEVICE);
    host = new_pages(device, FERRY_MEMORY_PINNED);
    memset(host, 0, PAGES * sizeof(page_t));
    check(ferry_copy(cache, host, PAGES * sizeof(page_t), stream));
    check(ferry_stream_synchronize(stream));

    int wrong = 0;
    if (ferry_rank(comm) == CONSUMER) {
        wrong = consume();
        printf("%d wrong pages on the %s\n", wrong,
               device.kind == FERRY_DEVICE_CUDA ? "GPU" : "CPU");
    } else {
        produce();
    }

    check(ferry_comm_destroy(comm));
    check(ferry_stream_destroy(stream));
    check(ferry_free(host));
    check(ferry_free(cache));
    return wrong != 0;
}
