/* The data of a tar's hard links, which lies earlier in the archive, under another name.
 *
 * The first link that is asked for in a shard has that shard scanned. Any thread may ask, and there
 * is no lock, so a fork does no harm. */
#ifndef FL_SOURCES_SHARDS_LINKS_H
#define FL_SOURCES_SHARDS_LINKS_H

#include "sources/shards/patterns.h"
#include "sources/shards/tar.h"

/* A zeroed struct knows of no shard. */
typedef struct fl_tar_links {
    _Atomic(struct fl_shard_links *) shards;
    atomic_size_t held_bytes; /* of data from compressed shards, which cannot be read at random */
} fl_tar_links;

/* The data of the first link to `target` that lies at `offset` or later. It may wait for storage.
 * *out lasts as long as `arena` and `links` do. */
fl_status fl_tar_links_read(fl_tar_links *links, const fl_shard *shard, uint64_t offset,
                            const char *target, fl_arena *arena, fl_bytes *out, fl_error *err);
void fl_tar_links_free(fl_tar_links *links);

#endif
