/* Operations that resample an image, with torchvision's rules for sizes. */
#include "ops/op.h"

#include <math.h>

static fl_status parse_filter(const fl_args *args, fl_filter *filter, fl_error *err) {
    bool antialias = true;
    *filter = FL_FILTER_BILINEAR;
    FL_TRY(fl_args_filter(args, FL_FILTER_HAMMING, filter, err));
    FL_TRY(fl_args_flag(args, "antialias", &antialias, err));
    if (!antialias && *filter != FL_FILTER_NEAREST)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "resizing is always antialiased, as in Pillow; leave antialias out");
    return FL_OK;
}

typedef struct resize_params {
    fl_numbers size;  /* none, the shorter side, or the height and the width */
    int32_t max_size; /* or 0 */
    fl_filter filter;
} resize_params;

static fl_status parse_resize(fl_op *op, const fl_args *args, fl_error *err) {
    resize_params *params = op->params;
    FL_TRY(fl_args_integer(args, "max_size", 1, FL_MAX_SIDE, &params->max_size, err));
    FL_TRY(fl_args_integers(args, "size", 2, 1, FL_MAX_SIDE, &params->size, err));
    if (params->size.count || !params->max_size)
        FL_TRY(fl_args_size(args, &(fl_size){0, 0}, err));
    if (params->max_size && params->size.count == 2)
        return fl_fail(err, FL_ERR_ARGUMENT, "max_size goes with a size that is one number");
    if (params->max_size && params->max_size <= params->size.at[0])
        return fl_fail(err, FL_ERR_ARGUMENT, "max_size must be larger than size");
    FL_TRY(parse_filter(args, &params->filter, err));
    op->blends_pixels = params->filter != FL_FILTER_NEAREST;
    return FL_OK;
}

/* Changes a height and a width, which may be free only if the result does not depend on them. */
static void resize_shape(const resize_params *params, int64_t shape[2]) {
    if (params->size.count == 2) {
        shape[0] = (int64_t)params->size.at[0];
        shape[1] = (int64_t)params->size.at[1];
        return;
    }
    int64_t *shorter = &shape[shape[1] <= shape[0]], *longer = &shape[shape[1] > shape[0]];
    int64_t size = (int64_t)params->size.at[0], most = params->max_size;
    if (size) {
        *longer = size * *longer / *shorter;
        *shorter = size;
    }
    if (most && (!size || *longer > most)) {
        *shorter = FL_MAX(most * *shorter / *longer, 1);
        *longer = most;
    }
}

static fl_status reshape_resize(const fl_op *op, fl_value *type, fl_error *err) {
    (void)err;
    const resize_params *params = op->params;
    if (params->size.count == 2 || (type->shape[0] > 0 && type->shape[1] > 0))
        resize_shape(params, type->shape);
    else
        type->shape[0] = type->shape[1] = FL_FREE_DIM;
    return FL_OK;
}

static fl_status adjust_resize(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    (void)rng;
    const resize_params *params = op->params;
    int64_t shape[] = {view->window.height, view->window.width};
    resize_shape(params, shape);
    return fl_view_resize(view, shape[1], shape[0], params->filter, err);
}

const fl_op_type fl_op_resize = {
    .name = "resize",
    .arg_names =
        (const char *const[]){"field", "size", "interpolation", "max_size", "antialias", NULL},
    .params_bytes = sizeof(resize_params),
    .geometry = FL_GEOMETRY_SCALES,
    .parse = parse_resize,
    .reshape = reshape_resize,
    .adjust = adjust_resize,
};

typedef struct shortest_params {
    const double *sizes;
    size_t count;
    int32_t max_size; /* or 0 */
    fl_filter filter;
} shortest_params;

static fl_status parse_shortest(fl_op *op, const fl_args *args, fl_error *err) {
    shortest_params *params = op->params;
    FL_TRY(fl_args_require(args, "min_size", err));
    FL_TRY(fl_args_list(args, "min_size", 1 << 16, 1, FL_MAX_SIDE, &params->sizes, &params->count,
                        err));
    FL_TRY(fl_args_integer(args, "max_size", 1, FL_MAX_SIDE, &params->max_size, err));
    return parse_filter(args, &params->filter, err);
}

static fl_status reshape_shortest(const fl_op *op, fl_value *type, fl_error *err) {
    (void)op, (void)err;
    type->shape[0] = type->shape[1] = FL_FREE_DIM;
    return FL_OK;
}

