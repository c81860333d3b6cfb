/* Operations that look at an image's boxes. They leave its view open. */
#include "ops/op.h"

#include <inttypes.h>
#include <string.h>

/* torchvision would try for ever, if no option let it leave the image whole. */
#define MOST_ROUNDS 100

typedef struct iou_crop_params {
    fl_interval scale, ratio;
    const double *options;
    size_t option_count;
    int32_t trials;
} iou_crop_params;

static fl_status parse_iou_crop(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args;
    iou_crop_params *params = op->params;
    if (params->scale.low > params->scale.high || params->ratio.low > params->ratio.high)
        return fl_fail(err, FL_ERR_ARGUMENT, "a minimum is larger than its maximum");
    return FL_OK;
}

static bool holds_center(fl_rect rect, const float box[4]) {
    float x = 0.5F * (box[0] + box[2]), y = 0.5F * (box[1] + box[3]);
    return (float)rect.x < x && x < (float)(rect.x + rect.width) && (float)rect.y < y &&
           y < (float)(rect.y + rect.height);
}

static double overlap(fl_rect rect, const float box[4]) {
    double width = FL_MIN(box[2], (double)rect.x + rect.width) - FL_MAX(box[0], (double)rect.x);
    double height = FL_MIN(box[3], (double)rect.y + rect.height) - FL_MAX(box[1], (double)rect.y);
    if (width <= 0 || height <= 0)
        return 0;
    double areas = (double)rect.width * rect.height + (double)(box[2] - box[0]) * (box[3] - box[1]);
    return width * height / (areas - width * height);
}

static bool try_crop(const iou_crop_params *params, const fl_annotations *image, double least,
                     fl_rng *rng, fl_rect *rect) {
    fl_interval scale = params->scale;
    rect->width = (int32_t)(image->width * fl_rng_uniform(rng, scale.low, scale.high));
    rect->height = (int32_t)(image->height * fl_rng_uniform(rng, scale.low, scale.high));
    if (!rect->width || !rect->height)
        return false;
    double ratio = (double)rect->width / rect->height;
    if (ratio < params->ratio.low || ratio > params->ratio.high)
        return false;
    rect->x = (int32_t)fl_rng_uniform(rng, 0, image->width - rect->width);
    rect->y = (int32_t)fl_rng_uniform(rng, 0, image->height - rect->height);
    for (int64_t i = 0; i < image->box_count; i++)
        if (holds_center(*rect, image->boxes[i]) && overlap(*rect, image->boxes[i]) >= least)
            return true;
    return false;
}

/* False leaves the image whole. */
static bool draw_iou_crop(const iou_crop_params *params, const fl_annotations *image, fl_rng *rng,
                          fl_rect *rect) {
    for (int round = 0; image->box_count && round < MOST_ROUNDS; round++) {
        double least = params->options[fl_rng_below(rng, params->option_count)];
        if (least >= 1)
            return false;
        for (int trial = 0; trial < params->trials; trial++)
            if (try_crop(params, image, least, rng, rect))
                return true;
    }
    return false;
}

static fl_status adjust_iou_crop(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    FL_TRY(fl_view_open_boxes(view, err));
    fl_annotations *image = view->annotations;
    fl_rect rect;
    if (!draw_iou_crop(op->params, image, rng, &rect))
        return FL_OK;
    /* The crop then cuts these to all zeros. */
    for (int64_t i = 0; i < image->box_count; i++)
        if (!holds_center(rect, image->boxes[i]))
            memset(image->boxes[i], 0, sizeof image->boxes[i]);
    return fl_view_crop(view, rect, err);
}

static const fl_op_type fl_op_random_iou_crop = {
    .name = "random_iou_crop",
    .effect = FL_EFFECT_REFRAMES,
    .parameters = FL_PARAMS(
        FL_OP_FIELD, {"min_scale", fl_param_number, FL_AT(iou_crop_params, scale.low), 0, 1},
        {"max_scale", fl_param_number, FL_AT(iou_crop_params, scale.high), 0, 1},
        {"min_aspect_ratio", fl_param_number, FL_AT(iou_crop_params, ratio.low), 0, 1e6},
        {"max_aspect_ratio", fl_param_number, FL_AT(iou_crop_params, ratio.high), 0, 1e6},
        {"trials", fl_param_integer, FL_AT(iou_crop_params, trials), 1, 10000},
        {"sampler_options", fl_param_list, FL_LIST_AT(iou_crop_params, options, option_count), 0,
         1e6, .most = 1000}),
    FL_DEFAULTS(iou_crop_params, .scale = {0.3, 1}, .ratio = {0.5, 2}, .trials = 40,
                .options = (const double[]){0, 0.1, 0.3, 0.5, 0.7, 0.9, 1}, .option_count = 7),
    .is_random = true,
    .needs_boxes = true,
    .geometry = FL_GEOMETRY_CUTS,
    .parse = parse_iou_crop,
    .reshape = fl_reshape_to_free,
    .adjust = adjust_iou_crop,
};
FL_REGISTER_OP(fl_op_random_iou_crop);

typedef struct sanitize_params {
    double min_size, min_area;
    const char *without; /* or NULL */
} sanitize_params;

