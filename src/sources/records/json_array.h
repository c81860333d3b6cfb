/* A file that is one JSON array, a record an item. */
#ifndef FL_SOURCES_RECORDS_JSON_ARRAY_H
#define FL_SOURCES_RECORDS_JSON_ARRAY_H

#include "sources/shards/format.h"

/* As `frame` in fl_shard_format, but it gives the item's bytes and no digest. It checks only the
 * array's own commas and brackets, so an item that is invalid JSON is one bad record. */
fl_status fl_frame_array_item(fl_input *input, uint64_t from, fl_record_frame *out, fl_bytes *item,
                              fl_error *err);

#endif
