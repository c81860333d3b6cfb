/* A table whose rows are the documents of another dataset, packed to one length. */
#include "kernels/widen.h"
#include "ops/text/token_fields.h"
#include "pipeline/dataset.h"

#include "sources/text/pack_plan.h"
#include "sources/text/tokens.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct packed_table {
    fl_table table;
    fl_dataset *documents;
    size_t *indexes; /* of the field, in each plan's table */
    fl_pack_plan plan;
    int64_t length, pad_value;
    char location[1400];
} packed_table;

static fl_token_run locate_piece(const packed_table *self, const fl_document_part *piece) {
    int64_t id = fl_dataset_id(self->documents, piece->document);
    const fl_plan *plan = fl_dataset_plan(self->documents, id);
    const fl_documents *source = (const fl_documents *)plan->table;
    size_t index = self->indexes[plan - self->documents->plans];
    fl_token_run run =
        fl_token_run_skip(source->locate(source, id - plan->first_id, index), piece->start);
    run.count = FL_MIN(run.count, self->length);
    return run;
}

static fl_status load(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    const packed_table *self = (const packed_table *)table;
    const fl_token_file *only_file = NULL;
    for (int64_t first = self->plan.starts[row], i = first; i < self->plan.starts[row + 1]; i++) {
        fl_token_run run = locate_piece(self, &self->plan.pieces[i]);
        only_file = i == first || run.file == only_file ? run.file : NULL;
        FL_TRY(fl_token_run_load(&run, fl_token_run_mapped(&run, sample->arena), "piece", sample,
                                 err));
    }
    sample->key = only_file ? only_file->name : NULL;
    return FL_OK;
}

static fl_status unpack(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    const packed_table *self = (const packed_table *)table;
    int64_t length = self->length, used = 0;
    size_t count = sample->count;
    const fl_field *stored = sample->fields;
    sample->count = sample->capacity = 0; /* so that `stored` is not written over */
    int64_t *ids, *segments, *positions;
    FL_TRY(fl_append_tokens(table, length, sample, &ids, err));
    FL_TRY(fl_append_tokens(table, length, sample, &segments, err));
    FL_TRY(fl_append_tokens(table, length, sample, &positions, err));
    const fl_document_part *pieces = &self->plan.pieces[self->plan.starts[row]];
    for (size_t i = 0; i < count; i++) {
        fl_token_run run = locate_piece(self, &pieces[i]);
        const uint8_t *bytes;
        FL_TRY(fl_token_run_bytes(&run, &stored[i], &bytes, err));
        fl_widen(run.dtype, bytes, (size_t)run.count, ids + used);
        for (int64_t position = 0; position < run.count; position++) {
            segments[used + position] = (int64_t)i + 1;
            positions[used + position] = position;
        }
        used += run.count;
    }
    for (; used < length; used++) {
        ids[used] = self->pad_value;
        segments[used] = positions[used] = 0;
    }
    return FL_OK;
}

static void close_table(fl_table *table) {
    packed_table *self = (packed_table *)table;
    fl_pack_plan_free(&self->plan);
    fl_free(self->indexes);
    fl_dataset_release(self->documents);
}

static fl_status find_indexes(packed_table *self, const char *field, fl_error *err) {
    const fl_dataset *data = self->documents;
    self->indexes = fl_alloc(data->plan_count, sizeof *self->indexes);
    if (!self->indexes)
        return fl_fail_memory(err);
    for (size_t i = 0; i < data->plan_count; i++) {
        const fl_plan *plan = &data->plans[i];
        const fl_field_spec *spec = fl_schema_find(&plan->schema, field);
        FL_TRY(fl_schema_require(&plan->schema, field, err));
        if (!spec || spec->source_index < 0 || !fl_as_documents(plan->table))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "'%s' must come straight from tokens() with no length, or from a "
                           "tokenized source; put map() after this call",
                           field);
        self->indexes[i] = (size_t)spec->source_index;
    }
    return FL_OK;
}

