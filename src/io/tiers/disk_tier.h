/* One disk tier, as one process uses it. It only ever saves time, so nothing here fails with an
 * error: a read misses, and a write is skipped. Any thread.
 *
 *   ROOT/blocks-v1/XX/...            a file for each object (blocks.h)
 *   ROOT/blocks-v1/usage.fl-account  what they take, and what is dead (account.h)
 *   ROOT/blocks-v1/pages.fl-lock     empty; a lock on a byte claims the download of a page */
#ifndef FL_IO_TIERS_DISK_TIER_H
#define FL_IO_TIERS_DISK_TIER_H

#include "cache/account.h"

#include <fcntl.h>

/* A file that stays open, and is opened again once it has been deleted. */
typedef struct fl_kept_file {
    atomic_int fd;
    atomic_bool is_opening;
} fl_kept_file;

typedef struct fl_disk_tier {
    fl_account account;
    atomic_bool is_full; /* the last write was refused */
    fl_kept_file usage, claims;
    _Atomic int64_t next_check_ns; /* of whether `usage` has been deleted */

    pthread_mutex_t lock; /* guards `stuck` */
    struct flock stuck;   /* a claim that was waited for in vain; its length is 0 if none */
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

/* Reserves space for a file of the object, and evicts what is dead if need be. */
bool fl_disk_tier_reserve(fl_disk_tier *disk, fl_hash128 id, uint64_t offset, uint64_t size_bytes);

/* Claims the download of some pages for this process. It never waits. False if another process has
 * a claim, unless that process has been seen to be stuck. `force` takes over the claim after a
 * timeout. */
bool fl_disk_tier_claim(fl_disk_tier *disk, fl_hash128 id, uint64_t first_page, uint64_t count,
                        bool force);
void fl_disk_tier_unclaim(fl_disk_tier *disk, fl_hash128 id, uint64_t first_page, uint64_t count);

/* Identifies a read to the tracker of epochs. */
static inline uint64_t fl_read_id(fl_hash128 id, uint64_t offset) {
    return fl_hash_add(id.low, offset / FL_PAGE_BYTES);
}

#endif
