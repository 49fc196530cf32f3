/* Random programs against a model of the matching rules.
 *
 * Every rank can compute what every other sends in a round. Timing decides which sender a wildcard
 * gets and whether a cancel is in time, but given those, one rule fixes the rest: in posting order,
 * each receive gets that sender's oldest message that fits and that no earlier receive took. */
#include "modes.h"

#include <pthread.h>

#define MAX_RANKS 4
#define SENDS 12
#define MAX_GUESSES 16
#define MAX_RECEIVES (MAX_GUESSES + MAX_RANKS * SENDS)
#define TAGS 4
#define MAX_BYTES 70000

typedef struct {
    int to;
    int64_t tag;
    size_t bytes;
    uint64_t seed;
    bool taken;
} message_t;

typedef struct {
    int peer;
    int64_t tag;
    buffer_t buffer;
    ferry_request_t request;
    bool must_match, ended;
    ferry_message_t got;
    uint64_t seed; /* Of the message that it must get, where that is known at the post. */
} receive_t;

/* One thread's game, on a communicator of its own. */
typedef struct {
    int index, rounds, round;
    bool threaded;
    ferry_comm_t *comm;
    ferry_stream_t stream;
    buffer_t device, host;
    pthread_t thread;

    uint64_t random;
    int mix;       /* 0: host memory, 1: device memory, 2: both */
    int held_back; /* the last so many sends go out in one batch with the last receives */
    bool batches;
    message_t messages[MAX_RANKS][SENDS];
    receive_t receives[MAX_RECEIVES];
    ferry_request_t requests[SENDS + MAX_RECEIVES];
    int receive_count, request_count, buffers_used;
} game_t;

static int below(uint64_t *random, int bound)
{
    return (int)(test_random(random) % (uint64_t)bound);
}

static size_t random_size(uint64_t *random)
{
    static const int bounds[] = {1, 16, 16, 300, 8100, 8100, 16000, MAX_BYTES};
    return (size_t)below(random, bounds[below(random, COUNT(bounds))]);
}

static void deal(game_t *game)
{
    uint64_t shared = payload(game->index, game->round) + job.seed;
    game->mix = below(&shared, 3);
    for (int from = 0; from < job.size; from++) {
        for (int i = 0; i < SENDS; i++) {
            message_t *message = &game->messages[from][i];
            message->to = below(&shared, job.size);
            message->tag = below(&shared, TAGS);
            message->bytes = random_size(&shared);
            message->seed = test_random(&shared);
            message->taken = false;
        }
    }
    game->random = shared + (uint64_t)job.rank;
    game->batches = below(&game->random, 3) == 0;
    game->held_back = game->batches ? below(&game->random, SENDS / 2) : 0;
    game->receive_count = game->request_count = game->buffers_used = 0;
}

static buffer_t next_buffer(game_t *game, size_t bytes, ferry_stream_t *stream)
{
    bool device = game->mix == 2 ? below(&game->random, 2) : game->mix;
    buffer_t buffer = buffer_at(device ? game->device : game->host, game->buffers_used++);
    *stream = below(&game->random, device ? 8 : 2) ? game->stream : NO_STREAM;
    return buffer_view(buffer, (size_t)below(&game->random, 9), bytes);
}

static void play_send(game_t *game, const message_t *message)
{
    ferry_stream_t stream;
    buffer_t buffer = next_buffer(game, message->bytes, &stream);
    ferry_request_t *request = &game->requests[game->request_count++];
    fill(buffer, message->seed, stream);
    OK(ferry_isend(game->comm, buffer.data, buffer.bytes, message->to, message->tag, stream,
                   request));
}

static receive_t *play_receive(game_t *game, int peer, int64_t tag, size_t capacity)
{
    ferry_stream_t stream;
    receive_t *receive = &game->receives[game->receive_count++];
    *receive = (receive_t){.peer = peer, .tag = tag};
    receive->buffer = next_buffer(game, capacity, &stream);
    poison(receive->buffer, stream);
    receive->must_match = ferry_probe(game->comm, peer, tag, 0, NULL) == FERRY_OK;
    OK(ferry_irecv(game->comm, receive->buffer.data, capacity, peer, tag, stream,
                   &receive->request));
    return receive;
}

static void play_guess(game_t *game)
{
    int peer = below(&game->random, job.size + 1) - 1;
    int64_t tag = below(&game->random, TAGS + 1) - 1;
    play_receive(game, peer, tag, below(&game->random, 4) ? MAX_BYTES : random_size(&game->random));
}

