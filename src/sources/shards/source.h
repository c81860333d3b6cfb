/* What can be done with a table or a stream that fl_table_shards() made. */
#ifndef FL_SOURCES_SHARDS_SOURCE_H
#define FL_SOURCES_SHARDS_SOURCE_H

#include "sources/progress.h"
#include "sources/shards/format.h"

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
