/* Tokenizing the texts of a batch, in one call of the caller's tokenizer. */
#include "ops/text/token_fields.h"

#include "kernels/widen.h"
#include "sources/text/tokenizer.h"
#include "sources/text/tokens.h"
#include "sources/unicode.h"

#include <stdio.h>
#include <string.h>

static fl_status check_kind(const char *field, const fl_value *type, fl_error *err) {
    if (type->kind == FL_KIND_TEXT || type->kind == FL_KIND_BYTES)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT, "field '%s' is %s, and not text", field,
                   fl_type_name(type).text);
}

static fl_status check_text(const char *field, const fl_value *value, fl_error *err) {
    FL_TRY(check_kind(field, value, err));
    if (!fl_is_utf8((fl_slice){value->data, value->size_bytes}))
        return fl_fail(err, FL_ERR_CORRUPT, "field '%s' is not valid UTF-8", field);
    return FL_OK;
}

static fl_status check_field(const fl_op *op, fl_schema *schema, fl_error *err) {
    const fl_field_spec *spec = fl_schema_find(schema, op->field);
    if (!spec)
        return schema->is_open ? FL_OK : fl_schema_fail_missing(schema, op->field, err);
    return check_kind(op->field, &spec->type, err);
}

/* ---- On single samples, where on_error can pass over a bad text ---- */

static fl_status apply_check(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                             fl_error *err) {
    fl_meter_enter(call->env->meter, FL_STAGE_TRANSFORM);
    const fl_value *value = fl_sample_get(sample, op->field);
    return value ? check_text(op->field, value, err)
                 : fl_sample_fail_missing(sample, op->field, err);
}

static const char *follow_check(const fl_op *op, const char *field) {
    return strcmp(field, op->field) == 0 ? NULL : field;
}

static const fl_op_type fl_op_check_utf8 = {
    .name = "_check_utf8",
    .parameters = FL_PARAMS({"field", fl_param_op_field, .is_required = true}),
    .check = check_field,
    .apply = apply_check,
    .follow = follow_check,
};
FL_REGISTER_OP(fl_op_check_utf8);

/* ---- On batches ---- */

typedef struct tokenize_params {
    fl_tokenizer tokenizer;
    const char *into;
} tokenize_params;

static fl_status check(const fl_op *op, fl_schema *schema, fl_error *err) {
    const char *into = ((const tokenize_params *)op->params)->into;
    FL_TRY(check_field(op, schema, err));
    FL_TRY(fl_schema_put(schema, into, fl_tokens_value(FL_FREE_DIM, NULL), false, err));
    fl_schema_find(schema, into)->is_ragged = true;
    return FL_OK;
}

static fl_status list_ids(const fl_token_sink *sink, const char *name, fl_batch_call *call,
                          fl_error *err) {
    int64_t *ids = fl_arena_alloc(call->arena, sink->id_count, sizeof *ids);
    fl_value *items = fl_arena_alloc(call->arena, sink->count, sizeof *items);
    fl_batch_remove(call->batch, name);
    fl_batch_field *field = ids && items ? fl_batch_add(call->batch, name) : NULL;
    if (!field)
        return fl_fail_memory(err);
    fl_widen(FL_UINT32, (const uint8_t *)sink->ids, sink->id_count, ids);
    for (size_t i = 0, start = 0; i < sink->count; start = sink->ends[i++])
        items[i] = fl_tokens_value((int64_t)(sink->ends[i] - start), ids + start);
    field->items = items;
    field->is_borrowed = true;
    return FL_OK;
}

static fl_status apply_batch(const fl_op *op, fl_batch_call *call, fl_error *err) {
    const tokenize_params *params = op->params;
    const fl_batch_field *field = fl_batch_find(call->batch, op->field);
    if (!field || !field->items)
        return fl_fail(err, FL_ERR_ARGUMENT, "the batch has no text in '%s'", op->field);
    for (int64_t i = 0; i < call->batch->size; i++)
        FL_TRY(fl_blame_in_batch(call, i, check_text(op->field, &field->items[i], err), err));
    fl_token_sink sink = {0};
    fl_status status =
        fl_tokenizer_run(&params->tokenizer, field->items, (size_t)call->batch->size, &sink, err);
    if (status == FL_OK)
        status = list_ids(&sink, params->into, call, err);
    fl_token_sink_free(&sink);
    return status;
}

static fl_status name_op(fl_op *op, const char *field, const char *into, fl_error *err) {
    tokenize_params *params = op->params;
    FL_TRY(fl_check_field_name(field, err));
    FL_TRY(fl_check_field_name(into, err));
    char label[2 * FL_MAX_NAME_BYTES + 32];
    snprintf(label, sizeof label, "tokenize(field=%s, into=%s)", field, into);
    op->label = fl_arena_copy(&op->arena, label, strlen(label));
    op->field = fl_arena_copy(&op->arena, field, strlen(field));
    params->into = fl_arena_copy(&op->arena, into, strlen(into));
    return op->label && op->field && params->into ? FL_OK : fl_fail_memory(err);
}

fl_status fl_op_of_tokenizer(const char *field, const char *into, const fl_tokenizer *tokenizer,
                             void (*release)(void *user), fl_op **out, fl_error *err) {
    static const fl_op_type type = {.name = "tokenize",
                                    .params_bytes = sizeof(tokenize_params),
                                    .check = check,
                                    .apply_batch = apply_batch};
    *out = NULL;
    fl_op *op = fl_op_allocate_named(&type, type.name, release, tokenizer->user);
    if (!op)
        return fl_fail_memory(err);
    tokenize_params *params = op->params;
    params->tokenizer = *tokenizer;
    params->tokenizer.identity = NULL;
    fl_status status = name_op(op, field, into, err);
    if (status == FL_OK)
        *out = op;
    else
        fl_op_release(op);
    return status;
}