static void poll_or_cancel(game_t *game, receive_t *receive, bool cancel)
{
    if (receive->ended)
        return;
    if (cancel)
        OK(ferry_cancel(game->comm, receive->request));
    receive->ended = ferry_wait(game->comm, receive->request, cancel ? job.patience_ms : 0,
                                &receive->got) != FERRY_PENDING;
    CHECK(receive->ended || !cancel);
}

static void play_at_random(game_t *game)
{
    for (int sent = 0; sent < SENDS - game->held_back;) {
        int move = below(&game->random, 20);
        if (move < 7)
            play_send(game, &game->messages[job.rank][sent++]);
        else if (move < 14 && game->receive_count < MAX_GUESSES)
            play_guess(game);
        else if (move < 19 && game->receive_count > 0)
            poll_or_cancel(game, &game->receives[below(&game->random, game->receive_count)],
                           move >= 17);
        else if (below(&game->random, 8) == 0)
            test_sleep_us(below(&game->random, 200));
    }
    for (int i = game->receive_count - 1; i >= 0; i--)
        poll_or_cancel(game, &game->receives[i], true);
}

static const message_t *take_oldest(game_t *game, int from, int64_t tag)
{
    for (int i = 0; i < SENDS; i++) {
        message_t *message = &game->messages[from][i];
        if (message->to == job.rank && !message->taken &&
            (tag == FERRY_ANY_TAG || tag == message->tag)) {
            message->taken = true;
            return message;
        }
    }
    FAIL("a receive got a message that rank %d has not sent", from);
}

/* Threads cannot settle, but they run on the CPU device, where the host can look for itself. */
static ferry_stream_t checking_stream(const game_t *game)
{
    return game->threaded ? NO_STREAM : game->stream;
}

static void judge(game_t *game, const receive_t *receive)
{
    const ferry_message_t *got = &receive->got;
    if (got->status == FERRY_ERR_CANCELED) {
        CHECK(!receive->must_match);
        expect(receive->buffer, 0, 0, checking_stream(game));
        return;
    }
    CHECK(got->peer >= 0 && got->peer < job.size);
    CHECK(receive->peer == FERRY_ANY_PEER || receive->peer == got->peer);
    const message_t *message = take_oldest(game, got->peer, receive->tag);
    bool fits = message->bytes <= receive->buffer.bytes;
    STATUS(got->status, fits ? FERRY_OK : FERRY_ERR_SIZE);
    EQUAL(got->tag, message->tag);
    EQUAL(got->bytes, message->bytes);
    if (fits)
        expect(receive->buffer, message->bytes, message->seed, checking_stream(game));
    else
        expect_guards(receive->buffer, checking_stream(game));
}

static void wait_in_any_order(game_t *game)
{
    for (size_t index = 0, count = (size_t)game->request_count;;) {
        OK(ferry_wait_any(game->comm, game->requests, count, job.patience_ms, &index, NULL));
        if (index == count)
            return;
        game->requests[index] = (ferry_request_t){0};
    }
}

static bool stream_is_safe(const game_t *game)
{
    return !test_one_queue() || (game->mix < 2 && !game->threaded);
}

/* Returns whether it was the stream that waited, in which case the handles are still live. */
static bool wait_somehow(game_t *game)
{
    size_t count = (size_t)game->request_count;
    int way = below(&game->random, stream_is_safe(game) ? 5 : 3);
    if (way == 0) {
        OK(ferry_wait_all(game->comm, game->requests, count, job.patience_ms, NULL));
    } else if (way == 1) {
        wait_in_any_order(game);
    } else if (way == 2) {
        for (size_t i = 0; i < count; i++)
            OK(ferry_detach(game->comm, game->requests[i]));
        OK(ferry_flush(game->comm));
    } else {
        OK(ferry_enqueue_wait(game->comm, game->requests, count, game->stream));
    }
    return way > 2;
}

static ferry_op_t plan_receive(game_t *game, int peer, int64_t tag, const message_t *message)
{
    ferry_stream_t stream;
    receive_t *receive = &game->receives[game->receive_count++];
    *receive =
        (receive_t){.buffer = next_buffer(game, message->bytes, &stream), .seed = message->seed};
    poison(receive->buffer, stream);
    return op_for(FERRY_OP_RECV, receive->buffer, peer, tag);
}

