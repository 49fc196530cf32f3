/* The process's connection to Hydra, in PMI-1's wire protocol: a line of "key=value" words asks,
 * and another answers. The program's MPI may use the same connection before and afterwards.
 * The launcher lock of bootstrap.c guards it. */
#ifndef FERRY_BOOTSTRAP_PMI_WIRE_H
#define FERRY_BOOTSTRAP_PMI_WIRE_H

#include "base/settings_values.h"

typedef struct {
    char text[1024];
} fy_pmi_line_t;

/* Once for a process. Where `*size` is negative, it goes to PMI_PORT and learns the size. */
ferry_status_t fy_pmi_connect(int rank, int *size, int64_t deadline);

/* Sends "cmd=" and `request`, and fails unless the answer's cmd is `expected`. */
ferry_status_t fy_pmi_ask(const char *request, const char *expected, int64_t deadline,
                          fy_pmi_line_t *answer);

bool fy_pmi_field(const fy_pmi_line_t *line, const char *key, char value[FY_VALUE_MAX]);

/* Whether the answer's rc, if it has one, is 0. */
bool fy_pmi_succeeded(const fy_pmi_line_t *answer);

#endif
