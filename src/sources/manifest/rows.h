/* A manifest once it has been read: its rows as a table. */
#ifndef FL_SOURCES_MANIFEST_ROWS_H
#define FL_SOURCES_MANIFEST_ROWS_H

#include "io/providers/inherited.h"
#include "io/store.h"
#include "sources/manifest/multi_hot.h"

/* Its fields are "image", "mask" and a multi-hot "label" if it has them, `fields`, and then those
 * of the frame. */
typedef struct fl_manifest_table {
    fl_table base;
    char *file; /* as messages show it */
    char *root;
    size_t root_length;
    fl_strings paths;
    fl_strings masks; /* one a row, or none */
    fl_inherited inherited;
    fl_classes classes;
    fl_multi_hot multi_hot;
    fl_csv_column *fields;
    size_t field_count;
    fl_table *frame;      /* or NULL */
    size_t *frame_fields; /* those that it passes on, by their places in the frame */
    size_t frame_field_count;
} fl_manifest_table;

/* NULL if memory ran out. */
fl_manifest_table *fl_manifest_table_create(void);
/* After all rows and fields have been added. */
fl_status fl_manifest_table_finish(fl_manifest_table *table, fl_error *err);

static inline bool fl_is_absolute(const char *path) {
    return path[0] == '/' || fl_is_remote(path);
}

#endif
