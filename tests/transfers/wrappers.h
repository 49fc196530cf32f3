/* Wrappers, put in place by the linker, for the calls through which Ferry acquires something. */
#ifndef TRANSFERS_WRAPPERS_H
#define TRANSFERS_WRAPPERS_H

/* Lets `calls` of them succeed and fails the next one. */
void inject_failure_after(int calls);

/* Returns the name of the function that failed, or NULL if its turn never came. */
const char *injection_end(void);

/* Blocks of memory, shared segments, UCX configurations and UCX contexts not yet given back. */
int resources_held(void);

/* Prints, for addr2line, who took those that date from the latest inject_failure_after. */
void resources_print_newest(void);

#endif
