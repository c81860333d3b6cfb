/* A table whose rows are the documents of another dataset, packed to one length. */
#include "ops/text/token_fields.h"
#include "pipeline/stored_tokens.h"
#include "pipeline/stream_pack.h"

#include "sources/text/pack_plan.h"
#include "sources/text/tokens.h"

#include <inttypes.h>
#include <stdio.h>

/* Where the tokens of one field of one plan lie. */
typedef struct origin {
    const fl_documents *table;
    size_t index;
} origin;

typedef struct packed_table {
    fl_table table;
    fl_dataset *documents;
    fl_packing packing;
    origin *origins;   /* by plan, and then by carried field */
    fl_table **copies; /* by plan: the tokens that had to be copied, or NULL */
    bool wraps;
    fl_pack_plan plan;
    char location[1400];
} packed_table;

/* One field of a piece, in a row that has `room` tokens left. */
static fl_token_run locate_piece(const packed_table *self, int64_t number, size_t field,
                                 int64_t room) {
    const fl_document_part *piece = &self->plan.pieces[number];
    int64_t id = fl_dataset_id(self->documents, piece->document);
    const fl_plan *plan = fl_dataset_plan(self->documents, id);
    origin from =
        self->origins[(size_t)(plan - self->documents->plans) * self->packing.count + field];
    fl_token_run run = fl_token_run_skip(
        from.table->locate(from.table, id - plan->first_id, from.index), piece->start);
    run.count = FL_MIN(run.count, room);
    return run;
}

static fl_status load(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    const packed_table *self = (const packed_table *)table;
    const fl_token_file *only_file = NULL;
    int64_t room = self->packing.length;
    for (int64_t first = self->plan.starts[row], i = first; i < self->plan.starts[row + 1]; i++) {
        fl_token_run run = {0};
        for (size_t field = 0; field < self->packing.count; field++) {
            run = locate_piece(self, i, field, room);
            FL_TRY(fl_token_run_load(&run, fl_token_run_mapped(&run, sample->arena), "piece",
                                     sample, err));
        }
        only_file = i == first || run.file == only_file ? run.file : NULL;
        room -= run.count;
    }
    sample->key = only_file ? only_file->name : NULL;
    return FL_OK;
}

static fl_status unpack(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    const packed_table *self = (const packed_table *)table;
    const fl_field *stored = sample->fields;
    sample->count = sample->capacity = 0; /* so that `stored` is not written over */
    fl_packed_row packed;
    FL_TRY(fl_packed_row_start(&packed, &self->packing, sample, err));
    for (int64_t i = self->plan.starts[row]; i < self->plan.starts[row + 1]; i++) {
        fl_value values[FL_MAX_PACKED_FIELDS];
        fl_token_run run = {0};
        for (size_t field = 0; field < self->packing.count; field++) {
            run = locate_piece(self, i, field, self->packing.length - packed.used);
            const uint8_t *bytes;
            FL_TRY(fl_token_run_bytes(&run, stored++, &bytes, err));
            values[field] = fl_array_value(run.dtype, 1, &run.count, bytes);
        }
        fl_packed_row_add(&packed, values, 0, run.count);
    }
    fl_packed_row_finish(&packed);
    return FL_OK;
}

static void close_table(fl_table *table) {
    packed_table *self = (packed_table *)table;
    fl_pack_plan_free(&self->plan);
    fl_free(self->origins);
    for (size_t i = 0; self->copies && i < self->documents->plan_count; i++)
        fl_table_release(self->copies[i]);
    fl_free((void *)self->copies);
    fl_dataset_release(self->documents);
}

