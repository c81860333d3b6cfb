/* Bytes by URI. A kind of storage is one fl_store_ops and one line in store.c. Any thread. */
#ifndef FL_STORAGE_STORE_H
#define FL_STORAGE_STORE_H

#include "data/sample.h"

/* The most bytes that one field may take in storage. */
#define FL_MAX_EXTENT_BYTES ((uint64_t)2 << 30)

typedef struct fl_store_ops {
    const char *scheme;
    /* Reads the extent into `arena`. Unless `may_wait`, it returns FL_PENDING instead of waiting
     * for a disk or a network. */
    fl_status (*read)(const fl_extent *extent, bool may_wait, fl_arena *arena, fl_bytes *out,
                      fl_error *err);
} fl_store_ops;

extern const fl_store_ops fl_file_store;

/* Refuses a URI whose scheme has no store. */
fl_status fl_store_check(const char *uri, fl_error *err);
fl_status fl_store_read(const fl_extent *extent, bool may_wait, fl_arena *arena, fl_bytes *out,
                        fl_error *err);

#endif
