/* The tokenized lines of some files, end to end, in chunks. The calling thread only, until it is
 * read.
 *
 * A chunk is found by its text, so the files must be read to find it. To spare that, a second entry
 * of the cache lists the chunks of files that have not changed. Version 1, little-endian: each
 * file's rows (i64), and then each chunk's key. */
#ifndef FL_SOURCES_TEXT_COLUMN_H
#define FL_SOURCES_TEXT_COLUMN_H

#include "sources/table.h"
#include "sources/text/chunk.h"

/* The text in a chunk, which bounds the memory that tokenizing takes. */
#define FL_CHUNK_TEXT_BYTES ((size_t)16 << 20)

typedef struct fl_column_source {
    const char *name;
    fl_strings paths;
    const char *json_key;
    fl_tokenizer tokenizer;
    size_t chunk_bytes;
} fl_column_source;

/* A zeroed struct is empty. */
typedef struct fl_token_column {
    int64_t rows;
    fl_chunk *chunks;
    int64_t *starts; /* each chunk's first row */
    size_t count, capacity, start_capacity;
    int64_t *file_rows;
    int64_t *filled_rows; /* of each file, without the blank lines at its end */
    bool is_trimmed;      /* `file_rows` was lowered after counting, and no more are read */

    fl_hash128 list_key; /* of the second entry; FL_NO_INDEX_KEY if a revision is not known */
    bool is_read;
} fl_token_column;

/* Adds a chunk at the end. */
fl_status fl_token_column_add(fl_token_column *column, fl_chunk_input *input, fl_error *err);
/* Fills an empty column, and `file_rows`, from the list under `list_key`, if the cache has that and
 * all its chunks. `rows` is how many there must be, or -1. It sets and returns `is_read`. */
bool fl_token_column_recall(fl_token_column *column, size_t file_count, int64_t rows);
/* Stores that list. */
void fl_token_column_remember(const fl_token_column *column, size_t file_count);
fl_token_run fl_token_column_row(const fl_token_column *column, int64_t row);
/* Of the ids of each row. It adds the chunks' sizes to *size_bytes. */
uint64_t fl_token_column_digest(const fl_token_column *column, size_t *size_bytes);

/* Looks at the files without reading them, and sets `is_read` if the cache has all the rest. */
fl_status fl_token_column_load_cached(fl_token_column *column, const fl_column_source *source,
                                      fl_error *err);
/* Checks the text and counts each file's rows, without tokenizing. It drops what came from the
 * cache. */
fl_status fl_token_column_count_rows(fl_token_column *column, const fl_column_source *source,
                                     fl_error *err);
fl_status fl_token_column_read(fl_token_column *column, const fl_column_source *source,
                               fl_progress *progress, int64_t rows_before, fl_error *err);
void fl_token_column_free(fl_token_column *column);

/* As fl_dataset_tokenized_text(), for the files that its patterns gave. */
fl_status fl_table_tokenized(const fl_column_source *sources, size_t count, fl_progress *progress,
                             fl_table **out, fl_error *err);

#endif
