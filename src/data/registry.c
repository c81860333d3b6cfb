#include "data/registry.h"

#include <string.h>

static const fl_registered *_Atomic newest;

void fl_registry_add(fl_registered *entry) {
    entry->next = newest;
    while (!atomic_compare_exchange_weak(&newest, &entry->next, entry))
        continue;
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
