/* A field takes up to three rounds: its segments are loaded, unless the table keeps them; a large
 * value's own bytes are read; and those join the rest of their struct. A value that is held stands
 * for its whole struct. */
#include "sources/columnar/parquet_rows.h"

#include "base/search.h"
#include "sources/columnar/locate.h"
#include "sources/columnar/segments.h"

#include <string.h>

/* The kind of a field whose segments are not there yet. No row has it. */
#define AWAITED FL_KIND_ARROW

typedef struct reading {
    const fl_parquet *table;
    size_t file;
    int64_t row; /* in the file */
    fl_sample *sample;
} reading;

/* FL_PENDING if the segment has to be loaded first. */
static fl_status read_value(const reading *self, const fl_segment_run *run, fl_value *out,
                            fl_error *err) {
    int64_t number = fl_last_at_most(run->starts, (int64_t)run->count, self->row);
    const fl_column_segment *segment = &run->segments[number];
    const fl_rows *rows = fl_segment_rows(segment, self->sample);
    if (rows)
        return fl_rows_get(rows, self->row - run->starts[number], segment->type,
                           self->sample->arena, out, err);
    FL_TRY(fl_segment_request(segment, self->sample, err));
    return FL_PENDING;
}

/* False for a value that was decoded, or is null. */
static bool as_location(const fl_value *value, fl_location *out) {
    if (value->kind != FL_KIND_OPAQUE || value->size_bytes != sizeof *out)
        return false;
    memcpy(out, value->data, sizeof *out);
    return true;
}

/* Gives the field its value, or its extent. FL_PENDING if a segment is awaited. */
static fl_status start_field(const reading *self, size_t index, fl_error *err) {
    const fl_file_column *column = self->table->files[self->file].fields[index];
    const fl_field_spec *spec = &self->table->base.table.schema.fields[index];
    fl_field *field = &self->sample->fields[index];
    fl_value value = {0}, others;
    field->value.kind = AWAITED;
    fl_status status = read_value(self, &column->values, &value, err);
    if (status <= FL_PENDING && column->others.count) {
        fl_status of_others = read_value(self, &column->others, &others, err);
        status = FL_MAX(status, of_others);
    }
    FL_TRY(status);
    fl_location location;
    if (column->is_split && as_location(&value, &location)) {
        const fl_shard *file = &self->table->base.files.shards[self->file];
        value = fl_bytes_value(FL_KIND_BYTES, "", 0);
        if (location.stored_bytes)
            field->extent = (fl_extent){file->uri, location.offset, location.stored_bytes,
                                        .revision = file->revision,
                                        .is_sequential = self->sample->is_sequential};
        const bool *is_taken = self->sample->taken_fields;
        if (is_taken && is_taken[index] && location.stored_as == FL_STORED_PLAIN &&
            file->revision.tag)
            fl_field_hold(field);
    }
    field->value = value;
    if (value.kind != spec->type.kind && fl_spec_is_fixed(spec))
        return fl_fail(err, FL_ERR_CORRUPT,
                       "column '%s' has a null, and the file's statistics say that it has none",
                       spec->name);
    return FL_OK;
}

/* Puts the large member into the struct of the others, at its place in the type. */
static fl_status join(const fl_value *type, const fl_value *others, fl_arena *arena,
                      fl_value *value, fl_error *err) {
    size_t count = fl_member_count(type);
    if (others->kind != FL_KIND_STRUCT || fl_member_count(others) + 1 != count) {
        *value = fl_bytes_value(FL_KIND_NULL, "", 0);
        return FL_OK;
    }
    fl_member *members = fl_arena_alloc(arena, count, sizeof *members);
    if (!members)
        return fl_fail_memory(err);
    const fl_member *typed = type->data, *other = others->data;
    const fl_value *large = fl_find_member(type, "bytes");
    for (size_t i = 0; i < count; i++)
        members[i] = &typed[i].value == large ? (fl_member){typed[i].name, *value} : *other++;
    *value = fl_nested_value(FL_KIND_STRUCT, members, count);
    return FL_OK;
}

static fl_status finish_split_field(const reading *self, size_t index, fl_error *err) {
    const fl_file_column *column = self->table->files[self->file].fields[index];
    fl_value *value = &self->sample->fields[index].value, found;
    fl_arena *arena = self->sample->arena;
    fl_location location;
    FL_TRY(read_value(self, &column->values, &found, err));
    if (as_location(&found, &location))
        FL_TRY(fl_located_value(&location, (fl_bytes){value->data, value->size_bytes}, arena, value,
                                err));
    if (!column->others.count)
        return FL_OK;
    FL_TRY(read_value(self, &column->others, &found, err));
    return join(&self->table->base.table.schema.fields[index].type, &found, arena, value, err);
}

void fl_parquet_preload(const fl_table *table, const int64_t *rows, size_t count,
                        const bool *unused_fields) {
    const fl_parquet *self = (const fl_parquet *)table;
    for (size_t field = 0; field < table->schema.count; field++) {
        if (!self->files->fields[field] || (unused_fields && unused_fields[field]))
            continue;
        const fl_rows *kept[FL_PRELOADED_ROWS];
        int64_t places[FL_PRELOADED_ROWS];
        for (size_t i = 0; i < count; i++) {
            int64_t file =
                fl_last_at_most(table->shard_starts, (int64_t)table->shard_count, rows[i]);
            const fl_segment_run *run = &self->files[file].fields[field]->values;
            int64_t row = rows[i] - table->shard_starts[file];
            int64_t number = fl_last_at_most(run->starts, (int64_t)run->count, row);
            places[i] = row - run->starts[number];
            if ((kept[i] = run->segments[number].kept))
                fl_rows_preload(kept[i], places[i], false);
        }
        for (size_t i = 0; i < count; i++)
            if (kept[i])
                fl_rows_preload(kept[i], places[i], true);
    }
}

fl_status fl_parquet_load(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    reading self = {(const fl_parquet *)table, .sample = sample};
    FL_TRY(fl_columnar_start(&self.table->base, row, sample, &self.file, err));
    self.row = row - self.table->base.starts[self.file];
    for (size_t i = 0; i < table->schema.count; i++) {
        fl_status status =
            fl_columnar_reads(&self.table->base, sample, i) ? start_field(&self, i, err) : FL_OK;
        if (status > FL_PENDING)
            return status;
    }
    return FL_OK;
}

fl_status fl_parquet_unpack(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    reading self = {(const fl_parquet *)table, .sample = sample};
    self.file = (size_t)fl_last_at_most(table->shard_starts, (int64_t)table->shard_count, row);
    self.row = row - table->shard_starts[self.file];
    for (size_t i = 0; i < table->schema.count; i++)
        if (sample->fields[i].value.kind == AWAITED)
            FL_TRY(start_field(&self, i, err));
    if (fl_sample_needs_fetch(sample))
        return FL_PENDING;
    for (size_t i = 0; i < table->schema.count; i++)
        if (fl_columnar_reads(&self.table->base, sample, i) && !sample->fields[i].extent.uri &&
            self.table->files[self.file].fields[i]->is_split)
            FL_TRY(finish_split_field(&self, i, err));
    return FL_OK;
}
