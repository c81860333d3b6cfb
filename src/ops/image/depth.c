/* Depth maps: masks of any type of number, at any resolution. */
#include "ops/image/decode.h"

#include <string.h>

typedef struct depth_params {
    const char *image;
    int32_t stride;
} depth_params;

static fl_status parse_depth(fl_op *op, const fl_args *args, fl_error *err) {
    (void)err;
    if (!fl_argument_find(args->given, "field"))
        op->field = "depth";
    return FL_OK;
}

/* Whether it holds the map itself, and not a file. */
static bool is_decoded(const fl_value *value) {
    return value->kind == FL_KIND_ARRAY && value->ndim > 1;
}

/* A free number of channels passes. */
static fl_status check_channels(const fl_value *map, const char *field, fl_status status,
                                fl_error *err) {
    if (map->ndim == 2 || (map->ndim == 3 && (map->shape[2] == 1 || map->shape[2] == FL_FREE_DIM)))
        return FL_OK;
    return fl_fail(
        err, status,
        "a depth map has one number a pixel, but '%s' is %s; save it as a grey PNG of 16 "
        "bits, or as a TIFF of floats",
        field, fl_type_name(map).text);
}

static fl_status check_depth(const fl_op *op, fl_schema *schema, fl_error *err) {
    static const int64_t shape[] = {FL_FREE_DIM, FL_FREE_DIM};
    const depth_params *params = op->params;
    const fl_field_spec *spec = fl_schema_find(schema, op->field);
    FL_TRY(fl_schema_require(schema, op->field, err));
    bool is_known = spec && is_decoded(&spec->type) && !spec->is_loose;
    if (is_known)
        FL_TRY(check_channels(&spec->type, op->field, FL_ERR_ARGUMENT, err));
    else if (spec && !spec->is_loose)
        FL_TRY(fl_check_encoded(&spec->type, op->field, err));
    if (schema->roles.is_image_edited)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "the map would miss the operations that the image has been through; put it "
                       "before decode_image()");
    fl_value type = fl_array_value(is_known ? spec->type.dtype : FL_UINT16, 2, shape, NULL);
    FL_TRY(fl_schema_put(schema, op->field, type, !is_known, err));
    FL_TRY(fl_roles_set(&schema->roles, params->image, op->field, FL_ROLE_MASK, 0, err));
    fl_roles_set_stride(&schema->roles, op->field, params->stride);
    return FL_OK;
}

static fl_status decode_file(fl_field *field, fl_map_orientation orientation, fl_view *view,
                             fl_value *map, fl_error *err) {
    fl_bytes file = {0};
    FL_TRY(fl_encoded_file(field, view->arena, &file, err));
    fl_status status = fl_view_of_map(
        view, file, false, field->is_upright ? FL_ORIENTATION_APPLIED : orientation, err);
    if (status == FL_OK)
        status = fl_view_finish(view, NULL, false, map, err);
    if (status != FL_OK)
        fl_error_prefix(err, "the file in '%s': ", field->name);
    return status;
}

static fl_status apply_depth(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                             fl_error *err) {
    fl_meter_enter(call->env->meter, FL_STAGE_DECODE);
    fl_field *field = fl_sample_find(sample, op->field);
    if (!field)
        return fl_sample_fail_missing(sample, op->field, err);
    fl_value map = field->value;
    if (!is_decoded(&map))
        FL_TRY(decode_file(field, call->orientation,
                           &(fl_view){.arena = sample->arena, .env = *call->env}, &map, err));
    FL_TRY(check_channels(&map, op->field, FL_ERR_UNSUPPORTED, err));
    return fl_sample_put(sample, op->field, fl_array_value(map.dtype, 2, map.shape, map.data), err);
}

static const char *follow_depth(const fl_op *op, const char *field) {
    return strcmp(field, op->field) == 0 ? NULL : field;
}

static const fl_op_type fl_op_decode_depth = {
    .name = "decode_depth",
    .decodes_map = true,
    .parameters = FL_PARAMS(FL_OP_FIELD, {"image", fl_param_field, FL_AT(depth_params, image)},
                            {"stride", fl_param_integer, FL_AT(depth_params, stride), 1, 1024}),
    FL_DEFAULTS(depth_params, .image = "image", .stride = 1),
    .parse = parse_depth,
    .check = check_depth,
    .apply = apply_depth,
    .follow = follow_depth,
};
FL_REGISTER_OP(fl_op_decode_depth);
