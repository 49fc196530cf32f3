/* An intrusive hash table keyed by two words. Entries with equal keys keep their order, and adding
 * never fails, which is what message matching needs. */
#ifndef FERRY_BASE_TABLE_H
#define FERRY_BASE_TABLE_H

#include "base/list.h"

#include <stdint.h>

typedef struct {
    fy_list_t node;
    uint64_t major, minor;
} fy_entry_t;

/* It points into itself, so it must not be moved. */
typedef struct {
    fy_list_t *buckets;
    size_t mask, count;
    fy_list_t first_buckets[16];
} fy_table_t;

void fy_table_init(fy_table_t *table);
void fy_table_free(fy_table_t *table);
void fy_table_add(fy_table_t *table, fy_entry_t *entry, uint64_t major, uint64_t minor);

/* Does nothing to an entry that is in no table. */
static inline void fy_table_remove(fy_table_t *table, fy_entry_t *entry)
{
    table->count -= fy_list_linked(&entry->node);
    fy_list_remove(&entry->node);
}

static inline fy_list_t *fy_table_bucket(const fy_table_t *table, uint64_t major, uint64_t minor)
{
    uint64_t hash = (major * UINT64_C(0xd6e8feb86659fd93)) ^ minor;
    hash = (hash ^ (hash >> 32)) * UINT64_C(0x9e3779b97f4a7c15);
    return &table->buckets[(hash >> 32) & table->mask];
}

/* The oldest entry with that key, or NULL. */
static inline fy_entry_t *fy_table_find(const fy_table_t *table, uint64_t major, uint64_t minor)
{
    fy_list_t *bucket = fy_table_bucket(table, major, minor);
    for (fy_list_t *node = bucket->next; node != bucket; node = node->next) {
        fy_entry_t *entry = FY_OWNER(node, fy_entry_t, node);
        if (entry->major == major && entry->minor == minor)
            return entry;
    }
    return NULL;
}

#endif
