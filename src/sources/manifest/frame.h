/* A table in memory, such as a DataFrame, in the place of a manifest's file. Its paths and labels
 * are read as that file's cells would be, so both follow the same rules. */
#ifndef FL_SOURCES_MANIFEST_FRAME_H
#define FL_SOURCES_MANIFEST_FRAME_H

#include "sources/cells.h"
#include "sources/manifest/layout.h"
#include "sources/table.h"

/* A zeroed struct is closed. */
typedef struct fl_frame {
    const fl_table *table; /* borrowed */
    int64_t next_row;
    fl_arena arena;
    fl_sample row;  /* the last that was read */
    fl_cell *cells; /* one a field */
    bool *is_read;  /* the same */
    bool has_lists; /* as its labels */
} fl_frame;

/* In place of fl_csv_open() and fl_layout_find(). */
fl_status fl_frame_open(fl_frame *self, const fl_table *table, fl_csv *csv, fl_layout *layout,
                        const fl_manifest_options *options, fl_error *err);
/* In place of fl_layout_next(). Only the cells of paths and labels are filled in, but no lists. */
fl_status fl_frame_next(fl_frame *self, const fl_layout *layout, fl_csv *csv, fl_error *err);
void fl_frame_close(fl_frame *self);

/* fl_cell_of() for the current row. `name` is the value's, for messages. */
fl_status fl_frame_cell(const fl_csv *csv, const fl_value *value, const char *name, fl_cell *out,
                        fl_error *err);

#endif
