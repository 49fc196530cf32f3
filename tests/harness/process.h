/* What this process holds, as the kernel counts it. */
#ifndef HARNESS_PROCESS_H
#define HARNESS_PROCESS_H

#include <stddef.h>
#include <stdint.h>

int process_descriptors(void);
int process_threads(void);
int process_mappings(void);
size_t process_resident_bytes(void);
size_t process_virtual_bytes(void);
int64_t process_cpu_ms(void);

size_t host_available_bytes(void);

/* How many entries a directory has, not counting hidden ones. */
int directory_entries(const char *path);

#endif
