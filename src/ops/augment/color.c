/* Operations that change colours and move nothing. */
#include "ops/augment/canvas.h"
#include "ops/augment/draws.h"

enum {
    JITTERS = FL_HUE + 1
};

typedef struct jitter_params {
    bool is_used[JITTERS];
    fl_interval ranges[JITTERS];
} jitter_params;

static fl_status parse_jitter(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args, (void)err;
    jitter_params *params = op->params;
    for (int i = 0; i < JITTERS; i++) {
        double center = i == FL_HUE ? 0 : 1;
        params->is_used[i] = params->ranges[i].low != center || params->ranges[i].high != center;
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

static const fl_op_type fl_op_color_jitter = {
    .name = "color_jitter",
    .parameters = FL_PARAMS(
        FL_OP_FIELD,
        {"brightness", fl_param_spread, FL_AT(jitter_params, ranges[0]), 0, FL_MAX_BLEND_FACTOR},
        {"contrast", fl_param_spread, FL_AT(jitter_params, ranges[1]), 0, FL_MAX_BLEND_FACTOR},
        {"saturation", fl_param_spread, FL_AT(jitter_params, ranges[2]), 0, FL_MAX_BLEND_FACTOR},
        {"hue", fl_param_spread, FL_AT(jitter_params, ranges[3]), -0.5, 0.5}),
    FL_DEFAULTS(jitter_params, .ranges = {{1, 1}, {1, 1}, {1, 1}, {0, 0}}),
    .is_random = true,
    .parse = parse_jitter,
    .reshape = fl_reshape_color,
    .adjust = adjust_jitter,
};
FL_REGISTER_OP(fl_op_color_jitter);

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
    double amount = keeps_channels ? view->image.channels : params->amount;
    return fl_change_color(view, params->change, amount, err);
}

static fl_status read_whole(const fl_param_input *in, fl_error *err) {
    FL_TRY(fl_argument_numbers(in->given, 1, in->param->low, in->param->high, true,
                               &(fl_numbers){0}, err));
    return fl_param_number(in, err);
}

static fl_status parse_change(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args;
    const change_params *params = op->params;
    if (params->change == FL_GRAYSCALE && params->amount == 2)
        return fl_fail(err, FL_ERR_ARGUMENT, "num_output_channels must be 1 or 3, not 2");
    if (params->change == FL_SOLARIZE && params->amount > 0 && params->amount < 1)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "threshold is a level from 0 to 255, so %g would invert all but black; "
                       "multiply it by 255",
                       params->amount);
    return FL_OK;
}

static fl_status reshape_grayscale(const fl_op *op, fl_value *type, fl_error *err) {
    FL_TRY(fl_reshape_color(op, type, err));
    type->shape[2] = (int64_t)((const change_params *)op->params)->amount;
    type->ndim = type->shape[2] == 3 ? 3 : type->ndim;
    return FL_OK;
}

static const fl_op_type fl_op_grayscale = {
    .name = "grayscale",
    .parameters = FL_PARAMS(
        FL_OP_FIELD, {"num_output_channels", read_whole, FL_AT(change_params, amount), 1, 3}),
    FL_DEFAULTS(change_params, FL_GRAYSCALE, .amount = 1, .chance = 1),
    .parse = parse_change,
    .reshape = reshape_grayscale,
    .adjust = adjust_change,
};
FL_REGISTER_OP(fl_op_grayscale);

#define RANDOM_CHANGE(op_name, change, usual_chance, ...)                                          \
    static const fl_op_type fl_op_##op_name = {                                                    \
        .name = #op_name,                                                                          \
        .parameters =                                                                              \
            FL_PARAMS(__VA_ARGS__, {"p", fl_param_number, FL_AT(change_params, chance), 0, 1}),    \
        FL_DEFAULTS(change_params, change, .chance = (usual_chance)),                              \
        .is_random = true,                                                                         \
        .parse = parse_change,                                                                     \
        .reshape = fl_reshape_color,                                                               \
        .adjust = adjust_change,                                                                   \
    };                                                                                             \
    FL_REGISTER_OP(fl_op_##op_name)
#define AMOUNT(name, reader, most)                                                                 \
    { name, reader, FL_AT(change_params, amount), 0, most, .is_required = true }

RANDOM_CHANGE(random_grayscale, FL_GRAYSCALE, 0.1, FL_OP_FIELD);
RANDOM_CHANGE(random_invert, FL_SOLARIZE, 0.5, FL_OP_FIELD);
RANDOM_CHANGE(random_autocontrast, FL_AUTOCONTRAST, 0.5, FL_OP_FIELD);
RANDOM_CHANGE(random_equalize, FL_EQUALIZE, 0.5, FL_OP_FIELD);
RANDOM_CHANGE(random_solarize, FL_SOLARIZE, 0.5, FL_OP_FIELD,
              AMOUNT("threshold", fl_param_number, 256));
RANDOM_CHANGE(random_posterize, FL_POSTERIZE, 0.5, FL_OP_FIELD, AMOUNT("bits", read_whole, 8));
RANDOM_CHANGE(random_adjust_sharpness, FL_SHARPNESS, 0.5, FL_OP_FIELD,
              AMOUNT("sharpness_factor", fl_param_number, FL_MAX_BLEND_FACTOR));
