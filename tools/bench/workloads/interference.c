/* Matrix products on one stream, alone and while another stream waits for a late message. */
#include "workload.h"

#define LATE_SECONDS 0.1
#define COMPUTE_SECONDS 0.08

static void send_late(batch_t *batch)
{
    batch_fill(batch, 0, 0);
    batch_start(batch);
    batch_start(batch);
    sleep_for(LATE_SECONDS);
    batch_send(batch, 0, batch->peer, batch->device->stream);
    batch_stop(batch);
}

static void compute_while_waiting(batch_t *batch)
{
    device_t *device = batch->device;
    ferry_stream_t side = device->side_stream;
    bool by_blas = device->open_blas && device->open_blas(side);
    multiply_fn *multiply = by_blas ? device->multiply_by_blas : device->multiply;
    batch->products = by_blas ? "cublas" : "builtin";
    batch_poison(batch, 0);
    batch_start(batch); /* the peer leaves the GPU alone from here on */
    int products = device_products_in(device, multiply, side, COMPUTE_SECONDS);
    double alone = device_multiply(device, multiply, side, products);

    batch_start(batch);
    batch_recv(batch, 0, batch->peer, device->stream);
    double waiting = device_multiply(device, multiply, side, products);
    batch_stop(batch);

    figures_add(&batch->figures, "alone_ms", alone * 1e3);
    figures_add(&batch->figures, "waiting_ms", waiting * 1e3);
    figures_add(&batch->figures, "slowdown_pct", (waiting / alone - 1) * 100);
    batch_expect(batch, 0, 0, 0);
}

static void run(batch_t *batch)
{
    if (batch->leader)
        compute_while_waiting(batch);
    else
        send_late(batch);
}

const workload_t interference_workload = {
    .name = "interference",
    .summary = "slowdown of matrix products while another stream waits 100 ms",
    .run = run,
    .size = MIB,
    .needs_streams = true};
