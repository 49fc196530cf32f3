#include "comm/stream/reuse.h"

#include "comm/memory/staging.h"

/* Below this, a block of one's own costs little, and lets the data arrive before the post. */
#define BORROW_FROM ((size_t)2 << 20)

bool fy_block_can_lend(const fy_buffer_t *buffer)
{
    return buffer->bytes >= BORROW_FROM && buffer->ctx && (buffer->staging || buffer->bounce);
}

/* A send that stages at its wait releases the stream while the block is still in use. */
void fy_block_lend(fy_op_t *op, const fy_stream_t *on)
{
    if (!op || fy_op_ended(op) || op->lending.stream || !on->identity ||
        !fy_block_can_lend(&op->plan.buffer) || (op->plan.sends && !op->plan.buffer.preload))
        return;
    /* A borrower can end before its stream has passed the lender's wait, if it is cancelled. */
    if (op->plan.buffer.borrowed && op->stream.key != on->identity)
        return;
    op->lending.stream = on->identity;
    fy_list_append(&op->comm->lenders, &op->lending.node);
}

static fy_block_t *borrow(ferry_comm_t *comm, const fy_buffer_t *buffer, uint64_t stream,
                          bool pinned)
{
    FY_EACH (node, &comm->lenders) {
        const fy_op_t *lender = FY_OWNER(node, fy_op_t, lending.node);
        const fy_buffer_t *theirs = &lender->plan.buffer;
        fy_block_t *block = pinned ? theirs->staging : theirs->bounce;
        if (block && (!pinned || theirs->staged) && lender->lending.stream == stream &&
            block->memory->device == buffer->memory.device && block->bytes >= buffer->bytes &&
            block->bytes / 4 <= buffer->bytes) {
            fy_list_remove(node);
            block->users++;
            return block;
        }
    }
    return NULL;
}

ferry_status_t fy_block_reserve_unlocked(ferry_comm_t *comm, fy_buffer_t *buffer,
                                         const fy_stream_t *on, bool pinned)
{
    fy_device_t *device = buffer->memory.device;
    fy_block_t **block = pinned ? &buffer->staging : &buffer->bounce;
    ferry_status_t status = FERRY_OK;
    fy_lock(comm->core);
    if (buffer->bytes >= BORROW_FROM && on->device == device && on->identity &&
        (*block = borrow(comm, buffer, on->identity, pinned)))
        buffer->borrowed = true;
    else
        status = fy_block_take_may_unlock(comm->requests->buffers,
                                          pinned ? &device->staging : &device->bounce,
                                          buffer->bytes, block);
    fy_unlock(comm->core);
    return status;
}
