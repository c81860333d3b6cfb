/* Operations that resample an image, with torchvision's rules for sizes. */
#include "ops/op.h"

#include <math.h>
#include <stdlib.h>

/* It follows "interpolation", and looks at that member. */
static fl_status read_antialias(const fl_param_input *in, fl_error *err) {
    bool antialias;
    FL_TRY(fl_param_flag(&(fl_param_input){in->param, in->given, .member = &antialias}, err));
    if (!antialias && *(fl_filter *)in->member != FL_FILTER_NEAREST)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "resizing is always antialiased, as in Pillow; leave antialias out");
    return FL_OK;
}

/* `last` is the name of FL_FILTER_RANDOM, or NULL for an operation that cannot draw it. */
#define FILTER_PARAMS(type, last)                                                                  \
    {"interpolation", fl_param_choice, FL_AT(type, filter), FL_CHOICES(FL_FILTER_NAMES, last)}, {  \
        "antialias", read_antialias, FL_AT(type, filter)                                           \
    }

typedef struct resize_params {
    fl_numbers size;  /* none, the shorter side, or the height and the width */
    int32_t max_size; /* or 0 */
    fl_filter filter;
} resize_params;

static fl_status parse_resize(fl_op *op, const fl_args *args, fl_error *err) {
    resize_params *params = op->params;
    const fl_argument *size = fl_argument_find(args->given, "size");
    if (!size && !params->max_size)
        return fl_fail(err, FL_ERR_ARGUMENT, "size is required");
    if (size)
        FL_TRY(fl_param_size(&(fl_param_input){.given = size, .member = &(fl_size){0, 0}}, err));
    if (params->max_size && params->size.count == 2)
        return fl_fail(err, FL_ERR_ARGUMENT, "max_size goes with a size that is one number");
    if (params->max_size && params->max_size <= params->size.at[0])
        return fl_fail(err, FL_ERR_ARGUMENT, "max_size must be larger than size");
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

static const fl_op_type fl_op_resize = {
    .name = "resize",
    .effect = FL_EFFECT_REFRAMES,
    .parameters = FL_PARAMS(
        FL_OP_FIELD, {"max_size", fl_param_integer, FL_AT(resize_params, max_size), 1, FL_MAX_SIDE},
        {"size", fl_param_integers, FL_AT(resize_params, size), 1, FL_MAX_SIDE, .most = 2},
        FILTER_PARAMS(resize_params, NULL)),
    FL_DEFAULTS(resize_params, .filter = FL_FILTER_BILINEAR),
    .geometry = FL_GEOMETRY_SCALES,
    .parse = parse_resize,
    .reshape = reshape_resize,
    .adjust = adjust_resize,
};
FL_REGISTER_OP(fl_op_resize);

typedef struct shortest_params {
    const double *sizes;
    size_t count;
    int32_t max_size; /* or 0 */
    fl_filter filter;
} shortest_params;

static fl_status parse_shortest(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args, (void)err;
    op->blends_pixels = ((const shortest_params *)op->params)->filter != FL_FILTER_NEAREST;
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

static const fl_op_type fl_op_random_shortest_size = {
    .name = "random_shortest_size",
    .effect = FL_EFFECT_REFRAMES,
    .parameters =
        FL_PARAMS(FL_OP_FIELD,
                  {"min_size", fl_param_list, FL_LIST_AT(shortest_params, sizes, count), 1,
                   FL_MAX_SIDE, .most = 1 << 16, .is_required = true},
                  {"max_size", fl_param_integer, FL_AT(shortest_params, max_size), 1, FL_MAX_SIDE},
                  FILTER_PARAMS(shortest_params, NULL)),
    FL_DEFAULTS(shortest_params, .filter = FL_FILTER_BILINEAR),
    .is_random = true,
    .geometry = FL_GEOMETRY_SCALES,
    .parse = parse_shortest,
    .reshape = fl_reshape_to_free,
    .adjust = adjust_shortest,
};
FL_REGISTER_OP(fl_op_random_shortest_size);

typedef struct resized_crop_params {
    fl_size size; /* first, for fl_reshape_to_size() */
    fl_numbers scale, ratio;
    double log_ratio[2];
    fl_filter filter;
} resized_crop_params;

static fl_status read_ends(const fl_param_input *in, fl_error *err) {
    fl_numbers *ends = in->member;
    FL_TRY(fl_argument_numbers(in->given, 2, in->param->low, 1e6, false, ends, err));
    if (ends->count != 2 || ends->at[0] > ends->at[1])
        return fl_fail(err, FL_ERR_ARGUMENT, "%s takes two numbers, the smaller first",
                       in->param->name);
    return FL_OK;
}

static fl_status parse_resized_crop(fl_op *op, const fl_args *args, fl_error *err) {
    resized_crop_params *params = op->params;
    (void)args, (void)err;
    op->blends_pixels = params->filter != FL_FILTER_NEAREST;
    for (int i = 0; i < 2; i++)
        params->log_ratio[i] = fl_log(params->ratio.at[i]);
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
    return fl_view_resize(view, params->size.width, params->size.height,
                          fl_draw_filter(params->filter, rng), err);
}

static const fl_op_type fl_op_random_resized_crop = {
    .name = "random_resized_crop",
    .effect = FL_EFFECT_REFRAMES,
    .parameters = FL_PARAMS(
        FL_OP_FIELD, {"size", fl_param_size, FL_AT(resized_crop_params, size), .is_required = true},
        {"scale", read_ends, FL_AT(resized_crop_params, scale), .low = 0},
        {"ratio", read_ends, FL_AT(resized_crop_params, ratio), .low = 1e-6},
        FILTER_PARAMS(resized_crop_params, "random")),
    FL_DEFAULTS(resized_crop_params, .scale = {2, {0.08, 1}}, .ratio = {2, {3.0 / 4, 4.0 / 3}},
                .filter = FL_FILTER_BILINEAR),
    .is_random = true,
    .geometry = FL_GEOMETRY_CUTS,
    .parse = parse_resized_crop,
    .reshape = fl_reshape_to_size,
    .adjust = adjust_resized_crop,
};
FL_REGISTER_OP(fl_op_random_resized_crop);

/* ---- Aspect-ratio buckets. Their sizes, the choice among them and the rounding are those of
 * kohya-ss's sd-scripts. ---- */

#define MOST_BUCKETS 4096

typedef struct bucket_params {
    const double *given; /* heights and widths in turn */
    size_t given_count;
    int32_t resolution, multiple, min_size, max_size;
    int crops_at_random;
    fl_filter filter;
    fl_size *sizes;
    size_t count;
} bucket_params;

static int compare_sizes(const void *left, const void *right) {
    const fl_size *a = left, *b = right;
    return a->width != b->width ? a->width - b->width : a->height - b->height;
}

/* The square, and for each side the longest other side within its area, both ways round. */
static fl_status make_buckets(bucket_params *params, fl_arena *arena, fl_error *err) {
    int32_t resolution = params->resolution, multiple = params->multiple ? params->multiple : 64;
    int32_t square = resolution / multiple * multiple;
    int32_t least = params->min_size ? params->min_size : resolution / 2;
    int32_t most = params->max_size ? params->max_size : 2 * resolution;
    if (!square || least > resolution || most < resolution)
        return fl_fail(
            err, FL_ERR_ARGUMENT,
            "a resolution of %d cannot be below multiple (%d) or min_size (%d), or above "
            "max_size (%d)",
            resolution, multiple, least, most);
    least = FL_MAX(least / multiple, 1) * multiple;
    most = most / multiple * multiple;
    size_t capacity = 2 * (size_t)((most - least) / multiple + 1) + 1;
    if (capacity > MOST_BUCKETS)
        return fl_fail(err, FL_ERR_ARGUMENT, "that would be over %d buckets; raise multiple",
                       MOST_BUCKETS);
    fl_size *sizes = params->sizes = fl_arena_alloc(arena, capacity, sizeof *sizes);
    if (!sizes)
        return fl_fail_memory(err);
    sizes[params->count++] = (fl_size){square, square};
    for (int32_t side = least; side <= most; side += multiple) {
        int64_t fitting = (int64_t)resolution * resolution / side / multiple * multiple;
        int32_t other = (int32_t)FL_MIN(fitting, most);
        if (other < least)
            continue;
        sizes[params->count++] = (fl_size){side, other};
        sizes[params->count++] = (fl_size){other, side};
    }
    qsort(sizes, params->count, sizeof *sizes, compare_sizes);
    return FL_OK;
}

static fl_status parse_bucket(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args;
    bucket_params *params = op->params;
    op->blends_pixels = params->filter != FL_FILTER_NEAREST;
    op->is_random = params->crops_at_random;
    if (params->resolution && !params->given_count)
        return make_buckets(params, &op->arena, err);
    if (!params->given_count || params->given_count % 2 || params->resolution)
        return fl_fail(err, FL_ERR_ARGUMENT, "it takes a resolution, or a list of (height, width)");
    if (params->multiple || params->min_size || params->max_size)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "multiple, min_size and max_size go with a resolution, not with a list");
    params->count = params->given_count / 2;
    if (!(params->sizes = fl_arena_alloc(&op->arena, params->count, sizeof *params->sizes)))
        return fl_fail_memory(err);
    for (size_t i = 0; i < params->count; i++) {
        fl_argument pair = {"sizes", FL_ARGUMENT_NUMBERS, 2, params->given + 2 * i};
        FL_TRY(fl_param_size(&(fl_param_input){.given = &pair, .member = &params->sizes[i]}, err));
    }
    return FL_OK;
}

/* The image's own size if that is a bucket, and else the first with the nearest ratio. */
static fl_size choose_bucket(const bucket_params *params, int64_t height, int64_t width) {
    fl_size best = params->sizes[0];
    double ratio = (double)width / (double)height, least = INFINITY;
    for (const fl_size *size = params->sizes; size < params->sizes + params->count; size++) {
        if (size->height == height && size->width == width)
            return *size;
        double distance = fabs((double)size->width / size->height - ratio);
        best = distance < least ? *size : best;
        least = fmin(distance, least);
    }
    return best;
}

static fl_status reshape_bucket(const fl_op *op, fl_value *type, fl_error *err) {
    const bucket_params *params = op->params;
    if (params->count > 1 && (type->shape[0] < 1 || type->shape[1] < 1))
        return fl_reshape_to_free(op, type, err);
    fl_size size = choose_bucket(params, type->shape[0], type->shape[1]);
    type->shape[0] = size.height;
    type->shape[1] = size.width;
    return FL_OK;
}

/* The centre is that of center_crop. */
static int32_t place_crop(const bucket_params *params, int32_t spare, fl_rng *rng) {
    return params->crops_at_random ? (int32_t)fl_rng_below(rng, (uint64_t)spare + 1)
                                   : (int32_t)rint(spare / 2.0);
}

static fl_status adjust_bucket(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const bucket_params *params = op->params;
    double width = view->window.width, height = view->window.height;
    fl_size size = choose_bucket(params, view->window.height, view->window.width);
    double scale = fmax(size.width / width, size.height / height);
    FL_TRY(fl_view_resize(view, (int64_t)(width * scale + 0.5), (int64_t)(height * scale + 0.5),
                          params->filter, err));
    fl_rect rect = {0, 0, size.width, size.height};
    rect.y = place_crop(params, view->window.height - size.height, rng);
    rect.x = place_crop(params, view->window.width - size.width, rng);
    return fl_view_crop(view, rect, err);
}

const fl_op_type fl_op_resize_to_bucket = {
    .name = "resize_to_bucket",
    .effect = FL_EFFECT_REFRAMES,
    .parameters =
        FL_PARAMS(FL_OP_FIELD,
                  {"sizes", fl_param_list, FL_LIST_AT(bucket_params, given, given_count), 1,
                   FL_MAX_SIDE, .most = (size_t)2 * MOST_BUCKETS},
                  {"resolution", fl_param_integer, FL_AT(bucket_params, resolution), 1, 8192},
                  {"multiple", fl_param_integer, FL_AT(bucket_params, multiple), 1, FL_MAX_SIDE},
                  {"min_size", fl_param_integer, FL_AT(bucket_params, min_size), 1, FL_MAX_SIDE},
                  {"max_size", fl_param_integer, FL_AT(bucket_params, max_size), 1, FL_MAX_SIDE},
                  {"crop", fl_param_choice, FL_AT(bucket_params, crops_at_random),
                   FL_CHOICES("center", "random")},
                  FILTER_PARAMS(bucket_params, NULL)),
    FL_DEFAULTS(bucket_params, .filter = FL_FILTER_LANCZOS),
    .is_random = true,
    .geometry = FL_GEOMETRY_CUTS,
    .parse = parse_bucket,
    .reshape = reshape_bucket,
    .adjust = adjust_bucket,
};
FL_REGISTER_OP(fl_op_resize_to_bucket);
