/* The values of one column in a run of rows, in a form from which any one is read alone. They lie
 * in memory, or in entries of the cache folder. Any thread may read them. */
#ifndef FL_SOURCES_COLUMNAR_ROWS_H
#define FL_SOURCES_COLUMNAR_ROWS_H

#include "cache/index.h"
#include "data/value.h"

/* Raise this when the format changes, or what a column decodes to. */
#define FL_ROWS_KIND ((fl_cache_kind){"columns", 1})

typedef struct fl_rows {
    int64_t count;
    bool has_nulls;      /* in a row, or among its numbers */
    size_t memory_bytes; /* of pieces that lie in memory alone */
    size_t entry_bytes;  /* of the others: fl_cache_map() bounds the memory that they take */
    size_t piece_count, piece_capacity, start_capacity;
    struct fl_piece *pieces;
    int64_t *starts;
} fl_rows;

/* Set the first members, and zero the rest. */
typedef struct fl_rows_writer {
    const fl_value *type;
    fl_hash128 key; /* or FL_NO_INDEX_KEY */
    /* Whether to store the rows under it. Rows that would take much memory always are. */
    bool stores;

    fl_rows rows;
    uint8_t *data;
    uint32_t *ends;
    size_t size_bytes, capacity, count, end_capacity;
    bool has_nulls;
} fl_rows_writer;

/* The value is one of the type, a null, or opaque bytes of the caller's. */
fl_status fl_rows_add(fl_rows_writer *writer, const fl_value *value, fl_error *err);
/* Frees the writer. Where `status` is FL_OK, *out is for fl_rows_free(). */
fl_status fl_rows_finish(fl_rows_writer *writer, fl_status status, fl_rows **out, fl_error *err);
/* Rows that were stored under a key, from the entry that it names, which this takes over. FL_END if
 * they are not all there, or not `count`. */
fl_status fl_rows_open(fl_hash128 key, fl_cache_entry *entry, int64_t count, fl_rows **out,
                       fl_error *err);
/* Takes NULL. */
void fl_rows_free(fl_rows *rows);
/* Whether the process has mapped so many pieces that no more should be kept for good. */
bool fl_rows_are_many(void);

/* For the table's `preload`. A row takes two calls, some time apart: for its place, and then for
 * its value. */
void fl_rows_preload(const fl_rows *rows, int64_t row, bool is_value);
/* The value lies in the rows or in the arena. */
fl_status fl_rows_get(const fl_rows *rows, int64_t row, const fl_value *type, fl_arena *arena,
                      fl_value *out, fl_error *err);

#endif
