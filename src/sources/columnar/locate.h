/* Finds where each value of a binary column lies in a Parquet file, so that it can be read alone.
 */
#ifndef FL_SOURCES_COLUMNAR_LOCATE_H
#define FL_SOURCES_COLUMNAR_LOCATE_H

#include "sources/columnar/pages.h"

typedef enum fl_stored_as {
    FL_STORED_NULL,
    FL_STORED_PLAIN,
    FL_STORED_SNAPPY /* decoding starts at the offset, and the value follows `skipped_bytes` */
} fl_stored_as;

/* The cache holds these as they are. */
typedef struct fl_location {
    uint64_t offset;
    uint32_t stored_bytes, size_bytes;
    uint32_t skipped_bytes, literal_left;
    uint64_t stored_as;
} fl_location;

/* One location a row, for a leaf that is not repeated and has a value at the definition `level`.
 * It verifies the pages' checksums. FL_ERR_UNSUPPORTED where the codec, an encoding or the way of
 * the compressor rules this out. */
fl_status fl_locate_values(fl_page_input *input, const fl_column_chunk *chunk, int level,
                           size_t rows, fl_location *out, fl_error *err);
/* The value, from the bytes that its location names. It lies in those or in the arena. */
fl_status fl_located_value(const fl_location *location, fl_bytes stored, fl_arena *arena,
                           fl_value *out, fl_error *err);

#endif
