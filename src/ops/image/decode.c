/* Operations on encoded images. */
#include "ops/image/decode.h"

#include <string.h>

typedef struct decode_params {
    fl_names inputs; /* alternatives: the first that a sample has is read, and all are dropped */
    fl_decode_options options;
    bool use_entry_points;
    bool dct_scaling;
} decode_params;

static fl_status parse_decode(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args, (void)err;
    op->awaits_resize = ((const decode_params *)op->params)->dct_scaling;
    return FL_OK;
}

fl_status fl_check_encoded(const fl_value *type, const char *field, fl_error *err) {
    const fl_value *inner = fl_find_member(type, "bytes");
    if (type->kind == FL_KIND_BYTES ||
        (inner && (inner->kind == FL_KIND_BYTES || inner->kind == FL_KIND_NULL)) ||
        (type->kind == FL_KIND_ARRAY && type->dtype == FL_UINT8 && type->ndim == 1))
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT, "it takes the bytes of an image file, but '%s' is %s; %s",
                   field, fl_type_name(type).text,
                   type->kind == FL_KIND_ARRAY && type->ndim > 1
                       ? "pixels need no decoding, so leave this operation out"
                       : "name the right field with field=");
}

fl_status fl_encoded_file(fl_field *field, fl_arena *arena, fl_bytes *out, fl_error *err) {
    const fl_value *value = &field->value, *path = fl_find_member(value, "path");
    if (value->kind != FL_KIND_NULL)
        FL_TRY(fl_check_encoded(value, field->name, err));
    if (value->kind == FL_KIND_STRUCT) {
        value = fl_find_member(value, "bytes");
        field->is_upright = true;
    }
    *out = (fl_bytes){value->data, value->size_bytes};
    if (value->kind != FL_KIND_NULL)
        return FL_OK;
    if (!path || path->kind != FL_KIND_TEXT || !path->size_bytes)
        return fl_fail(err, FL_ERR_CORRUPT, "its '%s' is null", field->name);
    const char *uri = fl_arena_copy(arena, path->data, path->size_bytes);
    if (!uri)
        return fl_fail_memory(err);
    /* A downloaded table must not be able to send requests, with the user's credentials. */
    if (strstr(uri, "://"))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "its '%s' has no bytes, only a URL, and a decoder opens no URL. Save the "
                       "dataset with its files embedded, or fetch them with ops.read_file",
                       field->name);
    *field = (fl_field){field->name, fl_bytes_value(FL_KIND_BYTES, NULL, 0),
                        .extent = {.uri = uri, .size_bytes = FL_WHOLE_OBJECT}, .is_upright = true};
    return FL_PENDING;
}

fl_status fl_view_of_map(fl_view *view, fl_bytes file, bool holds_labels,
                         fl_map_orientation orientation, fl_error *err) {
    const fl_decode_options options = {.mode = FL_COLOR_UNCHANGED,
                                       .apply_exif_orientation =
                                           orientation == FL_ORIENTATION_APPLIED,
                                       .holds_labels = holds_labels};
    FL_TRY(fl_view_of_encoded(view, file, &options, err));
    if (orientation != FL_ORIENTATION_REFUSED || !view->image.ignored_orientation)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "it has an EXIF orientation, which cache() would keep it from following as its "
                   "image does; decode both on one side of cache()");
}

int fl_gray_png_depth(fl_bytes file) {
    enum {
        DEPTH_AT = 24,
        COLOR_TYPE_AT = 25
    };
    bool is_png = file.size > COLOR_TYPE_AT && memcmp(file.data, "\x89PNG", 4) == 0;
    return is_png && file.data[COLOR_TYPE_AT] == 0 ? file.data[DEPTH_AT] : 0;
}

static bool is_input(const fl_op *op, const char *field) {
    return fl_names_find(&((const decode_params *)op->params)->inputs, field) >= 0;
}

static fl_status fail_overwrite(const fl_op *op, fl_error *err) {
    const char *input = ((const decode_params *)op->params)->inputs.at[0];
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "the pixels of '%s' would overwrite the field '%s'; give them another, as with "
                   "into='%s', or drop that field with keep()",
                   input, op->field, input);
}

/* Checks and drops the inputs, but for the one that the result will replace. */
static fl_status check_inputs(const fl_op *op, fl_schema *schema, fl_error *err) {
    const fl_names *inputs = &((const decode_params *)op->params)->inputs;
    bool is_found = schema->is_open;
    for (size_t i = 0; i < inputs->count; i++) {
        const fl_field_spec *spec = fl_schema_find(schema, inputs->at[i]);
        if (spec)
            FL_TRY(fl_check_encoded(&spec->type, spec->name, err));
        is_found |= spec != NULL;
        if (strcmp(inputs->at[i], op->field) != 0)
            fl_schema_remove(schema, inputs->at[i]);
    }
    if (!is_found)
        return fl_schema_fail_missing(schema, inputs->at[0], err);
    return fl_schema_find(schema, op->field) && !is_input(op, op->field) ? fail_overwrite(op, err)
                                                                         : FL_OK;
}

