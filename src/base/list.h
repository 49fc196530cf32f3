/* Intrusive circular lists. A node that is in no list is zeroed. */
#ifndef FERRY_BASE_LIST_H
#define FERRY_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct fy_list {
    struct fy_list *next, *prev;
} fy_list_t;

#define FY_OWNER(pointer, type, field) ((type *)(void *)((char *)(pointer)-offsetof(type, field)))
#define FY_COUNT(array) (sizeof(array) / sizeof *(array))
#define FY_MIN(a, b) ((a) < (b) ? (a) : (b))
#define FY_MAX(a, b) ((a) > (b) ? (a) : (b))

/* The body may remove `node`, and no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): `node` is a name that is being declared
#define FY_EACH(node, list)                                                                        \
    for (fy_list_t *node = (list)->next, *node##_after = node->next; node != (list);               \
         node = node##_after, node##_after = node->next)

// NOLINTEND(bugprone-macro-parentheses)

static inline void fy_list_init(fy_list_t *list)
{
    list->next = list->prev = list;
}

static inline bool fy_list_empty(const fy_list_t *list)
{
    return list->next == list;
}

static inline bool fy_list_linked(const fy_list_t *node)
{
    return node->next != NULL;
}

/* Puts `node` in front of `place`, which is at the end when `place` is the list itself. */
static inline void fy_list_append(fy_list_t *place, fy_list_t *node)
{
    node->next = place;
    node->prev = place->prev;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): `place` is always linked */
    place->prev->next = node;
    place->prev = node;
}

static inline void fy_list_prepend(fy_list_t *list, fy_list_t *node)
{
    fy_list_append(list->next, node);
}

/* Does nothing to a node that is in no list. */
static inline void fy_list_remove(fy_list_t *node)
{
    if (!node->next)
        return;
    node->prev->next = node->next;
    node->next->prev = node->prev;
    node->next = node->prev = NULL;
}

/* NULL when the list is empty. */
static inline fy_list_t *fy_list_pop(fy_list_t *list)
{
    fy_list_t *node = list->next;
    if (node == list)
        return NULL;
    list->next = node->next;
    node->next->prev = list;
    node->next = node->prev = NULL;
    return node;
}

#endif
