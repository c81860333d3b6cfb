/* Operations that change colours and move nothing. */
#include "ops/augment/canvas.h"
#include "ops/augment/draws.h"
#include "ops/augment/family.h"

enum {
    JITTERS = FL_HUE + 1
};

typedef struct jitter_params {
    bool is_used[JITTERS];
    fl_interval ranges[JITTERS];
} jitter_params;

static fl_status parse_jitter(fl_op *op, const fl_args *args, fl_error *err) {
    static const char *const names[JITTERS] = {"brightness", "contrast", "saturation", "hue"};
    jitter_params *params = op->params;
    for (int i = 0; i < JITTERS; i++) {
        double center = i == FL_HUE ? 0 : 1, low = i == FL_HUE ? -0.5 : 0;
        double high = i == FL_HUE ? 0.5 : FL_MAX_BLEND_FACTOR;
        fl_interval *range = &params->ranges[i];
        FL_TRY(fl_args_spread(args, names[i], center, low, high, range, err));
        params->is_used[i] = range->low != center || range->high != center;
    }
    return FL_OK;
}

static fl_status adjust_jitter(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const jitter_params *params = op->params;
    fl_canvas canvas;
    FL_TRY(fl_check_color_channels(view->image.channels, FL_ERR_UNSUPPORTED, err));
    FL_TRY(fl_canvas_take(&canvas, view, err));
    uint64_t order = fl_rng_next(rng);
    for (uint64_t place = 0; place < JITTERS; place++) {
        fl_color_change change = (fl_color_change)fl_permute(order, JITTERS, place);
        double amount = fl_draw_from(rng, params->ranges[change]);
        if (params->is_used[change])
            FL_TRY(fl_canvas_change(&canvas, change, amount, err));
    }
    return fl_canvas_give(&canvas, view, err);
}

const fl_op_type fl_op_color_jitter = {
    .name = "color_jitter",
    .arg_names =
        (const char *const[]){"field", "brightness", "contrast", "saturation", "hue", NULL},
    .params_bytes = sizeof(jitter_params),
    .is_random = true,
    .parse = parse_jitter,
    .reshape = fl_reshape_color,
    .adjust = adjust_jitter,
};

/* The others make one fixed change, with some probability. */
typedef struct change_params {
    fl_color_change change;
    double amount; /* for grey, 0 keeps the number of channels */
    double chance;
} change_params;

static fl_status adjust_change(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const change_params *params = op->params;
    FL_TRY(fl_check_color_channels(view->image.channels, FL_ERR_UNSUPPORTED, err));
    if (!fl_draw_chance(rng, params->chance))
        return FL_OK;
    bool keeps_channels = params->change == FL_GRAYSCALE && params->amount == 0;
    fl_canvas canvas;
    FL_TRY(fl_canvas_take(&canvas, view, err));
    FL_TRY(fl_canvas_change(&canvas, params->change,
                            keeps_channels ? canvas.channels : params->amount, err));
    return fl_canvas_give(&canvas, view, err);
}

static fl_status parse_change(fl_op *op, const fl_args *args, fl_color_change change, double amount,
                              fl_error *err) {
    change_params *params = op->params;
    *params = (change_params){change, amount, change == FL_GRAYSCALE ? 0.1 : 0.5};
    return fl_args_number(args, "p", 0, 1, &params->chance, err);
}

static fl_status parse_grayscale(fl_op *op, const fl_args *args, fl_error *err) {
    int32_t channels = 1;
    FL_TRY(fl_args_integer(args, "num_output_channels", 1, 3, &channels, err));
    if (channels == 2)
        return fl_fail(err, FL_ERR_ARGUMENT, "num_output_channels must be 1 or 3, not 2");
    *(change_params *)op->params = (change_params){FL_GRAYSCALE, channels, 1};
    return FL_OK;
}

static fl_status reshape_grayscale(const fl_op *op, fl_value *type, fl_error *err) {
    FL_TRY(fl_reshape_color(op, type, err));
    type->shape[2] = (int64_t)((const change_params *)op->params)->amount;
    type->ndim = type->shape[2] == 3 ? 3 : type->ndim;
    return FL_OK;
}

const fl_op_type fl_op_grayscale = {
    .name = "grayscale",
    .arg_names = (const char *const[]){"field", "num_output_channels", NULL},
    .params_bytes = sizeof(change_params),
    .parse = parse_grayscale,
    .reshape = reshape_grayscale,
    .adjust = adjust_change,
};

static fl_status parse_random_grayscale(fl_op *op, const fl_args *args, fl_error *err) {
    return parse_change(op, args, FL_GRAYSCALE, 0, err);
}

static fl_status parse_random_invert(fl_op *op, const fl_args *args, fl_error *err) {
    return parse_change(op, args, FL_SOLARIZE, 0, err);
}

static fl_status parse_random_autocontrast(fl_op *op, const fl_args *args, fl_error *err) {
    return parse_change(op, args, FL_AUTOCONTRAST, 0, err);
}

static fl_status parse_random_equalize(fl_op *op, const fl_args *args, fl_error *err) {
    return parse_change(op, args, FL_EQUALIZE, 0, err);
}

static fl_status parse_random_solarize(fl_op *op, const fl_args *args, fl_error *err) {
    double threshold = 0;
    FL_TRY(fl_args_require(args, "threshold", err));
    FL_TRY(fl_args_number(args, "threshold", 0, 256, &threshold, err));
    if (threshold > 0 && threshold < 1)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "threshold is a level from 0 to 255, so %g would invert all but black; "
                       "multiply it by 255",
                       threshold);
    return parse_change(op, args, FL_SOLARIZE, threshold, err);
}

static fl_status parse_random_posterize(fl_op *op, const fl_args *args, fl_error *err) {
    int32_t bits = 0;
    FL_TRY(fl_args_require(args, "bits", err));
    FL_TRY(fl_args_integer(args, "bits", 0, 8, &bits, err));
    return parse_change(op, args, FL_POSTERIZE, bits, err);
}

static fl_status parse_random_adjust_sharpness(fl_op *op, const fl_args *args, fl_error *err) {
    double factor = 1;
    FL_TRY(fl_args_require(args, "sharpness_factor", err));
    FL_TRY(fl_args_number(args, "sharpness_factor", 0, FL_MAX_BLEND_FACTOR, &factor, err));
    return parse_change(op, args, FL_SHARPNESS, factor, err);
}

#define RANDOM_CHANGE(op_name, ...)                                                                \
    const fl_op_type fl_op_##op_name = {                                                           \
        .name = #op_name,                                                                          \
        .arg_names = (const char *const[]){"field", __VA_ARGS__, NULL},                            \
        .params_bytes = sizeof(change_params),                                                     \
        .is_random = true,                                                                         \
        .parse = parse_##op_name,                                                                  \
        .reshape = fl_reshape_color,                                                               \
        .adjust = adjust_change,                                                                   \
    }

RANDOM_CHANGE(random_grayscale, "p");
RANDOM_CHANGE(random_invert, "p");
RANDOM_CHANGE(random_autocontrast, "p");
RANDOM_CHANGE(random_equalize, "p");
RANDOM_CHANGE(random_solarize, "threshold", "p");
RANDOM_CHANGE(random_posterize, "bits", "p");
RANDOM_CHANGE(random_adjust_sharpness, "sharpness_factor", "p");
