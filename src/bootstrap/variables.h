/* Reads the environment variables that launchers set. An empty one counts as unset. */
#ifndef FERRY_BOOTSTRAP_VARIABLES_H
#define FERRY_BOOTSTRAP_VARIABLES_H

#include "base/settings_values.h"

/* As it stands, or "". */
const char *fy_variable(const char *name);

/* False for a NULL name. */
bool fy_variable_is_set(const char *name);
bool fy_variables_agree(const char *one, const char *other);

/* These fail with FERRY_ERR_INVALID, and cite the variable. */
ferry_status_t fy_variable_refuse(const char *name, const char *expected);
ferry_status_t fy_variable_number(const char *name, int least, int most, int *number);

#endif
