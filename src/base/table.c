#include "base/table.h"

#include <stdlib.h>

void fy_table_init(fy_table_t *table)
{
    table->buckets = table->first_buckets;
    table->mask = FY_COUNT(table->first_buckets) - 1;
    table->count = 0;
    for (size_t i = 0; i <= table->mask; i++)
        fy_list_init(&table->buckets[i]);
}

void fy_table_free(fy_table_t *table)
{
    if (table->buckets != table->first_buckets)
        free(table->buckets);
    fy_table_init(table);
}

/* Without memory the table keeps its size and only gets slower. */
static void grow(fy_table_t *table)
{
    fy_list_t *old = table->buckets;
    size_t old_count = table->mask + 1;
    fy_list_t *buckets = calloc(4 * old_count, sizeof *buckets);
    if (!buckets)
        return;
    table->buckets = buckets;
    table->mask = 4 * old_count - 1;
    for (size_t i = 0; i <= table->mask; i++)
        fy_list_init(&buckets[i]);
    for (size_t i = 0; i < old_count; i++) {
        for (fy_list_t *node; (node = fy_list_pop(&old[i]));) {
            fy_entry_t *entry = FY_OWNER(node, fy_entry_t, node);
            fy_list_append(fy_table_bucket(table, entry->major, entry->minor), node);
        }
    }
    if (old != table->first_buckets)
        free(old);
}

void fy_table_add(fy_table_t *table, fy_entry_t *entry, uint64_t major, uint64_t minor)
{
    if (table->count > table->mask / 2)
        grow(table);
    entry->major = major;
    entry->minor = minor;
    fy_list_append(fy_table_bucket(table, major, minor), &entry->node);
    table->count++;
}
