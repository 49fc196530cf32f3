/* Builds text in a caller's buffer. Like snprintf, it truncates and keeps counting. */
#ifndef FERRY_BASE_TEXT_H
#define FERRY_BASE_TEXT_H

#include "base/error.h"

typedef struct {
    char *data;
    size_t capacity;
    size_t length; /* of the whole text, which may exceed the capacity */
} fy_text_t;

/* `data` may be NULL, to measure only. */
fy_text_t fy_text(char *data, size_t capacity);
void fy_text_add(fy_text_t *text, const char *format, ...) FY_PRINTF(2, 3);

#endif
