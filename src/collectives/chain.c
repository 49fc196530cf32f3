/* Large collectives across hosts. The hosts form a chain, along which the data moves in pieces, so
 * that it enters and leaves each host once and not once for each rank.
 *
 * The first ranks of each host are its ends of the *rails*, which share every piece out among
 * them. A rank talks only to its host, and to its rail's ends on the two neighbouring hosts. All
 * ranks count the same steps, and a piece is one host further in each. */
#include "collectives/call.h"
#include "device/reduce_math.h"

#include <limits.h>

enum {
    SMALLEST_SLICE = 256 << 10,
    SHORT_CHAINS_SLICE = 1 << 20, /* where it is soon filled, fewer steps gain more */
    USUAL_SLICE = 4 << 20,        /* unless that makes too many pieces */
    PIECES_PER_HOP = 4,           /* so that filling the chain takes a small part of the time */
    MOST_PIECES = 64              /* the steps of many more would fill a stream's queue */
};

typedef struct {
    size_t start, end;
} range_t;

/* A range as pieces, each with a slice for every rail. */
typedef struct {
    range_t whole;
    size_t slice;
    int rails, pieces;
} cut_t;

typedef struct {
    fy_call_t *call;
    const int *firsts; /* the first rank of each host, and then the number of ranks */
    int hosts, host;
    int first, locals, place; /* this host's ranks, and this rank's place among them */
    int rails;                /* that every host has a rank for */
} chain_t;

static size_t length(range_t range)
{
    return range.end - range.start;
}

static range_t overlap(range_t a, range_t b)
{
    size_t start = FY_MAX(a.start, b.start);
    return (range_t){start, FY_MAX(start, FY_MIN(a.end, b.end))};
}

static size_t divide_up(size_t a, size_t b)
{
    return (a + b - 1) / b;
}

static chain_t chain_of(fy_call_t *call)
{
    const fy_hosts_t *hosts = &call->comm->hosts;
    const int *firsts = hosts->firsts;
    chain_t chain = {call, firsts, hosts->count, hosts->own, firsts[hosts->own], .rails = INT_MAX};
    chain.locals = firsts[chain.host + 1] - chain.first;
    chain.place = call->rank - chain.first;
    for (int host = 0; host < chain.hosts; host++)
        chain.rails = FY_MIN(chain.rails, firsts[host + 1] - firsts[host]);
    return chain;
}

/* This rank's counterpart on the host `distance` further, going round. */
static int along_rail(const chain_t *chain, int distance)
{
    return chain->firsts[(chain->host + chain->hosts + distance) % chain->hosts] + chain->place;
}

static cut_t cut(const chain_t *chain, range_t whole, int hops)
{
    size_t least = FY_MAX(SHORT_CHAINS_SLICE / (size_t)FY_MAX(chain->hosts - 1, 1), SMALLEST_SLICE);
    size_t slices = FY_MAX(length(whole) / least, 1);
    size_t rails = FY_MIN((size_t)chain->rails, slices);
    size_t pieces = FY_MAX((size_t)hops * PIECES_PER_HOP, length(whole) / rails / USUAL_SLICE);
    pieces = FY_MIN(FY_MIN(pieces, MOST_PIECES), slices / rails);
    return (cut_t){whole, fy_align(divide_up(length(whole), rails * pieces)), (int)rails,
                   (int)pieces};
}

/* These two are empty for a piece or a rail that does not exist. */
static range_t piece_of(const cut_t *cut, int piece)
{
    if (piece < 0 || piece >= cut->pieces)
        return (range_t){0};
    size_t bytes = cut->slice * (size_t)cut->rails;
    size_t start = cut->whole.start + (size_t)piece * bytes;
    return overlap((range_t){start, start + bytes}, cut->whole);
}

static range_t slice_of(const cut_t *cut, int piece, int rail)
{
    range_t all = piece_of(cut, piece);
    size_t start = all.start + (size_t)rail * cut->slice;
    return overlap((range_t){start, start + cut->slice}, all);
}

/* Where a part of the message lies: the message's byte `start` is at `data`. */
typedef struct {
    char *data;
    size_t start;
} window_t;

static char *address_in(window_t window, range_t range)
{
    return window.data + (range.start - window.start);
}