/* A box that touches the edge may pass it by the rounding of a resize, or of a file's decimals. */
static void snap_to_edges(const fl_annotations *image, float box[4]) {
    const float slack = 0.1F;
    for (int side = 0; side < 4; side++) {
        float most = (float)(side % 2 ? image->height : image->width);
        if (box[side] > -slack && box[side] < most + slack)
            box[side] = FL_MIN(FL_MAX(box[side], 0), most);
    }
}

static bool is_sane(const sanitize_params *params, const fl_annotations *image, const float *box) {
    float width = box[2] - box[0], height = box[3] - box[1];
    return width >= (float)params->min_size && height >= (float)params->min_size &&
           width * height >= (float)params->min_area && box[0] >= 0 && box[1] >= 0 &&
           box[2] <= (float)image->width && box[3] <= (float)image->height;
}

static fl_status drop_flagged(const fl_annotations *image, const char *name, bool *keeps,
                              fl_error *err) {
    const fl_value *flags = fl_sample_get(image->sample, name);
    if (!flags)
        return fl_sample_fail_missing(image->sample, name, err);
    if (!fl_roles_is_per_box(image->roles, name) || flags->kind != FL_KIND_ARRAY ||
        flags->ndim != 1 || flags->shape[0] != image->box_count)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "without takes a per-box field of %" PRId64 " flags, and '%s' is none",
                       image->box_count, name);
    size_t item_bytes = fl_dtype_bytes(flags->dtype);
    for (size_t i = 0; i < flags->size_bytes; i++)
        keeps[i / item_bytes] &= ((const uint8_t *)flags->data)[i] == 0;
    return FL_OK;
}

static fl_status adjust_sanitize(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    (void)rng;
    const sanitize_params *params = op->params;
    FL_TRY(fl_view_open_boxes(view, err));
    fl_annotations *image = view->annotations;
    int64_t count = image->box_count;
    bool *keeps = fl_arena_alloc(view->arena, (size_t)count, sizeof *keeps);
    if (!keeps)
        return fl_fail_memory(err);
    for (int64_t i = 0; i < count; i++) {
        snap_to_edges(image, image->boxes[i]);
        keeps[i] = is_sane(params, image, image->boxes[i]);
    }
    if (params->without)
        FL_TRY(drop_flagged(image, params->without, keeps, err));
    FL_TRY(fl_annotations_keep(image, keeps, err));
    view->env.meter->counters.dropped_boxes += count - image->box_count;
    return FL_OK;
}

/* It cannot tell from a name which fields it shortens. */
static const char *follow_none(const fl_op *op, const char *field) {
    (void)op, (void)field;
    return NULL;
}

static const fl_op_type fl_op_sanitize_bounding_boxes = {
    .name = "sanitize_bounding_boxes",
    .effect = FL_EFFECT_MEASURES,
    .parameters = FL_PARAMS(
        FL_OP_FIELD, {"min_size", fl_param_number, FL_AT(sanitize_params, min_size), 0, 1e18},
        {"min_area", fl_param_number, FL_AT(sanitize_params, min_area), 0, 1e18},
        {"without", fl_param_field, FL_AT(sanitize_params, without)}),
    FL_DEFAULTS(sanitize_params, .min_size = 1, .min_area = 1),
    .needs_boxes = true,
    .follows_format = true, /* it reads no pixel */
    .adjust = adjust_sanitize,
    .follow = follow_none,
};
FL_REGISTER_OP(fl_op_sanitize_bounding_boxes);

static fl_status check_convert(const fl_op *op, fl_schema *schema, fl_error *err) {
    const fl_coordinate_form *form = op->params;
    fl_roles *roles = &schema->roles;
    const fl_field_spec *image = fl_schema_find(schema, op->field);
    const char *boxes = fl_roles_boxes(roles);
    const fl_role_field *points = fl_roles_points(roles);
    if (image && image->type.kind != FL_KIND_ARRAY)
        return fl_check_image_type(&image->type, op->field, err);
    if ((!boxes && !points) || strcmp(roles->image, op->field) != 0)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "'%s' has no boxes; name their field with ops.annotate(boxes=)", op->field);
    if (boxes)
        fl_roles_set_form(roles, boxes, *form);
    if (points)
        fl_roles_set_form(roles, points->name, (fl_coordinate_form){0, form->is_normalized});
    return FL_OK;
}

static fl_status adjust_convert(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    (void)rng;
    const fl_coordinate_form *form = op->params;
    fl_annotations *image = view->annotations;
    FL_TRY(fl_annotations_open(image, view->window.width, view->window.height, err));
    image->box_form = *form;
    image->point_form.is_normalized = form->is_normalized;
    return FL_OK;
}

static const fl_op_type fl_op_convert_bounding_box_format = {
    .name = "convert_bounding_box_format",
    .effect = FL_EFFECT_MEASURES,
    .parameters =
        FL_PARAMS(FL_OP_FIELD,
                  {"format", fl_param_choice, FL_AT(fl_coordinate_form, format), FL_BOX_FORMATS,
                   .is_required = true},
                  {"normalized", fl_param_flag, FL_AT(fl_coordinate_form, is_normalized)}),
    .params_bytes = sizeof(fl_coordinate_form),
    .needs_boxes = true,
    .is_for_every_sample = true,
    .follows_format = true,
    .check = check_convert,
    .adjust = adjust_convert,
    .follow = follow_none,
};
FL_REGISTER_OP(fl_op_convert_bounding_box_format);
