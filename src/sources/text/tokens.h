/* Tables of tokens. */
#ifndef FL_SOURCES_TEXT_TOKENS_H
#define FL_SOURCES_TEXT_TOKENS_H

#include "data/strings.h"
#include "sources/table.h"
#include "sources/text/token_file.h"

/* The most tokens in a window or a packed row. */
#define FL_MAX_ROW_TOKENS (INT64_C(1) << 24)

/* A table whose fields are all ragged tokens, and which can say where they lie. Its `measure` is
 * fl_measure_document(). */
typedef struct fl_documents {
    fl_table table;
    fl_token_run (*locate)(const struct fl_documents *self, int64_t row, size_t index);
} fl_documents;

int64_t fl_measure_document(const fl_table *table, int64_t row, size_t index);
/* NULL for a table of another kind. */
const fl_documents *fl_as_documents(const fl_table *table);

/* int64[count]. The count may be FL_FREE_DIM. */
static inline fl_value fl_tokens_value(int64_t count, const int64_t *data) {
    return fl_array_value(FL_INT64, 1, &count, data);
}

/* Appends the table's next field, in its place in the batch if it has one. The caller fills in
 * *ids. */
fl_status fl_append_tokens(const fl_table *table, int64_t length, fl_sample *sample, int64_t **ids,
                           fl_error *err);

/* The files that the patterns name. On failure too, *out needs fl_strings_free(). */
fl_status fl_find_files(const char *const *patterns, size_t count, const char *const *suffixes,
                        fl_strings *out, fl_error *err);

typedef struct fl_tokens_params {
    const char *const *patterns;
    size_t count;
    fl_tokens_options options;
} fl_tokens_params;

#endif
