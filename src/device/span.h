/* Memory that is exported in pieces (fy_piece_ops_t). A *span* is the run of pieces under a buffer.
 * Its owner sends their keys through an IPC socket (base/ipc_socket.h), and the peer maps them side
 * by side. */
#ifndef FERRY_DEVICE_SPAN_H
#define FERRY_DEVICE_SPAN_H

#include "base/ipc_socket.h"
#include "device/mapping.h"

enum {
    FY_SPAN_PIECES = FY_IPC_SOCKET_DESCRIPTORS
};

/* ---- The owner ---- */

/* Returns how many pieces there are, or zero if they are too many or do not cover the range. */
unsigned fy_span_find(fy_device_t *device, const char *data, size_t bytes,
                      fy_piece_t pieces[FY_SPAN_PIECES]);

bool fy_span_exists(fy_device_t *device, const fy_piece_t *pieces, unsigned count);

/* Gives the connection on which the answer will come. FERRY_ERR_NOMEM: try again later. */
ferry_status_t fy_span_send(fy_device_t *device, const fy_piece_t *pieces, unsigned count,
                            uint64_t ipc_socket, fy_ticket_t ticket, int *connection);

/* FERRY_OK if the peer has mapped it, FERRY_PENDING before it has said, or else as above. */
ferry_status_t fy_span_answer(int connection);

/* ---- The peer ---- */

/* Maps the `bytes` whose keys have come. It may wait for the device. */
ferry_status_t fy_span_receive(int connection, fy_device_t *device, size_t bytes, fy_view_t *view);

/* Tells the owner how that went, and closes the connection. */
void fy_span_reply(int connection, ferry_status_t status);

#endif
