/* Delimited text as RFC 4180 has it and as spreadsheets bend it. Messages name the file and line.
 */
#ifndef FL_SOURCES_MANIFEST_CSV_H
#define FL_SOURCES_MANIFEST_CSV_H

#include "base/arena.h"
#include "base/error.h"
#include "data/strings.h"

#define FL_CSV_MAX_RECORD_BYTES ((size_t)1 << 20)
#define FL_CSV_MAX_COLUMNS 4096
/* As the delimiter, makes each line one cell, quotes and all. */
#define FL_CSV_WHOLE_LINES '\n'

#define FL_FRAME_NAME "the DataFrame"
#define FL_NO_LINE SIZE_MAX

/* A place in the text. Copy it to come back. */
typedef struct fl_csv_cursor {
    const char *at;
    size_t line;
} fl_csv_cursor;

/* A zeroed struct is closed. */
typedef struct fl_csv {
    const char *file;     /* as messages show it */
    const char *encoding; /* as the caller stated it, or NULL */
    char decimal_mark;    /* the same, or 0 */
    bool is_frame;        /* it stands for a table in memory, and a line is a row's position */
    fl_arena arena;
    char *text;
    const char *end;
    fl_csv_cursor cursor;
    char delimiter; /* from a first line such as "sep=;", else 0 until the caller sets it */

    /* The last record, until the next is read. Cells are without their padding and quotes. */
    fl_slice *cells;
    size_t count;        /* at most FL_CSV_MAX_COLUMNS; any further cells are empty */
    size_t filled_count; /* up to the last cell that is not empty */
    size_t line;         /* where it starts */
    bool has_line_break; /* within a quoted cell */

    char *unquoted;
} fl_csv;

/* Reads the file, and converts it to UTF-8. With a NULL `encoding` it is UTF-8 or UTF-16, and bytes
 * that are not UTF-8 are left for the caller to judge. On failure too, it needs fl_csv_close(). */
fl_status fl_csv_open(fl_csv *csv, const char *file, const char *encoding, fl_error *err);
/* Reads the next record that is not empty, or returns FL_END. A broken one is FL_ERR_CORRUPT. */
fl_status fl_csv_next(fl_csv *csv, fl_error *err);
void fl_csv_close(fl_csv *csv);

/* Without the spaces, tabs, no-break spaces and byte-order marks around it. */
fl_slice fl_csv_trim(fl_slice cell);

/* Puts the file and the line in front of a message. */
void fl_csv_blame(const fl_csv *csv, size_t line, fl_error *err);

/* fl_fail() for a line of the file. */
#define fl_csv_fail(csv, at_line, err, status, ...)                                                \
    (fl_error_set((err), (status), 0, __VA_ARGS__), fl_csv_blame((csv), (size_t)(at_line), (err)), \
     (status))

#endif
