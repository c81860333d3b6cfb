/* Several labels a row, which a sample gets as a vector with a float for each class. They come as
 * tags in one cell, or as a column for each class. */
#ifndef FL_SOURCES_MANIFEST_MULTI_HOT_H
#define FL_SOURCES_MANIFEST_MULTI_HOT_H

#include "sources/manifest/columns.h"
#include "sources/manifest/layout.h"

/* A zeroed struct has no rows. */
typedef struct fl_multi_hot {
    size_t rows, capacity;
    int64_t width; /* the number of classes, once it is known */
    float *values; /* of columns: `width` a row */
    size_t *ends;  /* of each row's tags */
    fl_csv_column tags;
} fl_multi_hot;

/* These two add each tag of the current row to `tags`, as if it were a row's label. A cell may be
 * written as a list: ['a', 'b']. */
fl_status fl_tags_add_text(fl_labels *tags, const fl_csv *csv, fl_slice cell, const char *delimiter,
                           fl_error *err);
fl_status fl_tags_add_list(fl_labels *tags, const fl_csv *csv, const fl_value *list, fl_error *err);
/* Fills empty `classes`. Tags that are all whole numbers keep those as their places. */
fl_status fl_tags_find_classes(const fl_labels *tags, const fl_csv *csv, fl_classes *classes,
                               fl_error *err);

/* Ends a row whose tags have been added. */
fl_status fl_multi_hot_end_row(fl_multi_hot *self, const fl_labels *tags, fl_error *err);
/* Moves the tags in, after the last row. */
fl_status fl_multi_hot_take_tags(fl_multi_hot *self, fl_labels *tags, const fl_csv *csv,
                                 const fl_classes *classes, fl_error *err);
/* In place of all those: adds the current row from the layout's columns of labels. */
fl_status fl_multi_hot_add_columns(fl_multi_hot *self, const fl_csv *csv, const fl_layout *layout,
                                   fl_error *err);

/* Its data is NULL if memory ran out. */
fl_value fl_multi_hot_get(const fl_multi_hot *self, size_t row, fl_arena *arena);
uint64_t fl_multi_hot_hash(const fl_multi_hot *self);
size_t fl_multi_hot_memory_bytes(const fl_multi_hot *self);
void fl_multi_hot_free(fl_multi_hot *self);

#endif
