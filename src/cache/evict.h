/* The eviction rule of the cache folder and the tiers. Any thread, any process.
 *
 * A writer that lacks space deletes the least recently used of these:
 *
 *   remote data   any, unless the writer stores remote data too; then only what is dead
 *   entries       any, if the writer stores an entry; otherwise only what is stale
 *   tables        only what is stale */
#ifndef FL_CACHE_EVICT_H
#define FL_CACHE_EVICT_H

#include "cache/blocks.h"
#include "cache/epoch_tracker.h"

/* A file is stale once it has not been used for this long. */
#define FL_CACHE_STALE_SECONDS (7 * 24 * 3600)
#define FL_CACHE_STALE_NS (FL_NS_PER_SECOND * FL_CACHE_STALE_SECONDS)
/* A plain copy is not evicted for this long after its path was given out. */
#define FL_COPY_GRACE_NS (60 * FL_NS_PER_SECOND)

typedef enum fl_cached_type {
    FL_CACHED_REMOTE,
    FL_CACHED_ENTRY,
    FL_CACHED_TABLE
} fl_cached_type;

/* A folder is listed one partition at a time. Each bucket of remote data is a partition, and the
 * entries and tables of all kinds are the last. */
enum {
    FL_LOCAL_PARTITION = FL_BUCKETS,
    FL_PARTITIONS
};

typedef struct fl_eviction {
    fl_cached_type writer;
    int64_t dead_before_ns; /* remote data is dead if it was last used before this */
    uint64_t target_bytes;  /* what the partition may keep */
} fl_eviction;

typedef struct fl_sweep {
    uint64_t kept_bytes, freed_bytes;
    int64_t oldest_use_ns; /* of what is kept; a file that could not be deleted counts as new */
} fl_sweep;

/* Lists a partition, clears its abandoned drafts, and evicts down to the target. An entry or a
 * table that cannot reach its target evicts no local file. False if the listing failed. */
bool fl_cache_sweep(const fl_cache_folder *folder, int partition, fl_eviction eviction,
                    fl_sweep *out);

#endif
