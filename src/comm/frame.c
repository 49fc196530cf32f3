#include "comm/frame.h"

#include <string.h>

static bool payload_fits(const fy_frame_t *frame, size_t bytes)
{
    switch (frame->type) {
    case FY_EAGER:
    case FY_PAYLOAD:
        return bytes <= FY_EAGER_MAX && bytes == frame->bytes;
    case FY_PORTER:
        return bytes && bytes <= FY_EAGER_MAX && bytes == frame->bytes;
    case FY_ENVELOPE:
        if (frame->flags & FY_FRAME_PREPAID)
            return !bytes && frame->bytes <= FY_EAGER_MAX && frame->route == FERRY_ROUTE_STAGED;
        return bytes == (frame->route == FERRY_ROUTE_IPC ? 2 * sizeof(fy_place_t) : 0);
    case FY_PIECE:
        return bytes <= PTRDIFF_MAX && frame->offset <= PTRDIFF_MAX - bytes;
    case FY_OFFER:
        return bytes == sizeof(fy_place_t);
    case FY_EXPORT:
        return bytes == sizeof(fy_export_t);
    default:
        return bytes == 0;
    }
}

bool fy_frame_parse(const void *header, size_t header_bytes, size_t payload_bytes, int ranks,
                    fy_frame_t *frame)
{
    if (header_bytes == sizeof *frame) {
        memcpy(frame, header, sizeof *frame);
    } else if (header_bytes == offsetof(fy_frame_t, id)) {
        memcpy(frame, header, offsetof(fy_frame_t, id));
        frame->id = 0;
        frame->bytes = payload_bytes;
    } else {
        return false;
    }
    bool opens_message = frame->type == FY_EAGER || frame->type == FY_ENVELOPE;
    return frame->type < FY_FRAME_TYPES && header_bytes == fy_frame_bytes(frame) &&
           frame->route <= FERRY_ROUTE_DIRECT && frame->from < (uint32_t)ranks &&
           frame->bytes <= PTRDIFF_MAX && !(opens_message && frame->tag == FERRY_ANY_TAG) &&
           payload_fits(frame, payload_bytes);
}
