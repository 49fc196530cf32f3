/* Ends the process if a thread that holds an engine's lock calls the device, packs or logs. */
#ifndef UNIT_LOCK_CHECK_H
#define UNIT_LOCK_CHECK_H

/* If set, it is called before each such call, with the name of the device's operation or "pack". */
extern void (*_Atomic before_slow_call)(const char *name);

/* If set, this thread calls it once, as soon as it has taken its next mutex. */
extern _Thread_local void (*after_next_lock)(void);

#endif
