/* Operations that pick and move pixels without changing them. */
#include "ops/op.h"

#include <math.h>
#include <string.h>

enum {
    LEFT,
    TOP,
    RIGHT,
    BOTTOM
};

typedef struct crop_params {
    fl_size size; /* first, for fl_reshape_to_size() */
    int32_t padding[4];
    bool pad_if_needed;
    fl_pad_mode mode;
    fl_fill fill;
} crop_params;

static const fl_op_type fl_op_random_vertical_flip;

/* An odd spare pixel is rounded to even, as in Python, and odd padding goes after the image. */
static int32_t centered_offset(int32_t available, int32_t wanted) {
    return available < wanted ? (available - wanted) / 2
                              : (int32_t)rint((available - wanted) / 2.0);
}

static fl_status adjust_center_crop(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    (void)rng;
    const crop_params *params = op->params;
    fl_size size = params->size;
    fl_rect rect = {centered_offset(view->window.width, size.width),
                    centered_offset(view->window.height, size.height), size.width, size.height};
    return fl_view_crop_padded(view, rect, params->mode, params->fill.levels, err);
}

static const fl_op_type fl_op_center_crop = {
    .name = "center_crop",
    .effect = FL_EFFECT_REFRAMES,
    .parameters = FL_PARAMS(FL_OP_FIELD,
                            {"size", fl_param_size, FL_AT(crop_params, size), .is_required = true}),
    .params_bytes = sizeof(crop_params),
    .geometry = FL_GEOMETRY_CUTS,
    .reshape = fl_reshape_to_size,
    .adjust = adjust_center_crop,
};
FL_REGISTER_OP(fl_op_center_crop);

/* Refuses, with `status`, an image that the crop cannot take. Free dimensions pass. */
static fl_status check_fit(const crop_params *params, int64_t height, int64_t width,
                           int64_t channels, fl_status status, fl_error *err) {
    const int32_t *padding = params->padding;
    FL_TRY(fl_check_fill(&params->fill, channels, status, err));
    if (params->pad_if_needed || height < 0 || width < 0 ||
        (height + padding[TOP] + padding[BOTTOM] >= params->size.height &&
         width + padding[LEFT] + padding[RIGHT] >= params->size.width))
        return FL_OK;
    return fl_fail(err, status,
                   "a crop of [%d, %d] does not fit in an image of [%d, %d]; resize first, or pass "
                   "pad_if_needed=True",
                   params->size.height, params->size.width, (int)height, (int)width);
}

static fl_status reshape_random_crop(const fl_op *op, fl_value *type, fl_error *err) {
    FL_TRY(check_fit(op->params, type->shape[0], type->shape[1], fl_channels_of(type),
                     FL_ERR_ARGUMENT, err));
    return fl_reshape_to_size(op, type, err);
}

/* An axis that is still too short gets what it lacks on both sides. */
static int32_t draw_offset(int32_t available, int32_t before, int32_t after, int32_t wanted,
                           fl_rng *rng) {
    int32_t spare = before + available + after - wanted;
    int32_t offset = (int32_t)fl_rng_below(rng, (uint64_t)FL_MAX(spare, -spare) + 1);
    return offset - before + FL_MIN(spare, 0);
}

static fl_status adjust_random_crop(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const crop_params *params = op->params;
    const int32_t *padding = params->padding;
    int32_t height = view->window.height, width = view->window.width;
    FL_TRY(check_fit(params, height, width, view->image.channels, FL_ERR_UNSUPPORTED, err));
    fl_rect rect = {0, 0, params->size.width, params->size.height};
    rect.y = draw_offset(height, padding[TOP], padding[BOTTOM], rect.height, rng);
    rect.x = draw_offset(width, padding[LEFT], padding[RIGHT], rect.width, rng);
    return fl_view_crop_padded(view, rect, params->mode, params->fill.levels, err);
}

static const fl_op_type fl_op_random_crop = {
    .name = "random_crop",
    .effect = FL_EFFECT_REFRAMES,
    .parameters = FL_PARAMS(
        FL_OP_FIELD, {"size", fl_param_size, FL_AT(crop_params, size), .is_required = true},
        {"padding", fl_param_padding, FL_AT(crop_params, padding)},
        {"pad_if_needed", fl_param_flag, FL_AT(crop_params, pad_if_needed)},
        {"fill", fl_param_fill, FL_AT(crop_params, fill)},
        {"padding_mode", fl_param_choice, FL_AT(crop_params, mode), FL_PAD_MODES}),
    .params_bytes = sizeof(crop_params),
    .is_random = true,
    .geometry = FL_GEOMETRY_CUTS,
    .reshape = reshape_random_crop,
    .adjust = adjust_random_crop,
};
FL_REGISTER_OP(fl_op_random_crop);

static const fl_param flip_params[] = {FL_OP_FIELD, {"p", fl_param_number, .high = 1}, {0}};

