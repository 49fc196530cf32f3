#include "device/layout.h"

#include <string.h>

void fy_copy_desc_run(const fy_copy_desc_t *job)
{
    fy_cursor_t to = fy_cursor_at(job->to, job->scattered & FY_TO_LAYOUT, job->offset, 0);
    fy_cursor_t from = fy_cursor_at(job->from, job->scattered & FY_FROM_LAYOUT, job->offset, 0);
    for (uint64_t done = 0, run = 0; done < job->bytes; done += run) {
        run = fy_cursors_next(job, &to, &from, run, done, job->bytes);
        memmove(to.at, from.at, run);
    }
}
