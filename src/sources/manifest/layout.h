/* Finds out how a manifest is written, and gives its rows as cells, whichever way that is. */
#ifndef FL_SOURCES_MANIFEST_LAYOUT_H
#define FL_SOURCES_MANIFEST_LAYOUT_H

#include "sources/manifest/csv.h"

#define FL_NO_COLUMN SIZE_MAX
#define FL_MAX_PATH_BYTES 4095

/* A zeroed struct is empty. The caller frees `headers`. */
typedef struct fl_layout {
    const char *root;    /* where the paths start; borrowed */
    fl_strings headers;  /* one a column; they may be empty or repeat */
    size_t header_width; /* with the empty headers at the end, which `headers` lacks */
    size_t header_line;  /* 0 if the file has no header */
    size_t path_column;
    size_t label_column; /* or FL_NO_COLUMN */
    size_t mask_column;  /* or FL_NO_COLUMN */
    bool is_list;        /* each line is a path, white space and a label */
} fl_layout;

/* Sets the reader's delimiter, and leaves it at the first row of data. */
fl_status fl_layout_find(fl_layout *layout, fl_csv *csv, const char *root,
                         const fl_manifest_options *options, fl_error *err);
/* Reads a row of data into csv->cells, or returns FL_END. It has a cell for each header; any cells
 * after these lie under empty headers at the end. */
fl_status fl_layout_next(const fl_layout *layout, fl_csv *csv, fl_error *err);

#endif
