/* Cutting sequences to a length. */
#include "ops/text/token_fields.h"

#include <string.h>

typedef struct truncate_params {
    fl_names fields; /* none stands for all vectors of integers, and masks of bools */
    int64_t length;
    int cuts_left;
} truncate_params;

static bool is_mask_name(const char *name) {
    fl_token_role role = fl_token_role_of(name);
    return role == FL_HOLDS_MASK || role == FL_HOLDS_SPECIAL_MASK;
}

/* Bools under another name than a mask's may be one flag a class. */
static bool is_chosen(const truncate_params *params, const char *name, const fl_value *type) {
    if (params->fields.count)
        return fl_names_find(&params->fields, name) >= 0;
    return fl_is_tokens(type) || (fl_is_per_token(type) && is_mask_name(name));
}

static fl_status check(const fl_op *op, fl_schema *schema, fl_error *err) {
    const truncate_params *params = op->params;
    for (size_t i = 0; i < params->fields.count; i++)
        FL_TRY(fl_schema_require(schema, params->fields.at[i], err));
    bool finds_any = schema->is_open;
    for (size_t i = 0; i < schema->count; i++) {
        fl_field_spec *spec = &schema->fields[i];
        if (!is_chosen(params, spec->name, &spec->type))
            continue;
        if (!spec->is_loose && !fl_is_per_token(&spec->type))
            return fl_fail_not_tokens(spec->name, &spec->type, err);
        finds_any = true;
        spec->source_index = -1;
        if (fl_is_per_token(&spec->type) && spec->type.shape[0] > params->length)
            spec->type = fl_array_value(spec->type.dtype, 1, &params->length, NULL);
    }
    return finds_any ? FL_OK : fl_fail(err, FL_ERR_ARGUMENT, "no field is a vector of integers");
}

/* A row with none makes the loss NaN. */
static fl_status has_label(const fl_value *labels, fl_arena *arena, bool *out, fl_error *err) {
    int64_t *values;
    FL_TRY(
        fl_widen_aligned(&(fl_member){"labels", *labels}, labels->shape[0], arena, &values, err));
    *out = false;
    for (int64_t i = 0; !*out && i < labels->shape[0]; i++)
        *out = values[i] != FL_IGNORED_LABEL;
    return FL_OK;
}

static fl_status check_labels(const fl_value *whole, const fl_value *kept, fl_arena *arena,
                              fl_error *err) {
    bool had = false, has;
    FL_TRY(has_label(kept, arena, &has, err));
    if (!has)
        FL_TRY(has_label(whole, arena, &had, err));
    return had ? fl_fail(err, FL_ERR_CORRUPT,
                         "the cut leaves only -100 in 'labels'; drop such rows first, with "
                         "filter_length() or apply_chat_template's max_length=")
               : FL_OK;
}

static fl_status apply(const fl_op *op, fl_sample *sample, const fl_op_call *call, fl_error *err) {
    (void)call;
    const truncate_params *params = op->params;
    for (size_t i = 0; i < params->fields.count; i++)
        if (!fl_sample_find(sample, params->fields.at[i]))
            return fl_sample_fail_missing(sample, params->fields.at[i], err);
    for (size_t i = 0; i < sample->count; i++) {
        fl_value *value = &sample->fields[i].value;
        if (!is_chosen(params, sample->fields[i].name, value))
            continue;
        if (!fl_is_per_token(value))
            return fl_fail_not_tokens(sample->fields[i].name, value, err);
        if (value->shape[0] <= params->length)
            continue;
        fl_value kept = fl_array_value(value->dtype, 1, &params->length, value->data);
        if (params->cuts_left)
            kept.data = (const uint8_t *)value->data + value->size_bytes - kept.size_bytes;
        if (strcmp(sample->fields[i].name, "labels") == 0)
            FL_TRY(check_labels(value, &kept, sample->arena, err));
        *value = kept;
    }
    return FL_OK;
}

static const fl_op_type fl_op_truncate = {
    .name = "truncate",
    .parameters = FL_PARAMS(
        {"length", fl_param_integer, FL_AT(truncate_params, length), 1, INT32_MAX,
         .is_required = true},
        {"fields", fl_param_fields, FL_AT(truncate_params, fields)},
        {"side", fl_param_choice, FL_AT(truncate_params, cuts_left), FL_CHOICES("right", "left")}),
    .params_bytes = sizeof(truncate_params),
    .check = check,
    .apply = apply,
};
FL_REGISTER_OP(fl_op_truncate);
