#include "data/registry.h"

#include <string.h>

static const fl_registered *_Atomic newest;

bool fl_registry_add_chain(const fl_registered *first, const fl_registered *head) {
    return atomic_compare_exchange_strong(&newest, &head, first);
}

void fl_registry_add(fl_registered *entry) {
    do
        entry->next = newest;
    while (!fl_registry_add_chain(entry, entry->next));
}

const fl_registered *fl_registry_first(void) {
    return newest;
}

const void *fl_registry_find(fl_registry_kind kind, const char *name) {
    for (const fl_registered *entry = newest; entry && name; entry = entry->next)
        if (entry->kind == kind && strcmp(entry->name, name) == 0)
            return entry->type;
    return NULL;
}
