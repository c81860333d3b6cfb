/* Opens Parquet files: reads their footers, and cuts their columns into segments. */
#include "base/parallel.h"
#include "io/store.h"
#include "sources/columnar/footer.h"
#include "sources/columnar/parquet_rows.h"
#include "sources/columnar/segments.h"
#include "sources/errors.h"
#include "sources/slices.h"

#include <string.h>

enum {
    /* Row groups are joined up to these sizes, as each segment costs a call of the decoder and an
     * entry of the cache, while each of its row groups costs a request. */
    SEGMENT_BYTES = 8 << 20,
    MOST_SEGMENT_GROUPS = 64,
    MOST_SEGMENT_ROWS = 1 << 20,
    LARGE_VALUE_BYTES = 1024, /* on average in a file */
    HASHED_BYTES = 4096,      /* of its start, for the fingerprint, which can never change */
    FOOTER_THREADS = 32,
    DECODING_THREADS = 8
};

static const char *const suffixes[] = {".parquet", ".parq", ".pq", NULL};

static bool is_parquet(fl_bytes head) {
    return fl_starts_with(fl_as_slice(head), "PAR1") || fl_starts_with(fl_as_slice(head), "PARE");
}

static void close_table(fl_table *table) {
    fl_parquet *self = (fl_parquet *)table;
    for (size_t i = 0; self->files && i < self->base.files.count; i++) {
        const fl_parquet_file *file = &self->files[i];
        for (size_t k = 0; k < 2 * file->column_count; k++) {
            const fl_file_column *column = &file->columns[k / 2];
            const fl_segment_run *run = k % 2 ? &column->others : &column->values;
            for (size_t n = 0; n < run->count; n++)
                fl_rows_free(run->segments[n].kept);
            fl_free(run->segments);
            fl_free(run->starts);
            fl_free(k % 2 ? column->name : NULL);
        }
        fl_free(file->columns);
        fl_free(file->fields);
    }
    fl_free(self->files);
    fl_columnar_close(&self->base);
}

static const fl_table_ops parquet_ops = {.name = "parquet",
                                         .preload = fl_parquet_preload,
                                         .load = fl_parquet_load,
                                         .unpack = fl_parquet_unpack,
                                         .close = close_table,
                                         .file_of = fl_columnar_file_of};

/* ---- Footers ---- */

typedef struct opening {
    fl_parquet *table;
    const char *const *names;
    size_t name_count;
    fl_progress *progress;
    _Atomic int64_t rows;
    fl_column_segment **unknown; /* whether these have nulls */
} opening;

static fl_status report(void *user, fl_error *err) {
    opening *self = user;
    return fl_progress_report(self->progress, self->rows, err);
}

static bool has_large_values(const fl_footer *footer, const fl_parquet_column *column,
                             int64_t rows) {
    uint64_t size_bytes = 0;
    for (size_t group = 0; column->file_leaf >= 0 && group < footer->group_count; group++)
        size_bytes += fl_footer_chunk(footer, group, (size_t)column->file_leaf)->expanded_bytes;
    return rows && size_bytes / (uint64_t)rows >= LARGE_VALUE_BYTES;
}

static fl_status add_group(const fl_footer *footer, size_t group, fl_column_segment *segment,
                           fl_error *err) {
    const fl_parquet_column *column = &footer->columns[segment->column];
    segment->group_count = (uint32_t)group + 1 - segment->first_group;
    segment->rows += footer->group_rows[group];
    for (size_t leaf = column->first_leaf; leaf < column->first_leaf + column->leaf_count; leaf++) {
        const fl_column_chunk *chunk = fl_footer_chunk(footer, group, leaf);
        if (chunk->is_encrypted || chunk->is_elsewhere)
            return fl_fail(err, FL_ERR_UNSUPPORTED, "column '%.*s' %s", FL_SHOWN(column->name),
                           chunk->is_encrypted
                               ? "is encrypted; leave it out of columns=, or save a decrypted copy"
                               : "lies in another file; name the files of data themselves");
        if (!fl_part_has_leaf(segment->part, column, leaf))
            continue;
        segment->stored_bytes += chunk->stored_bytes;
        segment->expanded_bytes += chunk->expanded_bytes;
        segment->has_nulls |= chunk->null_count > 0;
        segment->may_have_nulls |= chunk->null_count < 0 && !column->is_required;
    }
    return FL_OK;
}

/* `blank` has what all the run's segments share. */
static fl_status cut(const fl_footer *footer, fl_column_segment blank, fl_segment_run *run,
                     fl_error *err) {
    size_t capacity = 0, start_capacity = 0;
    int64_t row = 0;
    for (size_t group = 0; group < footer->group_count; row += footer->group_rows[group++]) {
        if (!footer->group_rows[group])
            continue;
        const fl_column_segment *last = run->count ? &run->segments[run->count - 1] : NULL;
        if (!last || last->expanded_bytes >= SEGMENT_BYTES || last->rows >= MOST_SEGMENT_ROWS ||
            last->group_count >= MOST_SEGMENT_GROUPS) {
            if (!fl_reserve(&run->segments, &capacity, run->count + 1, sizeof blank) ||
                !fl_reserve(&run->starts, &start_capacity, run->count + 1, sizeof row))
                return fl_fail_memory(err);
            blank.first_group = (uint32_t)group;
            run->starts[run->count] = row;
            run->segments[run->count++] = blank;
        }
        FL_TRY(add_group(footer, group, &run->segments[run->count - 1], err));
    }
    fl_column_segment *fitted = fl_realloc(run->segments, run->count, sizeof blank);
    if (!fitted)
        return fl_fail_memory(err);
    run->segments = fitted;
    return FL_OK;
}

