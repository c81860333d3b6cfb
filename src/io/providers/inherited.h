/* The storage options of a source, for the URIs that its files name, as a manifest does. */
#ifndef FL_IO_PROVIDERS_INHERITED_H
#define FL_IO_PROVIDERS_INHERITED_H

#include "io/providers/uri.h"

typedef struct fl_inherited_params {
    /* Each has a handle. One that has nothing after it stands for the first URI of its provider. */
    const char *const *uris;
    size_t count;
    bool is_for_one; /* once one of those has been taken, the others are dropped */
} fl_inherited_params;

/* A zeroed struct passes nothing on. */
typedef struct fl_inherited {
    fl_uri *from;
    size_t count;
    bool is_for_one;
    fl_arena arena;
} fl_inherited;

fl_status fl_inherited_init(fl_inherited *self, const fl_inherited_params *params, fl_error *err);
/* Takes each path that is named, in order, before any is applied. */
fl_status fl_inherited_note(fl_inherited *self, const char *path, fl_error *err);
/* Replaces a path, which has a zero after it, if it inherits options. Any thread. */
fl_status fl_inherited_apply(const fl_inherited *self, fl_slice *path, fl_arena *arena,
                             fl_error *err);
void fl_inherited_free(fl_inherited *self);

#endif