static void send_range(const chain_t *chain, window_t from, range_t range, int peer)
{
    if (length(range) && peer != chain->call->rank)
        fy_step_send(chain->call, address_in(from, range), length(range), peer);
}

static void recv_range(const chain_t *chain, window_t to, range_t range, int peer)
{
    if (length(range) && peer != chain->call->rank)
        fy_step_recv(chain->call, address_in(to, range), length(range), peer);
}

/* What the ranks from `first` to before `end` have of a message: the inputs of a broadcast or an
 * all-gather, or the results of a reduction. */
static range_t share_of(const fy_call_t *call, int first, int end)
{
    if (call->collective == FY_ALL_GATHER || call->collective == FY_REDUCE_SCATTER)
        return (range_t){(size_t)first * call->bytes, (size_t)end * call->bytes};
    bool has_all = !call->rooted || (first <= call->root && call->root < end);
    return (range_t){0, has_all && first < end ? call->bytes : 0};
}

/* ---- Broadcast and all-gather: what each host has goes once round the chain ---- */

static void relay_step(const chain_t *chain, const cut_t *cut, int hops, int arriving)
{
    const fy_call_t *call = chain->call;
    window_t all = {call->recv.data, 0};
    range_t piece = piece_of(cut, arriving);
    range_t passing = slice_of(cut, arriving - 1, chain->place);
    for (int rank = chain->first; rank < chain->first + chain->locals; rank++) {
        if (hops) {
            send_range(chain, all, passing, rank);
            recv_range(chain, all, slice_of(cut, arriving - 1, rank - chain->first), rank);
        } else {
            send_range(chain, all, overlap(piece, share_of(call, call->rank, call->rank + 1)),
                       rank);
            recv_range(chain, all, overlap(piece, share_of(call, rank, rank + 1)), rank);
        }
    }
    if (hops)
        recv_range(chain, all, slice_of(cut, arriving, chain->place), along_rail(chain, -1));
    if (hops < chain->hosts - 1)
        send_range(chain, all, passing, along_rail(chain, 1));
}

void fy_chain_relay(fy_call_t *call)
{
    chain_t chain = chain_of(call);
    /* An all-gather keeps every link busy from the start. */
    int filling = call->rooted ? chain.hosts : 1;
    if (call->send.bytes)
        fy_local_copy(call, call->recv.data + (size_t)call->rank * call->bytes, call->send.data,
                      call->bytes);
    for (int step = 0, steps = chain.hosts + 1; step < steps; step++) {
        for (int hops = FY_MAX(step - MOST_PIECES, 0); hops <= step && hops < chain.hosts; hops++) {
            const int *source = &chain.firsts[(chain.host + chain.hosts - hops) % chain.hosts];
            cut_t theirs = cut(&chain, share_of(call, source[0], source[1]), filling);
            steps = FY_MAX(steps, hops + theirs.pieces + 1);
            relay_step(&chain, &theirs, hops, step - hops);
        }
        fy_step_run(call);
    }
}

/* ---- Reductions: each host adds its ranks to the carry of those before, which keeps the order of
 * the ranks. The results come back from the last host, as far as somebody wants them. ---- */

typedef struct {
    chain_t chain;
    cut_t cut;
    bool is_last;
    size_t widening; /* a carry's bytes for each byte of the message */
    range_t wanted;
    char *inputs; /* a slice from each other rank of this host */
    char *carry_in, *carry_out;
    char *results; /* two slices, unless this rank wants everything */
} reduction_t;

static bool allocate(reduction_t *reduction)
{
    const chain_t *chain = &reduction->chain;
    size_t slice = reduction->cut.slice;
    size_t others = (size_t)chain->locals - 1;
    if (chain->place >= reduction->cut.rails)
        return true;
    reduction->inputs = fy_local_scratch(chain->call, others + 2 * reduction->widening + 2, slice);
    if (!reduction->inputs)
        return false;
    reduction->carry_in = reduction->inputs + others * slice;
    reduction->carry_out = reduction->carry_in + reduction->widening * slice;
    if (length(reduction->wanted) < length(reduction->cut.whole))
        reduction->results = reduction->carry_out + reduction->widening * slice;
    return true;
}

static range_t own_slice(const reduction_t *reduction, int piece)
{
    return slice_of(&reduction->cut, piece, reduction->chain.place);
}