static void describe(packed_table *self) {
    const fl_dataset *data = self->documents;
    const fl_table *first = data->plans[0].table;
    fl_table *table = &self->table;
    table->rows = self->plan.rows;
    table->index_bytes = fl_dataset_index_bytes(data) + (size_t)table->rows * sizeof(int64_t) +
                         (size_t)self->plan.starts[table->rows] * sizeof(fl_document_part);
    uint64_t hash = fl_hash_add(fl_hash_text(0, "pack"), (uint64_t)self->length);
    table->unpack_hash = (uint64_t)self->pad_value;
    for (size_t i = 0; i < data->plan_count; i++) {
        hash = fl_hash_add(hash, self->indexes[i]);
        table->unpack_hash = fl_hash_add(table->unpack_hash, data->plans[i].table->unpack_hash);
    }
    table->fingerprint = fl_hash_add(hash, fl_dataset_fingerprint(data));

    double room = (double)table->rows * (double)self->length;
    snprintf(self->location, sizeof self->location,
             "of %" PRId64 " documents from %.1200s%s, with %.2f%% padding", data->rows,
             first->location, data->plan_count > 1 ? " and others" : "",
             room > 0 ? 100 * (1 - (double)self->plan.tokens / room) : 0);
    table->location = self->location;
}

static fl_status build(packed_table *self, const char *field, fl_error *err) {
    const fl_dataset *data = self->documents;
    FL_TRY(find_indexes(self, field, err));
    const char *const names[] = {field, "segment_ids", "position_ids"};
    for (size_t i = 0; i < FL_COUNT(names); i++) {
        FL_TRY(
            fl_schema_add(&self->table.schema, names[i], fl_tokens_value(self->length, NULL), err));
        self->table.schema.fields[i].source_index = -1;
    }
    int64_t *lengths = fl_alloc((size_t)data->rows, sizeof *lengths);
    fl_status status =
        lengths ? fl_dataset_measure(data, field, lengths, err) : fl_fail_memory(err);
    if (status == FL_OK)
        status = fl_plan_packing(lengths, data->rows, self->length, &self->plan, err);
    fl_free(lengths);
    if (status == FL_OK)
        describe(self);
    return status;
}

static fl_status choose_field(const fl_dataset *data, const char **field, fl_error *err) {
    const char *names[2];
    size_t count = fl_list_token_fields(&data->schema, names, FL_COUNT(names));
    if (count > 1)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "'%s' and '%s' are both tokens; choose one with field=", names[0], names[1]);
    *field = count ? names[0] : "input_ids";
    return FL_OK;
}

static fl_status make_table(const fl_dataset *data, int64_t length, fl_pack_tokens_options options,
                            fl_table **out, fl_error *err) {
    static const fl_table_ops ops = {
        .name = "pack", .load = load, .close = close_table, .unpack = unpack};
    if (length < 1 || length > FL_MAX_ROW_TOKENS)
        return fl_fail(err, FL_ERR_ARGUMENT, "length must be from 1 to %" PRId64 ", not %" PRId64,
                       FL_MAX_ROW_TOKENS, length);
    if (!options.field)
        FL_TRY(choose_field(data, &options.field, err));
    packed_table *self = fl_table_create(&ops, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    self->documents = fl_dataset_retain(data);
    self->length = length;
    self->pad_value = options.pad_value;
    fl_status status = build(self, options.field, err);
    if (status == FL_OK)
        *out = &self->table;
    else
        fl_table_release(&self->table);
    return status;
}

static fl_status pack_rows(const fl_dataset *data, int64_t length,
                           const fl_pack_tokens_options *given, fl_dataset **out, fl_error *err) {
    fl_pack_tokens_options options = FL_PACK_TOKENS_OPTIONS_INIT;
    FL_TRY(fl_read_options(&options, given, err));
    FL_TRY(fl_dataset_check_rows(data, "pack", err));
    fl_table *table = NULL;
    fl_status status = make_table(data, length, options, &table, err);
    if (status != FL_OK)
        fl_error_prefix(err, "pack: ");
    FL_TRY(fl_dataset_adopt_table(status, table, out, err));
    (*out)->filtered_rows = data->filtered_rows;
    return FL_OK;
}

fl_status fl_dataset_pack_tokens(const fl_dataset *data, int64_t length,
                                 const fl_pack_tokens_options *options, fl_dataset **out,
                                 fl_error *err) {
    *out = NULL;
    if (!data->order || !fl_order_is_shuffle(data->order))
        return pack_rows(data, length, options, out, err);

    /* The shuffle moves behind the packing, so that every epoch has the same rows. */
    fl_dataset *unordered, *packed = NULL;
    FL_TRY(fl_dataset_adopt_order(data, NULL, &unordered, err));
    fl_status status = pack_rows(unordered, length, options, &packed, err);
    if (status == FL_OK)
        status = fl_dataset_shuffle(packed, out, err);
    fl_dataset_release(packed);
    fl_dataset_release(unordered);
    return status;
}
