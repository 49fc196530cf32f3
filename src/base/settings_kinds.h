/* The kinds of setting: how each is read into its field, shown, and explained. */
#ifndef FERRY_BASE_SETTINGS_KINDS_H
#define FERRY_BASE_SETTINGS_KINDS_H

#include "base/settings.h"

typedef struct fy_setting fy_setting_t;

typedef struct {
    /* `value` is trimmed and not empty. A refusal leaves `settings` alone. */
    bool (*read)(const fy_setting_t *row, const char *value, fy_settings_t *settings);
    void (*show)(const fy_setting_t *row, const fy_settings_t *settings, fy_text_t *text);
    void (*forms)(const fy_setting_t *row, fy_text_t *text);
} fy_setting_kind_t;

struct fy_setting {
    const char *name;
    const fy_setting_kind_t *kind;
    size_t offset;        /* of the field in fy_settings_t */
    const char *fallback; /* the default as a user would type it; NULL for none */
    const char *words;    /* of a choice, as "a|b", in the order of its enumeration */
    int64_t least, most;  /* a `most` of INT64_MAX also admits "off" */
    const char *help;
};

extern const fy_setting_kind_t fy_kind_switch;   /* bool */
extern const fy_setting_kind_t fy_kind_choice;   /* int */
extern const fy_setting_kind_t fy_kind_count;    /* int */
extern const fy_setting_kind_t fy_kind_size;     /* size_t */
extern const fy_setting_kind_t fy_kind_duration; /* int64_t; "off" is FY_NEVER */
extern const fy_setting_kind_t fy_kind_effort;   /* a duration whose "off" is 0 */
extern const fy_setting_kind_t fy_kind_text;     /* char[most + 1] */
extern const fy_setting_kind_t fy_kind_root;     /* root_host and root_port */

#endif
