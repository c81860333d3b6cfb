/* Padding a batch's sequences to one length, with masks and lengths. */
#include "ops/text/token_fields.h"

#include "kernels/widen.h"
#include "sources/text/tokens.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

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
    /* A negative value is no token, so it can only be meant for labels too. */
    if (!fl_argument_find(args->given, "label_value"))
        params->label_value = params->value < 0 ? params->value : FL_IGNORED_LABEL;
    if (params->length % params->multiple)
        return fl_fail(err, FL_ERR_ARGUMENT, "length %d is no multiple of %d", params->length,
                       params->multiple);
    return FL_OK;
}

static fl_status fail_taken(const char *name, fl_error *err) {
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "it adds '%s', but that is there already; rename or drop it", name);
}

/* Whether `name` is the mask of one of `fields`, and so is padded with that. */
static bool is_own_mask(const fl_names *fields, const char *name) {
    padded_names names;
    for (size_t i = 0; i < fields->count; i++)
        if (name_fields(fields->at[i], &names, &(fl_error){0}) == FL_OK &&
            strcmp(names.mask, name) == 0)
            return true;
    return false;
}

static fl_status fail_nothing(fl_error *err) {
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "no field is a vector of integers of varying length. A Python list is none: "
                   "make it an array, as a Hugging Face dataset's with_format('numpy') does");
}

static fl_status declare(const pad_params *params, const char *field, fl_schema *schema,
                         fl_error *err) {
    padded_names names;
    FL_TRY(name_fields(field, &names, err));
    if (fl_schema_find(schema, names.lengths))
        return fail_taken(names.lengths, err);
    const fl_field_spec *own = fl_schema_find(schema, names.mask);
    if (own && !own->is_loose && !fl_is_per_token(&own->type))
        return fail_taken(names.mask, err);
    fl_dtype mask_dtype = own && own->type.dtype != FL_BOOL ? FL_INT64 : FL_BOOL;
    bool is_loose = own ? own->is_loose : schema->is_open;
    int64_t width = params->length ? params->length : FL_FREE_DIM;
    FL_TRY(fl_schema_put(schema, names.ids, fl_tokens_value(width, NULL), false, err));
    FL_TRY(fl_schema_put(schema, names.mask, fl_array_value(mask_dtype, 1, &width, NULL), is_loose,
                         err));
    return fl_schema_put(schema, names.lengths, fl_array_value(FL_INT64, 0, NULL, NULL), false,
                         err);
}

static fl_status check(const fl_op *op, fl_schema *schema, fl_error *err) {
    const pad_params *params = op->params;
    FL_TRY(fl_check_token_fields(schema, &params->fields, err));
    fl_names fields = params->fields;
    fl_arena scratch = {0};
    fl_status status = FL_OK;
    if (!fields.count) {
        /* The names are copied, since declaring a field may move the schema's own. */
        const char **found = fl_arena_alloc(&scratch, schema->count + 1, sizeof *found);
        fields.count = fl_list_token_fields(schema, found, found ? schema->count : 0);
        if (!found || !(fields.at = fl_texts_copy(found, fields.count, &scratch)))
            status = fl_fail_memory(err);
    }
    for (size_t i = 0; status == FL_OK && i < fields.count; i++)
        if (!is_own_mask(&fields, fields.at[i]))
            status = declare(params, fields.at[i], schema, err);
    fl_arena_free(&scratch);
    return status != FL_OK || fields.count || schema->is_open ? status : fail_nothing(err);
}

static fl_status find_width(const pad_params *params, const char *name, const fl_value *items,
                            fl_batch_call *call, int64_t *out, fl_error *err) {
    int64_t longest = params->length;
    for (int64_t i = 0; i < call->batch->size; i++) {
        if (!fl_is_tokens(&items[i]))
            return fl_blame_in_batch(call, i, fl_fail_not_tokens(name, &items[i], err), err);
        if (params->length && items[i].shape[0] > params->length)
            return fl_fail_mismatch(
                call, i, err,
                "'%s' has %" PRId64
                " tokens, and length is %d; use filter_length() or ops.truncate() first",
                name, items[i].shape[0], params->length);
        longest = FL_MAX(longest, items[i].shape[0]);
    }
    *out = (int64_t)fl_round_up((size_t)longest, (size_t)params->multiple);
    return FL_OK;
}

/* The pad token suits only tokens, unless it is given for one field alone, which is no labels. */
static int32_t choose_value(const pad_params *params, const char *name) {
    fl_token_role role = fl_token_role_of(name);
    return params->fields.count == 1 && role != FL_HOLDS_LABELS
               ? params->value
               : (int32_t)fl_padding_of(role, params->value, params->label_value);
}

