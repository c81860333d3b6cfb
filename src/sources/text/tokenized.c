/* Tokenized text as a table: a row a line, and a field a column. */
#include "sources/text/column.h"

#include "io/providers/uri.h"
#include "kernels/widen.h"
#include "sources/text/tokens.h"

#include <inttypes.h>

typedef struct tokenized_table {
    fl_documents base;
    fl_token_column *columns;
    size_t count;
    char location[1200];
} tokenized_table;

static fl_token_run locate(const fl_documents *base, int64_t row, size_t index) {
    return fl_token_column_row(&((const tokenized_table *)base)->columns[index], row);
}

static fl_status load(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    for (size_t i = 0; i < table->schema.count; i++) {
        fl_token_run run = locate((const fl_documents *)table, row, i);
        int64_t *ids;
        FL_TRY(fl_append_tokens(table, run.count, sample, &ids, err));
        const uint8_t *stored;
        FL_TRY(fl_token_run_data(&run, sample->arena, &stored, err));
        fl_widen(run.dtype, stored, (size_t)run.count, ids);
    }
    return FL_OK;
}

static void close_table(fl_table *table) {
    tokenized_table *self = (tokenized_table *)table;
    for (size_t i = 0; i < self->count; i++)
        fl_token_column_free(&self->columns[i]);
    fl_free(self->columns);
}

static const char *name_of(const fl_column_source *source, size_t file, fl_arena *arena) {
    const char *name = fl_shown_uri(fl_strings_get(&source->paths, file).data, arena);
    return name ? name : source->name;
}

static fl_status check_rows(const tokenized_table *self, const fl_column_source *sources,
                            fl_arena *arena, fl_error *err) {
    for (size_t file = 0; file < sources->paths.count; file++) {
        for (size_t i = 1; i < self->count; i++) {
            int64_t first = self->columns[0].file_rows[file];
            int64_t other = self->columns[i].file_rows[file];
            if (first != other)
                return fl_fail(err, FL_ERR_CORRUPT,
                               "%s has %" PRId64 " lines, but %s has %" PRId64 ", so line %" PRId64
                               " has no partner",
                               name_of(&sources[0], file, arena), first,
                               name_of(&sources[i], file, arena), other, FL_MIN(first, other) + 1);
        }
    }
    return FL_OK;
}

/* Editors leave blank lines at the end of a file. They are left out where the files would
 * otherwise differ in length. */
static fl_status trim_blank_ends(tokenized_table *self, const fl_column_source *sources,
                                 fl_error *err) {
    fl_token_column *columns = self->columns, *end = columns + self->count;
    for (size_t i = 0; i < self->count; i++)
        if (columns[i].is_read)
            FL_TRY(fl_token_column_count_rows(&columns[i], &sources[i], err));
    for (size_t file = 0; file < sources->paths.count; file++) {
        int64_t shortest = INT64_MAX, longest = 0, filled = 0;
        for (const fl_token_column *column = columns; column < end; column++) {
            shortest = FL_MIN(shortest, column->file_rows[file]);
            longest = FL_MAX(longest, column->file_rows[file]);
            filled = FL_MAX(filled, column->filled_rows[file]);
        }
        for (fl_token_column *column = columns;
             shortest < longest && filled <= shortest && column < end; column++) {
            column->is_trimmed |= column->file_rows[file] > filled;
            column->file_rows[file] = filled;
        }
    }
    return FL_OK;
}

static fl_status declare(tokenized_table *self, const fl_column_source *sources, fl_error *err) {
    for (const fl_column_source *source = sources; source < sources + self->count; source++) {
        FL_TRY(fl_schema_add_ragged(&self->base.table.schema, source->name,
                                    fl_tokens_value(FL_FREE_DIM, NULL), err));
        if (!source->paths.count)
            return fl_fail(err, FL_ERR_ARGUMENT, "'%s' takes at least one file", source->name);
        if (source->paths.count != sources->paths.count)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "'%s' has %zu files and '%s' has %zu; they are paired one by one",
                           sources->name, sources->paths.count, source->name, source->paths.count);
    }
    return FL_OK;
}

static void describe(tokenized_table *self, const fl_column_source *sources, fl_arena *arena) {
    fl_table *table = &self->base.table;
    table->rows = self->columns->rows;
    table->fingerprint = fl_hash_text(0, "tokenized text");
    fl_text location = fl_text_over(self->location, sizeof self->location);
    for (size_t i = 0; i < self->count; i++) {
        uint64_t digest = fl_token_column_digest(&self->columns[i], &table->index_bytes);
        table->fingerprint = fl_hash_add(table->fingerprint, digest);
        fl_text_add(&location, "%s%s", i ? ", " : "", name_of(&sources[i], 0, arena));
    }
    if (sources->paths.count > 1)
        fl_text_add(&location, " and %zu more", (sources->paths.count - 1) * self->count);
    table->location = self->location;
}

static fl_status build(tokenized_table *self, const fl_column_source *sources,
                       fl_progress *progress, fl_arena *arena, fl_error *err) {
    fl_token_column *columns = self->columns;
    FL_TRY(declare(self, sources, err));
    for (size_t i = 0; i < self->count; i++)
        FL_TRY(fl_token_column_load_cached(&columns[i], &sources[i], err));
    /* Reading is quick, so files that do not pair up are found before the long work. */
    for (size_t i = 0; self->count > 1 && i < self->count; i++)
        if (!columns[i].is_read)
            FL_TRY(fl_token_column_count_rows(&columns[i], &sources[i], err));
    if (check_rows(self, sources, arena, NULL) != FL_OK)
        FL_TRY(trim_blank_ends(self, sources, err));
    FL_TRY(check_rows(self, sources, arena, err));
    int64_t rows = 0;
    for (size_t i = 0; i < self->count; rows += columns[i++].rows)
        if (!columns[i].is_read)
            FL_TRY(fl_token_column_read(&columns[i], &sources[i], progress, rows, err));
    FL_TRY(check_rows(self, sources, arena, err));
    describe(self, sources, arena);
    return fl_progress_finish(progress, rows, err);
}

fl_status fl_table_tokenized(const fl_column_source *sources, size_t count, fl_progress *progress,
                             fl_table **out, fl_error *err) {
    static const fl_table_ops ops = {
        .name = "text", .load = load, .close = close_table, .measure = fl_measure_document};
    *out = NULL;
    if (!count)
        return fl_fail(err, FL_ERR_ARGUMENT, "tokenized text takes at least one column");
    tokenized_table *self = fl_table_create(&ops, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    self->base.locate = locate;
    self->columns = fl_alloc_zeroed(count, sizeof *self->columns);
    self->count = self->columns ? count : 0;
    fl_arena arena = {0};
    fl_status status =
        self->columns ? build(self, sources, progress, &arena, err) : fl_fail_memory(err);
    fl_arena_free(&arena);
    return fl_table_conclude(status, self, out);
}
