/* The input is an environment, one variable to a line. What is accepted must print in a form that
 * reads back the same, and what is refused must be named. */
#include "fuzz.h"

#include "base/log.h"
#include "bootstrap/launcher.h"

#include <unistd.h>

enum {
    ENTRIES_MAX = 64
};

static void split_lines(char *text, char *entries[ENTRIES_MAX])
{
    int count = 0;
    while (text && *text && count < ENTRIES_MAX - 1) {
        char *line = strsep(&text, "\n");
        entries[count++] = line + strspn(line, " ");
    }
    entries[count] = NULL;
}

static void check_round_trip(const fy_settings_t *settings)
{
    char description[2048];
    char *entries[ENTRIES_MAX];
    fy_settings_t again;
    fy_text_t text = fy_text(description, sizeof description);
    fy_settings_describe(settings, &text);
    REQUIRE(text.length < sizeof description);
    split_lines(description, entries);
    REQUIRE(fy_settings_parse(entries, &again) == FERRY_OK);
    /* Parsing zeroes the padding too. */
    REQUIRE(memcmp((const char *)settings, (const char *)&again, sizeof again) == 0);
}

static void check_launcher(const fy_settings_t *settings, char **entries)
{
    fy_launcher_t launcher;
    char **real = environ;
    environ = entries;
    ferry_status_t status = fy_launcher_detect(settings, &launcher);
    environ = real;
    if (status != FERRY_OK || launcher.client != FY_BOOTSTRAP_TCP)
        return;
    REQUIRE(launcher.rank >= 0 && launcher.rank < launcher.size && launcher.size <= FY_RANKS_MAX);
    REQUIRE(launcher.host[0] && launcher.port > 0 && launcher.port <= FY_PORT_MAX);
    REQUIRE(memchr(launcher.token, '\0', sizeof launcher.token));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *entries[ENTRIES_MAX];
    fy_settings_t settings;
    char *text = calloc(size + 1, 1);
    REQUIRE(text);
    memcpy(text, data, size);
    split_lines(text, entries);

    fy_log_set_level(FERRY_LOG_OFF);
    if (fy_settings_parse(entries, &settings) != FERRY_OK)
        REQUIRE(strncmp(ferry_last_error(), "FERRY_", 6) == 0);
    fy_settings_warn_unknown(entries);
    check_round_trip(&settings);
    check_launcher(&settings, entries);
    free(text);
    return 0;
}
