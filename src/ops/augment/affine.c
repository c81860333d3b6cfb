/* Rotation, and affine warps in general. */
#include "ops/augment/affine.h"

#include "kernels/warp.h"

#include <math.h>
#include <string.h>

#define MAX_DEGREES 1e6
/* A shear of 90 degrees has no inverse. */
#define MAX_SHEAR_DEGREES 89.9

static bool is_whole_shift(const double m[6]) {
    return m[0] == 1 && m[1] == 0 && m[3] == 0 && m[4] == 1 && m[2] == floor(m[2]) &&
           m[5] == floor(m[5]) && fabs(m[2]) <= FL_MAX_SIDE && fabs(m[5]) <= FL_MAX_SIDE;
}

fl_status fl_param_warp_filter(const fl_param_input *in, fl_error *err) {
    fl_filter *filter = in->member;
    FL_TRY(fl_param_choice(in, err));
    *filter = *filter > FL_FILTER_BICUBIC ? FL_FILTER_RANDOM : *filter;
    return FL_OK;
}

fl_status fl_warp_canvas(fl_canvas *canvas, const double inverse[6], fl_size size,
                         const fl_warp_options *options, bool is_exact, fl_error *err) {
    fl_canvas source = *canvas;
    FL_TRY(fl_canvas_allocate(canvas, size.width, size.height, err));
    fl_warp warp = {.planes = source.planes,
                    .width = source.width,
                    .height = source.height,
                    .channels = source.channels,
                    .inverse = inverse,
                    .filter = options->filter,
                    .fill = options->fill.levels,
                    .out = canvas->planes,
                    .out_width = size.width,
                    .out_height = size.height};
    bool is_done = is_exact && fl_warp_can_be_exact(&warp)
                       ? fl_warp_planes_exactly(fl_isa_active(), &warp, canvas->arena)
                       : fl_warp_planes(fl_isa_active(), &warp, canvas->arena);
    return is_done ? FL_OK : fl_fail_memory(err);
}

fl_status fl_warp_view(fl_view *view, const double inverse[6], fl_size size,
                       const fl_warp_options *options, fl_error *err) {
    if (is_whole_shift(inverse)) {
        fl_rect rect = {(int32_t)inverse[2], (int32_t)inverse[5], size.width, size.height};
        return fl_view_crop_padded(view, rect, FL_PAD_CONSTANT, options->fill.levels, err);
    }
    fl_canvas canvas;
    FL_TRY(fl_view_warp_annotations(view, inverse, size.width, size.height, err));
    FL_TRY(fl_canvas_take(&canvas, view, err));
    FL_TRY(fl_warp_canvas(&canvas, inverse, size, options, false, err));
    return fl_canvas_give(&canvas, view, err);
}

/* Makes a row of the matrix that of points which are first moved by (x, y). */
static void move_origin(double m[3], double x, double y) {
    m[2] = m[0] * x + m[1] * y + m[2];
}

void fl_turn_about(fl_direction turn, double x, double y, double inverse[6]) {
    memcpy(inverse, (double[6]){turn.cos, -turn.sin, 0, turn.sin, turn.cos, 0}, sizeof(double[6]));
    move_origin(inverse, -x, -y);
    move_origin(inverse + 3, -x, -y);
    inverse[2] += x;
    inverse[5] += y;
}

/* How many pixels the corners of an image span along a row of the matrix. */
static double span_of(const double m[3], double width, double height) {
    double least = FL_MIN(m[0] * width, 0) + FL_MIN(m[1] * height, 0) + m[2];
    double most = FL_MAX(m[0] * width, 0) + FL_MAX(m[1] * height, 0) + m[2];
    return ceil(most) - floor(least);
}

fl_status fl_rotate_view(fl_view *view, double degrees, const double *center, bool expands,
                         const fl_warp_options *options, fl_error *err) {
    double width = view->window.width, height = view->window.height;
    double x = center ? center[0] : width / 2, y = center ? center[1] : height / 2;
    fl_direction turn = fl_direction_of(degrees);
    double m[6];
    fl_turn_about(turn, x, y, m);
    fl_size size = {view->window.height, view->window.width};
    if (expands) {
        /* A quarter turn about the middle fits exactly, though its corners may be half way. */
        bool swaps_sides = !center && turn.cos == 0;
        double new_width = swaps_sides ? height : span_of(m, width, height);
        double new_height = swaps_sides ? width : span_of(m + 3, width, height);
        FL_TRY(fl_check_pixel_count((int64_t)new_width, (int64_t)new_height, err));
        move_origin(m, (width - new_width) / 2, (height - new_height) / 2);
        move_origin(m + 3, (width - new_width) / 2, (height - new_height) / 2);
        size = (fl_size){(int32_t)new_height, (int32_t)new_width};
    }
    return fl_warp_view(view, m, size, options, err);
}

typedef struct affine_params {
    fl_warp_options options;
    fl_interval degrees, scale, shear_x, shear_y;
    fl_numbers translate, center;
    bool expands;
} affine_params;

static fl_status read_pair(const fl_param_input *in, fl_error *err) {
    FL_TRY(
        fl_argument_numbers(in->given, 2, in->param->low, in->param->high, false, in->member, err));
    return in->given->count == 1
               ? fl_fail(err, FL_ERR_ARGUMENT, "%s takes two numbers", in->param->name)
               : FL_OK;
}