/* torchvision scales both sides and rounds down, so the shorter one may come out a pixel short. */
static fl_status adjust_shortest(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const shortest_params *params = op->params;
    double width = view->window.width, height = view->window.height;
    double scale = params->sizes[fl_rng_below(rng, params->count)] / fmin(width, height);
    if (params->max_size)
        scale = fmin(scale, params->max_size / fmax(width, height));
    return fl_view_resize(view, (int64_t)fmax(width * scale, 1), (int64_t)fmax(height * scale, 1),
                          params->filter, err);
}

const fl_op_type fl_op_random_shortest_size = {
    .name = "random_shortest_size",
    .arg_names =
        (const char *const[]){"field", "min_size", "max_size", "interpolation", "antialias", NULL},
    .params_bytes = sizeof(shortest_params),
    .is_random = true,
    .geometry = FL_GEOMETRY_SCALES,
    .parse = parse_shortest,
    .reshape = reshape_shortest,
    .adjust = adjust_shortest,
};

typedef struct resized_crop_params {
    fl_size size;
    fl_numbers scale, ratio;
    double log_ratio[2];
    fl_filter filter;
} resized_crop_params;

static fl_status parse_range(const fl_args *args, const char *name, double low, fl_numbers *range,
                             fl_error *err) {
    FL_TRY(fl_args_numbers(args, name, 2, low, 1e6, range, err));
    if (range->count != 2 || range->at[0] > range->at[1])
        return fl_fail(err, FL_ERR_ARGUMENT, "%s takes two numbers, the smaller first", name);
    return FL_OK;
}

static fl_status parse_resized_crop(fl_op *op, const fl_args *args, fl_error *err) {
    resized_crop_params *params = op->params;
    params->scale = (fl_numbers){2, {0.08, 1}};
    params->ratio = (fl_numbers){2, {3.0 / 4, 4.0 / 3}};
    FL_TRY(fl_args_size(args, &params->size, err));
    FL_TRY(parse_range(args, "scale", 0, &params->scale, err));
    FL_TRY(parse_range(args, "ratio", 1e-6, &params->ratio, err));
    for (int i = 0; i < 2; i++)
        params->log_ratio[i] = fl_log(params->ratio.at[i]);
    return parse_filter(args, &params->filter, err);
}

static fl_status reshape_resized_crop(const fl_op *op, fl_value *type, fl_error *err) {
    (void)err;
    const resized_crop_params *params = op->params;
    type->shape[0] = params->size.height;
    type->shape[1] = params->size.width;
    return FL_OK;
}

/* Ten tries at a rectangle that fits, and then the largest central one of an allowed ratio. */
static fl_rect draw_crop(const resized_crop_params *params, int32_t width, int32_t height,
                         fl_rng *rng) {
    for (int attempt = 0; attempt < 10; attempt++) {
        double area =
            (double)width * height * fl_rng_uniform(rng, params->scale.at[0], params->scale.at[1]);
        double ratio = fl_exp(fl_rng_uniform(rng, params->log_ratio[0], params->log_ratio[1]));
        double w = rint(sqrt(area * ratio)), h = rint(sqrt(area / ratio));
        if (w < 1 || w > width || h < 1 || h > height)
            continue;
        fl_rect rect = {0, 0, (int32_t)w, (int32_t)h};
        rect.y = (int32_t)fl_rng_below(rng, (uint64_t)(height - rect.height) + 1);
        rect.x = (int32_t)fl_rng_below(rng, (uint64_t)(width - rect.width) + 1);
        return rect;
    }
    int32_t w = width, h = height;
    if ((double)width / height < params->ratio.at[0])
        h = (int32_t)fmax(rint(width / params->ratio.at[0]), 1);
    else if ((double)width / height > params->ratio.at[1])
        w = (int32_t)fmax(rint(height * params->ratio.at[1]), 1);
    return (fl_rect){(width - w) / 2, (height - h) / 2, w, h};
}

static fl_status adjust_resized_crop(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const resized_crop_params *params = op->params;
    FL_TRY(
        fl_view_crop(view, draw_crop(params, view->window.width, view->window.height, rng), err));
    return fl_view_resize(view, params->size.width, params->size.height, params->filter, err);
}

const fl_op_type fl_op_random_resized_crop = {
    .name = "random_resized_crop",
    .arg_names = (const char *const[]){"field", "size", "scale", "ratio", "interpolation",
                                       "antialias", NULL},
    .params_bytes = sizeof(resized_crop_params),
    .is_random = true,
    .geometry = FL_GEOMETRY_CUTS,
    .parse = parse_resized_crop,
    .reshape = reshape_resized_crop,
    .adjust = adjust_resized_crop,
};