static bool is_wanted(const opening *self, fl_slice name) {
    for (size_t i = 0; self->names && i < self->name_count; i++)
        if (fl_slice_equals(name, fl_slice_of(self->names[i])))
            return true;
    return !self->names;
}

static fl_status read_file(opening *self, size_t index, fl_arena *arena, fl_error *err) {
    const fl_shard *shard = &self->table->base.files.shards[index];
    fl_parquet_file *file = &self->table->files[index];
    fl_bytes end;
    fl_footer footer;
    FL_TRY(fl_footer_read(shard->uri, shard->revision, arena, &end, NULL, err));
    FL_TRY(fl_footer_parse(end, shard->revision.size_bytes, arena, &footer, err));
    file->footer_hash = fl_hash_bytes(0, end.data, end.size);
    /* Rows that were only put in another order may leave the footer as it was. */
    fl_extent start = {shard->uri, 0, FL_MIN(HASHED_BYTES, shard->revision.size_bytes),
                       .revision = shard->revision};
    fl_bytes head;
    FL_TRY(fl_store_read(&start, true, arena, &head, NULL, err));
    file->head_hash = fl_hash_bytes(0, head.data, head.size);
    file->schema_hash = footer.schema_hash;
    for (size_t group = 0; group < footer.group_count; group++)
        file->rows += footer.group_rows[group];
    self->rows += file->rows;
    size_t most_columns =
        self->names ? FL_MIN(self->name_count, footer.column_count) : footer.column_count;
    if (!(file->columns = fl_alloc_zeroed(most_columns, sizeof *file->columns)))
        return fl_fail_memory(err);
    for (size_t i = 0; i < footer.column_count && file->column_count < most_columns; i++) {
        const fl_parquet_column *found = &footer.columns[i];
        if (!is_wanted(self, found->name))
            continue;
        fl_file_column *column = &file->columns[file->column_count++];
        if (!(column->name = fl_alloc_zeroed(found->name.size + 1, 1)))
            return fl_fail_memory(err);
        if (found->name.size)
            memcpy(column->name, found->name.data, found->name.size);
        column->is_split = has_large_values(&footer, found, file->rows);
        fl_column_segment blank = {self->table, .file = (uint32_t)index, .column = (uint32_t)i,
                                   .part = column->is_split ? FL_LARGE_LEAF : FL_WHOLE_COLUMN};
        FL_TRY(cut(&footer, blank, &column->values, err));
        blank.part = FL_OTHER_LEAVES;
        if (column->is_split && found->leaf_count > 1)
            FL_TRY(cut(&footer, blank, &column->others, err));
    }
    return FL_OK;
}

static fl_status open_file(void *user, size_t index, fl_error *err) {
    opening *self = user;
    fl_arena arena = {0};
    fl_status status = read_file(self, index, &arena, err);
    fl_arena_free(&arena);
    return fl_error_in(self->table->base.files.shards[index].name, status, err);
}

static fl_status open_files(opening *self, const char *const *patterns, size_t count,
                            fl_error *err) {
    fl_parquet *table = self->table;
    fl_columnar *base = &table->base;
    FL_TRY(fl_columnar_find(base, patterns, count, suffixes, is_parquet, self->progress, err));
    if (!(table->files = fl_alloc_zeroed(base->files.count, sizeof *table->files)))
        return fl_fail_memory(err);
    FL_TRY(fl_parallel_for(&(fl_loop){base->files.count, FOOTER_THREADS, open_file, report, self},
                           err));
    for (size_t i = 0; i < base->files.count; i++) {
        if (table->files[i].rows > INT64_MAX / 2 - base->table.rows)
            return fl_fail(err, FL_ERR_LIMIT, "%s claims too many rows",
                           base->files.shards[i].name);
        base->starts[i] = base->table.rows;
        base->table.rows += table->files[i].rows;
        base->table.fingerprint = fl_hash_add(base->table.fingerprint + table->files[i].head_hash,
                                              table->files[i].footer_hash);
    }
    return FL_OK;
}

fl_status fl_parquet_open(const char *const *patterns, size_t count, const char *const *names,
                          size_t name_count, fl_progress *progress, fl_parquet **out,
                          fl_error *err) {
    opening self = {fl_table_create(&parquet_ops, sizeof(fl_parquet)), names, name_count,
                    .progress = progress};
    fl_status status = self.table ? open_files(&self, patterns, count, err) : fl_fail_memory(err);
    fl_table *table;
    status = fl_table_conclude(status, self.table, &table);
    *out = (fl_parquet *)table;
    return status;
}