static fl_status take_input(const fl_op *op, fl_sample *sample, fl_bytes *encoded, bool *is_upright,
                            fl_error *err) {
    const fl_names *inputs = &((const decode_params *)op->params)->inputs;
    bool is_found = false;
    for (size_t i = 0; i < inputs->count; i++) {
        fl_field *field = fl_sample_find(sample, inputs->at[i]);
        if (field && !is_found) {
            FL_TRY(fl_encoded_file(field, sample->arena, encoded, err));
            *is_upright |= field->is_upright;
            is_found = true;
        }
        if (strcmp(inputs->at[i], op->field) != 0)
            fl_sample_remove(sample, inputs->at[i]);
    }
    if (!is_found)
        return fl_sample_fail_missing(sample, inputs->at[0], err);
    return !is_input(op, op->field) && fl_sample_find(sample, op->field) ? fail_overwrite(op, err)
                                                                         : FL_OK;
}

bool fl_op_decodes(const fl_op *op, const char *field) {
    return op->type == &fl_op_decode_image && is_input(op, field);
}

fl_decode_options fl_decode_options_of(const fl_op *op) {
    return ((const decode_params *)op->params)->options;
}

fl_names fl_decode_inputs_of(const fl_op *op) {
    return ((const decode_params *)op->params)->inputs;
}

static const char *name_after_decoding(const void *op, const char *field) {
    return is_input(op, field) ? ((const fl_op *)op)->field : field;
}

static fl_status check_decode(const fl_op *op, fl_schema *schema, fl_error *err) {
    static const int64_t channels[] = {3, 1, FL_FREE_DIM};
    fl_color_mode mode = ((const decode_params *)op->params)->options.mode;
    FL_TRY(check_inputs(op, schema, err));
    fl_roles_rename(&schema->roles, name_after_decoding, op);
    const int64_t shape[] = {FL_FREE_DIM, FL_FREE_DIM, channels[mode]};
    return fl_schema_put(schema, op->field, fl_array_value(FL_UINT8, 3, shape, NULL),
                         mode == FL_COLOR_UNCHANGED, err);
}

static fl_status open_decode(const fl_op *op, fl_sample *sample, fl_view *view, fl_error *err) {
    const decode_params *params = op->params;
    fl_bytes encoded = {0};
    fl_meter_enter(view->env.meter, FL_STAGE_DECODE);
    FL_TRY(take_input(op, sample, &encoded, &view->is_upright, err));
    view->may_shrink = params->dct_scaling;
    fl_decode_options options = params->options;
    options.apply_exif_orientation |= view->is_upright;
    options.entry_points = params->use_entry_points ? view->env.entry_points : NULL;
    FL_TRY(fl_view_of_encoded(view, encoded, &options, err));
    view->env.meter->counters.ignored_orientations += view->image.ignored_orientation != 0;
    return FL_OK;
}

static const char *follow_decode(const fl_op *op, const char *field) {
    const decode_params *params = op->params;
    return strcmp(field, op->field) == 0 || fl_names_find(&params->inputs, field) >= 0 ? NULL
                                                                                       : field;
}

const fl_op_type fl_op_decode_image = {
    .name = "decode_image",
    .effect = FL_EFFECT_DECODES,
    .parameters = FL_PARAMS({"field", fl_param_fields, FL_AT(decode_params, inputs)},
                            {"into", .read = fl_param_op_field},
                            {"mode", fl_param_choice, FL_AT(decode_params, options.mode),
                             FL_CHOICES("rgb", "gray", "unchanged")},
                            {"apply_exif_orientation", fl_param_flag,
                             FL_AT(decode_params, options.apply_exif_orientation)},
                            {"entry_points", fl_param_flag, FL_AT(decode_params, use_entry_points)},
                            {"dct_scaling", fl_param_flag, FL_AT(decode_params, dct_scaling)}),
    FL_DEFAULTS(decode_params, .inputs = {1, (const char *[]){"image"}}, .use_entry_points = true),
    .parse = parse_decode,
    .check = check_decode,
    .open = open_decode,
    .follow = follow_decode,
};
FL_REGISTER_OP(fl_op_decode_image);

static fl_status check_index(const fl_op *op, fl_schema *schema, fl_error *err) {
    FL_TRY(check_inputs(op, schema, err));
    return fl_schema_put(schema, op->field, fl_array_value(FL_INT64, 0, NULL, NULL), false, err);
}

/* The result is 1 if the entry points were built, 2 if they were there, and 0 if there are none. */
static fl_status apply_index(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                             fl_error *err) {
    static const int64_t outcomes[FL_ROUTE_COUNT] = {
        [FL_ROUTE_FIRST_VISIT] = 1, [FL_ROUTE_ENTRY_POINTS] = 2};
    fl_bytes encoded = {0};
    fl_meter_enter(call->env->meter, FL_STAGE_DECODE);
    FL_TRY(take_input(op, sample, &encoded, &(bool){false}, err));
    fl_decode_route route = fl_image_index(encoded, call->env->entry_points, sample->arena);
    return fl_sample_put(sample, op->field, fl_array_value(FL_INT64, 0, NULL, &outcomes[route]),
                         err);
}

/* Private, for `feedline index`. */
static const fl_op_type fl_op_index_image = {
    .name = "_index_image",
    .parameters = FL_PARAMS({"field", fl_param_fields, FL_AT(decode_params, inputs)}),
    FL_DEFAULTS(decode_params, .inputs = {1, (const char *[]){"image"}}, .use_entry_points = true),
    .check = check_index,
    .apply = apply_index,
};
FL_REGISTER_OP(fl_op_index_image);
