/* All that can be made by name. Each type registers itself in its own file, before main() runs, and
 * a plug-in's do when it is loaded. Nothing is ever removed. Any thread. */
#ifndef FL_DATA_REGISTRY_H
#define FL_DATA_REGISTRY_H

#include "data/arguments.h"

typedef enum fl_registry_kind {
    FL_REGISTRY_SOURCE, /* an fl_source_type */
    FL_REGISTRY_OP,     /* an fl_op_type */
    FL_REGISTRY_METHOD, /* an fl_method_type */
} fl_registry_kind;

typedef struct fl_registered {
    fl_registry_kind kind;
    const char *name;
    const fl_param *parameters;
    const void *type;
    const struct fl_registered *next;
    const void *origin; /* what a plug-in has declared, or NULL */
} fl_registered;

/* `entry` must last for ever. */
void fl_registry_add(fl_registered *entry);
/* Adds entries that lead from `first` to `head`, unless that is no longer the registry's first. */
bool fl_registry_add_chain(const fl_registered *first, const fl_registered *head);
const fl_registered *fl_registry_first(void);
/* The type, or NULL. */
const void *fl_registry_find(fl_registry_kind kind, const char *name);

/* For a variable with the members `name` and `parameters`. */
#define FL_REGISTER(kind, type)                                                                    \
    static fl_registered type##_entry;                                                             \
    __attribute__((constructor)) static void type##_register(void) {                               \
        type##_entry = (fl_registered){kind, (type).name, (type).parameters, &(type), NULL, NULL}; \
        fl_registry_add(&type##_entry);                                                            \
    }                                                                                              \
    static fl_registered type##_entry

#endif
