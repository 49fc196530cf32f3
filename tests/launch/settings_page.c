/* settings-page check|write PAGE: keeps the table in docs/settings.md equal to the code's. */
#include "check.h"

#include "base/settings.h"

static char page[1 << 16];
static char table[1 << 15];

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    FILE *file = fopen(argv[2], "r");
    CHECK(file);
    CHECK(fread(page, 1, sizeof page - 1, file) < sizeof page - 1 && fclose(file) == 0);
    const char *start = strstr(page, "| Variable |");
    CHECK(start);
    const char *end = strstr(start, "|\n\n");
    CHECK(end);
    end += 2;

    fy_text_t text = fy_text(table, sizeof table);
    fy_settings_reference(&text);
    CHECK(text.length < sizeof table);
    if ((size_t)(end - start) == text.length && memcmp(start, table, text.length) == 0)
        return 0;
    if (strcmp(argv[1], "write") != 0) {
        fprintf(stderr, "%s is out of date: build the target settings-page\n", argv[2]);
        return 1;
    }
    file = fopen(argv[2], "w");
    CHECK(file);
    fprintf(file, "%.*s%s%s", (int)(start - page), page, table, end);
    CHECK(fclose(file) == 0);
    return 0;
}
