#include "sources/text/column.h"

#include "base/interrupt.h"
#include "base/search.h"
#include "cache/index.h"
#include "io/providers/uri.h"
#include "io/store.h"
#include "sources/records/line.h"
#include "sources/text/text_file.h"

#include <string.h>

#define LINES_A_POLL 16384
/* Raised when the same file comes to give other lines, so that cached lists are made again. */
#define LINES_VERSION 1

static const fl_cache_kind list_kind = {"tokenized-files", 1};

static fl_status name_failure(fl_status status, const char *uri, fl_error *err) {
    if (status != FL_OK)
        fl_name_uri(err, uri);
    return status;
}

/* An empty chunk at the end, or NULL. */
static fl_chunk *add_chunk(fl_token_column *column) {
    size_t count = column->count + 1;
    if (!fl_reserve(&column->chunks, &column->capacity, count, sizeof *column->chunks) ||
        !fl_reserve(&column->starts, &column->start_capacity, count, sizeof *column->starts))
        return NULL;
    column->starts[column->count] = column->rows;
    column->chunks[column->count] = (fl_chunk){0};
    return &column->chunks[column->count++];
}

static void drop_chunks(fl_token_column *column) {
    while (column->count)
        fl_chunk_free(&column->chunks[--column->count]);
    column->rows = 0;
}

static bool follow_list(fl_token_column *column, size_t file_count, fl_bytes list) {
    size_t used = file_count * sizeof *column->file_rows;
    if (list.size < used || (list.size - used) % sizeof(fl_hash128))
        return false;
    memcpy(column->file_rows, list.data, used);
    for (fl_hash128 key; used < list.size; used += sizeof key) {
        memcpy(&key, list.data + used, sizeof key);
        fl_chunk *chunk = add_chunk(column);
        if (!chunk || !fl_chunk_find(chunk, key))
            return false;
        column->rows += chunk->rows;
    }
    int64_t left = column->rows;
    for (size_t i = 0; i < file_count; left -= column->file_rows[i++])
        if (column->file_rows[i] < 0 || column->file_rows[i] > left)
            return false;
    return left == 0;
}

bool fl_token_column_recall(fl_token_column *column, size_t file_count, int64_t rows) {
    fl_cache_entry list;
    if (fl_is_index_key(column->list_key) && fl_cache_read(list_kind, column->list_key, &list)) {
        column->is_read =
            follow_list(column, file_count, list.content) && (rows < 0 || rows == column->rows);
        fl_cache_release(&list);
    }
    if (!column->is_read)
        drop_chunks(column);
    return column->is_read;
}

fl_status fl_token_column_add(fl_token_column *column, fl_chunk_input *input, fl_error *err) {
    fl_chunk *chunk = add_chunk(column);
    if (!chunk)
        return fl_fail_memory(err);
    FL_TRY(fl_chunk_obtain(chunk, input, err));
    column->rows += chunk->rows;
    return fl_progress_report(input->progress, input->rows_before + (int64_t)input->count, err);
}

fl_token_run fl_token_column_row(const fl_token_column *column, int64_t row) {
    int64_t found = fl_last_at_most(column->starts, (int64_t)column->count, row);
    return fl_chunk_row(&column->chunks[found], row - column->starts[found]);
}

uint64_t fl_token_column_digest(const fl_token_column *column, size_t *size_bytes) {
    uint64_t digest = 0;
    for (size_t i = 0; i < column->count; i++) {
        digest = fl_chunk_extend_digest(&column->chunks[i], digest);
        *size_bytes += column->chunks[i].size_bytes;
    }
    return digest;
}

fl_status fl_token_column_load_cached(fl_token_column *column, const fl_column_source *source,
                                      fl_error *err) {
    column->file_rows = fl_alloc_zeroed(source->paths.count, sizeof *column->file_rows);
    column->filled_rows = fl_alloc_zeroed(source->paths.count, sizeof *column->filled_rows);
    if (!column->file_rows || !column->filled_rows)
        return fl_fail_memory(err);
    column->list_key =
        (fl_hash128){fl_hash_add(fl_tokenizer_key(&source->tokenizer), LINES_VERSION),
                     source->json_key ? fl_hash_text(0, source->json_key) : 0};
    for (size_t i = 0; i < source->paths.count; i++) {
        const char *uri = fl_strings_get(&source->paths, i).data;
        fl_revision revision;
        FL_TRY(name_failure(fl_store_stat(uri, &revision, err), uri, err));
        column->list_key = fl_index_key_add(column->list_key, fl_store_identity(uri), revision);
    }
    fl_token_column_recall(column, source->paths.count, -1);
    return FL_OK;
}

