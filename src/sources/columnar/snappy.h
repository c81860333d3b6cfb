/* Entering a Snappy stream in its middle, which libsnappy cannot do.
 *
 * A stream is literals, and copies of earlier output. It can be entered at any point after which
 * no copy reaches back past that point. Compressors work in blocks of 64 KiB, so there is such a
 * point at least that often, and in data that does not compress, nearly everywhere. The format does
 * not promise that, so a walk over the whole stream finds them. */
#ifndef FL_SOURCES_COLUMNAR_SNAPPY_H
#define FL_SOURCES_COLUMNAR_SNAPPY_H

#include "sources/columnar/pages.h"

#define FL_SNAPPY_HISTORY_BYTES (1 << 16)

typedef struct fl_snappy_point {
    uint64_t in, out;      /* in the file, and in the output */
    uint64_t literal_left; /* of the literal that it lies in */
} fl_snappy_point;

/* A zeroed struct is ready. It needs fl_free() for `entries`. */
typedef struct fl_snappy_walk {
    fl_page_input *input;
    fl_snappy_point at;
    uint64_t in_end, out_end;
    uint64_t copy_left, copy_distance;
    fl_snappy_point *entries; /* that no copy so far reaches past */
    size_t entry_count, entry_capacity;
    uint8_t history[FL_SNAPPY_HISTORY_BYTES];
} fl_snappy_walk;

fl_status fl_snappy_start(fl_snappy_walk *walk, fl_page_input *input, uint64_t offset,
                          uint64_t stored_bytes, uint64_t expanded_bytes, fl_error *err);
/* Takes the next bytes of the output. `into` may be NULL. FL_ERR_UNSUPPORTED for a copy from
 * further back than the history. */
fl_status fl_snappy_take(fl_snappy_walk *walk, uint64_t size_bytes, uint8_t *into, fl_error *err);
/* Passes over the next bytes, and gives the last point from which they can be decoded. */
fl_status fl_snappy_pass(fl_snappy_walk *walk, uint64_t size_bytes, fl_snappy_point *entry,
                         fl_error *err);

/* Decodes the first bytes after such a point. False if `stored` does not hold them. */
bool fl_snappy_decode_from(fl_bytes stored, uint64_t literal_left, uint8_t *into,
                           size_t size_bytes);

#endif
