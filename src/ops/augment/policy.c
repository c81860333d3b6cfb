/* RandAugment and TrivialAugment, which draw changes from one list and differ in their strength. */
#include "ops/augment/affine.h"
#include "ops/augment/canvas.h"
#include "ops/augment/draws.h"

#include <math.h>

/* Saved states depend on this order. */
typedef enum transform {
    IDENTITY,
    SHEAR_X,
    SHEAR_Y,
    TRANSLATE_X,
    TRANSLATE_Y,
    ROTATE,
    BRIGHTNESS,
    COLOR,
    CONTRAST,
    SHARPNESS,
    POSTERIZE,
    SOLARIZE,
    AUTOCONTRAST,
    EQUALIZE,
    TRANSFORM_COUNT
} transform;

/* What the last bin of each kind of change does. A shift is in pixels, or a share of the side. */
typedef struct strengths {
    double shear, shift_pixels, shift_share, degrees, enhancement, lost_bits;
} strengths;

typedef struct policy_params {
    fl_warp_options options;
    strengths most;
    int32_t op_count, bin_count;
    int32_t bin; /* -1 to draw it */
} policy_params;

/* As torch.linspace(0, most, bins) has it: in float32, and from the nearer end. */
static double magnitude_of(double most, int32_t bin, int32_t bin_count) {
    double gap = (float)most / (float)(bin_count - 1);
    return (float)(bin < bin_count / 2 ? gap * bin : (float)most - gap * (bin_count - 1 - bin));
}

static fl_status apply_transform(const policy_params *params, fl_view *view, transform which,
                                 int32_t bin, double sign, fl_error *err) {
    static const fl_color_change enhancements[] = {FL_BRIGHTNESS, FL_SATURATION, FL_CONTRAST,
                                                   FL_SHARPNESS};
    const strengths *most = &params->most;
    int32_t bins = params->bin_count;
    fl_size size = {view->window.height, view->window.width};
    double m[6] = {1, 0, 0, 0, 1, 0};
    switch (which) {
    case SHEAR_X:
    case SHEAR_Y:
        m[which == SHEAR_X ? 1 : 3] = sign * magnitude_of(most->shear, bin, bins);
        return fl_warp_view(view, m, size, &params->options, err);
    case TRANSLATE_X:
    case TRANSLATE_Y: {
        double side = which == TRANSLATE_X ? size.width : size.height;
        double pixels = magnitude_of(most->shift_pixels + most->shift_share * side, bin, bins);
        m[which == TRANSLATE_X ? 2 : 5] = -sign * floor(pixels);
        return fl_warp_view(view, m, size, &params->options, err);
    }
    case ROTATE:
        return fl_rotate_view(view, sign * magnitude_of(most->degrees, bin, bins), NULL, false,
                              &params->options, err);
    case BRIGHTNESS:
    case COLOR:
    case CONTRAST:
    case SHARPNESS:
        return fl_change_color(view, enhancements[which - BRIGHTNESS],
                               1 + sign * magnitude_of(most->enhancement, bin, bins), err);
    case POSTERIZE:
        return fl_change_color(view, FL_POSTERIZE, 8 - rint(most->lost_bits * bin / (bins - 1)),
                               err);
    case SOLARIZE:
        return fl_change_color(view, FL_SOLARIZE, 255.0 * (bins - 1 - bin) / (bins - 1), err);
    case AUTOCONTRAST:
        return fl_change_color(view, FL_AUTOCONTRAST, 0, err);
    case EQUALIZE:
        return fl_change_color(view, FL_EQUALIZE, 0, err);
    default:
        return FL_OK;
    }
}

static fl_status check_channels(const policy_params *params, int64_t channels, fl_status status,
                                fl_error *err) {
    FL_TRY(fl_check_color_channels(channels, status, err));
    return fl_check_fill(&params->options.fill, channels, status, err);
}

static fl_status reshape_policy(const fl_op *op, fl_value *type, fl_error *err) {
    return check_channels(op->params, fl_channels_of(type), FL_ERR_ARGUMENT, err);
}

static fl_status adjust_policy(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const policy_params *params = op->params;
    FL_TRY(check_channels(params, view->image.channels, FL_ERR_UNSUPPORTED, err));
    for (int32_t i = 0; i < params->op_count; i++) {
        transform which = (transform)fl_rng_below(rng, TRANSFORM_COUNT);
        int32_t bin = (int32_t)fl_rng_below(rng, (uint64_t)params->bin_count);
        double sign = fl_draw_chance(rng, 0.5) ? -1 : 1;
        FL_TRY(
            apply_transform(params, view, which, params->bin < 0 ? bin : params->bin, sign, err));
    }
    return FL_OK;
}

static fl_status parse_rand_augment(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args;
    policy_params *params = op->params;
    if (params->bin >= params->bin_count)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "magnitude must be less than num_magnitude_bins, which is %d, not %d",
                       params->bin_count, params->bin);
    return FL_OK;
}

static const fl_op_type fl_op_rand_augment = {
    .name = "rand_augment",
    .parameters = FL_PARAMS(
        FL_OP_FIELD,
        {"num_magnitude_bins", fl_param_integer, FL_AT(policy_params, bin_count), 2, 1 << 16},
        FL_WARP_PARAMS, {"num_ops", fl_param_integer, FL_AT(policy_params, op_count), 0, 100},
        {"magnitude", fl_param_integer, FL_AT(policy_params, bin), 0, 1 << 16}),
    FL_DEFAULTS(policy_params, .op_count = 2, .bin_count = 31, .bin = 9,
                .most = {.shear = 0.3,
                         .shift_share = 150.0 / 331,
                         .degrees = 30,
                         .enhancement = 0.9,
                         .lost_bits = 4}),
    .is_random = true,
    .geometry = FL_GEOMETRY_CUTS,
    .parse = parse_rand_augment,
    .reshape = reshape_policy,
    .adjust = adjust_policy,
};
FL_REGISTER_OP(fl_op_rand_augment);

static const fl_op_type fl_op_trivial_augment_wide = {
    .name = "trivial_augment_wide",
    .parameters = FL_PARAMS(
        FL_OP_FIELD,
        {"num_magnitude_bins", fl_param_integer, FL_AT(policy_params, bin_count), 2, 1 << 16},
        FL_WARP_PARAMS),
    FL_DEFAULTS(policy_params, .op_count = 1, .bin_count = 31, .bin = -1,
                .most = {.shear = 0.99,
                         .shift_pixels = 32,
                         .degrees = 135,
                         .enhancement = 0.99,
                         .lost_bits = 6}),
    .is_random = true,
    .geometry = FL_GEOMETRY_CUTS,
    .reshape = reshape_policy,
    .adjust = adjust_policy,
};
FL_REGISTER_OP(fl_op_trivial_augment_wide);