/* Adds the sends that were held back to `count` receives. */
static void play_batch(game_t *game, ferry_op_t *ops, size_t count)
{
    for (int i = SENDS - game->held_back; i < SENDS; i++) {
        const message_t *message = &game->messages[job.rank][i];
        ferry_stream_t stream;
        buffer_t buffer = next_buffer(game, message->bytes, &stream);
        fill(buffer, message->seed, stream);
        ops[count++] = op_for(FERRY_OP_SEND, buffer, message->to, message->tag);
    }
    bool on_stream = stream_is_safe(game) && below(&game->random, 4);
    if (!on_stream)
        stream_sync(game->stream);
    OK(ferry_enqueue_batch(game->comm, ops, count, on_stream ? game->stream : NO_STREAM));
}

static void collect_the_rest(game_t *game)
{
    ferry_op_t ops[SENDS + MAX_RANKS * SENDS];
    int first = game->receive_count;
    for (int turn = 0; turn < job.size * SENDS; turn++) {
        int from = turn % job.size;
        const message_t *message = &game->messages[from][turn / job.size];
        if (message->to != job.rank || message->taken)
            continue;
        int64_t tag = below(&game->random, 2) ? message->tag : FERRY_ANY_TAG;
        if (game->batches) {
            int at = game->receive_count - first;
            ops[at] = plan_receive(game, from, tag, message);
            continue;
        }
        receive_t *receive = play_receive(game, from, tag, message->bytes);
        receive->seed = message->seed;
        game->requests[game->request_count++] = receive->request;
    }
    if (game->batches)
        play_batch(game, ops, (size_t)(game->receive_count - first));
    bool on_stream = wait_somehow(game);
    if (game->threaded)
        stream_sync(game->stream);
    for (int i = first; i < game->receive_count; i++) {
        const receive_t *receive = &game->receives[i];
        expect(receive->buffer, receive->buffer.bytes, receive->seed, checking_stream(game));
    }
    if (!game->threaded)
        settle();
    if (on_stream)
        OK(ferry_wait_all(game->comm, game->requests, (size_t)game->request_count, job.patience_ms,
                          NULL));
}

static void *play(void *argument)
{
    game_t *game = argument;
    for (game->round = 0; game->round < game->rounds; game->round++) {
        deal(game);
        test_note("--seed=%llu, thread %d, round %d, memory mix %d", (unsigned long long)job.seed,
                  game->index, game->round, game->mix);
        play_at_random(game);

        /* A canceled receive may end before the stream has poisoned its buffer. */
        stream_sync(game->stream);
        for (int i = 0; i < game->receive_count; i++)
            judge(game, &game->receives[i]);
        collect_the_rest(game);
        STATUS(ferry_probe(game->comm, FERRY_ANY_PEER, FERRY_ANY_TAG, 0, NULL), FERRY_PENDING);
        test_signal(game->index);
        test_await(game->index, (game->round + 1) * job.size);
    }
    return NULL;
}

/* A round has at least a send and a receive for each message. */
static void play_games(int count)
{
    static game_t games[3];
    int operations = job.full ? 1000000 : job.cuda ? 600 : 10000;
    for (int i = 0; i < count; i++) {
        games[i] = (game_t){.index = i,
                            .rounds = operations / (2 * SENDS * job.size * count) + 1,
                            .threaded = count > 1,
                            .stream = stream_new(),
                            .device = buffer_array(MEMORY_DEVICE, MAX_BYTES, SENDS + MAX_RECEIVES),
                            .host = buffer_array(MEMORY_HOST, MAX_BYTES, SENDS + MAX_RECEIVES)};
        OK(ferry_comm_split(job.comm, 0, 0, &games[i].comm));
    }
    for (int i = 1; i < count; i++)
        EQUAL(pthread_create(&games[i].thread, NULL, play, &games[i]), 0);
    play(&games[0]);
    for (int i = 1; i < count; i++)
        EQUAL(pthread_join(games[i].thread, NULL), 0);
    for (int i = 0; i < count; i++)
        OK(ferry_comm_destroy(games[i].comm));
}

TEST(random_programs_match_as_the_model_says, .ranks = {3}, .flags = TEST_SCALES, .seconds = 30)
{
    play_games(1);
}

TEST(so_they_do_on_three_threads, .ranks = {2}, .flags = TEST_SCALES | TEST_CPU, .seconds = 30)
{
    play_games(3);
}
