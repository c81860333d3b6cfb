#include "sources/columnar/columnar.h"

#include "base/parallel.h"
#include "base/search.h"
#include "cache/index.h"
#include "data/arrow.h"
#include "io/store.h"
#include "local/stamp.h"
#include "sources/errors.h"

#include <string.h>

enum {
    STAT_THREADS = 32
};

typedef struct finding {
    fl_shard *files;
    fl_progress *progress;
} finding;

static fl_status find_revision(void *user, size_t index, fl_error *err) {
    fl_shard *file = &((finding *)user)->files[index];
    struct stat info;
    if (!fl_is_remote(file->uri) && stat(file->uri, &info) == 0)
        fl_stamp_settle(&info);
    if (file->revision.tag && fl_is_remote(file->uri))
        return FL_OK;
    return fl_error_in(file->name, fl_store_stat(file->uri, &file->revision, err), err);
}

static fl_status report(void *user, fl_error *err) {
    return fl_progress_report(((finding *)user)->progress, 0, err);
}

fl_status fl_columnar_find(fl_columnar *self, const char *const *patterns, size_t count,
                           const char *const *suffixes, bool (*is_file)(fl_bytes head),
                           fl_progress *progress, fl_error *err) {
    fl_shard_list *files = &self->files;
    fl_table *table = &self->table;
    FL_TRY(fl_find_shards(patterns, count, suffixes, is_file, files, err));
    finding work = {files->shards, progress};
    FL_TRY(
        fl_parallel_for(&(fl_loop){files->count, STAT_THREADS, find_revision, report, &work}, err));
    table->contents_key = (fl_hash128){1, 0};
    for (const fl_shard *file = files->shards; file < files->shards + files->count; file++)
        table->contents_key =
            fl_index_key_add(table->contents_key, fl_store_identity(file->uri), file->revision);
    table->location = files->count == 1 ? files->shards->name
                                        : fl_arena_copy(&self->arena, files->shards->name,
                                                        fl_common_folder_length(files));
    table->shard_count = files->count;
    table->shard_starts = self->starts =
        fl_arena_alloc(&self->arena, files->count, sizeof *self->starts);
    return table->location && self->starts ? FL_OK : fl_fail_memory(err);
}

static fl_status declare(fl_columnar *self, const fl_arrow_column *column, fl_error *err) {
    const fl_arrow_chunks *chunks = column->chunks;
    fl_schema *schema = &self->table.schema;
    fl_value type;
    FL_TRY(fl_arrow_type(chunks->schema, &self->arena, &type, err));
    FL_TRY(fl_schema_add(schema, column->name, type, err));
    fl_field_spec *spec = &schema->fields[schema->count - 1];
    spec->is_ragged = type.ndim && type.shape[0] == FL_FREE_DIM;
    spec->unit = column->unit && *column->unit ? fl_hash_text(0, column->unit) : 0;
    if (column->has_classes)
        self->table.class_field = spec->source_index + 1;
    if (!column->is_partition)
        return FL_OK;
    if (chunks->count != 1 || chunks->arrays->length != (int64_t)self->files.count)
        return fl_fail(err, FL_ERR_ARGUMENT, "a partition needs one value a file");
    spec->is_nullable = fl_arrow_has_nulls(chunks->schema, chunks->arrays);
    for (int64_t file = 0; file < chunks->arrays->length; file++) {
        fl_value value;
        FL_TRY(fl_arrow_read(chunks->schema, chunks->arrays, file, &self->arena, &value, err));
        self->table.fingerprint = fl_value_hash(self->table.fingerprint, &value);
    }
    return FL_OK;
}

fl_status fl_columnar_declare(fl_columnar *self, const fl_columns *columns, fl_error *err) {
    fl_table *table = &self->table;
    self->columns = *columns;
    table->classes = columns->classes;
    table->class_count = columns->class_count;
    /* Results that are cached for the process alone still need a key. */
    table->has_unknown_inputs = !fl_is_index_key(table->contents_key);
    table->contents_key.low |= 1;
    for (const fl_arrow_column *column = columns->columns;
         column < columns->columns + columns->count; column++) {
        fl_status status = declare(self, column, err);
        if (status != FL_OK) {
            fl_error_prefix(err, "%s%scolumn '%s': ", table->location ? table->location : "",
                            table->location ? ": " : "", column->name);
            return status;
        }
    }
    return FL_OK;
}

fl_status fl_columnar_list_fields(fl_columnar *self, fl_error *err) {
    fl_schema *schema = &self->table.schema;
    for (const fl_field_spec *spec = schema->fields; spec < schema->fields + schema->count; spec++)
        if (spec->is_nullable || spec->is_ragged)
            FL_TRY(fl_schema_keep_listed(schema, spec->name, err));
    return FL_OK;
}

void fl_columnar_close(fl_columnar *self) {
    fl_shard_list_free(&self->files);
    fl_arena_free(&self->arena);
    if (self->columns.release)
        self->columns.release(self->columns.user);
}

/* "FILE:row N". It is made for every sample, which printf would slow. */
static const char *make_key(const char *file, int64_t row, fl_arena *arena) {
    static const char between[] = ":row ";
    char digits[20];
    size_t first = sizeof digits, length = strlen(file);
    do
        digits[--first] = (char)('0' + row % 10);
    while (row /= 10);
    char *key = fl_arena_alloc(arena, length + sizeof between + sizeof digits, 1), *end = key;
    if (key) {
        end = mempcpy(mempcpy(end, file, length), between, sizeof between - 1);
        *(char *)mempcpy(end, digits + first, sizeof digits - first) = '\0';
    }
    return key;
}

const char *fl_columnar_file_of(const fl_table *table, int64_t row) {
    const fl_columnar *self = (const fl_columnar *)table;
    int64_t count = (int64_t)self->files.count;
    return count ? self->files.shards[fl_last_at_most(self->starts, count, row)].uri : NULL;
}

fl_status fl_columnar_start(const fl_columnar *self, int64_t row, fl_sample *sample, size_t *file,
                            fl_error *err) {
    *file = 0;
    if (self->files.count) {
        *file = (size_t)fl_last_at_most(self->starts, (int64_t)self->files.count, row);
        sample->key =
            make_key(self->files.shards[*file].name, row - self->starts[*file], sample->arena);
        sample->file = self->files.shards[*file].uri;
        if (!sample->key)
            return fl_fail_memory(err);
    }
    for (size_t i = 0; i < self->columns.count; i++) {
        const fl_arrow_column *column = &self->columns.columns[i];
        fl_value value = fl_bytes_value(FL_KIND_NULL, "", 0);
        if (column->is_partition)
            FL_TRY(fl_arrow_read(column->chunks->schema, column->chunks->arrays, (int64_t)*file,
                                 sample->arena, &value, err));
        FL_TRY(fl_sample_append(sample, self->table.schema.fields[i].name, value, err));
    }
    return FL_OK;
}
