/* One read of remote bytes, from memory, the folders or the network. It takes no thread while it
 * waits. One thread at a time for a need; any thread for the rest. */
#ifndef FL_IO_TIERS_RANGE_READ_H
#define FL_IO_TIERS_RANGE_READ_H

#include "data/extent.h"
#include "io/tiers/remote_cache.h"

extern const fl_store_ops fl_remote_store;

/* The caller sets the first group, and zeroes the rest. */
typedef struct fl_range_read {
    fl_extent extent;
    fl_arena *arena;
    fl_waiter *waiter;
    bool is_transient;    /* what it downloads is not stored */
    bool may_hold_secret; /* nor is a block in which a URL may hold a secret, but for in memory */
    bool
        is_first_look; /* it wants the server's revision of now; the extent guesses the next read */

    fl_bytes bytes;
    fl_edition edition;
    fl_io io; /* without `bytes` */

    fl_remote_cache *cache;
    fl_tiers *tiers;
    bool has_revision;
    uint64_t begin, end;
    uint8_t *buffer;
    fl_segment *lookup;
    int slowest;
} fl_range_read;

/* Goes as far as it can without waiting for the network, and unless `may_wait`, for a disk.
 * FL_PENDING with `may_wait` means that the need is parked: its waiter will be woken, perhaps
 * already, and only then may it be touched again. */
fl_status fl_range_read_step(fl_range_read *range, bool may_wait, fl_error *err);
/* Not while it is parked. */
void fl_range_read_free(fl_range_read *range);
/* Steps and waits until the need is met, and frees it. It has a waiter of its own. */
fl_status fl_range_read_run(fl_range_read *range, fl_error *err);

/* Wakes the waiter if it is parked, and cancels the downloads that only it wanted. From now on its
 * needs end with FL_ERR_INTERRUPTED where they would park. */
void fl_waiter_stop(fl_remote_cache *cache, fl_waiter *waiter);
/* Cancels read-ahead that nobody waits for, and drops what is staged. */
void fl_drop_read_ahead(fl_remote_cache *cache);

#endif
