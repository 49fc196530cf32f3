/* The three kernels of a mixture-of-experts layer, with one expert on each rank. Each token goes to
 * two experts that its own numbers choose, so no host knows how many cross, or waits to learn it.
 */
#ifndef EXAMPLES_MOE_LAYER_H
#define EXAMPLES_MOE_LAYER_H

#include "../kernel.h"

enum {
    TOKENS = 96, /* of each rank */
    HIDDEN = 256,
    CHOICES = 2
};

/* Whole numbers, so that the result can be checked to the bit. */
typedef struct {
    uint32_t numbers[HIDDEN];
} token_t;

typedef struct {
    uint32_t count, padding[3];
    token_t tokens[TOKENS];
} parcel_t;

/* What a rank has for each rank, itself included. The peer may write the first two. */
typedef struct {
    parcel_t work, results;
    parcel_t outgoing;
    ferry_view_t work_in, results_in, work_out, results_out;
    int places[TOKENS]; /* of this rank's tokens in the parcels, or -1 */
} lane_t;

typedef struct {
    lane_t *lanes;
    token_t *tokens;
    int rank, ranks, number;
    uint32_t *most; /* in pinned memory: for each rank, the most tokens that it has sent here */
    int *failed;    /* likewise */
} layer_t;

typedef enum {
    DISPATCH, /* a block for each rank */
    EXPERT,   /* likewise */
    COMBINE   /* a block for each token */
} phase_t;

/* Low ranks are chosen more often. With one rank both choices are the same. */
BLOCK_CODE int expert_for(const token_t *token, int choice, int ranks)
{
    uint32_t draw = token->numbers[0] * 2654435761U >> 24;
    return (int)((draw * draw * (uint32_t)ranks >> 16) + (uint32_t)choice) % ranks;
}

BLOCK_CODE uint32_t expert_output(int expert, uint32_t input)
{
    return input * (2 * (uint32_t)expert + 3) + (input >> 7);
}

BLOCK_CODE bool send_parcel(const ferry_view_t *view, const parcel_t *parcel, uint32_t count)
{
    return ferry_view_put(view, FERRY_SCOPE_BLOCK, 0, parcel,
                          offsetof(parcel_t, tokens) + count * sizeof(token_t), 1);
}

BLOCK_CODE bool dispatch(const layer_t *layer, int expert)
{
    lane_t *lane = &layer->lanes[expert];
    if (THREAD == 0) {
        int count = 0;
        for (int token = 0; token < TOKENS; token++) {
            bool goes = false;
            for (int choice = 0; choice < CHOICES; choice++)
                goes |= expert_for(&layer->tokens[token], choice, layer->ranks) == expert;
            lane->places[token] = goes ? count++ : -1;
        }
        lane->outgoing.count = (uint32_t)count;
    }
    SYNC_BLOCK();
    for (int token = 0; token < TOKENS; token++)
        for (int i = THREAD; lane->places[token] >= 0 && i < HIDDEN; i += THREADS)
            lane->outgoing.tokens[lane->places[token]].numbers[i] = layer->tokens[token].numbers[i];
    return send_parcel(&lane->work_out, &lane->outgoing, lane->outgoing.count);
}

/* The sender's next parcel comes only after it has the results of this one. */
BLOCK_CODE bool run_expert(const layer_t *layer, int sender)
{
    lane_t *lane = &layer->lanes[sender];
    if (!ferry_view_wait(&lane->work_in, FERRY_SCOPE_BLOCK, (uint64_t)layer->number + 1))
        return false;
    uint32_t count = lane->work.count;
    for (uint32_t token = 0; token < count; token++)
        for (int i = THREAD; i < HIDDEN; i += THREADS)
            lane->outgoing.tokens[token].numbers[i] =
                expert_output(layer->rank, lane->work.tokens[token].numbers[i]);
    if (THREAD == 0 && count > layer->most[sender])
        layer->most[sender] = count;
    return send_parcel(&lane->results_out, &lane->outgoing, count);
}

/* It waits for the experts that got no token too, which may still be reading their parcels. */
BLOCK_CODE bool combine(const layer_t *layer, int token)
{
    for (const lane_t *lane = layer->lanes; lane < layer->lanes + layer->ranks; lane++) {
        int place = lane->places[token];
        if ((place >= 0 || token == 0) &&
            !ferry_view_wait(&lane->results_in, FERRY_SCOPE_BLOCK, (uint64_t)layer->number + 1))
            return false;
        for (int i = THREAD; place >= 0 && i < HIDDEN; i += THREADS)
            layer->tokens[token].numbers[i] += lane->results.tokens[place].numbers[i];
    }
    return true;
}

BLOCK_CODE void run_block(const layer_t *layer, phase_t phase, int block)
{
    if (!(phase == DISPATCH ? dispatch(layer, block)
          : phase == EXPERT ? run_expert(layer, block)
                            : combine(layer, block)))
        *layer->failed = 1;
}

/* gpu.cu */
#ifdef __cplusplus
extern "C"
#endif
    void
    gpu_launch(const layer_t *layer, phase_t phase, int blocks, ferry_stream_t stream);

#endif
