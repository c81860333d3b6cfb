#include "sources/columnar/arrow_table.h"

#include "base/parallel.h"
#include "base/search.h"
#include "data/arrow.h"
#include "io/whole.h"
#include "sources/slices.h"

#include <inttypes.h>
#include <string.h>

enum {
    MAPPING_THREADS = 8,
    SAMPLED_ROWS = 1024,      /* for the fingerprint, */
    SAMPLED_BYTES = 16 << 20, /* or fewer, of a column of large values */
    LARGE_VALUE_BYTES = 4096
};

struct fl_arrow_table {
    fl_columnar base;
    fl_mapped_file **mapped; /* of each file */
    fl_progress *progress;   /* while they are opened */
    int64_t **chunk_starts;  /* of each column */
    const int64_t *selection;
};

static const char *const suffixes[] = {".arrow", ".arrows", ".feather", ".ipc", NULL};

static bool is_arrow(fl_bytes head) {
    return fl_starts_with(fl_as_slice(head), "ARROW1") ||
           fl_starts_with(fl_as_slice(head), "\xff\xff\xff\xff");
}

/* ---- Rows ---- */

/* `user` is the row's file, or NULL where another library has mapped it. A file that is overwritten
 * may hold any offset, so a buffer that starts in it is held to its end. */
static bool copy_out(void *user, const void *buffer, size_t offset, size_t size_bytes, void *into) {
    fl_bytes file = user ? fl_mapped_bytes(user) : (fl_bytes){0};
    size_t start = (uintptr_t)buffer - (uintptr_t)file.data;
    if (user && start <= file.size &&
        (offset > file.size - start || size_bytes > file.size - start - offset))
        return false;
    return fl_mapped_copy((fl_bytes){(const uint8_t *)buffer + offset, size_bytes}, into);
}

static fl_status read_field(const fl_arrow_table *self, size_t field, int64_t row, size_t file,
                            fl_arena *arena, fl_value *out, fl_error *err) {
    const fl_arrow_chunks *chunks = self->base.columns.columns[field].chunks;
    row = self->selection ? self->selection[row] : row;
    int64_t chunk = fl_last_at_most(self->chunk_starts[field], (int64_t)chunks->count, row);
    fl_arrow_reader reader = {arena, self->base.table.is_mapped ? copy_out : NULL,
                              self->mapped ? self->mapped[file] : NULL, false};
    fl_status status = fl_arrow_read_with(&reader, chunks->schema, &chunks->arrays[chunk],
                                          row - self->chunk_starts[field][chunk], out, err);
    if (status != FL_OK)
        fl_error_prefix(err, "column '%s': ", self->base.table.schema.fields[field].name);
    return status;
}

/* A change of the file comes before any other failure, which its bytes may have caused. */
static fl_status check_file(const fl_arrow_table *self, size_t file, fl_status status,
                            fl_error *err) {
    uint8_t nothing;
    if (self->mapped)
        FL_TRY(fl_mapped_read(self->mapped[file], (fl_bytes){&nothing, 0}, &nothing, err));
    return status;
}

static fl_status load_row(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    const fl_arrow_table *self = (const fl_arrow_table *)table;
    size_t file;
    FL_TRY(fl_columnar_start(&self->base, row, sample, &file, err));
    fl_status status = FL_OK;
    for (size_t i = 0; status == FL_OK && i < table->schema.count; i++) {
        if (!fl_columnar_reads(&self->base, sample, i))
            continue;
        fl_value *value = &sample->fields[i].value;
        status = read_field(self, i, row, file, sample->arena, value, err);
        if (status == FL_OK && value->kind != FL_KIND_ARRAY &&
            fl_spec_is_fixed(&table->schema.fields[i]))
            status = fl_fail(err, FL_ERR_CORRUPT, "column '%s' has a null that it does not count",
                             table->schema.fields[i].name);
    }
    return check_file(self, file, status, err);
}

static void close_table(fl_table *table) {
    fl_arrow_table *self = (fl_arrow_table *)table;
    size_t count = self->mapped ? self->base.files.count : 0;
    fl_columnar_close(&self->base); /* first, as its arrays lie in the files */
    for (size_t i = 0; i < count; i++)
        fl_mapped_close(self->mapped[i]);
    fl_free(self->mapped);
}

static const fl_table_ops arrow_ops = {
    .name = "arrow", .load = load_row, .close = close_table, .file_of = fl_columnar_file_of};

/* ---- Opening ---- */

static fl_status map_file(void *user, size_t index, fl_error *err) {
    fl_arrow_table *self = user;
    const fl_shard *file = &self->base.files.shards[index];
    FL_TRY(fl_map_file(file->uri, 0, &self->mapped[index], err));
    return fl_mapped_bytes(self->mapped[index]).size == file->revision.size_bytes
               ? FL_OK
               : fl_fail(err, FL_ERR_CHANGED, "%s changed while it was opened", file->name);
}

static fl_status report(void *user, fl_error *err) {
    return fl_progress_report(((fl_arrow_table *)user)->progress, 0, err);
}

static fl_status map_files(fl_arrow_table *self, const char *const *patterns, size_t count,
                           fl_error *err) {
    FL_TRY(fl_columnar_find(&self->base, patterns, count, suffixes, is_arrow, self->progress, err));
    size_t file_count = self->base.files.count;
    if (!(self->mapped = fl_alloc_zeroed(file_count, sizeof(fl_mapped_file *))))
        return fl_fail_memory(err);
    return fl_parallel_for(&(fl_loop){file_count, MAPPING_THREADS, map_file, report, self}, err);
}

