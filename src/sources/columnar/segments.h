/* A segment is one column of a Parquet file, in a run of row groups. It is loaded once, as a shared
 * chunk: its values are decoded, or if they are large, only located. Any thread.
 *
 * A shuffle wants a row of every segment all the time, and no memory holds them all. So those are
 * stored in the cache folder, and the table keeps them open. A sequential pass stores nothing but
 * locations. */
#ifndef FL_SOURCES_COLUMNAR_SEGMENTS_H
#define FL_SOURCES_COLUMNAR_SEGMENTS_H

#include "sources/columnar/footer.h"
#include "sources/columnar/parquet.h"
#include "sources/columnar/rows.h"

/* A column whose values are large is split into two parts, each with segments of its own. */
typedef enum fl_column_part {
    FL_WHOLE_COLUMN,
    FL_LARGE_LEAF,
    FL_OTHER_LEAVES
} fl_column_part;

static inline bool fl_part_has_leaf(fl_column_part part, const fl_parquet_column *column,
                                    size_t leaf) {
    return part == FL_WHOLE_COLUMN ||
           (part == FL_LARGE_LEAF) == ((ptrdiff_t)leaf == column->file_leaf);
}

typedef struct fl_column_segment {
    fl_parquet *table;
    const fl_value *type;
    uint32_t file, column; /* its place among the file's */
    uint32_t field;
    uint32_t first_group, group_count;
    fl_column_part part;
    int64_t rows;
    uint64_t stored_bytes, expanded_bytes;
    bool has_nulls, may_have_nulls; /* by the footer's statistics, or for lack of them */
    _Atomic(fl_rows *) kept;        /* for as long as the table lives, or NULL */
} fl_column_segment;

typedef struct fl_segment_run {
    fl_column_segment *segments;
    int64_t *starts; /* of their rows in the file */
    size_t count;
} fl_segment_run;

typedef struct fl_file_column {
    char *name;
    fl_segment_run values; /* the whole column, or its large leaf */
    fl_segment_run others; /* or none */
    bool is_split;
} fl_file_column;

typedef struct fl_parquet_file {
    fl_file_column *columns;
    size_t column_count;
    const fl_file_column **fields; /* NULL for a partition */
    int64_t rows;
    uint64_t head_hash, footer_hash, schema_hash;
} fl_parquet_file;

struct fl_parquet {
    fl_columnar base;
    fl_parquet_file *files;
    fl_parquet_decoder decoder;
    _Atomic uint64_t kept_memory_bytes, kept_entry_bytes;
    atomic_bool has_warned;
};

/* Asks for the segment's chunk, which makes it ready for the sample's next round. */
fl_status fl_segment_request(const fl_column_segment *segment, fl_sample *sample, fl_error *err);
/* Its rows, if the table keeps them or the sample has their chunk; otherwise NULL. */
const fl_rows *fl_segment_rows(const fl_column_segment *segment, const fl_sample *sample);
/* Loads it on this thread. */
fl_status fl_segment_find_nulls(fl_column_segment *segment, fl_error *err);

#endif
