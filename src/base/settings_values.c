/* Nothing here uses strtod or ctype.h, whose results depend on the application's locale. */
#include "base/settings_values.h"

#include "base/clock.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <string.h>

#define SPACES " \t\r\n"
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* The first name is the one to print. A table runs from large to small and ends with scale 0. */
typedef struct {
    const char *names;
    int64_t scale;
} unit_t;

static const unit_t size_units[] = {
    {"T|TB|TiB|Ti", INT64_C(1) << 40},
    {"G|GB|GiB|Gi", INT64_C(1) << 30},
    {"M|MB|MiB|Mi", INT64_C(1) << 20},
    {"K|KB|KiB|Ki", INT64_C(1) << 10},
    {"|B|byte|bytes", 1},
    {NULL, 0},
};

static const unit_t time_units[] = {
    {"d|day|days", 86400 * FY_SECOND},
    {"h|hr|hrs|hour|hours", 3600 * FY_SECOND},
    {"m|min|mins|minute|minutes", 60 * FY_SECOND},
    {"s||sec|secs|second|seconds", FY_SECOND},
    {"ms|msec|millisecond|milliseconds", FY_MS},
    {"us|usec|\u00b5s|\u03bcs|microsecond|microseconds", FY_US},
    {"ns|nsec|nanosecond|nanoseconds", 1},
    {NULL, 0},
};
static const unit_t *const printed_time_units = &time_units[3];

static bool is_one_of(char c, const char *set)
{
    return c != '\0' && strchr(set, c) != NULL;
}

bool fy_value_trim(const char *raw, char value[FY_VALUE_MAX])
{
    const char *end = raw + strlen(raw);
    for (;;) {
        while (raw < end && is_one_of(*raw, SPACES))
            raw++;
        while (raw < end && is_one_of(end[-1], SPACES))
            end--;
        if (end - raw < 2 || !is_one_of(*raw, "\"'") || end[-1] != *raw)
            break;
        raw++;
        end--;
    }
    if (end - raw >= FY_VALUE_MAX)
        return false;
    memcpy(value, raw, (size_t)(end - raw));
    value[end - raw] = '\0';
    return true;
}

void fy_value_cite(fy_text_t *text, const char *name, const char *raw)
{
    enum {
        SHOWN = 100
    };
    size_t i = 0;
    fy_text_add(text, "%s=\"", name);
    for (; raw[i] && i < SHOWN; i++) {
        unsigned char byte = (unsigned char)raw[i];
        fy_text_add(text, byte >= ' ' && byte <= '~' ? "%c" : "\\x%02x", byte);
    }
    fy_text_add(text, "%s\"", raw[i] ? "..." : "");
}

static int fold(char c)
{
    if (c == '_')
        return '-';
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static bool same_letters(const char *a, const char *b, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (fold(a[i]) != fold(b[i]))
            return false;
    return true;
}

static int find_span(const char *words, const char *span, size_t length)
{
    for (int position = 0;; position++) {
        size_t word = strcspn(words, "|");
        if (word == length && same_letters(words, span, length))
            return position;
        if (words[word] == '\0')
            return -1;
        words += word + 1;
    }
}

int fy_value_find(const char *words, const char *value)
{
    return find_span(words, value, strlen(value));
}

int fy_value_choice(const char *words, const char *value)
{
    static const struct {
        const char *word, *synonyms;
    } table[] = {
        {"on", "1|true|yes|y|enable|enabled"},
        {"off", "0|false|no|n|disable|disabled|none"},
        {"none", "off"},
        {"warn", "warning"},
    };
    int position = fy_value_find(words, value);
    for (size_t i = 0; position < 0 && i < sizeof table / sizeof *table; i++)
        if (fy_value_find(table[i].synonyms, value) >= 0)
            position = fy_value_find(words, table[i].word);
    return position;
}

bool fy_value_unlimited(const char *value)
{
    return fy_value_find("off|forever|never|none|unlimited|inf|infinite|infinity|-1", value) >= 0;
}

static bool take_digits(const char **cursor, int64_t *number)
{
    const char *start = *cursor;
    for (*number = 0; is_one_of(**cursor, DIGITS); ++*cursor)
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, **cursor - '0', number))
            return false;
    return *cursor != start;
}

bool fy_value_integer(const char *value, int64_t *number)
{
    int64_t read;
    value += *value == '+';
    if (!take_digits(&value, &read) || *value != '\0')
        return false;
    *number = read;
    return true;
}

/* The part of `scale` that the digits after a decimal point stand for, rounded down. */
static int64_t fraction_of(int64_t scale, const char *digits, size_t count)
{
    int64_t part = 0;
    while (count--)
        part = (part + (digits[count] - '0') * scale) / 10;
    return part;
}

