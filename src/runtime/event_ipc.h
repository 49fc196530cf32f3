/* The shared memory of an interprocess event. Its creator numbers the event's records, and raises
 * one flag for each, since they may finish out of order. */
#ifndef FERRY_RUNTIME_EVENT_IPC_H
#define FERRY_RUNTIME_EVENT_IPC_H

#include "device/device.h"

enum {
    FY_LEDGER_SLOTS = 256
};

typedef struct fy_ledger fy_ledger_t;

ferry_status_t fy_ledger_create(fy_device_t *device, fy_ledger_t **ledger);
void fy_ledger_export(const fy_ledger_t *ledger, ferry_event_handle_t *handle);
ferry_status_t fy_ledger_import(const ferry_event_handle_t *handle, fy_ledger_t **ledger);

/* Neither calls the device. */
fy_ledger_t *fy_ledger_hold(fy_ledger_t *ledger);
void fy_ledger_drop(fy_ledger_t *ledger);

/* The flag of the latest record that was published, and of the one that would follow it. */
fy_flag_value_t fy_ledger_latest(const fy_ledger_t *ledger);
ferry_status_t fy_ledger_next(const fy_ledger_t *ledger, fy_flag_value_t *mark);
void fy_ledger_publish(fy_ledger_t *ledger, fy_flag_value_t mark);

/* How a record ended, once its flag is up. A stream that raises the flag itself means success. */
void fy_ledger_finish(fy_ledger_t *ledger, fy_flag_value_t mark, ferry_status_t status);
ferry_status_t fy_ledger_outcome(const fy_ledger_t *ledger, fy_flag_value_t mark);

bool fy_ledger_creator_died(const fy_ledger_t *ledger);

#endif
