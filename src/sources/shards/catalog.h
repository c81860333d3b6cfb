/* The indexes of a list of shards: from the cache, from the shards, or from a portable index. */
#ifndef FL_SOURCES_SHARDS_CATALOG_H
#define FL_SOURCES_SHARDS_CATALOG_H

#include "cache/entry.h"
#include "local/mapped.h"
#include "sources/progress.h"
#include "sources/shards/index.h"
#include "sources/shards/patterns.h"

/* A zeroed struct is empty. */
typedef struct fl_catalog {
    fl_shard_index *shards; /* in the list's order, each with its present revision */
    size_t count;
    size_t scanned_count; /* that had to be read */
    bool has_compressed;  /* the failure was that a shard is compressed */
    fl_arena arena;
    fl_cache_entry cached;
    fl_mapped_file *portable; /* a copy of a local portable index */
} fl_catalog;

/* On failure too, the *out of these two needs fl_catalog_free(). The first reads the shards that
 * the cache does not know, and caches its work as it goes, so that a second try does the rest. */
fl_status fl_catalog_build(const fl_shard_format *format, const fl_shard_list *list,
                           fl_progress *progress, fl_catalog *out, fl_error *err);
fl_status fl_catalog_load(const fl_shard_format *format, const fl_shard_list *list, const char *uri,
                          fl_progress *progress, fl_catalog *out, fl_error *err);
void fl_catalog_free(fl_catalog *catalog);

/* Asks for the revisions that the list lacks, and so finds missing shards. */
fl_status fl_catalog_stat(const fl_shard_list *list, fl_progress *progress, fl_catalog *out,
                          fl_error *err);

/* Stores indexes that have their names and no tags. */
fl_status fl_store_index(const fl_shard_format *format, const fl_shard_index *shards, size_t count,
                         const char *uri, uint64_t *size_bytes, fl_error *err);

/* The hashes by which a saved state recognises a stream's shards; zeros until they are computed. */
typedef struct fl_identity_cache {
    _Atomic uint64_t sizes, contents;
} fl_identity_cache;

/* The first call that succeeds asks for every shard's size, and reads both ends of local ones,
 * where a compressed shard has the checksum of its content. Any thread. */
fl_status fl_identify_shards(const fl_shard_list *list, fl_identity_cache *cache, fl_error *err);

/* The name that an index has beside its shards, unless it is given another. */
#define FL_INDEX_NAME "feedline.index"

typedef struct fl_index_summary {
    int64_t shards, scanned_shards, records;
    uint64_t size_bytes;
} fl_index_summary;

/* As fl_write_index(). It refuses NULL, and a table of another kind. */
fl_status fl_shards_write_index(const fl_table *table, const char *uri, fl_progress *progress,
                                fl_index_summary *summary, fl_error *err);

#endif