uint64_t fl_parquet_schema_hash(const fl_parquet *self, size_t file) {
    return self->files[file].schema_hash;
}

fl_status fl_parquet_footer(const fl_parquet *self, size_t file, fl_arena *arena, fl_bytes *out,
                            fl_error *err) {
    const fl_shard *shard = &self->base.files.shards[file];
    return fl_error_in(shard->name,
                       fl_footer_read(shard->uri, shard->revision, arena, out, NULL, err), err);
}

/* ---- Fields ---- */

/* The types of a column's parts, by fl_column_part. NULL if memory ran out. */
static fl_value *part_types(const fl_value *type, fl_arena *arena) {
    size_t count = 0;
    const fl_value *large = fl_find_member(type, "bytes");
    const fl_member *members = type->data;
    fl_member *others = fl_arena_alloc(arena, fl_member_count(type), sizeof *others);
    fl_value *types = fl_arena_alloc(arena, 3, sizeof *types);
    if (!others || !types)
        return NULL;
    for (size_t i = 0; large && i < fl_member_count(type); i++)
        if (&members[i].value != large)
            others[count++] = members[i];
    types[FL_WHOLE_COLUMN] = *type;
    types[FL_LARGE_LEAF] = large ? *large : *type;
    types[FL_OTHER_LEAVES] = fl_nested_value(FL_KIND_STRUCT, others, count);
    return types;
}

static fl_status find_field(fl_parquet *self, size_t index, size_t field, const fl_value *types,
                            fl_error *err) {
    fl_parquet_file *file = &self->files[index];
    fl_field_spec *spec = &self->base.table.schema.fields[field];
    const fl_file_column *column = file->columns, *end = column + file->column_count;
    while (column < end && strcmp(column->name, spec->name) != 0)
        column++;
    if (column == end)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s has no column '%s'",
                       self->base.files.shards[index].name, spec->name);
    file->fields[field] = column;
    spec->is_large |= column->is_split;
    self->base.table.index_bytes += (column->values.count + column->others.count) *
                                    (sizeof(fl_column_segment) + sizeof(int64_t));
    for (size_t i = 0; i < column->values.count + column->others.count; i++) {
        fl_column_segment *segment = i < column->values.count
                                         ? &column->values.segments[i]
                                         : &column->others.segments[i - column->values.count];
        segment->field = (uint32_t)field;
        segment->type = &types[segment->part];
        /* The statistics of a nested column also count empty lists, and null members. */
        spec->is_nullable |= segment->has_nulls && !fl_is_nested(&spec->type) && !spec->is_ragged;
    }
    return FL_OK;
}

static fl_status look_for_nulls(void *user, size_t index, fl_error *err) {
    return fl_segment_find_nulls(((opening *)user)->unknown[index], err);
}

/* A batch stacks numbers unless they have nulls, which must be known now. Where the statistics do
 * not tell, the column is decoded. */
static fl_status settle_nulls(opening *self, size_t field, fl_error *err) {
    fl_parquet *table = self->table;
    fl_field_spec *spec = &table->base.table.schema.fields[field];
    size_t count = 0, capacity = 0;
    fl_status status = FL_OK;
    self->unknown = NULL;
    for (size_t i = 0; fl_spec_is_fixed(spec) && i < table->base.files.count; i++) {
        const fl_segment_run *run = &table->files[i].fields[field]->values;
        for (size_t n = 0; status == FL_OK && n < run->count; n++) {
            if (!run->segments[n].may_have_nulls)
                continue;
            if (fl_reserve(&self->unknown, &capacity, count + 1, sizeof(fl_column_segment *)))
                self->unknown[count++] = &run->segments[n];
            else
                status = fl_fail_memory(err);
        }
    }
    if (status == FL_OK && count)
        status =
            fl_parallel_for(&(fl_loop){count, DECODING_THREADS, look_for_nulls, report, self}, err);
    for (size_t i = 0; i < count; i++)
        spec->is_nullable |= self->unknown[i]->has_nulls;
    fl_free(self->unknown);
    return status;
}

fl_status fl_parquet_finish(fl_parquet *self, const fl_columns *columns, fl_parquet_decoder decoder,
                            fl_progress *progress, fl_error *err) {
    fl_columnar *base = &self->base;
    FL_TRY(fl_columnar_declare(base, columns, err));
    self->decoder = decoder;
    base->table.is_mapped = true;
    for (size_t i = 0; i < base->files.count; i++)
        if (!(self->files[i].fields = fl_alloc_zeroed(columns->count, sizeof(fl_file_column *))))
            return fl_fail_memory(err);
    for (size_t field = 0; field < columns->count; field++) {
        if (columns->columns[field].is_partition)
            continue;
        const fl_value *types = part_types(&base->table.schema.fields[field].type, &base->arena);
        if (!types)
            return fl_fail_memory(err);
        for (size_t i = 0; i < base->files.count; i++)
            FL_TRY(find_field(self, i, field, types, err));
        opening work = {self, .progress = progress, .rows = base->table.rows};
        FL_TRY(settle_nulls(&work, field, err));
    }
    return fl_columnar_list_fields(base, err);
}
