/* Finds out how a manifest is written, and gives its rows as cells, whichever way that is. */
#ifndef FL_SOURCES_MANIFEST_LAYOUT_H
#define FL_SOURCES_MANIFEST_LAYOUT_H

#include "sources/files/template.h"
#include "sources/manifest/csv.h"

#define FL_NO_COLUMN SIZE_MAX
#define FL_MAX_PATH_BYTES 4095

/* Where a row's path comes from. */
typedef struct fl_path_columns {
    size_t column;    /* that holds it, or the first of the template; or FL_NO_COLUMN */
    fl_template form; /* with no placeholders, if there is none */
    size_t sources[FL_MAX_PLACEHOLDERS];
} fl_path_columns;

/* A zeroed struct is empty. */
typedef struct fl_layout {
    const char *root;    /* where the paths start; borrowed */
    fl_strings headers;  /* one a column; they may be empty or repeat */
    size_t header_width; /* with the empty headers at the end, which `headers` lacks */
    size_t header_line;  /* 0 if the file has no header */
    fl_path_columns path, mask;
    size_t label_column;   /* or the first of `class_columns`; or FL_NO_COLUMN */
    size_t *class_columns; /* of 0 and 1; or NULL */
    size_t class_column_count;
    bool has_tags; /* the column of labels has several a row */
    fl_arena arena;
    bool is_list; /* each line is a path, white space and a label */
} fl_layout;

/* Sets the reader's delimiter, and leaves it at the first row of data. */
fl_status fl_layout_find(fl_layout *layout, fl_csv *csv, const char *root,
                         const fl_manifest_options *given, fl_error *err);
/* The same for a record that is known to be the header, and has just been read. */
fl_status fl_layout_take_names(fl_layout *layout, const fl_csv *csv,
                               const fl_manifest_options *options, fl_error *err);
/* Reads a row of data into csv->cells, or returns FL_END. It has a cell for each header; any cells
 * after these lie under empty headers at the end. */
fl_status fl_layout_next(const fl_layout *layout, fl_csv *csv, fl_error *err);
/* The path of the row that has just been read. It may lie in `buffer`. */
fl_status fl_layout_path(const fl_path_columns *path, const fl_csv *csv,
                         char buffer[FL_FILLED_PATH_BYTES], fl_slice *out, fl_error *err);
/* Whether a column holds labels or whole paths. A template's columns are fields too. */
bool fl_layout_consumes(const fl_layout *layout, size_t column);
void fl_layout_free(fl_layout *layout);

#endif