static window_t output_of(const reduction_t *reduction)
{
    return (window_t){reduction->chain.call->recv.data, reduction->wanted.start};
}

/* One result arrives while the one before it leaves. */
static window_t result_of(const reduction_t *reduction, int piece)
{
    if (!reduction->results)
        return output_of(reduction);
    return (window_t){reduction->results + (size_t)(piece & 1) * reduction->cut.slice,
                      own_slice(reduction, piece).start};
}

static void plan_inputs(const reduction_t *reduction, int arriving)
{
    const chain_t *chain = &reduction->chain;
    fy_call_t *call = chain->call;
    size_t bytes = length(own_slice(reduction, arriving));
    size_t passing = length(own_slice(reduction, arriving - 1));
    for (int i = 1; i < chain->locals; i++) {
        int place = (chain->place + i) % chain->locals;
        send_range(chain, (window_t){call->send.data, 0},
                   slice_of(&reduction->cut, arriving, place), chain->first + place);
        if (bytes)
            fy_step_recv(call, reduction->inputs + (size_t)(i - 1) * reduction->cut.slice, bytes,
                         chain->first + place);
    }
    if (bytes && chain->host)
        fy_step_recv(call, reduction->carry_in, bytes * reduction->widening, along_rail(chain, -1));
    if (passing && !reduction->is_last)
        fy_step_send(call, reduction->carry_out, passing * reduction->widening,
                     along_rail(chain, 1));
}

static void plan_results(const reduction_t *reduction, int arriving)
{
    const chain_t *chain = &reduction->chain;
    const fy_call_t *call = chain->call;
    int end = chain->first + chain->locals;
    window_t from = result_of(reduction, arriving - 1);
    range_t passing = own_slice(reduction, arriving - 1);
    for (int rank = chain->first; rank < end; rank++) {
        range_t theirs = slice_of(&reduction->cut, arriving - 1, rank - chain->first);
        send_range(chain, from, overlap(passing, share_of(call, rank, rank + 1)), rank);
        recv_range(chain, output_of(reduction), overlap(theirs, reduction->wanted), rank);
    }
    send_range(chain, from, overlap(passing, share_of(call, 0, chain->first)),
               along_rail(chain, -1));
    if (!reduction->is_last)
        recv_range(chain, result_of(reduction, arriving),
                   overlap(own_slice(reduction, arriving), share_of(call, 0, end)),
                   along_rail(chain, 1));
}

static void combine(const reduction_t *reduction, int piece)
{
    const chain_t *chain = &reduction->chain;
    range_t slice = own_slice(reduction, piece);
    if (!length(slice))
        return;
    fy_reduce_desc_t desc = {
        .to = reduction->is_last ? address_in(result_of(reduction, piece), slice)
                                 : reduction->carry_out,
        .own = chain->call->send.data + slice.start,
        .others = reduction->inputs,
        .stride = reduction->cut.slice,
        .rank = chain->place,
        .ranks = chain->locals,
        .carry = {reduction->carry_in, .ranks = chain->first, .goes_on = !reduction->is_last},
    };
    fy_local_reduce(chain->call, desc, length(slice));
}

static void keep_result(const reduction_t *reduction, int piece)
{
    range_t kept = overlap(own_slice(reduction, piece), reduction->wanted);
    if (length(kept))
        fy_local_copy(reduction->chain.call, address_in(output_of(reduction), kept),
                      address_in(result_of(reduction, piece), kept), length(kept));
}

void fy_chain_reduce(fy_call_t *call)
{
    chain_t chain = chain_of(call);
    int last = chain.hosts - 1;
    int back = 2 * last - chain.host; /* the step that brings this host its first result */
    reduction_t reduction = {
        .chain = chain,
        .cut = cut(&chain, (range_t){0, call->send.bytes}, 2 * last),
        .is_last = chain.host == last,
        .widening = fy_carry_size(call->type, call->reduction) / ferry_type_size(call->type),
        .wanted = share_of(call, call->rank, call->rank + 1),
    };
    if (!allocate(&reduction))
        return;
    for (int step = 0; step <= back + reduction.cut.pieces; step++) {
        plan_inputs(&reduction, step - chain.host);
        plan_results(&reduction, step - back);
        fy_step_run(call);
        combine(&reduction, step - chain.host);
        keep_result(&reduction, step - back);
    }
}
