/* The shared memory of an interprocess event. Its creator numbers the event's records, and raises
 * one flag for each, since they may finish out of order. */
#ifndef FERRY_RUNTIME_EVENT_IPC_H
#define FERRY_RUNTIME_EVENT_IPC_H

#include "device/device.h"

enum {
    FY_EVENT_PAGE_ENTRIES = 256
};

typedef struct fy_event_page fy_event_page_t;

ferry_status_t fy_event_page_create(fy_device_t *device, fy_event_page_t **page);
void fy_event_page_export(const fy_event_page_t *page, ferry_event_handle_t *handle);
ferry_status_t fy_event_page_import(const ferry_event_handle_t *handle, fy_event_page_t **page);

/* Neither calls the device. */
fy_event_page_t *fy_event_page_retain(fy_event_page_t *page);
void fy_event_page_release(fy_event_page_t *page);

/* The flag of the latest record that was published, and of the one that would follow it. */
fy_flag_value_t fy_event_page_latest(const fy_event_page_t *page);
ferry_status_t fy_event_page_next(const fy_event_page_t *page, fy_flag_value_t *flag_value);
void fy_event_page_publish(fy_event_page_t *page, fy_flag_value_t flag_value);

/* How a record ended, once its flag is up. A stream that raises the flag itself means success. */
void fy_event_page_finish(fy_event_page_t *page, fy_flag_value_t flag_value, ferry_status_t status);
ferry_status_t fy_event_page_outcome(const fy_event_page_t *page, fy_flag_value_t flag_value);

bool fy_event_page_creator_died(const fy_event_page_t *page);

#endif