typedef struct reading {
    fl_token_column *column;
    const fl_column_source *source;
    fl_progress *progress; /* NULL while rows are only counted */
    int64_t rows_before;
    fl_strings texts; /* of the next chunk */
} reading;

static fl_status end_chunk(reading *self, fl_error *err) {
    fl_chunk_input input = fl_chunk_input_of(&self->texts, &self->source->tokenizer, self->progress,
                                             self->rows_before + self->column->rows);
    FL_TRY(fl_token_column_add(self->column, &input, err));
    fl_strings_free(&self->texts);
    return FL_OK;
}

/* Such a file is valid, but seldom what was meant. */
static void notice_empty_file(const char *uri) {
    fl_arena arena = {0};
    const char *name = fl_shown_uri(uri, &arena);
    if (name)
        fl_notice("%s has no text", name);
    fl_arena_free(&arena);
}

static fl_status read_texts(reading *self, size_t number, fl_text_file *file, fl_error *err) {
    const char *uri = fl_strings_get(&self->source->paths, number).data;
    const fl_input_options options = {.is_text = true};
    FL_TRY(name_failure(fl_input_open(uri, &options, &file->input, err), uri, err));
    fl_strings *texts = &self->texts;
    int64_t *rows = &self->column->file_rows[number], *filled = &self->column->filled_rows[number];
    int64_t most = self->column->is_trimmed ? *rows : INT64_MAX;
    for (*rows = *filled = 0;; ++*rows) {
        fl_slice text;
        fl_status status = *rows < most ? fl_text_file_next(file, &text, err) : FL_END;
        if (status == FL_END && self->progress && !*rows)
            notice_empty_file(uri);
        if (status != FL_OK)
            return status == FL_END ? FL_OK : name_failure(status, uri, err);
        *filled = fl_is_blank(text) ? *filled : *rows + 1;
        if (*rows % LINES_A_POLL == 0)
            FL_TRY(fl_check_interrupt(err));
        if (!self->progress)
            continue;
        if (!fl_strings_add(texts, text))
            return fl_fail_memory(err);
        if (fl_strings_text_bytes(texts) + texts->count * sizeof *texts->offsets >=
            self->source->chunk_bytes)
            FL_TRY(end_chunk(self, err));
    }
}

static fl_status read_files(reading *self, fl_error *err) {
    const fl_column_source *source = self->source;
    fl_status status = FL_OK;
    for (size_t i = 0; status == FL_OK && i < source->paths.count; i++) {
        fl_text_file file = {.json_key = source->json_key};
        status = read_texts(self, i, &file, err);
        fl_text_file_close(&file);
    }
    if (status == FL_OK && self->texts.count)
        status = end_chunk(self, err);
    fl_strings_free(&self->texts);
    return status;
}

fl_status fl_token_column_count_rows(fl_token_column *column, const fl_column_source *source,
                                     fl_error *err) {
    drop_chunks(column);
    column->is_read = false;
    return read_files(&(reading){.column = column, .source = source}, err);
}

void fl_token_column_remember(const fl_token_column *column, size_t file_count) {
    fl_hash128 *keys =
        fl_is_index_key(column->list_key) ? fl_alloc(column->count, sizeof *keys) : NULL;
    if (!keys)
        return;
    for (size_t i = 0; i < column->count; i++)
        keys[i] = column->chunks[i].key;
    const fl_bytes parts[] = {{(const uint8_t *)column->file_rows, file_count * sizeof(int64_t)},
                              {(const uint8_t *)keys, column->count * sizeof *keys}};
    fl_cache_write(list_kind, column->list_key, parts, FL_COUNT(parts));
    fl_free(keys);
}

fl_status fl_token_column_read(fl_token_column *column, const fl_column_source *source,
                               fl_progress *progress, int64_t rows_before, fl_error *err) {
    FL_TRY(read_files(&(reading){column, source, progress, rows_before, {0}}, err));
    column->is_read = true;
    if (!column->is_trimmed)
        fl_token_column_remember(column, source->paths.count);
    return FL_OK;
}

void fl_token_column_free(fl_token_column *column) {
    drop_chunks(column);
    fl_free(column->chunks);
    fl_free(column->starts);
    fl_free(column->file_rows);
    fl_free(column->filled_rows);
}
