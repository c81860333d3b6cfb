/* For language bindings: a stream of one shard, whose records a caller's iterator gives. */
#ifndef FL_SOURCES_ITERABLE_H
#define FL_SOURCES_ITERABLE_H

#include "sources/table.h"

/* All run on any thread. */
typedef struct fl_iterable {
    fl_status (*open)(void *user, fl_stream_cycle cycle, void **iterator, fl_error *err);
    /* An item, which lasts until the next call, or FL_END. */
    fl_status (*next)(void *iterator, fl_bytes *item, fl_error *err);
    void (*close)(void *iterator);
    void (*release)(void *user); /* called once, even if the table cannot be made */
    void *user;
    fl_sharing sharing;
} fl_iterable;

/* Its one field, "item", is opaque. `name` is all that tells it from another. */
fl_status fl_table_iterable(const char *name, const fl_iterable *iterable, fl_table **out,
                            fl_error *err);

#endif
