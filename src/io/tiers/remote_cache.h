/* What a process knows of remote data. A forked child starts afresh, and leaves its parent's alone.
 * Any thread. */
#ifndef FL_IO_TIERS_REMOTE_CACHE_H
#define FL_IO_TIERS_REMOTE_CACHE_H

#include "base/io_pool.h"
#include "io/tiers/segments.h"
#include "io/tiers/tiers.h"

/* A read that is parked until a segment's fill ends, or its task is stopped. */
typedef struct fl_waiter {
    fl_task *task;
    const fl_segment *segment;
    struct fl_waiter *next;
} fl_waiter;

typedef struct fl_remote_cache {
    uint64_t fork_generation;
    struct fl_remote_cache *inherited;

    fl_task_group group; /* of the fills */

    pthread_mutex_t lock;   /* over the rest; release it with fl_remote_cache_unlock() */
    fl_task_queue deferred; /* one that has no group runs on the thread that unlocks */
    fl_waiter *parked[256]; /* by the hash of their segment */
    fl_tiers *tiers;
    fl_segments segments;
    struct fl_known {
        fl_edition edition;
        enum {
            FL_UNUSED,
            FL_KNOWN,
            FL_FORGOTTEN
        } state;
    } * known; /* the revisions that servers have given */
    size_t known_count, known_capacity;
    /* By the hash of an object: the traffic of its read-ahead, for its next read to report. */
    fl_io unreported[64];
    /* By the hash of a block: when it was last read, if that started read-ahead. */
    struct fl_recent {
        uint64_t block;
        int64_t read_ns;
    } recent[2048];
} fl_remote_cache;

/* NULL if memory ran out. */
fl_remote_cache *fl_remote_cache_get(void);
/* NULL if this process has not read remote data. */
fl_remote_cache *fl_remote_cache_peek(void);
/* Looks at the environment again. If the tiers have changed, what is in memory is forgotten. */
void fl_remote_cache_refresh(fl_remote_cache *cache);
/* The tiers as the environment has them now, for fl_tiers_release(). */
fl_status fl_remote_cache_tiers(fl_tiers **out, fl_error *err);

/* Forgets all revisions, unless there are more than `most`. False if it has not. */
bool fl_remote_cache_forget_all(fl_remote_cache *cache, size_t most);

/* Unlocks, and then does the slow work that came up under the lock: it submits the deferred tasks,
 * frees segments, and enlarges the tables. */
void fl_remote_cache_unlock(fl_remote_cache *cache);

/* The rest need the lock. */
void fl_remote_cache_park(fl_remote_cache *cache, fl_waiter *waiter, const fl_segment *segment);
/* Defers the tasks that wait for the segment, or if that is NULL, all that have been stopped. */
void fl_remote_cache_wake(fl_remote_cache *cache, const fl_segment *segment);

/* A revision that there is no memory for is asked for again. */
bool fl_remote_cache_recall(const fl_remote_cache *cache, fl_hash128 id, fl_revision *out);
/* Whether the byte is in memory at the last known revision. False if that has no tag. */
bool fl_remote_cache_has_byte(const fl_remote_cache *cache, fl_hash128 id, uint64_t offset);
void fl_remote_cache_remember(fl_remote_cache *cache, const fl_edition *edition);
/* The next read asks the server again. If the revision has no tag, nothing would show a change, so
 * its bytes in memory go too. */
void fl_remote_cache_forget(fl_remote_cache *cache, fl_hash128 id);

static inline fl_io *fl_remote_cache_unreported(fl_remote_cache *cache, fl_hash128 id) {
    return &cache->unreported[id.low % FL_COUNT(cache->unreported)];
}

#endif
