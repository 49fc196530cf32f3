#include "bootstrap/variables.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *fy_variable(const char *name)
{
    const char *raw = getenv(name);
    return raw ? raw : "";
}

bool fy_variable_is_set(const char *name)
{
    char value[FY_VALUE_MAX];
    return name && (!fy_value_trim(fy_variable(name), value) || value[0] != '\0');
}

bool fy_variables_agree(const char *one, const char *other)
{
    return fy_variable_is_set(one) && strcmp(fy_variable(one), fy_variable(other)) == 0;
}

ferry_status_t fy_variable_refuse(const char *name, const char *expected)
{
    char cited[FY_ERROR_MAX / 2];
    fy_text_t text = fy_text(cited, sizeof cited);
    fy_value_cite(&text, name, fy_variable(name));
    return fy_fail(FERRY_ERR_INVALID, "%s is not valid: expected %s", cited, expected);
}

ferry_status_t fy_variable_number(const char *name, int least, int most, int *number)
{
    char value[FY_VALUE_MAX];
    int64_t read;
    if (fy_value_trim(fy_variable(name), value) && fy_value_integer(value, &read) &&
        read >= least && read <= most) {
        *number = (int)read;
        return FERRY_OK;
    }
    snprintf(value, sizeof value, "a whole number from %d to %d", least, most);
    return fy_variable_refuse(name, value);
}
