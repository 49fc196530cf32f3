/* CUDA may start the blocks of a kernel in any order. */
#include "gpu.h"
#include "late_block.h"
#include "support.h"

#include <string.h>

#define BYTES (64 * KIB)
#define SEQ 6

static const char *const shapes[] = {"one_copy", "withdrawn_meanwhile", "full_mailbox", NULL};

/* The scratch memory starts with rubbish, and each round has the same stamp, as a graph's replays
 * do. Every third descriptor is withdrawn from the start, and not the same ones in each round. */
TEST(the_kernel_does_not_need_block_0_first, ALONE_AND(TEST_CUDA), .variants = shapes)
{
    int count = job.variant == 2 ? FY_MAILBOX_DESCS : 1;
    buffer_t from = buffer_array(MEMORY_DEVICE, BYTES, count);
    buffer_t to = buffer_array(MEMORY_DEVICE, BYTES, count);
    fy_mailbox_t *mailbox = (void *)buffer_new(MEMORY_PINNED, sizeof *mailbox).data;
    fy_scratch_t *scratch = (void *)buffer_new(MEMORY_DEVICE, sizeof *scratch).data;
    uint32_t *was_last = (void *)buffer_new(MEMORY_PINNED, sizeof *was_last).data;
    fy_launch_t launch = {mailbox, scratch, .stamp = 0x1234567, .seq = SEQ, .count = count};
    CUDA(cudaMemsetAsync(scratch, 0xa5, sizeof *scratch, job.stream.handle));

    for (int round = 0; round < 4; round++) {
        test_note("round %d", round);
        memset(mailbox, 0, sizeof *mailbox);
        *was_last = false;
        for (int i = 0; i < count; i++) {
            fill(buffer_at(from, i), payload(round, i), job.stream);
            poison(buffer_at(to, i), job.stream);
            mailbox->descs[i] = (fy_copy_desc_t){.to = (char *)buffer_at(to, i).data,
                                                 .from = (char *)buffer_at(from, i).data,
                                                 .bytes = BYTES,
                                                 .seq = (i + round) % 3 == 2 ? FY_NO_SEQ : SEQ};
        }
        CUDA(launch_with_block_0_late(job.stream.handle, launch, 8, job.variant == 1, was_last));
        /* Withdrawn under way, a copy is made in part, and must not be reported as made. */
        for (int i = 0; i < count && job.variant != 1; i++)
            expect(buffer_at(to, i), (i + round) % 3 == 2 ? 0 : BYTES, payload(round, i),
                   job.stream);
        expect_guards(to, job.stream);
        settle();
        CHECK(*was_last);
        EQUAL(mailbox->finished, SEQ + (job.variant == 0 && round % 3 != 2));
    }
}

/* Each round has the same stamp, and the first finds rubbish in the scratch memory. */
TEST(polling_blocks_make_room_for_a_late_leader, ALONE_AND(TEST_CUDA))
{
    buffer_t from = buffer_new(MEMORY_DEVICE, MIB);
    buffer_t to = buffer_new(MEMORY_DEVICE, MIB);
    fy_mailbox_t *mailbox = (void *)buffer_new(MEMORY_PINNED, sizeof *mailbox).data;
    fy_scratch_t *scratch = (void *)buffer_new(MEMORY_DEVICE, sizeof *scratch).data;
    uint32_t *was_last = (void *)buffer_new(MEMORY_PINNED, sizeof *was_last).data;
    fy_exchange_t exchange = {
        .poll = {mailbox, scratch, .stamp = 0x1234567, .seq = SEQ, .count = 1}, .poll_bytes = MIB};
    CUDA(cudaMemsetAsync(scratch, 0xa5, sizeof *scratch, job.stream.handle));

    for (int round = 0; round < 3; round++) {
        test_note("round %d", round);
        *mailbox = (fy_mailbox_t){.go = SEQ + FY_ORDER_LAST};
        mailbox->descs[0] = (fy_copy_desc_t){
            .to = (char *)to.data, .from = (char *)from.data, .bytes = MIB, .seq = SEQ};
        *was_last = false;
        fill(from, payload(round, 0), job.stream);
        poison(to, job.stream);
        CUDA(poll_with_block_0_late(job.stream.handle, exchange, 32, was_last));
        expect(to, MIB, payload(round, 0), job.stream);
        settle();
        CHECK(*was_last);
        EQUAL(mailbox->finished, SEQ + 1);
    }
}
