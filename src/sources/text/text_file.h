/* The texts of a UTF-8 file: its lines, or one string of each object of JSON Lines or of a JSON
 * array. A blank line is an empty text, except in JSON, where it is none. */
#ifndef FL_SOURCES_TEXT_TEXT_FILE_H
#define FL_SOURCES_TEXT_TEXT_FILE_H

#include "data/strings.h"
#include "io/input.h"

#define FL_MAX_TEXT_LINE_BYTES ((size_t)256 << 20)

/* Start with an `input` that was opened as text, `json_key` and zeros. */
typedef struct fl_text_file {
    fl_input *input;
    const char *json_key; /* or NULL */
    uint64_t offset;
    int64_t line; /* the number of the last one, from 1 */
    fl_arena scratch;
} fl_text_file;

/* The next text, which lasts until the next call, or FL_END. Errors give the line, not the file. */
fl_status fl_text_file_next(fl_text_file *file, fl_slice *out, fl_error *err);
/* Closes the input too. */
void fl_text_file_close(fl_text_file *file);

#endif
