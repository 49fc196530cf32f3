/* The calls of ferry/device.h. */
#include "pass.h"

#define REFUSED(call, word) (STATUS(call, FERRY_ERR_INVALID), ERROR_SAYS(word))

TEST(copies_pass_through_every_kind_of_memory, .ranks = {1}, .flags = TEST_NO_COMM)
{
    static const int path[] = {0, 0, 1, 1, 2, 2, 0, 2, 1, 0};
    const size_t bytes = 100001;
    void *memory[COUNT(path)];
    ferry_stream_t stream = {0};
    buffer_t from = buffer_new(MEMORY_HOST, bytes), to = buffer_new(MEMORY_HOST, bytes);
    fill(from, payload(0, 0), NO_STREAM);
    poison(to, NO_STREAM);
    CHECK(ferry_device_count(job.device.kind) >= 1);
    OK(ferry_stream_create(job.device, &stream));
    EQUAL(stream.kind, job.device.kind);
    for (int i = 0; i < COUNT(path); i++) {
        OK(ferry_alloc(job.device, (ferry_memory_kind_t)path[i], bytes, &memory[i]));
        EQUAL((uintptr_t)memory[i] % 256, 0);
        OK(ferry_copy(memory[i], i ? memory[i - 1] : from.data, bytes, stream));
    }
    OK(ferry_copy(to.data, memory[COUNT(path) - 1], bytes, stream));
    OK(ferry_copy(NULL, NULL, 0, stream));
    OK(ferry_stream_synchronize(stream));
    expect(to, bytes, payload(0, 0), NO_STREAM);
    for (int i = 0; i < COUNT(path); i++)
        OK(ferry_free(memory[i]));
    OK(ferry_stream_destroy(stream));
}

static void append_digit(void *number)
{
    static int calls;
    test_sleep_ms(calls % 3 ? 0 : 10);
    *(int *)number = *(int *)number * 10 + 1 + calls++ % 3;
}

TEST(tasks_run_in_order_and_destroy_waits_for_them, .ranks = {1}, .flags = TEST_NO_COMM)
{
    int number = 0;
    ferry_stream_t stream = {0};
    OK(ferry_stream_create(job.device, &stream));
    for (int i = 0; i < 3; i++)
        OK(ferry_stream_call(stream, append_digit, &number));
    OK(ferry_stream_synchronize(stream));
    EQUAL(number, 123);
    for (int i = 0; i < 3; i++)
        OK(ferry_stream_call(stream, append_digit, &number));
    OK(ferry_stream_destroy(stream));
    EQUAL(number, 123123);
}

TEST(ferrys_own_memory_and_streams_carry_messages, .ranks = {2})
{
    void *memory = NULL;
    ferry_stream_t stream = {0};
    buffer_t host = buffer_new(MEMORY_PINNED, 70000);
    fill(host, payload(job.rank, 0), NO_STREAM);
    OK(ferry_alloc(job.device, FERRY_MEMORY_DEVICE, host.bytes, &memory));
    OK(ferry_stream_create(job.device, &stream));
    OK(ferry_copy(memory, host.data, host.bytes, stream));
    if (job.rank == 0)
        OK(ferry_enqueue_send(job.comm, memory, host.bytes, 1, 0, stream));
    else
        OK(ferry_enqueue_recv(job.comm, memory, host.bytes, 0, 0, stream));
    OK(ferry_copy(host.data, memory, host.bytes, stream));
    OK(ferry_stream_destroy(stream));
    OK(ferry_free(memory));
    OK(ferry_flush(job.comm));
    expect(host, host.bytes, payload(0, 0), NO_STREAM);
}

TEST(each_bad_argument_is_refused, .ranks = {1}, .flags = TEST_NO_COMM)
{
    const ferry_device_t bad_devices[] = {{(ferry_device_kind_t)9, 0},
                                          {job.device.kind, -1},
                                          {job.device.kind, ferry_device_count(job.device.kind)}};
    int word = 0;
    void *memory = &word;
    ferry_stream_t stream = {0}, bad_stream = {9, NULL};
    EQUAL(ferry_device_count((ferry_device_kind_t)9), 0);
    for (int i = 0; i < COUNT(bad_devices); i++) {
        REFUSED(ferry_alloc(bad_devices[i], FERRY_MEMORY_DEVICE, 8, &memory), "device");
        REFUSED(ferry_stream_create(bad_devices[i], &stream), "device");
    }
    REFUSED(ferry_alloc(job.device, (ferry_memory_kind_t)9, 8, &memory), "kind");
    REFUSED(ferry_alloc(job.device, FERRY_MEMORY_HOST, 8, NULL), "memory");
    REFUSED(ferry_stream_create(job.device, NULL), "stream");
    REFUSED(ferry_stream_destroy(bad_stream), "stream");
    REFUSED(ferry_stream_synchronize(bad_stream), "stream");
    REFUSED(ferry_stream_call(bad_stream, append_digit, &word), "stream");
    REFUSED(ferry_stream_call(job.stream, NULL, NULL), "task");
    REFUSED(ferry_copy(&word, &word, 1, bad_stream), "stream");
    REFUSED(ferry_copy(NULL, &word, 1, job.stream), "NULL");
    REFUSED(ferry_copy(&word, NULL, 1, job.stream), "NULL");
    REFUSED(ferry_free(&word), "memory");
    CHECK(memory == &word);
    OK(ferry_alloc(job.device, FERRY_MEMORY_DEVICE, 0, &memory));
    CHECK(!memory);
    OK(ferry_free(NULL));
}

TEST(an_impossible_allocation_is_an_error, .ranks = {1}, .flags = TEST_NO_COMM | TEST_UNSANITIZED)
{
    static const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 300, SIZE_MAX / 4};
    for (int turn = 0; turn < 3 * COUNT(sizes); turn++) {
        void *memory = NULL;
        test_note("%zu bytes of kind %d", sizes[turn / 3], turn % 3);
        ferry_status_t status =
            ferry_alloc(job.device, (ferry_memory_kind_t)(turn % 3), sizes[turn / 3], &memory);
        CHECK(status == FERRY_ERR_NOMEM || status == FERRY_ERR_INVALID);
        CHECK(!memory);
    }
}

TEST(with_cuda_switched_off_the_host_still_works, .ranks = {2}, .flags = TEST_FRESH | TEST_CPU,
     .env = "FERRY_CUDA=off")
{
    void *memory = NULL;
    int64_t word = 0;
    ferry_device_t gpu = {FERRY_DEVICE_CUDA, 0};
    EQUAL(ferry_device_count(FERRY_DEVICE_CUDA), 0);
    CHECK(ferry_alloc(gpu, FERRY_MEMORY_DEVICE, 8, &memory) != FERRY_OK);
    ERROR_SAYS("CUDA");
    CHECK(ferry_send(job.comm, &word, 8, job.next, 0, ferry_cuda_stream(NULL)) != FERRY_OK);
    ERROR_SAYS("CUDA");
    pass_some(0, 1);
}
