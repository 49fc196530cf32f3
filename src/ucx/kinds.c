#include "ucx/kinds.h"

#include "base/list.h"

#include <string.h>

static const struct {
    const char *prefix;
    fy_medium_t medium;
} kinds[] = {
    {"tcp", FY_MEDIUM_TCP},
    {"sysv", FY_MEDIUM_SHARED_MEMORY},
    {"posix", FY_MEDIUM_SHARED_MEMORY},
    {"xpmem", FY_MEDIUM_SHARED_MEMORY},
    {"rc_", FY_MEDIUM_OTHER},
    {"dc_", FY_MEDIUM_OTHER},
    {"ud_", FY_MEDIUM_OTHER},
    {"srd", FY_MEDIUM_OTHER},
    {"ugni_", FY_MEDIUM_OTHER},
};

uint32_t fy_transport_bit(const char *name)
{
    for (size_t i = 0; i < FY_COUNT(kinds); i++) {
        if (!strncmp(name, kinds[i].prefix, strlen(kinds[i].prefix)))
            return 1U << i;
    }
    return 0;
}

uint32_t fy_transports_of(fy_medium_t medium)
{
    uint32_t transports = 0;
    for (size_t i = 0; i < FY_COUNT(kinds); i++)
        transports |= (uint32_t)(kinds[i].medium == medium) << i;
    return transports;
}

void fy_transports_name(uint32_t transports, fy_text_t *text)
{
    const char *comma = "";
    for (size_t i = 0; i < FY_COUNT(kinds); i++) {
        if (!(transports >> i & 1))
            continue;
        fy_text_add(text, "%s%.*s", comma, (int)strcspn(kinds[i].prefix, "_"), kinds[i].prefix);
        comma = ",";
    }
}
