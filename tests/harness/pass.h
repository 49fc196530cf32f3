/* Transfers in every call form, and whole checked messages from one rank to another. */
#ifndef HARNESS_PASS_H
#define HARNESS_PASS_H

#include "buffers.h"

typedef enum {
    FORM_WAIT,         /* ferry_isend, ferry_wait */
    FORM_BLOCKING,     /* ferry_send */
    FORM_NO_STREAM,    /* synchronise the stream, then ferry_send without it */
    FORM_POLL,         /* ferry_isend, ferry_test */
    FORM_FLUSH,        /* ferry_isend without a handle, ferry_flush */
    FORM_DETACH,       /* ferry_isend, ferry_detach, ferry_flush */
    FORM_ENQUEUE,      /* ferry_enqueue_send. From here on it is the stream that waits. */
    FORM_STREAM_WAIT,  /* ferry_isend, ferry_enqueue_wait */
    FORM_STREAM_FLUSH, /* ferry_isend without a handle, ferry_enqueue_flush */
    FORMS
} form_t;

extern const char *const form_names[FORMS + 1];

bool waits_on_stream(form_t form);

/* Whether one call both posts and waits, so that transfer_post has nothing to do. */
bool is_one_call(form_t form);

/* Fill in the first six fields. Each step does nothing once `status` is an error. */
typedef struct {
    bool sending;
    form_t form;
    buffer_t buffer;
    int peer;
    int64_t tag;
    ferry_stream_t stream;
    ferry_comm_t *comm; /* NULL stands for job.comm. */

    ferry_request_t request;
    ferry_status_t status;
    char error[1024];
    bool described; /* Whether the form gives a ferry_message_t. */
    ferry_message_t got;
} transfer_t;

transfer_t sending(form_t form, buffer_t buffer, int peer, int64_t tag);
transfer_t receiving(form_t form, buffer_t buffer, int peer, int64_t tag);

void transfer_post(transfer_t *transfer);

/* Afterwards, new work on the transfer's stream runs after the transfer. */
void transfer_wait(transfer_t *transfer);

/* Lets the stream finish first, so that a stream wait gets no help from the host. */
ferry_status_t transfer_end(transfer_t *transfer);

/* All three steps. */
ferry_status_t transfer_run(transfer_t *transfer);

/* Posts on job.stream. */
ferry_request_t post_send(buffer_t buffer, int peer, int64_t tag);
ferry_request_t post_recv(buffer_t buffer, int peer, int64_t tag);
ferry_message_t wait_ok(ferry_request_t request);
void wait_all_ok(const ferry_request_t *requests, int count);

/* Blocks until the message is there, unmatched. */
ferry_message_t await_message(int peer, int64_t tag);

/* Eight bytes of host memory with no stream. */
void send_number(ferry_comm_t *comm, int64_t number, int peer, int64_t tag);
int64_t recv_number(ferry_comm_t *comm, int peer, int64_t tag);

/* The route that the settings call for, between two processes of this host. */
ferry_route_t expected_route(memory_t from, memory_t to);

/* `form`, unless the guarantees let it hang: with one queue, a stream wait can hold the copy that
 * a transfer between host and device memory needs. Then it is a host wait. */
form_t form_that_must_finish(form_t form, memory_t from, memory_t to);

/* One message from rank `from` to rank `to`. Every rank makes the call. */
typedef struct {
    int from, to;
    size_t bytes;
    memory_t from_memory, to_memory;
    form_t send_form, recv_form;
    size_t from_shift, to_shift;
    bool receive_first;
    bool any_route;
} pass_t;

void pass(pass_t spec);

/* Allocates the buffer that pass uses for `kind`, to spare it growing step by step. */
buffer_t pass_buffer(memory_t kind, size_t bytes);

/* Small and large messages in device and host memory, each way between two ranks. */
void pass_some(int a, int b);

#ifndef HARNESS_SOURCE
#define transfer_post(...) (HERE, transfer_post(__VA_ARGS__))
#define transfer_wait(...) (HERE, transfer_wait(__VA_ARGS__))
#define post_send(...) (HERE, post_send(__VA_ARGS__))
#define post_recv(...) (HERE, post_recv(__VA_ARGS__))
#define wait_ok(...) (HERE, wait_ok(__VA_ARGS__))
#define wait_all_ok(...) (HERE, wait_all_ok(__VA_ARGS__))
#define await_message(...) (HERE, await_message(__VA_ARGS__))
#define send_number(...) (HERE, send_number(__VA_ARGS__))
#define pass(...) (HERE, pass(__VA_ARGS__))
#define pass_some(...) (HERE, pass_some(__VA_ARGS__))
#endif

#endif
