/* Arrow arrays as a table, read in place: from memory, or from files that this maps.
 *
 * A table of files is made in two calls, as the caller finds the arrays in them in between. */
#ifndef FL_SOURCES_COLUMNAR_ARROW_TABLE_H
#define FL_SOURCES_COLUMNAR_ARROW_TABLE_H

#include "sources/columnar/columnar.h"

typedef struct fl_arrow_table fl_arrow_table;

/* With no patterns, it has no files. *out starts with an fl_columnar, and is for
 * fl_table_release(). */
fl_status fl_arrow_table_open(const char *const *patterns, size_t count, fl_progress *progress,
                              fl_arrow_table **out, fl_error *err);
/* It lasts as long as the table. */
fl_bytes fl_arrow_table_file(const fl_arrow_table *self, size_t file);

typedef struct fl_arrow_rows {
    const int64_t *counts; /* of each file; or one, of all the rows in memory */
    /* For rows in memory: */
    const int64_t *selection; /* the rows to take, or NULL. It lasts as the columns do */
    int64_t selected_count;
    fl_bytes
        identity; /* stands for them in a later run, where another library maps them; or empty */
} fl_arrow_rows;

/* Makes it a table. It takes over the columns, even if it fails. */
fl_status fl_arrow_table_finish(fl_arrow_table *self, const fl_columns *columns,
                                const fl_arrow_rows *rows, fl_error *err);

#endif
