#include "device/layout.h"

#include <string.h>

void fy_copy_desc_run(const fy_copy_desc_t *desc)
{
    fy_cursor_t to = fy_cursor_at(desc->to, desc->scattered & FY_TO_LAYOUT, desc->offset, 0);
    fy_cursor_t from = fy_cursor_at(desc->from, desc->scattered & FY_FROM_LAYOUT, desc->offset, 0);
    for (uint64_t done = 0, run = 0; done < desc->bytes; done += run) {
        run = fy_cursors_next(desc, &to, &from, run, done, desc->bytes);
        memmove(to.at, from.at, run);
    }
}