/* After a function of the caller's, the keypoints may be gone, and only a sample tells. */
static fl_status check_flip(const fl_op *op, fl_schema *schema, fl_error *err) {
    const fl_roles *roles = &schema->roles;
    const fl_role_field *points = fl_roles_points(roles);
    const fl_field_spec *spec = points ? fl_schema_find(schema, points->name) : NULL;
    if (spec && !roles->flip_index.count && strcmp(roles->image, op->field) == 0 &&
        spec->type.ndim > 1 && spec->type.shape[spec->type.ndim - 2] > 1)
        return fl_fail_no_flip_index(points, err);
    return fl_check_image_op(op, schema, err);
}

static fl_status adjust_flip(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const double *chance = op->params;
    if (fl_rng_uniform(rng, 0, 1) >= *chance)
        return FL_OK;
    return fl_view_flip(view, op->type == &fl_op_random_vertical_flip, err);
}

static const fl_op_type fl_op_random_horizontal_flip = {
    .name = "random_horizontal_flip",
    .effect = FL_EFFECT_REFRAMES,
    .parameters = flip_params,
    FL_DEFAULTS(double, 0.5),
    .is_random = true,
    .geometry = FL_GEOMETRY_MIRRORS,
    .check = check_flip,
    .adjust = adjust_flip,
};
FL_REGISTER_OP(fl_op_random_horizontal_flip);

static const fl_op_type fl_op_random_vertical_flip = {
    .name = "random_vertical_flip",
    .effect = FL_EFFECT_REFRAMES,
    .parameters = flip_params,
    FL_DEFAULTS(double, 0.5),
    .is_random = true,
    .geometry = FL_GEOMETRY_MIRRORS,
    .check = check_flip,
    .adjust = adjust_flip,
};
FL_REGISTER_OP(fl_op_random_vertical_flip);

static fl_status reshape_turn(const fl_op *op, fl_value *type, fl_error *err) {
    return type->shape[0] == type->shape[1] ? FL_OK : fl_reshape_to_free(op, type, err);
}

static fl_status adjust_turn(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    (void)op;
    return fl_view_turn(view, (int32_t)fl_rng_below(rng, 4), err);
}

static const fl_op_type fl_op_random_rotate90 = {
    .name = "random_rotate90",
    .parameters = FL_PARAMS(FL_OP_FIELD),
    .is_random = true,
    .geometry = FL_GEOMETRY_MIRRORS,
    .reshape = reshape_turn,
    .adjust = adjust_turn,
};
FL_REGISTER_OP(fl_op_random_rotate90);

/* Each is a height and a width, or a top and a left. */
static const char *const RECORDED[] = {"original_size", "crop_top_left", "target_size"};

static fl_value pair_of(const int64_t *numbers) {
    return fl_array_value(FL_INT64, 1, (const int64_t[]){2}, numbers);
}

static fl_status check_record(const fl_op *op, fl_schema *schema, fl_error *err) {
    const fl_field_spec *spec = fl_schema_find(schema, op->field);
    FL_TRY(fl_schema_require(schema, op->field, err));
    if (spec && spec->type.kind != FL_KIND_ARRAY)
        return fl_check_image_type(&spec->type, op->field, err);
    for (size_t i = 0; i < FL_COUNT(RECORDED); i++) {
        if (fl_schema_find(schema, RECORDED[i]))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "there is a field '%s' already; rename it, or drop it with keep()",
                           RECORDED[i]);
        FL_TRY(fl_schema_put(schema, RECORDED[i], pair_of(NULL), false, err));
    }
    return FL_OK;
}

/* As in diffusers, a crop that starts in padding starts at 0. */
static fl_status adjust_record(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    (void)op, (void)rng;
    const fl_placement *at = &view->placement;
    const int64_t pairs[][2] = {{at->original_height, at->original_width},
                                {llround(fmax(at->y, 0)), llround(fmax(at->x, 0))},
                                {view->window.height, view->window.width}};
    int64_t *kept = fl_arena_alloc(view->sample->arena, 1, sizeof pairs);
    if (!kept)
        return fl_fail_memory(err);
    memcpy(kept, pairs, sizeof pairs);
    for (size_t i = 0; i < FL_COUNT(RECORDED); i++)
        FL_TRY(fl_sample_put(view->sample, RECORDED[i], pair_of(kept + 2 * i), err));
    return FL_OK;
}

static const char *follow_record(const fl_op *op, const char *field) {
    for (size_t i = 0; i < FL_COUNT(RECORDED); i++)
        if (strcmp(field, RECORDED[i]) == 0)
            return NULL;
    return strcmp(field, op->field) == 0 ? NULL : field;
}

static const fl_op_type fl_op_record_crop = {
    .name = "record_crop",
    .effect = FL_EFFECT_MEASURES,
    .parameters = FL_PARAMS(FL_OP_FIELD),
    .reads_placement = true,
    .follows_format = true,
    .check = check_record,
    .adjust = adjust_record,
    .follow = follow_record,
};
FL_REGISTER_OP(fl_op_record_crop);
