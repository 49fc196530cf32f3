/* Reads and writes the values of environment variables, in the forms that people type.
 * The parsers take trimmed text, ignore case, and write their output only when they return true. */
#ifndef FERRY_BASE_SETTINGS_VALUES_H
#define FERRY_BASE_SETTINGS_VALUES_H

#include "base/text.h"

#include <stdbool.h>

enum {
    FY_VALUE_MAX = 320,
    FY_HOST_MAX = 256,
    FY_PORT_MAX = 65535
};

/* Copies `raw` without the spaces and quotes around it. False if the rest is too long. */
bool fy_value_trim(const char *raw, char value[FY_VALUE_MAX]);

/* Adds NAME="raw" for a message, shortened and with unprintable bytes escaped. */
void fy_value_cite(fy_text_t *text, const char *name, const char *raw);

/* `words` is a list such as "on|off". Returns the position of `value` in it, or -1. */
int fy_value_find(const char *words, const char *value);

/* Like fy_value_find, but also accepts synonyms, such as "true" for "on". */
int fy_value_choice(const char *words, const char *value);

/* Whether `value` is one of the ways to say that there is no limit. */
bool fy_value_unlimited(const char *value);

bool fy_value_integer(const char *value, int64_t *number);
bool fy_value_size(const char *value, int64_t *bytes);
bool fy_value_duration(const char *value, int64_t *nanoseconds);

/* A name or a literal address. An IPv6 address may be in brackets, which are dropped. */
bool fy_value_host(const char *value, char host[FY_HOST_MAX]);
bool fy_value_address(const char *value, char host[FY_HOST_MAX], int *port);

/* What these three write, the parsers read back exactly. */
void fy_value_add_size(fy_text_t *text, int64_t bytes);
void fy_value_add_duration(fy_text_t *text, int64_t nanoseconds);
void fy_value_add_address(fy_text_t *text, const char *host, int port);

#endif