fl_status fl_arrow_table_open(const char *const *patterns, size_t count, fl_progress *progress,
                              fl_arrow_table **out, fl_error *err) {
    fl_arrow_table *self = fl_table_create(&arrow_ops, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    self->progress = progress;
    fl_table *table;
    fl_status status =
        fl_table_conclude(count ? map_files(self, patterns, count, err) : FL_OK, self, &table);
    *out = (fl_arrow_table *)table;
    return status;
}

fl_bytes fl_arrow_table_file(const fl_arrow_table *self, size_t file) {
    return fl_mapped_bytes(self->mapped[file]);
}

static fl_status index_chunks(fl_arrow_table *self, size_t field, int64_t rows, fl_error *err) {
    const fl_arrow_chunks *chunks = self->base.columns.columns[field].chunks;
    fl_field_spec *spec = &self->base.table.schema.fields[field];
    int64_t *starts = fl_arena_alloc(&self->base.arena, chunks->count, sizeof *starts), total = 0;
    if (!(self->chunk_starts[field] = starts))
        return fl_fail_memory(err);
    for (size_t i = 0; i < chunks->count; total += chunks->arrays[i++].length) {
        starts[i] = total;
        spec->is_nullable |= fl_arrow_has_nulls(chunks->schema, &chunks->arrays[i]);
    }
    return total == rows ? FL_OK
                         : fl_fail(err, FL_ERR_CORRUPT,
                                   "column '%s' has %" PRId64 " rows, and its table %" PRId64,
                                   spec->name, total, rows);
}

/* Hashes rows that are spaced evenly, and so learns whether the values are large. A bad row fails
 * in its turn. Saved states hold the result, so this can never change. */
static fl_status sample_field(fl_arrow_table *self, size_t field, uint64_t *hash, fl_error *err) {
    const fl_table *table = &self->base.table;
    fl_field_spec *spec = &table->schema.fields[field];
    int64_t picks = FL_MIN(table->rows, SAMPLED_ROWS), done = 0;
    size_t size_bytes = 0;
    fl_arena arena = {0};
    fl_status status = FL_OK;
    *hash = fl_hash_text(0, spec->name);
    for (; status != FL_ERR_MEMORY && done < picks && size_bytes < SAMPLED_BYTES; done++) {
        /* In steps of a prime, so that those of a column that is cut short are spread too. */
        int64_t pick = picks == SAMPLED_ROWS ? done * 397 % picks : done;
        int64_t row = table->rows / picks * pick + table->rows % picks * pick / picks;
        int64_t file =
            self->mapped ? fl_last_at_most(self->base.starts, (int64_t)table->shard_count, row) : 0;
        fl_value value;
        fl_arena_reset(&arena);
        status = read_field(self, field, row, (size_t)file, &arena, &value, err);
        const fl_value *inner = status == FL_OK ? fl_find_member(&value, "bytes") : NULL;
        if (status == FL_OK) {
            *hash = fl_value_hash(*hash, &value);
            size_bytes += inner ? inner->size_bytes : fl_is_nested(&value) ? 0 : value.size_bytes;
        }
    }
    fl_arena_free(&arena);
    spec->is_large = size_bytes > (size_t)done * LARGE_VALUE_BYTES;
    return status == FL_ERR_MEMORY ? status : FL_OK;
}

fl_status fl_arrow_table_finish(fl_arrow_table *self, const fl_columns *columns,
                                const fl_arrow_rows *rows, fl_error *err) {
    fl_columnar *base = &self->base;
    fl_table *table = &base->table;
    if (rows->identity.size)
        table->contents_key = fl_hash_bytes128(0, rows->identity.data, rows->identity.size);
    FL_TRY(fl_columnar_declare(base, columns, err));
    table->is_mapped = self->mapped || rows->identity.size;
    if (!table->is_mapped) {
        /* What `load` gives is cheap, and stands for the row. */
        table->contents_key = (fl_hash128){0};
        table->has_unknown_inputs = false;
    }
    int64_t total = self->mapped ? 0 : rows->counts[0];
    for (size_t i = 0; i < base->files.count; total += rows->counts[i++])
        base->starts[i] = total;
    self->selection = rows->selection;
    table->rows = rows->selection ? rows->selected_count : total;
    for (int64_t row = 0; rows->selection && row < table->rows; row++)
        if (rows->selection[row] < 0 || rows->selection[row] >= total)
            return fl_fail(err, FL_ERR_ARGUMENT, "its selection names a row that it does not have");
    if (!(self->chunk_starts = fl_arena_alloc(&base->arena, columns->count, sizeof(int64_t *))))
        return fl_fail_memory(err);
    uint64_t sum = 0; /* a sum, so that the order of the columns does not matter */
    for (size_t field = 0; field < columns->count; field++) {
        uint64_t hash = 0;
        if (columns->columns[field].is_partition)
            continue;
        FL_TRY(index_chunks(self, field, total, err));
        FL_TRY(sample_field(self, field, &hash, err));
        sum += hash;
    }
    table->fingerprint = fl_hash_add(table->fingerprint + sum, (uint64_t)table->rows);
    if (rows->selection)
        table->fingerprint = fl_hash_bytes(table->fingerprint, rows->selection,
                                           (size_t)table->rows * sizeof *rows->selection);
    return fl_columnar_list_fields(base, err);
}
