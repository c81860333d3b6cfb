/* One folder tier, as one process uses it. It only ever saves time, so nothing here fails with an
 * error: a read misses, and a write is passed over. Any thread.
 *
 *   ROOT/blocks-v1/XX/...             a file for each object (blocks.h)
 *   ROOT/blocks-v1/accounts.fl-ledger what they take, and what is dead (ledger.h)
 *   ROOT/blocks-v1/pages.fl-lock      empty; a lock on a byte claims the download of a page */
#ifndef FL_IO_TIERS_DISK_TIER_H
#define FL_IO_TIERS_DISK_TIER_H

#include "cache/ledger.h"

#include <fcntl.h>

#define FL_DISK_TIER_LOCKS "pages.fl-lock"

typedef struct fl_disk_tier {
    fl_cache_folder folder;
    bool is_cache_folder; /* it shares its limit with listings and the like */
    atomic_bool is_full;  /* the last write was refused */
    atomic_int ledger_fd, locks_fd;
    _Atomic int64_t next_check_ns; /* of whether those two files have been deleted */

    pthread_mutex_t lock;
    int64_t paused_until_ns;
    uint64_t limit_bytes, trims;
    int64_t limit_due_ns;
    /* Where the ledger is slow to reach, a few changes are saved up. */
    bool is_slow;
    int64_t unbooked[FL_BUCKETS];
    uint64_t credit_bytes, unbooked_refusals, unbooked_refused_bytes;
    fl_epoch_tracker epochs;
    struct flock stuck; /* a claim that was waited for in vain; its length is 0 if none */
} fl_disk_tier;

/* Touches no file. */
void fl_disk_tier_init(fl_disk_tier *disk, const fl_cache_folder *folder, bool is_cache_folder);
void fl_disk_tier_free(fl_disk_tier *disk);

/* Whether it has any of the object, at any revision. */
bool fl_disk_tier_has(fl_disk_tier *disk, fl_hash128 id);
/* As fl_blocks_read(). */
fl_status fl_disk_tier_read(fl_disk_tier *disk, const fl_edition *edition, fl_pages *pages,
                            int tier, bool may_wait);
/* Stores the whole pages among the bytes, which start at `offset` and lie within a block. */
bool fl_disk_tier_store(fl_disk_tier *disk, const fl_edition *edition, uint64_t offset,
                        fl_bytes data);

/* Books room for a file of the object, and evicts what is dead if need be. */
bool fl_disk_tier_reserve(fl_disk_tier *disk, fl_hash128 id, uint64_t offset, uint64_t size_bytes);
/* Books a change whether it fits or not. */
void fl_disk_tier_adjust(fl_disk_tier *disk, fl_hash128 id, int64_t size_bytes);
/* Gives a notice, and stores nothing for a while. */
void fl_disk_tier_fail(fl_disk_tier *disk, int os_error);

/* Claims the download of some pages for this process. It never waits. False if another process has
 * a claim, unless the caller `force` of it, or that process has been seen to be stuck. */
bool fl_disk_tier_claim(fl_disk_tier *disk, fl_hash128 id, uint64_t first_page, uint64_t count,
                        bool force);
void fl_disk_tier_unclaim(fl_disk_tier *disk, fl_hash128 id, uint64_t first_page, uint64_t count);

/* Stands for a read in a watch. */
static inline uint64_t fl_read_id(fl_hash128 id, uint64_t offset) {
    return fl_hash_add(id.low, offset / FL_PAGE_BYTES);
}

#endif
