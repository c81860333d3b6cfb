/* One folder tier, as one process uses it. It only ever saves time, so nothing here fails with an
 * error: a read misses, and a write is passed over. Any thread.
 *
 *   ROOT/blocks-v1/XX/...             a file for each object (blocks.h)
 *   ROOT/blocks-v1/accounts.fl-ledger what they take, and what is dead (ledger.h)
 *   ROOT/blocks-v1/pages.fl-lock      empty; a lock on a byte claims the download of a page */
#ifndef FL_IO_TIERS_SHELF_H
#define FL_IO_TIERS_SHELF_H

#include "cache/ledger.h"

#include <fcntl.h>

#define FL_SHELF_LOCKS "pages.fl-lock"

typedef struct fl_shelf {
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
    fl_watch watch;
    struct flock stuck; /* a claim that was waited for in vain; its length is 0 if none */
} fl_shelf;

/* Touches no file. */
void fl_shelf_init(fl_shelf *shelf, const fl_cache_folder *folder, bool is_cache_folder);
void fl_shelf_free(fl_shelf *shelf);

/* Whether it has any of the object, at any revision. */
bool fl_shelf_knows(fl_shelf *shelf, fl_hash128 id);
/* As fl_blocks_read(). */
fl_status fl_shelf_read(fl_shelf *shelf, const fl_edition *edition, fl_pages *pages, int tier,
                        bool may_wait);
/* Stores the whole pages among the bytes, which start at `offset` and lie within a block. */
bool fl_shelf_store(fl_shelf *shelf, const fl_edition *edition, uint64_t offset, fl_bytes data);

/* Books room for a file of the object, and evicts what is dead if need be. */
bool fl_shelf_reserve(fl_shelf *shelf, fl_hash128 id, uint64_t offset, uint64_t size_bytes);
/* Books a change whether it fits or not. */
void fl_shelf_adjust(fl_shelf *shelf, fl_hash128 id, int64_t size_bytes);
/* Gives a notice, and stores nothing for a while. */
void fl_shelf_fail(fl_shelf *shelf, int os_error);

/* Claims the download of some pages for this process. It never waits. False if another process has
 * a claim, unless the caller `is_tired` of it, or that process has been seen to be stuck. */
bool fl_shelf_claim(fl_shelf *shelf, fl_hash128 id, uint64_t first_page, uint64_t count,
                    bool is_tired);
void fl_shelf_unclaim(fl_shelf *shelf, fl_hash128 id, uint64_t first_page, uint64_t count);

/* Stands for a read in a watch. */
static inline uint64_t fl_read_id(fl_hash128 id, uint64_t offset) {
    return fl_hash_add(id.low, offset / FL_PAGE_BYTES);
}

#endif
