/* A document's record has the carried fields as int64. A row's has them without the padding, as
 * int32 where they fit, and then the lengths of its pieces. */
#include "pipeline/stream_pack.h"

#include "ops/text/token_fields.h"
#include "pipeline/derived.h"
#include "pipeline/sample_record.h"
#include "pipeline/stored_tokens.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct pack_params {
    fl_packing packing;
    bool are_named;
    char label[64];
} pack_params;

static const fl_packing *packing_of(const fl_op *op) {
    return &((const pack_params *)op->params)->packing;
}

static fl_value vector(fl_dtype dtype, int64_t count, const void *data) {
    return fl_array_value(dtype, 1, &count, data);
}

/* ---- Documents ---- */

static fl_status widen(const char *name, const fl_value *value, int64_t count, fl_arena *arena,
                       int64_t **out, fl_error *err) {
    if (value->kind == FL_KIND_OPAQUE)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "field '%s' is a Python object; give tokens as a NumPy array", name);
    return fl_widen_aligned(&(fl_member){name, *value}, count, arena, out, err);
}

/* The plan cannot list what a function gives, and labels or a mask must not be lost in silence. */
static fl_status check_left_behind(const fl_sample *before, const fl_sample *carried,
                                   fl_error *err) {
    for (const fl_field *field = before->fields; field < before->fields + before->count; field++)
        if (fl_is_per_token(&field->value) && !fl_packing_replaces(field->name) &&
            fl_token_role_of(field->name) != FL_HOLDS_TOKENS &&
            !fl_sample_find(carried, field->name))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "the sample has '%s', which the plan does not list; name the fields to "
                           "pack with field=",
                           field->name);
    return FL_OK;
}

/* It leaves out the padding that an attention mask shows. */
static fl_status make_document(const pack_params *params, fl_sample *sample, fl_error *err) {
    const fl_packing *packing = &params->packing;
    const fl_sample before = *sample;
    sample->count = sample->capacity = 0;
    int64_t count = 0, *values = NULL, *mask = NULL;
    for (size_t i = 0; i < packing->count; i++) {
        const char *name = packing->fields[i].name;
        const fl_value *value = fl_sample_get(&before, name), *marks;
        if (!value)
            return fl_sample_fail_missing(&before, name, err);
        fl_value own = *value;
        if (own.kind != FL_KIND_OPAQUE)
            FL_TRY(fl_read_per_token(name, &own, sample->arena, err));
        count = i ? count : own.shape[0];
        FL_TRY(widen(name, &own, count, sample->arena, &values, err));
        if (!i && strcmp(name, "input_ids") == 0 &&
            (marks = fl_sample_get(&before, "attention_mask")))
            FL_TRY(widen("attention_mask", marks, count, sample->arena, &mask, err));
        int64_t kept = mask ? 0 : count;
        for (int64_t k = 0; mask && k < count; kept += mask[k++] != 0)
            values[kept] = values[k];
        FL_TRY(fl_sample_append(sample, name, vector(FL_INT64, kept, values), err));
    }
    for (const fl_field *field = before.fields; field < before.fields + before.count; field++) {
        fl_status status = fl_packing_check_field(packing, &(fl_member){field->name, field->value},
                                                  count, mask, sample->arena, err);
        /* Skipping would drop every document that has labels. */
        if (status == FL_ERR_CORRUPT && fl_is_loss_field(field->name))
            status = err->status = FL_ERR_ARGUMENT;
        FL_TRY(status);
    }
    return params->are_named ? FL_OK : check_left_behind(&before, sample, err);
}

static fl_status derive(const fl_op *op, fl_drafts *drafts, fl_error *err) {
    fl_meter_enter(drafts->meter, FL_STAGE_TRANSFORM);
    for (fl_draft *draft = drafts->items; draft < drafts->items + drafts->count; draft++) {
        if (!fl_draft_is_live(draft))
            continue;
        fl_error error;
        fl_status status = make_document(op->params, &draft->sample, &error);
        FL_TRY(fl_draft_conclude(draft, fl_name_failure(op, status, &error), &error, err));
        draft->is_dropped = status == FL_OK && !draft->sample.fields->value.size_bytes;
    }
    return FL_OK;
}

/* ---- Rows ---- */

struct fl_row_builder {
    const fl_packing *packing;
    int64_t *values; /* of each field, a whole row's */
    int64_t *lengths;
    size_t pieces, capacity;
    int64_t used;
    const char *key; /* of the first document */
    fl_arena arena;
};

fl_row_builder *fl_row_builder_create(const fl_op *op) {
    return fl_clone(&(fl_row_builder){.packing = packing_of(op)}, 1, sizeof(fl_row_builder));
}

void fl_row_builder_free(fl_row_builder *self) {
    if (!self)
        return;
    fl_free(self->values);
    fl_free(self->lengths);
    fl_arena_free(&self->arena);
    fl_free(self);
}

int64_t fl_document_length(const fl_row_builder *self, const fl_record *document) {
    return (int64_t)(document->counted_bytes / sizeof(int64_t) / self->packing->count);
}

int64_t fl_row_builder_length(const fl_row_builder *self) {
    return self->used;
}

bool fl_row_builder_is_full(const fl_row_builder *self) {
    return self->used == self->packing->length;
}

