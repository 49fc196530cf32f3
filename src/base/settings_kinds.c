#include "base/settings_kinds.h"

#include "base/clock.h"
#include "base/settings_values.h"

#include <inttypes.h>
#include <string.h>

static void *field(const fy_setting_t *row, fy_settings_t *settings)
{
    return (char *)settings + row->offset;
}

static const void *shown(const fy_setting_t *row, const fy_settings_t *settings)
{
    return (const char *)settings + row->offset;
}

static bool in_range(const fy_setting_t *row, int64_t number)
{
    return number >= row->least && number <= row->most;
}

static bool read_switch(const fy_setting_t *row, const char *value, fy_settings_t *settings)
{
    int position = fy_value_choice("off|on", value);
    if (position >= 0)
        *(bool *)field(row, settings) = position == 1;
    return position >= 0;
}

static void show_switch(const fy_setting_t *row, const fy_settings_t *settings, fy_text_t *text)
{
    fy_text_add(text, "%s", *(const bool *)shown(row, settings) ? "on" : "off");
}

static void switch_forms(const fy_setting_t *row, fy_text_t *text)
{
    (void)row;
    fy_text_add(text, "on or off");
}

const fy_setting_kind_t fy_kind_switch = {read_switch, show_switch, switch_forms};

static bool read_choice(const fy_setting_t *row, const char *value, fy_settings_t *settings)
{
    int position = fy_value_choice(row->words, value);
    if (position >= 0)
        *(int *)field(row, settings) = position;
    return position >= 0;
}

static void show_choice(const fy_setting_t *row, const fy_settings_t *settings, fy_text_t *text)
{
    const char *word = row->words;
    for (int skip = *(const int *)shown(row, settings); skip > 0 && strchr(word, '|'); skip--)
        word = strchr(word, '|') + 1;
    fy_text_add(text, "%.*s", (int)strcspn(word, "|"), word);
}

static void choice_forms(const fy_setting_t *row, fy_text_t *text)
{
    const char *word = row->words;
    for (const char *bar; (bar = strchr(word, '|')) != NULL; word = bar + 1)
        fy_text_add(text, "%.*s%s", (int)(bar - word), word, strchr(bar + 1, '|') ? ", " : " or ");
    fy_text_add(text, "%s", word);
}

const fy_setting_kind_t fy_kind_choice = {read_choice, show_choice, choice_forms};

static bool read_count(const fy_setting_t *row, const char *value, fy_settings_t *settings)
{
    int64_t number;
    /* Counts take the suffixes of sizes, as in 1K. */
    if (!fy_value_size(value, &number) || !in_range(row, number))
        return false;
    *(int *)field(row, settings) = (int)number;
    return true;
}

static void show_count(const fy_setting_t *row, const fy_settings_t *settings, fy_text_t *text)
{
    int number = *(const int *)shown(row, settings);
    if (number >= 0)
        fy_text_add(text, "%d", number);
}

static void count_forms(const fy_setting_t *row, fy_text_t *text)
{
    fy_text_add(text, "a whole number from %" PRId64 " to %" PRId64, row->least, row->most);
}

const fy_setting_kind_t fy_kind_count = {read_count, show_count, count_forms};

static bool read_size(const fy_setting_t *row, const char *value, fy_settings_t *settings)
{
    int64_t bytes = INT64_MAX;
    if ((!fy_value_unlimited(value) && !fy_value_size(value, &bytes)) || !in_range(row, bytes))
        return false;
    *(size_t *)field(row, settings) = bytes == INT64_MAX ? SIZE_MAX : (size_t)bytes;
    return true;
}

static void show_size(const fy_setting_t *row, const fy_settings_t *settings, fy_text_t *text)
{
    size_t bytes = *(const size_t *)shown(row, settings);
    if (bytes >= INT64_MAX)
        fy_text_add(text, "off");
    else
        fy_value_add_size(text, (int64_t)bytes);
}

static void size_forms(const fy_setting_t *row, fy_text_t *text)
{
    fy_text_add(text, "a size such as 4096, 16K or 16KiB");
    if (row->least > 0) {
        fy_text_add(text, ", at least ");
        fy_value_add_size(text, row->least);
    }
    fy_text_add(text, row->most == INT64_MAX ? ", or off" : ", at most ");
    if (row->most != INT64_MAX)
        fy_value_add_size(text, row->most);
}

const fy_setting_kind_t fy_kind_size = {read_size, show_size, size_forms};

static bool read_duration(const fy_setting_t *row, const char *value, fy_settings_t *settings)
{
    int64_t span = FY_NEVER;
    if ((!fy_value_unlimited(value) && !fy_value_duration(value, &span)) || !in_range(row, span))
        return false;
    *(int64_t *)field(row, settings) = span;
    return true;
}

static void show_duration(const fy_setting_t *row, const fy_settings_t *settings, fy_text_t *text)
{
    int64_t span = *(const int64_t *)shown(row, settings);
    if (span == FY_NEVER)
        fy_text_add(text, "forever");
    else
        fy_value_add_duration(text, span);
}

static void duration_forms(const fy_setting_t *row, fy_text_t *text)
{
    fy_text_add(text, "a duration such as 30s, 500ms or 5m");
    if (row->least > 0) {
        fy_text_add(text, ", at least ");
        fy_value_add_duration(text, row->least);
    }
    fy_text_add(text, row->most == FY_NEVER ? ", or forever" : ", at most ");
    if (row->most != FY_NEVER)
        fy_value_add_duration(text, row->most);
}

const fy_setting_kind_t fy_kind_duration = {read_duration, show_duration, duration_forms};

static bool read_effort(const fy_setting_t *row, const char *value, fy_settings_t *settings)
{
    bool off = fy_value_choice("off|never", value) >= 0;
    return read_duration(row, off ? "0" : value, settings);
}

const fy_setting_kind_t fy_kind_effort = {read_effort, show_duration, duration_forms};

static bool read_text(const fy_setting_t *row, const char *value, fy_settings_t *settings)
{
    size_t length = strlen(value);
    if (length > (size_t)row->most)
        return false;
    strncpy(field(row, settings), value, (size_t)row->most + 1);
    return true;
}

static void show_text(const fy_setting_t *row, const fy_settings_t *settings, fy_text_t *text)
{
    fy_text_add(text, "%s", (const char *)shown(row, settings));
}

static void text_forms(const fy_setting_t *row, fy_text_t *text)
{
    fy_text_add(text, "text of at most %" PRId64 " bytes", row->most);
}

const fy_setting_kind_t fy_kind_text = {read_text, show_text, text_forms};

static bool read_root(const fy_setting_t *row, const char *value, fy_settings_t *settings)
{
    _Static_assert(sizeof settings->root_host == FY_HOST_MAX, "the parser fills the whole field");
    (void)row;
    return fy_value_address(value, settings->root_host, &settings->root_port);
}

static void show_root(const fy_setting_t *row, const fy_settings_t *settings, fy_text_t *text)
{
    (void)row;
    if (settings->root_host[0])
        fy_value_add_address(text, settings->root_host, settings->root_port);
}

static void root_forms(const fy_setting_t *row, fy_text_t *text)
{
    (void)row;
    fy_text_add(text, "host:port or [IPv6 address]:port, with a port from 1 to %d", FY_PORT_MAX);
}

const fy_setting_kind_t fy_kind_root = {read_root, show_root, root_forms};
