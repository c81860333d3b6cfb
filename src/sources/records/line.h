/* What the readers of lines have in common. */
#ifndef FL_SOURCES_RECORDS_LINE_H
#define FL_SOURCES_RECORDS_LINE_H

#include "sources/shards/format.h"

/* The extensions of their files. Each list ends with NULL. */
extern const char *const fl_text_suffixes[], *const fl_json_suffixes[];

/* Without its end, and without the byte order mark that each of several joined files starts with.
 */
fl_slice fl_line_text(fl_bytes line);
bool fl_is_blank(fl_slice text);

/* Frames an item of a file that is one JSON array, as `frame` in fl_shard_format does, but gives
 * its bytes and no digest. It checks only the array's own commas and brackets, so an item that is
 * invalid JSON is one bad record. */
fl_status fl_frame_array_item(fl_input *input, uint64_t from, fl_record_frame *out, fl_bytes *item,
                              fl_error *err);

#endif
