/* How much the cache folder may hold, and what gives way when it is full. Any thread. */
#ifndef FL_CACHE_ROOM_H
#define FL_CACHE_ROOM_H

#include "cache/folder.h"

/* A file that nobody has touched for this long gives way to anything. */
#define FL_CACHE_STALE_SECONDS (7 * 24 * 3600)

typedef enum fl_cache_claim {
    /* May fill the cache, and evicts entries and stale tables. */
    FL_CLAIM_ENTRY,
    /* Leaves a tenth of the cache for entries, and evicts only what is stale. */
    FL_CLAIM_TABLE
} fl_cache_claim;

typedef enum fl_cache_room {
    FL_CACHE_HAS_ROOM,
    FL_CACHE_FULL,
    FL_CACHE_UNUSABLE /* turned off, or reported as unwritable */
} fl_cache_room;

/* Clears litter, and evicts until `needed_bytes` more fit. If they cannot, it evicts nothing.
 * *room_bytes is all that is free for such a claim. It lists all entries and tables. Remote data
 * counts as room, since it saves the least for its size. */
fl_cache_room fl_cache_make_room(const fl_cache_folder *folder, fl_cache_claim claim,
                                 uint64_t needed_bytes, uint64_t *room_bytes);

/* What the rest of the cache leaves for remote data, which now takes `used_bytes`. */
uint64_t fl_cache_remote_limit(const fl_cache_folder *folder, uint64_t used_bytes);
/* The limit of the whole folder. */
uint64_t fl_cache_limit(const fl_cache_folder *folder);

#endif
