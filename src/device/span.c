#include "device/span.h"

#include "base/descriptors.h"
#include "base/text.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    SPARE_DESCRIPTORS = 32 /* are left to the program */
};

unsigned fy_span_find(fy_device_t *device, const char *data, size_t bytes,
                      fy_piece_t pieces[FY_SPAN_PIECES])
{
    unsigned count = 0;
    for (uint64_t at = (uintptr_t)data; at < (uintptr_t)data + bytes; count++) {
        fy_piece_t *piece = &pieces[count];
        if (count == FY_SPAN_PIECES || !device->ops->pieces->find(device, at, piece) ||
            at - piece->base >= piece->bytes ||
            (count && (piece->base != at || piece->pool || pieces->pool)))
            return 0;
        at = piece->base + piece->bytes;
    }
    return count;
}

bool fy_span_exists(fy_device_t *device, const fy_piece_t *pieces, unsigned count)
{
    for (const fy_piece_t *piece = pieces; piece < pieces + count; piece++) {
        fy_memory_t memory = {.device = device,
                              .base = (char *)(uintptr_t)piece->base,
                              .id = piece->id,
                              .in_pieces = true};
        if (!device->ops->exists(&memory))
            return false;
    }
    return true;
}

static void close_all(const int *descriptors, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        close(descriptors[i]);
}

static ferry_status_t send_keys(fy_device_t *device, const fy_piece_t *pieces, unsigned count,
                                int connection)
{
    int descriptors[FY_SPAN_PIECES];
    unsigned held = 0;
    fy_piece_key_t *keys = calloc(count, sizeof *keys);
    ferry_status_t status = keys ? FERRY_OK : fy_fail_memory("a buffer's keys");
    for (unsigned i = 0; keys && status == FERRY_OK && i < count; i++) {
        keys[i] = (fy_piece_key_t){.bytes = pieces[i].bytes, .descriptor = -1};
        status = device->ops->pieces->export(device, &pieces[i], &keys[i]);
        if (keys[i].descriptor >= 0)
            descriptors[held++] = keys[i].descriptor;
    }
    if (status == FERRY_OK)
        status = fy_ipc_socket_send(connection, keys, count * sizeof *keys, descriptors, held);
    close_all(descriptors, held);
    free(keys);
    return status;
}

ferry_status_t fy_span_send(fy_device_t *device, const fy_piece_t *pieces, unsigned count,
                            uint64_t ipc_socket, fy_ticket_t ticket, int *connection)
{
    ferry_status_t status = fy_descriptors_check((int)count + SPARE_DESCRIPTORS, "an export");
    if (status == FERRY_OK)
        status = fy_ipc_socket_call(ipc_socket, ticket, connection);
    if (status != FERRY_OK)
        return status;
    status = send_keys(device, pieces, count, *connection);
    if (status != FERRY_OK)
        close(*connection);
    return status;
}

ferry_status_t fy_span_answer(int connection)
{
    char why[FY_ERROR_MAX + 1];
    size_t bytes = sizeof why - 1;
    ferry_status_t status = fy_ipc_socket_receive(connection, why, &bytes, NULL, NULL);
    if (status != FERRY_OK || !why[0])
        return status;
    why[bytes] = '\0';
    return fy_fail(why[0] == 1 ? FERRY_ERR_NOMEM : FERRY_ERR_UNSUPPORTED,
                   "the peer cannot map it: %s", why + 1);
}

/* A byte, 0 for yes, 1 for later and 2 for never; and the reason. What was not read goes first,
 * since closing over it would reset the connection. */
void fy_span_reply(int connection, ferry_status_t status)
{
    char line[FY_ERROR_MAX];
    size_t bytes = 1;
    fy_text_t text = fy_text(line + 1, sizeof line - 1);
    if (status != FERRY_OK) {
        fy_text_add(&text, "%s", ferry_last_error());
        fy_ipc_socket_receive(connection, line, &bytes, NULL, NULL);
    }
    line[0] = (char)(status == FERRY_OK ? 0 : status == FERRY_ERR_NOMEM ? 1 : 2);
    fy_ipc_socket_send(connection, line, FY_MIN(1 + text.length, sizeof line), NULL, 0);
    close(connection);
}

/* Gives each key this process's number for its descriptor. */
static ferry_status_t check_keys(fy_piece_key_t *keys, size_t key_bytes, const int *descriptors,
                                 unsigned held, size_t bytes)
{
    unsigned used = 0;
    for (fy_piece_key_t *key = keys; key < keys + key_bytes / sizeof *keys; key++) {
        if (key->descriptor >= 0 && used++ < held)
            key->descriptor = descriptors[used - 1];
        bytes -= key->bytes;
    }
    if (key_bytes % sizeof *keys || used != held || bytes)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "its keys are malformed");
    return FERRY_OK;
}

ferry_status_t fy_span_receive(int connection, fy_device_t *device, size_t bytes, fy_view_t *view)
{
    int descriptors[FY_SPAN_PIECES];
    unsigned held = FY_SPAN_PIECES;
    size_t key_bytes = FY_SPAN_PIECES * sizeof(fy_piece_key_t);
    ferry_status_t status = fy_descriptors_check(FY_SPAN_PIECES + SPARE_DESCRIPTORS, "an import");
    if (status != FERRY_OK)
        return status;
    fy_piece_key_t *keys = malloc(key_bytes);
    if (!keys)
        return fy_fail_memory("a buffer's keys");
    status = fy_ipc_socket_receive(connection, keys, &key_bytes, descriptors, &held);
    if (status == FERRY_OK) {
        status = check_keys(keys, key_bytes, descriptors, held, bytes);
        if (status == FERRY_OK)
            status = fy_view_join(device, keys, (unsigned)(key_bytes / sizeof *keys), bytes, view);
        close_all(descriptors, held);
    }
    free(keys);
    return status == FERRY_PENDING ? fy_fail(FERRY_ERR_UNSUPPORTED, "its keys are missing")
                                   : status;
}
