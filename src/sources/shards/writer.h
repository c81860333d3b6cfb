/* Writes a folder of WebDataset shards, named shard-000000-of-000012.tar and so on, and then their
 * index. One thread at a time. */
#ifndef FL_SOURCES_SHARDS_WRITER_H
#define FL_SOURCES_SHARDS_WRITER_H

#include "io/output.h"
#include "sources/shards/index.h"

/* A zeroed struct may be closed. */
typedef struct fl_shard_writer {
    fl_arena arena;
    const char *folder; /* with its slash */
    fl_bytes classes;   /* what each shard starts with */
    fl_strings stale;   /* files of an earlier run, to go when the first shard is ready */
    fl_shard_index *indexes;
    size_t count, done_count;
    fl_output *output;
    fl_index_builder builder;
    uint64_t offset;
    uint64_t written_bytes; /* in all published files */
} fl_shard_writer;

typedef struct fl_written_member {
    const char *field; /* in lower case */
    fl_bytes data;
} fl_written_member;

/* Refuses a folder that has shards, unless `may_replace` and they are a writer's. The classes are
 * those of `table`. On failure too, the writer needs closing. */
fl_status fl_writer_open(fl_shard_writer *writer, const char *folder, size_t count,
                         bool may_replace, const fl_table *table, fl_error *err);
/* Publishes the shards before `shard`, and adds a sample to that one. */
fl_status fl_writer_add(fl_shard_writer *writer, size_t shard, const char *key,
                        const fl_written_member *members, size_t count, fl_error *err);
/* Publishes the remaining shards and the index. */
fl_status fl_writer_finish(fl_shard_writer *writer, fl_error *err);
void fl_writer_close(fl_shard_writer *writer);

#endif
