/* The records of one shard, in turn. Errors name the shard and the offset. One thread at a time. */
#ifndef FL_SOURCES_SHARDS_READER_H
#define FL_SOURCES_SHARDS_READER_H

#include "sources/shards/format.h"
#include "sources/shards/patterns.h"

/* A zeroed struct may be closed. */
typedef struct fl_record_reader {
    const fl_shard_format *format;
    const char *name;
    fl_input *input;
    fl_record_place place; /* after the last record */
    struct fl_seen_name *seen;
    size_t seen_count, seen_capacity;
} fl_record_reader;

/* `is_sparse` suits a caller that wants no bytes. On failure too, the reader needs closing. */
fl_status fl_reader_open(fl_record_reader *reader, const fl_shard_format *format,
                         const fl_shard *shard, bool is_sparse, fl_error *err);
/* Moves a new reader to a place that was saved, unless the shard has changed since. */
fl_status fl_reader_resume(fl_record_reader *reader, fl_record_place place, fl_error *err);
/* The next record, or FL_END. Its bytes last until the next call. `record` may be NULL for a
 * plain shard. */
fl_status fl_reader_next(fl_record_reader *reader, fl_record_frame *frame, fl_bytes *record,
                         fl_error *err);
void fl_reader_close(fl_record_reader *reader);

/* Puts "record 7, at byte 900: " in front of the message. */
void fl_blame_record(const fl_shard_format *format, fl_record_place place, fl_error *err);

#endif