/* Reads one number and its unit, such as "1.5 GiB", and says whether the unit was left out. */
static bool take_quantity(const char **cursor, const unit_t *unit, int64_t *amount, bool *bare)
{
    int64_t whole = 0;
    const char *fraction = "";
    if (**cursor != '.' && !take_digits(cursor, &whole))
        return false;
    if (**cursor == '.') {
        fraction = ++*cursor;
        *cursor += strspn(fraction, DIGITS);
        if (*cursor == fraction)
            return false;
    }
    *cursor += strspn(*cursor, SPACES);
    size_t length = strcspn(*cursor, DIGITS SPACES);
    while (unit->scale && find_span(unit->names, *cursor, length) < 0)
        unit++;
    *cursor += length;
    *cursor += strspn(*cursor, SPACES);
    *bare = length == 0;

    /* "8.000" bytes is more likely a thousands separator than a way to write 8. */
    if (unit->scale == 0 || (unit->scale == 1 && *fraction))
        return false;
    int64_t part = fraction_of(unit->scale, fraction, strspn(fraction, DIGITS));
    return !__builtin_mul_overflow(whole, unit->scale, amount) &&
           !__builtin_add_overflow(*amount, part, amount);
}

bool fy_value_size(const char *value, int64_t *bytes)
{
    int64_t amount;
    bool bare;
    value += *value == '+';
    if (!take_quantity(&value, size_units, &amount, &bare) || *value != '\0')
        return false;
    *bytes = amount;
    return true;
}

bool fy_value_duration(const char *value, int64_t *nanoseconds)
{
    int64_t total = 0;
    int terms = 0;
    value += *value == '+';
    do {
        int64_t amount;
        bool bare;
        if (!take_quantity(&value, time_units, &amount, &bare) ||
            __builtin_add_overflow(total, amount, &total))
            return false;
        /* Each term of a sum needs its unit: "1h30" and "1 000" are not what they would add to. */
        if (bare && (terms > 0 || *value != '\0'))
            return false;
        terms++;
    } while (*value != '\0');
    *nanoseconds = total;
    return true;
}

static bool is_ipv6(const char *host)
{
    char address[INET6_ADDRSTRLEN] = "";
    struct in6_addr parsed;
    size_t length = strcspn(host, "%");
    if (length >= sizeof address)
        return false;
    memcpy(address, host, length);
    const char *zone = host + length + (host[length] == '%');
    return inet_pton(AF_INET6, address, &parsed) == 1 &&
           zone[strspn(zone, LETTERS DIGITS ".-_")] == '\0';
}

static bool take_host(const char *start, size_t length, char host[FY_HOST_MAX])
{
    char copy[FY_HOST_MAX] = "";
    bool bracketed = length >= 2 && start[0] == '[' && start[length - 1] == ']';
    if (bracketed) {
        start++;
        length -= 2;
    }
    if (length == 0 || length >= FY_HOST_MAX)
        return false;
    memcpy(copy, start, length);
    if (!is_ipv6(copy) && (bracketed || strspn(copy, LETTERS DIGITS ".-_") != length))
        return false;
    memcpy(host, copy, FY_HOST_MAX);
    return true;
}

bool fy_value_host(const char *value, char host[FY_HOST_MAX])
{
    return take_host(value, strlen(value), host);
}

bool fy_value_address(const char *value, char host[FY_HOST_MAX], int *port)
{
    static const char scheme[] = "tcp://";
    int64_t number;
    if (same_letters(value, scheme, sizeof scheme - 1))
        value += sizeof scheme - 1;
    /* Without brackets the first colon ends the host: "::1:5000" is itself an address. */
    const char *colon = *value == '[' ? strrchr(value, ':') : strchr(value, ':');
    if (!colon || !fy_value_integer(colon + 1, &number) || number < 1 || number > FY_PORT_MAX ||
        !take_host(value, (size_t)(colon - value), host))
        return false;
    *port = (int)number;
    return true;
}

static void add_quantity(fy_text_t *text, const unit_t *unit, int64_t amount)
{
    if (amount == 0) {
        fy_text_add(text, "0");
        return;
    }
    while (unit->scale > 1 && amount % unit->scale != 0)
        unit++;
    fy_text_add(text, "%" PRId64 "%.*s", unit->scale > 1 ? amount / unit->scale : amount,
                (int)strcspn(unit->names, "|"), unit->names);
}

void fy_value_add_size(fy_text_t *text, int64_t bytes)
{
    add_quantity(text, size_units, bytes);
}

void fy_value_add_duration(fy_text_t *text, int64_t nanoseconds)
{
    add_quantity(text, printed_time_units, nanoseconds);
}

void fy_value_add_address(fy_text_t *text, const char *host, int port)
{
    fy_text_add(text, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port);
}
