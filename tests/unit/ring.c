/* One thread writes records of every awkward length through many laps, and another reads them. */
#include "comm/transport/ring.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RECORDS 20000
#define LONGEST (FY_RING_BYTES / 4)
#define SALT UINT64_C(0x9e3779b97f4a7c15)

static fy_ring_t ring;
static unsigned char source[LONGEST + 256];

static void require(bool condition, const char *what, size_t record)
{
    if (!condition) {
        printf("record %zu: %s\n", record, what);
        exit(EXIT_FAILURE);
    }
}

static size_t header_bytes_of(size_t record)
{
    return record % 3 ? 24 : 40;
}

static size_t bytes_of(size_t record)
{
    return record % 97 == 0 ? LONGEST - record % 131 : record % 200;
}

static void *write_all(void *unused)
{
    fy_ring_end_t writer = {.ring = &ring, .salt = SALT};
    for (size_t i = 0; i < RECORDS; i++) {
        while (!fy_ring_write(&writer, source + i % 7, header_bytes_of(i), source + i % 256,
                              bytes_of(i)))
            sched_yield();
    }
    return unused;
}

static void a_full_ring_refuses_until_it_is_read(void)
{
    fy_ring_end_t writer = {.ring = &ring, .salt = SALT + 2};
    fy_ring_end_t reader = writer;
    fy_arrival_t arrival;
    size_t written = 0;
    require(!fy_ring_peek(&reader, &arrival), "an empty ring has a record", 0);
    while (written <= FY_RING_BYTES && fy_ring_write(&writer, source, 24, NULL, 0))
        written++;
    require(written == FY_RING_BYTES / FY_RING_LINE, "the ring is full too early or late", written);
    require(fy_ring_peek(&reader, &arrival), "a full ring has no record", 0);
    fy_ring_pop(&reader, &arrival);
    require(fy_ring_write(&writer, source, 24, NULL, 0), "reading made no room", written);
    memset(&ring, 0, sizeof ring);
}

int main(void)
{
    for (size_t i = 0; i < sizeof source; i++)
        source[i] = (unsigned char)(i * 131 + i / 251);
    a_full_ring_refuses_until_it_is_read();

    pthread_t thread;
    fy_ring_end_t reader = {.ring = &ring, .salt = SALT};
    fy_arrival_t arrival;
    require(!pthread_create(&thread, NULL, write_all, NULL), "no thread", 0);
    for (size_t i = 0; i < RECORDS; i++) {
        while (!fy_ring_peek(&reader, &arrival))
            sched_yield();
        require(arrival.header_bytes == header_bytes_of(i) && arrival.bytes == bytes_of(i),
                "wrong lengths", i);
        require(!memcmp(arrival.header, source + i % 7, arrival.header_bytes) &&
                    !memcmp(arrival.data, source + i % 256, arrival.bytes),
                "wrong bytes", i);
        fy_ring_pop(&reader, &arrival);
    }
    pthread_join(thread, NULL);
    require(!fy_ring_peek(&reader, &arrival), "an old record passed for a new one", RECORDS);
    printf("2 passed, 0 failed\n");
    return EXIT_SUCCESS;
}
