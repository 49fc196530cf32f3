#include "workloads/window.h"

static uint32_t payload_of(bool from_leader, size_t source)
{
    return (uint32_t)(2 * source + from_leader);
}

static size_t source_of(const window_t *window, size_t message, int round)
{
    return (message + (size_t)round) % window->messages;
}

void window_prepare(window_t *window, batch_t *batch, size_t messages, bool both_ways)
{
    window->messages = messages;
    window->sends = both_ways || batch->leader;
    window->receives = both_ways || !batch->leader;
    window->destinations = both_ways ? messages : 0;
    for (size_t i = 0; i < messages; i++) {
        if (window->sends)
            batch_fill(batch, i, payload_of(batch->leader, i));
        if (window->receives)
            batch_poison(batch, window->destinations + i);
    }
}

group_t window_round(window_t *window, const batch_t *batch, int round, ferry_stream_t stream)
{
    size_t count = 0, stride = slot_stride(batch->bytes), source = source_of(window, 0, round);
    char *base = batch_slot(batch, 0);
    for (size_t i = 0; window->receives && i < window->messages; i++)
        window->transfers[count++] = (transfer_t){
            false, batch->peer, base + (window->destinations + i) * stride, batch->bytes};
    for (size_t i = 0; window->sends && i < window->messages; i++) {
        window->transfers[count++] =
            (transfer_t){true, batch->peer, base + source * stride, batch->bytes};
        source = source + 1 < window->messages ? source + 1 : 0;
    }
    return (group_t){window->transfers, count, stream};
}

void window_expect(const window_t *window, batch_t *batch, int steps)
{
    for (size_t i = 0; window->receives && i < window->messages; i++) {
        size_t source = source_of(window, i, batch->rounds - 1);
        batch_expect(batch, window->destinations + i, payload_of(!batch->leader, source),
                     source == 0 ? steps : 0);
    }
}