fl_status fl_row_builder_add(fl_row_builder *self, const fl_record *document, int64_t start,
                             int64_t *count, fl_error *err) {
    const fl_packing *packing = self->packing;
    if (!self->values)
        self->values = fl_alloc((size_t)packing->length, packing->count * sizeof *self->values);
    if (!self->values ||
        !fl_reserve(&self->lengths, &self->capacity, self->pieces + 1, sizeof *self->lengths))
        return fl_fail_memory(err);
    fl_sample sample = {.arena = &self->arena};
    FL_TRY(fl_parse_sample_record(NULL, 0, (fl_record_place){0},
                                  (fl_bytes){document->data, document->size_bytes}, &sample, err));
    if (!self->used && sample.key &&
        !(self->key = fl_arena_copy(&self->arena, sample.key, strlen(sample.key))))
        return fl_fail_memory(err);
    *count = FL_MIN(fl_document_length(self, document) - start, packing->length - self->used);
    for (size_t i = 0; i < packing->count; i++)
        memcpy(self->values + (int64_t)i * packing->length + self->used,
               (const int64_t *)sample.fields[i].value.data + start,
               (size_t)*count * sizeof *self->values);
    self->lengths[self->pieces++] = *count;
    self->used += *count;
    return FL_OK;
}

static fl_value narrowed(const int64_t *values, int64_t count, fl_arena *arena) {
    int32_t *narrow = fl_arena_alloc(arena, (size_t)count, sizeof *narrow);
    uint64_t lost = 0;
    for (int64_t i = 0; narrow && i < count; i++) {
        narrow[i] = (int32_t)values[i];
        lost |= (uint64_t)(values[i] ^ narrow[i]);
    }
    return narrow && !lost ? vector(FL_INT32, count, narrow) : vector(FL_INT64, count, values);
}

fl_record *fl_row_builder_finish(fl_row_builder *self) {
    const fl_packing *packing = self->packing;
    fl_field fields[FL_MAX_PACKED_FIELDS + 1];
    for (size_t i = 0; i < packing->count; i++)
        fields[i] = (fl_field){.name = "values",
                               .value = narrowed(self->values + (int64_t)i * packing->length,
                                                 self->used, &self->arena)};
    fields[packing->count] = (fl_field){
        .name = "lengths", .value = vector(FL_INT64, (int64_t)self->pieces, self->lengths)};
    fl_record *record = fl_record_of_sample(
        &(fl_sample){.fields = fields, .count = packing->count + 1, .key = self->key}, NULL);
    if (record)
        record->counted_bytes = (size_t)packing->length * packing->count * sizeof(int32_t);
    fl_arena_reset(&self->arena);
    self->key = NULL;
    self->used = 0;
    self->pieces = 0;
    return record;
}

static fl_status parse_row(const fl_table *table, size_t shard, fl_record_place place,
                           fl_bytes record, fl_sample *sample, fl_error *err) {
    const fl_packing *packing = packing_of(fl_as_derived(table)->op);
    FL_TRY(fl_parse_sample_record(table, shard, place, record, sample, err));
    fl_value values[FL_MAX_PACKED_FIELDS];
    for (size_t i = 0; i < packing->count; i++)
        values[i] = sample->fields[i].value;
    fl_value lengths = sample->fields[packing->count].value;
    sample->count = 0;
    fl_packed_row row;
    FL_TRY(fl_packed_row_start(&row, packing, sample, err));
    for (int64_t i = 0; i < lengths.shape[0]; i++)
        fl_packed_row_add(&row, values, row.used, ((const int64_t *)lengths.data)[i]);
    fl_packed_row_finish(&row);
    return FL_OK;
}

/* ---- The stream ---- */

static fl_status check(const fl_op *op, fl_schema *schema, fl_error *err) {
    const fl_packing *packing = packing_of(op);
    for (size_t i = 0; i < packing->count; i++) {
        const fl_field_spec *spec = fl_schema_find(schema, packing->fields[i].name);
        if (spec && !spec->is_loose && !fl_is_per_token(&spec->type) &&
            !(i && fl_may_be_aligned(spec->name, &spec->type)))
            return fl_fail_not_tokens(spec->name, &spec->type, err);
    }
    fl_schema_free(schema);
    *schema = (fl_schema){0};
    return fl_packing_declare(packing, schema, err);
}

fl_status fl_dataset_pack_stream(const fl_dataset *data, const fl_packing *packing, bool are_named,
                                 fl_dataset **out, fl_error *err) {
    static const fl_op_type type = {
        .name = "pack", .params_bytes = sizeof(pack_params), .check = check};
    static const fl_derivation packs = {derive, parse_row};
    *out = NULL;
    fl_op *op = fl_op_allocate(&type);
    if (!op)
        return fl_fail_memory(err);
    pack_params *params = op->params;
    *params = (pack_params){.packing = *packing, .are_named = are_named};
    snprintf(params->label, sizeof params->label, "rows of %" PRId64 " tokens", packing->length);
    op->label = params->label;
    op->fingerprint = (uint64_t)packing->length;
    for (size_t i = 0; i < packing->count; i++)
        op->fingerprint = fl_hash_text(op->fingerprint, packing->fields[i].name);
    fl_status status = fl_dataset_derive_stream(data, op, &packs, out, err);
    fl_op_release(op);
    return status;
}
