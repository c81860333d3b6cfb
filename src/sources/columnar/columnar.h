/* What the tables of Parquet and of Arrow have in common. A language binding tells them their
 * columns, as it has the library that knows their types. */
#ifndef FL_SOURCES_COLUMNAR_COLUMNAR_H
#define FL_SOURCES_COLUMNAR_COLUMNAR_H

#include "sources/shards/patterns.h"
#include "sources/table.h"

#include <feedline/arrow.h>

typedef struct fl_arrow_column {
    const char *name;
    /* With one row a file if it is a partition. A column of Parquet has only the schema. */
    const fl_arrow_chunks *chunks;
    bool is_partition;
    bool has_classes; /* the table's are the names of its numbers */
    const char *unit; /* what its numbers stand for, where their type does not say; "" or NULL */
} fl_arrow_column;

/* All that it points to lasts until `release` is called. */
typedef struct fl_columns {
    const fl_arrow_column *columns;
    size_t count;
    const char *const *classes;
    size_t class_count;
    void (*release)(void *user);
    void *user;
} fl_columns;

/* A format embeds this as its first member. */
typedef struct fl_columnar {
    fl_table table;
    fl_arena arena;
    fl_shard_list files; /* with their revisions; none for a table in memory */
    int64_t *starts;     /* of each file's rows */
    fl_columns columns;  /* one for each field of the schema */
} fl_columnar;

/* Finds the files and their revisions, and sets the table's location and `contents_key`. */
fl_status fl_columnar_find(fl_columnar *self, const char *const *patterns, size_t count,
                           const char *const *suffixes, bool (*is_file)(fl_bytes head),
                           fl_progress *progress, fl_error *err);
/* Takes over the columns, even if it fails, and makes the schema, in which no field is nullable
 * but for partitions. */
fl_status fl_columnar_declare(fl_columnar *self, const fl_columns *columns, fl_error *err);
/* Once the fields that are nullable are marked. */
fl_status fl_columnar_list_fields(fl_columnar *self, fl_error *err);
void fl_columnar_close(fl_columnar *self);

const char *fl_columnar_file_of(const fl_table *table, int64_t row);
/* For `load`: sets the sample's key and appends its fields, which are null but for partitions.
 * Gives the row's file. */
fl_status fl_columnar_start(const fl_columnar *self, int64_t row, fl_sample *sample, size_t *file,
                            fl_error *err);
/* Whether the format has to read the field. */
static inline bool fl_columnar_reads(const fl_columnar *self, const fl_sample *sample,
                                     size_t field) {
    return !self->columns.columns[field].is_partition &&
           !(sample->unused_fields && sample->unused_fields[field]);
}

#endif
