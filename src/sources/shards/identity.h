/* The hashes by which a saved state knows a stream's shards again. */
#ifndef FL_SOURCES_SHARDS_IDENTITY_H
#define FL_SOURCES_SHARDS_IDENTITY_H

#include "sources/shards/patterns.h"
#include "sources/table.h"

/* A zeroed struct has not looked yet. */
typedef struct fl_identity_cache {
    _Atomic uint64_t sizes, contents;
} fl_identity_cache;

/* The first call that succeeds asks for every shard's size, and reads both ends of local ones,
 * where a compressed shard has the checksum of its content. Any thread. */
fl_status fl_identify_shards(const fl_shard_list *list, fl_identity_cache *cache,
                             fl_shards_identity *out, fl_error *err);

#endif
