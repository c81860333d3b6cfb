/* torchvision's RandAugment, TrivialAugment and AutoAugment, which draw changes from one list. */
#include "ops/augment/policy.h"

#include "ops/augment/canvas.h"
#include "ops/augment/draws.h"
#include "ops/augment/sub_policies.h"

#include <math.h>

/* What the last bin of each kind of change does. A shift is in pixels, or a share of the side. */
typedef struct strengths {
    double shear, shift_pixels, shift_share, degrees, enhancement, lost_bits;
} strengths;

#define USUAL_STRENGTHS                                                                            \
    { .shear = 0.3, .shift_share = 150.0 / 331, .degrees = 30, .enhancement = 0.9, .lost_bits = 4 }

typedef struct policy_params {
    fl_warp_options options;
    strengths most;
    int32_t op_count, bin_count;
    int32_t bin; /* -1 to draw it */
    int policy;  /* of AutoAugment */
} policy_params;

/* As torch.linspace(0, most, bins) has it: in float32, and from the nearer end. */
static double magnitude_of(double most, int32_t bin, int32_t bin_count) {
    double gap = (float)most / (float)(bin_count - 1);
    return (float)(bin < bin_count / 2 ? gap * bin : (float)most - gap * (bin_count - 1 - bin));
}

static fl_status apply_change(const policy_params *params, fl_view *view, fl_change which,
                              int32_t bin, fl_rng *rng, fl_error *err) {
    static const fl_color_change enhancements[] = {FL_BRIGHTNESS, FL_SATURATION, FL_CONTRAST,
                                                   FL_SHARPNESS};
    const strengths *most = &params->most;
    int32_t bins = params->bin_count;
    fl_size size = {view->window.height, view->window.width};
    double m[6] = {1, 0, 0, 0, 1, 0};
    double sign = fl_draw_chance(rng, 0.5) ? -1 : 1;
    fl_warp_options options = fl_draw_warp_options(&params->options, rng);
    switch (which) {
    case FL_CHANGE_SHEAR_X:
    case FL_CHANGE_SHEAR_Y:
        m[which == FL_CHANGE_SHEAR_X ? 1 : 3] = sign * magnitude_of(most->shear, bin, bins);
        return fl_warp_view(view, m, size, &options, err);
    case FL_CHANGE_TRANSLATE_X:
    case FL_CHANGE_TRANSLATE_Y: {
        double side = which == FL_CHANGE_TRANSLATE_X ? size.width : size.height;
        double pixels = magnitude_of(most->shift_pixels + most->shift_share * side, bin, bins);
        m[which == FL_CHANGE_TRANSLATE_X ? 2 : 5] = -sign * floor(pixels);
        return fl_warp_view(view, m, size, &options, err);
    }
    case FL_CHANGE_ROTATE:
        return fl_rotate_view(view, sign * magnitude_of(most->degrees, bin, bins), NULL, false,
                              &options, err);
    case FL_CHANGE_BRIGHTNESS:
    case FL_CHANGE_COLOR:
    case FL_CHANGE_CONTRAST:
    case FL_CHANGE_SHARPNESS:
        return fl_change_color(view, enhancements[which - FL_CHANGE_BRIGHTNESS],
                               1 + sign * magnitude_of(most->enhancement, bin, bins), err);
    case FL_CHANGE_POSTERIZE:
        return fl_change_color(view, FL_POSTERIZE, 8 - rint(most->lost_bits * bin / (bins - 1)),
                               err);
    case FL_CHANGE_SOLARIZE:
        return fl_change_color(view, FL_SOLARIZE, 255.0 * (bins - 1 - bin) / (bins - 1), err);
    case FL_CHANGE_AUTOCONTRAST:
        return fl_change_color(view, FL_AUTOCONTRAST, 0, err);
    case FL_CHANGE_EQUALIZE:
        return fl_change_color(view, FL_EQUALIZE, 0, err);
    case FL_CHANGE_INVERT:
        return fl_change_color(view, FL_SOLARIZE, 0, err);
    default:
        return FL_OK;
    }
}

fl_status fl_check_policy_channels(const fl_warp_options *options, int64_t channels,
                                   fl_status status, fl_error *err) {
    FL_TRY(fl_check_color_channels(channels, status, err));
    return fl_check_fill(&options->fill, channels, status, err);
}

fl_status fl_reshape_policy(const fl_op *op, fl_value *type, fl_error *err) {
    return fl_check_policy_channels(op->params, fl_channels_of(type), FL_ERR_ARGUMENT, err);
}

static fl_status adjust_policy(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const policy_params *params = op->params;
    FL_TRY(fl_check_policy_channels(op->params, view->image.channels, FL_ERR_UNSUPPORTED, err));
    for (int32_t i = 0; i < params->op_count; i++) {
        fl_change which = (fl_change)fl_rng_below(rng, FL_CHANGE_INVERT);
        int32_t bin = (int32_t)fl_rng_below(rng, (uint64_t)params->bin_count);
        FL_TRY(apply_change(params, view, which, params->bin < 0 ? bin : params->bin, rng, err));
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
    FL_DEFAULTS(policy_params, .op_count = 2, .bin_count = 31, .bin = 9, .most = USUAL_STRENGTHS),
    .is_random = true,
    .geometry = FL_GEOMETRY_CUTS,
    .parse = parse_rand_augment,
    .reshape = fl_reshape_policy,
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
    .reshape = fl_reshape_policy,
    .adjust = adjust_policy,
};
FL_REGISTER_OP(fl_op_trivial_augment_wide);

static fl_status adjust_auto_augment(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    static const fl_sub_policies *const policies[] = {&fl_imagenet_policies, &fl_cifar10_policies,
                                                      &fl_svhn_policies};
    const policy_params *params = op->params;
    FL_TRY(fl_check_policy_channels(op->params, view->image.channels, FL_ERR_UNSUPPORTED, err));
    const fl_sub_policies *policy = policies[params->policy];
    const fl_policy_change *pair = policy->at[fl_rng_below(rng, policy->count)];
    for (const fl_policy_change *each = pair; each < pair + 2; each++)
        if (fl_draw_chance(rng, each->tenths / 10.0))
            FL_TRY(apply_change(params, view, each->change, each->magnitude, rng, err));
    return FL_OK;
}

static const fl_op_type fl_op_auto_augment = {
    .name = "auto_augment",
    .parameters = FL_PARAMS(FL_OP_FIELD,
                            {"policy", fl_param_choice, FL_AT(policy_params, policy),
                             FL_CHOICES("imagenet", "cifar10", "svhn")},
                            FL_WARP_PARAMS),
    FL_DEFAULTS(policy_params, .bin_count = 10, .most = USUAL_STRENGTHS),
    .is_random = true,
    .geometry = FL_GEOMETRY_CUTS,
    .reshape = fl_reshape_policy,
    .adjust = adjust_auto_augment,
};
FL_REGISTER_OP(fl_op_auto_augment);
