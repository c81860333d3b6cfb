/* Parquet files as a table. Feedline reads their footers and finds their large values. All other
 * decoding is the caller's, which gets its bytes from here.
 *
 * A table is made in two calls, as the caller has to see the files' schemas in between. */
#ifndef FL_SOURCES_COLUMNAR_PARQUET_H
#define FL_SOURCES_COLUMNAR_PARQUET_H

#include "sources/columnar/columnar.h"

typedef struct fl_parquet fl_parquet;

/* Some leaves of one column, in some row groups of one file. It lasts for the decoder's call. */
typedef struct fl_decoding {
    size_t file;
    fl_bytes footer; /* the end of the file, as fl_footer_read() gives it */
    uint64_t file_bytes;
    const size_t *groups, *leaves;
    size_t group_count, leaf_count;
    int64_t batch_rows; /* that are worth decoding at a time */
} fl_decoding;

/* It gives all the rows to fl_decoding_add(), in turn. Any thread. Its errors are FL_ERR_CORRUPT,
 * and name neither the file nor the column. */
typedef fl_status (*fl_parquet_decoder)(void *user, fl_decoding *decoding, fl_error *err);
/* After a failure of either, the decoder should fail, and this failure is the one reported. */
fl_status fl_decoding_read(fl_decoding *request, uint64_t offset, size_t size_bytes, void *into);
fl_status fl_decoding_add(fl_decoding *request, const struct ArrowSchema *schema,
                          const struct ArrowArray *array);

/* Reads the footers. `names` are the columns that may be used, or NULL for all. *out starts with an
 * fl_columnar, and is for fl_table_release(). */
fl_status fl_parquet_open(const char *const *patterns, size_t count, const char *const *names,
                          size_t name_count, fl_progress *progress, fl_parquet **out,
                          fl_error *err);
/* Files with the same hash have the same schema. */
uint64_t fl_parquet_schema_hash(const fl_parquet *self, size_t file);
fl_status fl_parquet_footer(const fl_parquet *self, size_t file, fl_arena *arena, fl_bytes *out,
                            fl_error *err);
/* Makes it a table. It takes over the columns, even if it fails. The decoder gets their `user`. */
fl_status fl_parquet_finish(fl_parquet *self, const fl_columns *columns, fl_parquet_decoder decoder,
                            fl_progress *progress, fl_error *err);

#endif
