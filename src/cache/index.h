/* Indexes of data, which are built once and then read from the cache folder. Any thread. */
#ifndef FL_CACHE_INDEX_H
#define FL_CACHE_INDEX_H

#include "cache/entry.h"
#include "data/extent.h"

/* The key of an index that is always built and never stored. */
#define FL_NO_INDEX_KEY ((fl_hash128){0, 0})

typedef struct fl_index_request fl_index_request;
struct fl_index_request {
    fl_cache_kind kind;
    fl_hash128 key;
    bool may_map; /* as fl_cache_map() */
    /* Takes the index from an entry whose checksum holds. FL_END if it is malformed or out of date.
     * FL_PENDING if it took a part, for `build` to complete. After either, it may be called once
     * more with a newer entry, in place of the first. */
    fl_status (*read)(void *user, const fl_cache_entry *entry, fl_error *err);
    /* Makes the index from the data, and passes it to fl_index_store() if it is worth keeping. A
     * long build may store its work so far more than once. */
    fl_status (*build)(void *user, const fl_index_request *request, fl_error *err);
    void *user;
};

/* Reads the stored index, or builds it. Of the processes that want one index at the same time, one
 * builds while the others wait, for ten minutes at most, or five seconds once it is stopped. *entry
 * holds what `read` took, and is otherwise empty. It needs fl_cache_release(), on failure too. */
fl_status fl_cached_index(const fl_index_request *request, fl_cache_entry *entry, fl_error *err);
/* Stores the parts, end to end. False if they were not stored. */
bool fl_index_store(const fl_index_request *request, const fl_bytes *parts, size_t count);

/* Adds one file, by its fl_store_identity(), to a key that starts as a hash of the options. The
 * result is FL_NO_INDEX_KEY if `key` was, or if the revision is not known. */
fl_hash128 fl_index_key_add(fl_hash128 key, fl_hash128 identity, fl_revision revision);
static inline bool fl_is_index_key(fl_hash128 key) {
    return key.low || key.high;
}

#endif