/* Writes a mask of the samples' own. Its whole numbers are kept, as they may number documents. */
static fl_status pad_own_mask(const pad_params *params, const padded_names *names,
                              const fl_value *ids, const int64_t shape[2], fl_batch_call *call,
                              fl_error *err) {
    const fl_batch_field *field = fl_batch_find(call->batch, names->mask);
    const fl_value *items;
    FL_TRY(fl_batch_items(field, call, &items, err));
    bool is_bool = items[0].dtype == FL_BOOL;
    for (int64_t i = 0; i < shape[0]; i++) {
        if (fl_is_per_token(&items[i]) && (items[i].dtype == FL_BOOL) == is_bool &&
            items[i].shape[0] == ids[i].shape[0])
            continue;
        return fl_fail_mismatch(call, i, err,
                                "'%s' has %" PRId64 " tokens, but its mask '%s' is %s; drop "
                                "that with keep() to have one made",
                                names->ids, ids[i].shape[0], names->mask,
                                fl_type_name(&items[i]).text);
    }
    void *data;
    fl_value type = fl_array_value(is_bool ? FL_BOOL : FL_INT64, 2, shape, NULL);
    FL_TRY(fl_batch_put_array(call->batch, call->pool, names->mask, type, &data, err));
    memset(data, 0, type.size_bytes);
    for (size_t i = 0, width = (size_t)shape[1]; i < (size_t)shape[0]; i++) {
        size_t length = (size_t)items[i].shape[0];
        size_t start = i * width + (params->pads_left ? width - length : 0);
        if (!is_bool)
            fl_widen(items[i].dtype, items[i].data, length, (int64_t *)data + start);
        else if (length)
            memcpy((uint8_t *)data + start, items[i].data, length);
    }
    return FL_OK;
}

/* `mask` may be NULL. */
static void write_row(const pad_params *params, const fl_value *item, size_t width, int32_t value,
                      int64_t *ids, uint8_t *mask) {
    size_t length = (size_t)item->shape[0], gap = width - length;
    size_t start = params->pads_left ? gap : 0, gap_start = params->pads_left ? 0 : length;
    fl_widen(item->dtype, item->data, length, ids + start);
    for (size_t i = 0; i < gap; i++)
        ids[gap_start + i] = value;
    if (!mask)
        return;
    memset(mask + start, 1, length);
    memset(mask + gap_start, 0, gap);
}

static fl_status pad_field(const pad_params *params, const fl_batch_field *field,
                           fl_batch_call *call, fl_error *err) {
    fl_batch *batch = call->batch;
    padded_names names;
    FL_TRY(name_fields(field->name, &names, err));
    if (fl_batch_find(batch, names.lengths))
        return fail_taken(names.lengths, err);
    const fl_value *items;
    FL_TRY(fl_batch_items(field, call, &items, err));
    int64_t shape[] = {batch->size, 0};
    FL_TRY(find_width(params, names.ids, items, call, &shape[1], err));

    void *ids, *mask = NULL, *lengths;
    FL_TRY(fl_batch_put_array(batch, call->pool, names.ids,
                              fl_array_value(FL_INT64, 2, shape, NULL), &ids, err));
    if (fl_batch_find(batch, names.mask))
        FL_TRY(pad_own_mask(params, &names, items, shape, call, err));
    else
        FL_TRY(fl_batch_put_array(batch, call->pool, names.mask,
                                  fl_array_value(FL_BOOL, 2, shape, NULL), &mask, err));
    FL_TRY(fl_batch_put_array(batch, call->pool, names.lengths,
                              fl_array_value(FL_INT64, 1, shape, NULL), &lengths, err));
    size_t width = (size_t)shape[1];
    int32_t value = choose_value(params, names.ids);
    for (size_t i = 0; i < (size_t)batch->size; i++) {
        write_row(params, &items[i], width, value, (int64_t *)ids + i * width,
                  mask ? (uint8_t *)mask + i * width : NULL);
        ((int64_t *)lengths)[i] = items[i].shape[0];
    }
    return FL_OK;
}

/* Other items, such as nulls, are then refused. */
static bool has_tokens(const fl_value *items, int64_t count) {
    while (count && !fl_is_tokens(&items[count - 1]))
        count--;
    return count;
}

static fl_status apply_batch(const fl_op *op, fl_batch_call *call, fl_error *err) {
    const pad_params *params = op->params;
    fl_batch *batch = call->batch;
    fl_names fields = params->fields;
    if (!fields.count) {
        const char **found = fl_arena_alloc(call->arena, batch->count + 1, sizeof *found);
        if (!(fields.at = found))
            return fl_fail_memory(err);
        for (const fl_batch_field *each = batch->fields; each < batch->fields + batch->count;
             each++)
            if (each->is_borrowed && has_tokens(each->items, batch->size) &&
                !(found[fields.count++] =
                      fl_arena_copy(call->arena, each->name, strlen(each->name) + 1)))
                return fl_fail_memory(err);
    }
    for (size_t i = 0; i < fields.count; i++) {
        const fl_batch_field *field = fl_batch_find(batch, fields.at[i]);
        if (!field)
            return fl_fail(err, FL_ERR_ARGUMENT, "the batch has no field '%s'", fields.at[i]);
        if (!is_own_mask(&fields, fields.at[i]))
            FL_TRY(pad_field(params, field, call, err));
    }
    return fields.count ? FL_OK : fail_nothing(err);
}

static const fl_op_type fl_op_pad_tokens = {
    .name = "pad_tokens",
    .parameters = FL_PARAMS(
        {"value", fl_param_integer, FL_AT(pad_params, value), INT32_MIN, INT32_MAX},
        {"label_value", fl_param_integer, FL_AT(pad_params, label_value), INT32_MIN, INT32_MAX},
        {"multiple", fl_param_integer, FL_AT(pad_params, multiple), 1, FL_MAX_ROW_TOKENS},
        {"length", fl_param_integer, FL_AT(pad_params, length), 1, FL_MAX_ROW_TOKENS},
        {"fields", fl_param_fields, FL_AT(pad_params, fields)},
        {"side", fl_param_choice, FL_AT(pad_params, pads_left), FL_CHOICES("right", "left")}),
    FL_DEFAULTS(pad_params, .multiple = 1),
    .parse = parse,
    .check = check,
    .apply_batch = apply_batch,
};
FL_REGISTER_OP(fl_op_pad_tokens);