static fl_status read_shear(const fl_param_input *in, fl_error *err) {
    affine_params *params = ((fl_op *)in->owner)->params;
    fl_numbers shear = {0};
    FL_TRY(fl_argument_numbers(in->given, 4, in->param->low, in->param->high, false, &shear, err));
    if (shear.count < 3)
        return fl_param_spread(in, err);
    if (shear.count == 3 || shear.at[0] > shear.at[1] || shear.at[2] > shear.at[3])
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "shear takes one number, (least, most), or that for x and then for y");
    params->shear_x = (fl_interval){shear.at[0], shear.at[1]};
    params->shear_y = (fl_interval){shear.at[2], shear.at[3]};
    return FL_OK;
}

static fl_status reshape_affine(const fl_op *op, fl_value *type, fl_error *err) {
    const affine_params *params = op->params;
    if (params->expands)
        type->shape[0] = type->shape[1] = FL_FREE_DIM;
    return fl_check_fill(&params->options.fill, fl_channels_of(type), FL_ERR_ARGUMENT, err);
}

static fl_status adjust_rotation(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const affine_params *params = op->params;
    FL_TRY(fl_check_fill(&params->options.fill, view->image.channels, FL_ERR_UNSUPPORTED, err));
    double degrees = fl_draw_from(rng, params->degrees);
    fl_warp_options options = fl_draw_warp_options(&params->options, rng);
    return fl_rotate_view(view, degrees, params->center.count ? params->center.at : NULL,
                          params->expands, &options, err);
}

static const fl_op_type fl_op_random_rotation = {
    .name = "random_rotation",
    .parameters =
        FL_PARAMS(FL_OP_FIELD,
                  {"degrees", fl_param_spread, FL_AT(affine_params, degrees), -MAX_DEGREES,
                   MAX_DEGREES, .is_required = true},
                  {"center", read_pair, FL_AT(affine_params, center), -FL_MAX_SIDE, FL_MAX_SIDE},
                  {"expand", fl_param_flag, FL_AT(affine_params, expands)}, FL_WARP_PARAMS),
    FL_DEFAULTS(affine_params, .scale = {1, 1}),
    .is_random = true,
    .geometry = FL_GEOMETRY_CUTS,
    .reshape = reshape_affine,
    .adjust = adjust_rotation,
};
FL_REGISTER_OP(fl_op_random_rotation);

static double draw_shift(fl_rng *rng, double most) {
    return rint(fl_rng_uniform(rng, -most, most));
}

/* About the centre, the image is sheared, scaled and turned clockwise. Then it is shifted. */
static fl_status adjust_affine(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const affine_params *params = op->params;
    fl_size size = {view->window.height, view->window.width};
    FL_TRY(fl_check_fill(&params->options.fill, view->image.channels, FL_ERR_UNSUPPORTED, err));
    double degrees = fl_draw_from(rng, params->degrees);
    double shift_x = draw_shift(rng, params->translate.at[0] * size.width);
    double shift_y = draw_shift(rng, params->translate.at[1] * size.height);
    double scale = fl_draw_from(rng, params->scale);
    fl_direction shear_x = fl_direction_of(fl_draw_from(rng, params->shear_x));
    double shear_y = fl_draw_from(rng, params->shear_y);

    fl_direction turn = fl_direction_of(degrees), x_axis = fl_direction_of(degrees - shear_y);
    double slope = shear_x.sin / shear_x.cos, shrink = fl_direction_of(shear_y).cos;
    double xx = x_axis.cos / shrink, yx = x_axis.sin / shrink;
    double m[6] = {(turn.cos - yx * slope) / scale,
                   (xx * slope + turn.sin) / scale,
                   0,
                   -yx / scale,
                   xx / scale,
                   0};
    double x = params->center.count ? params->center.at[0] : size.width / 2.0;
    double y = params->center.count ? params->center.at[1] : size.height / 2.0;
    m[2] = x - m[0] * (x + shift_x) - m[1] * (y + shift_y);
    m[5] = y - m[3] * (x + shift_x) - m[4] * (y + shift_y);
    fl_warp_options options = fl_draw_warp_options(&params->options, rng);
    return fl_warp_view(view, m, size, &options, err);
}

static const fl_op_type fl_op_random_affine = {
    .name = "random_affine",
    .parameters = FL_PARAMS(
        FL_OP_FIELD,
        {"degrees", fl_param_spread, FL_AT(affine_params, degrees), -MAX_DEGREES, MAX_DEGREES,
         .is_required = true},
        {"translate", read_pair, FL_AT(affine_params, translate), 0, 1},
        {"center", read_pair, FL_AT(affine_params, center), -FL_MAX_SIDE, FL_MAX_SIDE},
        {"scale", fl_param_range, FL_AT(affine_params, scale), 1e-6, 1e6},
        {"shear", read_shear, FL_AT(affine_params, shear_x), -MAX_SHEAR_DEGREES, MAX_SHEAR_DEGREES},
        FL_WARP_PARAMS),
    FL_DEFAULTS(affine_params, .scale = {1, 1}),
    .is_random = true,
    .geometry = FL_GEOMETRY_CUTS,
    .reshape = reshape_affine,
    .adjust = adjust_affine,
};
FL_REGISTER_OP(fl_op_random_affine);
