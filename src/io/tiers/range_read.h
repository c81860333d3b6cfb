/* Reads of remote bytes, from memory, the disk tiers or the network. Any thread. */
#ifndef FL_IO_TIERS_RANGE_READ_H
#define FL_IO_TIERS_RANGE_READ_H

#include "data/extent.h"
#include "io/tiers/remote_cache.h"

extern const fl_store_ops fl_remote_store;

/* The caller sets the first group, zeroes the rest, and gets the second as the result. */
typedef struct fl_range_read {
    fl_extent extent;
    fl_arena *arena;
    bool is_transient, may_hold_secret; /* as in fl_fill_spec */
    /* It asks the server for the revision and gives no bytes. The extent guesses the next read. */
    bool is_revision_check;

    fl_bytes bytes;
    fl_edition edition;
    fl_io io; /* without `bytes` */

    fl_remote_cache *cache;
    fl_tiers *tiers;
    fl_waiter waiter;
    struct fl_hold *holds; /* the segments that it is made of */
    bool has_revision;
    uint64_t begin, end;
    uint8_t *buffer;
    fl_segment *lookup;
    int slowest; /* of the tiers that gave a part */
} fl_range_read;

/* Waits for the read, which can be interrupted. */
fl_status fl_range_read_run(fl_range_read *range, fl_error *err);

#endif