static fl_status find_origins(packed_table *self, fl_error *err) {
    const fl_dataset *data = self->documents;
    const fl_packing *packing = &self->packing;
    self->origins = fl_alloc(data->plan_count, packing->count * sizeof *self->origins);
    self->copies = (fl_table **)fl_alloc_zeroed(data->plan_count, sizeof(fl_table *));
    if (!self->origins || !self->copies)
        return fl_fail_memory(err);
    for (size_t part = 0; part < data->plan_count; part++) {
        const fl_plan *plan = &data->plans[part];
        origin *own = &self->origins[part * packing->count];
        bool has_all = true;
        for (size_t i = 0; i < packing->count; i++) {
            own[i].table = fl_plan_find_tokens(plan, packing->fields[i].name, &own[i].index);
            has_all &= own[i].table != NULL;
        }
        if (has_all)
            continue;
        FL_TRY(fl_plan_copy_tokens(data, plan, packing, &self->copies[part], err));
        for (size_t i = 0; i < packing->count; i++)
            own[i] = (origin){fl_as_documents(self->copies[part]), i};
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
    uint64_t hash = fl_hash_add(fl_hash_text(0, self->wraps ? "pack wrapped" : "pack"),
                                (uint64_t)self->packing.length);
    table->unpack_hash = (uint64_t)self->packing.pad_value;
    for (size_t i = 0; i < data->plan_count; i++) {
        origin tokens = self->origins[i * self->packing.count];
        hash = fl_hash_add(hash, tokens.index);
        if (&tokens.table->table != data->plans[i].table)
            hash = fl_hash_add(hash, tokens.table->table.fingerprint);
        table->unpack_hash = fl_hash_add(table->unpack_hash, data->plans[i].table->unpack_hash);
    }
    table->fingerprint = fl_hash_add(hash, fl_dataset_fingerprint(data));

    double room = (double)table->rows * (double)self->packing.length;
    snprintf(self->location, sizeof self->location,
             "of %" PRId64 " documents from %.1200s%s, with %.2f%% padding", data->rows,
             first->location ? first->location : first->ops->name,
             data->plan_count > 1 ? " and others" : "",
             room > 0 ? 100 * (1 - (double)self->plan.tokens / room) : 0);
    table->location = self->location;
}

static fl_status check_document(const packed_table *self, int64_t row, int64_t tokens, size_t field,
                                int64_t values, fl_error *err) {
    const fl_packing *packing = &self->packing;
    bool has_targets =
        packing->fields[field].role == FL_HOLDS_LABELS || packing->fields[field].masks_labels;
    if (values != tokens)
        fl_error_set(err, FL_ERR_ARGUMENT, 0,
                     "'%s' has %" PRId64 " values for %" PRId64
                     " tokens; name the fields to pack with field=, or drop it with keep()",
                     packing->fields[field].name, values, tokens);
    else if (has_targets && !self->wraps && tokens > packing->length)
        fl_error_set(err, FL_ERR_ARGUMENT, 0,
                     "it has %" PRId64 " tokens for rows of %" PRId64
                     ", and a split would part its '%s' from their prompt. Drop such rows with "
                     "filter_length(), cut them with max_length=, or allow splits with "
                     "strategy='wrapped'",
                     tokens, packing->length, packing->fields[field].name);
    else
        return FL_OK;
    fl_dataset_blame_row(self->documents, row, err);
    return FL_ERR_ARGUMENT;
}

static fl_status measure(const packed_table *self, int64_t *lengths, fl_error *err) {
    const fl_dataset *data = self->documents;
    for (int64_t row = 0; row < data->rows; row++) {
        int64_t id = fl_dataset_id(data, row);
        const fl_plan *plan = fl_dataset_plan(data, id);
        const origin *from = &self->origins[(size_t)(plan - data->plans) * self->packing.count];
        for (size_t i = 0; i < self->packing.count; i++, from++) {
            int64_t count =
                from->table->locate(from->table, id - plan->first_id, from->index).count;
            if (i)
                FL_TRY(check_document(self, row, lengths[row], i, count, err));
            lengths[row] = count;
        }
    }
    return FL_OK;
}

static fl_status choose_packing(const fl_schema *schema, int64_t length,
                                const fl_pack_tokens_options *options, fl_packing *packing,
                                fl_error *err) {
    if (length < 1 || length > FL_MAX_ROW_TOKENS)
        return fl_fail(err, FL_ERR_ARGUMENT, "length must be from 1 to %" PRId64 ", not %" PRId64,
                       FL_MAX_ROW_TOKENS, length);
    *packing = (fl_packing){
        .length = length, .pad_value = options->pad_value, .makes_labels = options->makes_labels};
    const char *field = options->field;
    if (!field && options->aligned_count)
        return fl_fail(err, FL_ERR_ARGUMENT, "aligned fields need the field of their tokens");
    FL_TRY(fl_packing_choose(packing, schema, &(fl_names){field != NULL, &field}, err));
    const fl_names aligned = {options->aligned_count, (const char **)options->aligned};
    if (aligned.count)
        FL_TRY(fl_packing_choose(packing, schema, &aligned, err));
    return field && packing->makes_labels ? fl_packing_carry_loss_fields(packing, schema, err)
                                          : FL_OK;
}

static fl_status build(packed_table *self, int64_t length, const fl_pack_tokens_options *options,
                       fl_error *err) {
    FL_TRY(choose_packing(&self->documents->schema, length, options, &self->packing, err));
    FL_TRY(fl_packing_declare(&self->packing, &self->table.schema, err));
    FL_TRY(find_origins(self, err));
    int64_t rows = self->documents->rows, *lengths = fl_alloc((size_t)rows, sizeof *lengths);
    fl_status status = lengths ? measure(self, lengths, err) : fl_fail_memory(err);
    if (status == FL_OK)
        status = (self->wraps ? fl_plan_windows : fl_plan_packing)(
            lengths, rows, self->packing.length, &self->plan, err);
    fl_free(lengths);
    if (status == FL_OK)
        describe(self);
    return status;
}

static fl_status make_table(const fl_dataset *data, int64_t length, fl_pack_tokens_options options,
                            fl_table **out, fl_error *err) {
    static const fl_table_ops ops = {
        .name = "pack", .load = load, .close = close_table, .unpack = unpack};
    packed_table *self = fl_table_create(&ops, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    self->documents = fl_dataset_retain(data);
    self->wraps = options.wraps;
    return fl_table_conclude(build(self, length, &options, err), self, out);
}

static fl_status pack_stream(const fl_dataset *data, int64_t length,
                             const fl_pack_tokens_options *options, fl_dataset **out,
                             fl_error *err) {
    if (!options->wraps)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "pack: only a table can keep its documents whole. A stream takes the "
                       "strategy 'wrapped'");
    fl_packing packing;
    fl_status status = choose_packing(&data->schema, length, options, &packing, err);
    if (status == FL_OK)
        return fl_dataset_pack_stream(data, &packing, options->field != NULL, out, err);
    fl_error_prefix(err, "pack: ");
    return status;
}

static fl_status pack_rows(const fl_dataset *data, int64_t length,
                           const fl_pack_tokens_options *given, fl_dataset **out, fl_error *err) {
    fl_pack_tokens_options options = FL_PACK_TOKENS_OPTIONS_INIT;
    FL_TRY(fl_read_options(&options, given, err));
    if (data->is_stream)
        return pack_stream(data, length, &options, out, err);
    if (data->is_mixed && !data->batch_size)
        return fl_fail(err, FL_ERR_ARGUMENT, "pack: pack each table first, and then mix them");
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

typedef struct pack_params {
    int64_t length;
    fl_names fields;
    int wraps;
    fl_pack_tokens_options options;
} pack_params;

static fl_status make_pack(void *given, const fl_method_call *call, fl_dataset **out,
                           fl_error *err) {
    pack_params *params = given;
    fl_pack_tokens_options *options = &params->options;
    options->wraps = params->wraps < 0 ? call->data->is_stream : params->wraps;
    if (params->fields.count) {
        options->field = params->fields.at[0];
        options->aligned = params->fields.at + 1;
        options->aligned_count = params->fields.count - 1;
    }
    return fl_dataset_pack_tokens(call->data, params->length, options, out, err);
}

static const fl_method_type pack_method = {
    .name = "pack",
    .parameters = FL_PARAMS(
        {"length", fl_param_integer, FL_AT(pack_params, length)},
        {"field", fl_param_fields, FL_AT(pack_params, fields)},
        {"pad_value", fl_param_integer, FL_AT(pack_params, options.pad_value)},
        {"strategy", fl_param_choice, FL_AT(pack_params, wraps), FL_CHOICES("bfd", "wrapped")},
        {"labels", fl_param_flag, FL_AT(pack_params, options.makes_labels)}),
    FL_DEFAULTS(pack_params, .wraps = -1, .options = FL_PACK_TOKENS_OPTIONS_INIT),
    .make = make_pack,
};
FL_REGISTER_METHOD(pack_method);
