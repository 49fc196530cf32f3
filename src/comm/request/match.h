/* Pairs messages with receives. */
#ifndef FERRY_COMM_REQUEST_MATCH_H
#define FERRY_COMM_REQUEST_MATCH_H

#include "comm/request/message.h"

/* Takes an eager frame or an envelope. */
void fy_match_arrival(fy_requests_t *requests, fy_link_t *link, const fy_frame_t *frame,
                      const void *payload, size_t bytes);

void fy_match_post(fy_op_t *op);
void fy_match_bind(fy_op_t *op, fy_message_t *message);

#endif
