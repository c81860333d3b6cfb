/* Padding a batch's sequences to one length, with masks and lengths. */
#include "ops/text/family.h"

#include "kernels/widen.h"
#include "source/text/tokens.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    IGNORED_LABEL = -100 /* by PyTorch's cross entropy */
};

typedef struct pad_params {
    fl_names fields; /* none stands for all vectors of integers whose lengths may differ */
    int32_t value, label_value, multiple;
    int32_t length; /* 0 is that of the longest */
    int pads_left;
} pad_params;

/* A field and the two that go with it. A name that is too long is refused later. */
typedef struct padded_names {
    char ids[FL_MAX_NAME_BYTES + 1], mask[FL_MAX_NAME_BYTES + 16], lengths[FL_MAX_NAME_BYTES + 16];
} padded_names;

static fl_status name_fields(const char *field, padded_names *out, fl_error *err) {
    bool is_input = strcmp(field, "input_ids") == 0;
    snprintf(out->ids, sizeof out->ids, "%s", field);
    snprintf(out->mask, sizeof out->mask, "%s_mask", is_input ? "attention" : out->ids);
    snprintf(out->lengths, sizeof out->lengths, "%s_lengths", is_input ? "input" : out->ids);
    return fl_check_field_name(out->lengths, err);
}

static fl_status parse(fl_op *op, const fl_args *args, fl_error *err) {
    pad_params *params = op->params;
    params->multiple = 1;
    FL_TRY(fl_args_integer(args, "value", INT32_MIN, INT32_MAX, &params->value, err));
    /* A negative value is no token, so it can only be meant for labels too. */
    params->label_value = params->value < 0 ? params->value : IGNORED_LABEL;
    FL_TRY(fl_args_integer(args, "label_value", INT32_MIN, INT32_MAX, &params->label_value, err));
    FL_TRY(fl_args_integer(args, "multiple", 1, FL_MAX_ROW_TOKENS, &params->multiple, err));
    FL_TRY(fl_args_integer(args, "length", 1, FL_MAX_ROW_TOKENS, &params->length, err));
    if (params->length % params->multiple)
        return fl_fail(err, FL_ERR_ARGUMENT, "length %d is no multiple of %d", params->length,
                       params->multiple);
    FL_TRY(fl_args_names(args, "fields", &params->fields, err));
    return fl_args_choice(args, "side", (const char *const[]){"right", "left", NULL},
                          &params->pads_left, err);
}

static fl_status fail_taken(const padded_names *names, fl_error *err) {
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "it adds '%s' and '%s', but one of them is there already; rename or drop that",
                   names->mask, names->lengths);
}

static fl_status fail_nothing(fl_error *err) {
    return fl_fail(err, FL_ERR_ARGUMENT, "no field is a vector of integers of varying length");
}

static fl_status declare(const pad_params *params, const char *field, fl_schema *schema,
                         fl_error *err) {
    padded_names names;
    FL_TRY(name_fields(field, &names, err));
    if (fl_schema_find(schema, names.mask) || fl_schema_find(schema, names.lengths))
        return fail_taken(&names, err);
    int64_t width = params->length ? params->length : FL_FREE_DIM;
    FL_TRY(fl_schema_put(schema, names.ids, fl_tokens_value(width, NULL), false, err));
    FL_TRY(fl_schema_put(schema, names.mask, fl_array_value(FL_BOOL, 1, &width, NULL), false, err));
    return fl_schema_put(schema, names.lengths, fl_array_value(FL_INT64, 0, NULL, NULL), false,
                         err);
}

static fl_status check(const fl_op *op, fl_schema *schema, fl_error *err) {
    const pad_params *params = op->params;
    FL_TRY(fl_check_token_fields(schema, &params->fields, err));
    for (size_t i = 0; i < params->fields.count; i++)
        FL_TRY(declare(params, params->fields.at[i], schema, err));
    size_t count = schema->count;
    for (size_t i = 0; !params->fields.count && i < count; i++)
        if (schema->fields[i].is_ragged && fl_is_tokens(&schema->fields[i].type))
            FL_TRY(declare(params, schema->fields[i].name, schema, err));
    return params->fields.count || schema->is_open || schema->count > count ? FL_OK
                                                                            : fail_nothing(err);
}

/* The rows of a field that is stacked already, in scratch memory. */
static fl_status unstack(const fl_batch_field *field, fl_batch_call *call, const fl_value **out,
                         fl_error *err) {
    const fl_value *array = &field->array;
    const char *data = fl_arena_copy(call->arena, array->data, array->size_bytes);
    fl_value *items = fl_arena_alloc(call->arena, (size_t)call->batch->size, sizeof *items);
    if (!data || !items)
        return fl_fail_memory(err);
    for (int64_t i = 0; i < call->batch->size; data += items[i++].size_bytes)
        items[i] = fl_array_value(array->dtype, array->ndim - 1, array->shape + 1, data);
    *out = items;
    return FL_OK;
}

