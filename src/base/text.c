#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

fy_text_t fy_text(char *data, size_t capacity)
{
    if (data && capacity)
        data[0] = '\0';
    return (fy_text_t){.data = data, .capacity = data ? capacity : 0};
}

void fy_text_add(fy_text_t *text, const char *format, ...)
{
    size_t room = text->length < text->capacity ? text->capacity - text->length : 0;
    va_list arguments;
    va_start(arguments, format);
    int added = vsnprintf(room ? text->data + text->length : NULL, room, format, arguments);
    va_end(arguments);
    if (added > 0)
        text->length += (size_t)added;
}
