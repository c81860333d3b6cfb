/* Gaussian blur, with the image reflected at its edges. */
#include "ops/augment/canvas.h"
#include "ops/augment/draws.h"

/* Taps below exp(-this) of the centre's are left out. Together they are under 0.001 levels. */
#define LEAST_EXPONENT 13

typedef struct blur_params {
    fl_numbers size;
    fl_size radius;
    fl_interval sigma;
} blur_params;

static fl_status parse_blur(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args;
    blur_params *params = op->params;
    fl_numbers size = params->size;
    int32_t width = (int32_t)size.at[0], height = (int32_t)size.at[size.count - 1];
    if (width % 2 == 0 || height % 2 == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "kernel_size must be odd, not %d",
                       width % 2 ? height : width);
    params->radius = (fl_size){height / 2, width / 2};
    op->is_random = params->sigma.low < params->sigma.high;
    return FL_OK;
}

static fl_status check_fit(const blur_params *params, int64_t height, int64_t width,
                           fl_status status, fl_error *err) {
    fl_size radius = params->radius;
    if ((height < 0 || height > radius.height) && (width < 0 || width > radius.width))
        return FL_OK;
    return fl_fail(err, status,
                   "the kernel needs an image of at least [%d, %d], and this one is [%d, %d]; "
                   "resize first, or use a smaller kernel_size",
                   radius.height + 1, radius.width + 1, (int)height, (int)width);
}

static fl_status reshape_blur(const fl_op *op, fl_value *type, fl_error *err) {
    return check_fit(op->params, type->shape[0], type->shape[1], FL_ERR_ARGUMENT, err);
}

static double exponent_at(int32_t distance, double sigma) {
    return distance / sigma * (distance / sigma) / 2;
}

/* It may make the radius less. NULL if memory ran out. */
static float *make_weights(double sigma, int32_t *radius, fl_arena *arena) {
    double total = 1;
    int32_t used = 0;
    while (used < *radius && exponent_at(used + 1, sigma) < LEAST_EXPONENT)
        total += 2 * fl_exp(-exponent_at(++used, sigma));
    *radius = used;
    float *weights = fl_arena_alloc(arena, (size_t)used + 1, sizeof *weights);
    for (int32_t i = 0; weights && i <= used; i++)
        weights[i] = (float)(fl_exp(-exponent_at(i, sigma)) / total);
    return weights;
}

static fl_status blur(fl_canvas *canvas, fl_size radius, double sigma, fl_error *err) {
    fl_canvas old = *canvas;
    int32_t width = old.width, height = old.height;
    const float *down = make_weights(sigma, &radius.height, old.arena);
    const float *across = make_weights(sigma, &radius.width, old.arena);
    const uint8_t **rows =
        fl_arena_alloc(old.arena, (size_t)height + 2 * (size_t)radius.height, sizeof *rows);
    float *row = fl_arena_alloc(old.arena, (size_t)width + 2 * (size_t)radius.width, sizeof *row);
    if (!down || !across || !rows || !row)
        return fl_fail_memory(err);
    FL_TRY(fl_canvas_allocate(canvas, width, height, err));
    rows += radius.height;
    row += radius.width;

    for (int32_t c = 0; c < old.channels; c++) {
        for (int32_t y = -radius.height; y < height + radius.height; y++) {
            int32_t inside = y < 0 ? -y : FL_MIN(y, 2 * (height - 1) - y);
            rows[y] = fl_canvas_plane(&old, c) + (size_t)inside * (size_t)width;
        }
        uint8_t *out = fl_canvas_plane(canvas, c);
        for (int32_t y = 0; y < height; y++, out += width) {
            old.kernels->blur_down(rows + y, down, radius.height, (size_t)width, row);
            for (int32_t i = 1; i <= radius.width; i++) {
                row[-i] = row[i];
                row[width - 1 + i] = row[width - 1 - i];
            }
            old.kernels->blur_across(row, across, radius.width, (size_t)width, out);
        }
    }
    return FL_OK;
}

static fl_status adjust_blur(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const blur_params *params = op->params;
    fl_canvas canvas;
    FL_TRY(check_fit(params, view->window.height, view->window.width, FL_ERR_UNSUPPORTED, err));
    FL_TRY(fl_canvas_take(&canvas, view, err));
    FL_TRY(blur(&canvas, params->radius, fl_draw_from(rng, params->sigma), err));
    return fl_canvas_give(&canvas, view, err);
}

static const fl_op_type fl_op_gaussian_blur = {
    .name = "gaussian_blur",
    .parameters = FL_PARAMS(FL_OP_FIELD,
                            {"kernel_size", fl_param_integers, FL_AT(blur_params, size), 1,
                             FL_MAX_SIDE, .most = 2, .is_required = true},
                            {"sigma", fl_param_range, FL_AT(blur_params, sigma), 1e-9, 1e9}),
    FL_DEFAULTS(blur_params, .sigma = {0.1, 2}),
    .is_random = true,
    .parse = parse_blur,
    .reshape = reshape_blur,
    .adjust = adjust_blur,
};
FL_REGISTER_OP(fl_op_gaussian_blur);