static fl_status find_width(const pad_params *params, const char *name, const fl_value *items,
                            fl_batch_call *call, int64_t *out, fl_error *err) {
    int64_t longest = params->length;
    for (int64_t i = 0; i < call->batch->size; i++) {
        fl_status status = FL_OK;
        if (!fl_is_tokens(&items[i]))
            status = fl_fail_not_tokens(name, &items[i], err);
        else if (params->length && items[i].shape[0] > params->length)
            status =
                fl_fail(err, FL_ERR_MISMATCH,
                        "'%s' has %" PRId64
                        " tokens, and length is %d; use filter_length() or ops.truncate() first",
                        name, items[i].shape[0], params->length);
        if (status != FL_OK) {
            call->blame(call, i, err);
            return status;
        }
        longest = FL_MAX(longest, items[i].shape[0]);
    }
    *out = (int64_t)fl_round_up((size_t)longest, (size_t)params->multiple);
    return FL_OK;
}

/* Whether the name is `last`, or ends in an underscore and that. */
static bool ends_in(const char *name, const char *last) {
    size_t length = strlen(name), last_length = strlen(last);
    return length >= last_length && strcmp(name + length - last_length, last) == 0 &&
           (length == last_length || name[length - last_length - 1] == '_');
}

/* The pad token suits only tokens. Transformers' other fields get what its collators give them. */
static int32_t choose_value(const pad_params *params, const char *name) {
    static const char *const labels[] = {"labels", "label", "label_ids"};
    static const char *const zeroed[] = {"mask", "masks", "token_type_ids", "segment_ids",
                                         "position_ids"};
    for (size_t i = 0; i < FL_COUNT(labels); i++)
        if (ends_in(name, labels[i]))
            return params->label_value;
    if (params->fields.count == 1) /* the value is for this very field */
        return params->value;
    if (ends_in(name, "special_tokens_mask"))
        return 1;
    for (size_t i = 0; i < FL_COUNT(zeroed); i++)
        if (ends_in(name, zeroed[i]))
            return 0;
    return params->value;
}

static void write_row(const pad_params *params, const fl_value *item, size_t width, int32_t value,
                      int64_t *ids, uint8_t *mask) {
    size_t length = (size_t)item->shape[0], gap = width - length;
    size_t start = params->pads_left ? gap : 0, gap_start = params->pads_left ? 0 : length;
    fl_widen(item->dtype, item->data, length, ids + start);
    for (size_t i = 0; i < gap; i++)
        ids[gap_start + i] = value;
    memset(mask + start, 1, length);
    memset(mask + gap_start, 0, gap);
}

static fl_status pad_field(const pad_params *params, const fl_batch_field *field,
                           fl_batch_call *call, fl_error *err) {
    fl_batch *batch = call->batch;
    padded_names names;
    FL_TRY(name_fields(field->name, &names, err));
    if (fl_batch_find(batch, names.mask) || fl_batch_find(batch, names.lengths))
        return fail_taken(&names, err);
    const fl_value *items = field->items;
    if (field->buffer)
        FL_TRY(unstack(field, call, &items, err));
    int64_t shape[] = {batch->size, 0};
    FL_TRY(find_width(params, names.ids, items, call, &shape[1], err));

    void *ids, *mask, *lengths;
    FL_TRY(fl_batch_put_array(batch, call->pool, names.ids,
                              fl_array_value(FL_INT64, 2, shape, NULL), &ids, err));
    FL_TRY(fl_batch_put_array(batch, call->pool, names.mask,
                              fl_array_value(FL_BOOL, 2, shape, NULL), &mask, err));
    FL_TRY(fl_batch_put_array(batch, call->pool, names.lengths,
                              fl_array_value(FL_INT64, 1, shape, NULL), &lengths, err));
    size_t width = (size_t)shape[1];
    int32_t value = choose_value(params, names.ids);
    for (size_t i = 0; i < (size_t)batch->size; i++) {
        write_row(params, &items[i], width, value, (int64_t *)ids + i * width,
                  (uint8_t *)mask + i * width);
        ((int64_t *)lengths)[i] = items[i].shape[0];
    }
    return FL_OK;
}

static fl_status apply_batch(const fl_op *op, fl_batch_call *call, fl_error *err) {
    const pad_params *params = op->params;
    fl_batch *batch = call->batch;
    size_t count = batch->count;
    for (size_t i = 0; i < params->fields.count; i++) {
        const fl_batch_field *field = fl_batch_find(batch, params->fields.at[i]);
        if (!field)
            return fl_fail(err, FL_ERR_ARGUMENT, "the batch has no field '%s'",
                           params->fields.at[i]);
        FL_TRY(pad_field(params, field, call, err));
    }
    for (size_t i = 0; !params->fields.count && i < count; i++)
        if (batch->fields[i].is_borrowed && fl_is_tokens(batch->fields[i].items))
            FL_TRY(pad_field(params, &batch->fields[i], call, err));
    return batch->count > count ? FL_OK : fail_nothing(err);
}

const fl_op_type fl_op_pad_tokens = {
    .name = "pad_tokens",
    .arg_names =
        (const char *const[]){"value", "label_value", "fields", "multiple", "length", "side", NULL},
    .params_bytes = sizeof(pad_params),
    .parse = parse,
    .check = check,
    .apply_batch = apply_batch,
};
