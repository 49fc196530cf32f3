/* What the cases of the device layer share. */
#ifndef DEVICE_SUPPORT_H
#define DEVICE_SUPPORT_H

#include "buffers.h"

#define ALONE .ranks = {1}, .flags = TEST_NO_COMM
#define ALONE_AND(more) .ranks = {1}, .flags = (TEST_NO_COMM | (more))
#define REFUSED(call, words) (STATUS(call, FERRY_ERR_INVALID), ERROR_SAYS(words))

extern const ferry_device_t cpu;

ferry_event_t event_new(ferry_device_t device, unsigned flags);

/* Parks the stream until stream_unpark, which also destroys the event. */
ferry_event_t stream_park(ferry_stream_t stream);
void stream_unpark(ferry_event_t park);

/* Whether the stream is still short of this point a little later. */
bool is_held(ferry_stream_t stream);

/* Waits until at most `count` threads are left. */
void await_threads(int count);

/* Waits until the threads that poll flags have ended. They linger, so no count is a baseline. */
void await_no_poller_threads(void);

/* A task that adds one to an int. */
void count_task(void *counter);
int counted(const int *counter);

#endif
