/* The colour jitter of YOLO's recipes. */
#include "kernels/hsv.h"
#include "ops/augment/canvas.h"
#include "ops/augment/draws.h"

typedef struct hsv_params {
    fl_interval hue, saturation, value;
} hsv_params;

static fl_status adjust_hsv(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const hsv_params *params = op->params;
    double turn = fl_draw_from(rng, params->hue);
    double saturation = fl_draw_from(rng, params->saturation);
    double value = fl_draw_from(rng, params->value);
    fl_canvas canvas;
    FL_TRY(fl_check_color_channels(view->image.channels, FL_ERR_UNSUPPORTED, err));
    FL_TRY(fl_canvas_take(&canvas, view, err));
    uint8_t *planes[3];
    for (int32_t c = 0; c < 3; c++)
        planes[c] = fl_canvas_plane(&canvas, c % canvas.channels);
    fl_change_hsv(fl_isa_active(), planes, canvas.area, fl_hsv_change_of(turn, saturation, value));
    return fl_canvas_give(&canvas, view, err);
}

static const fl_op_type fl_op_hsv_jitter = {
    .name = "hsv_jitter",
    .parameters = FL_PARAMS(
        FL_OP_FIELD, {"hue", fl_param_spread, FL_AT(hsv_params, hue), -1, 1},
        {"saturation", fl_param_spread, FL_AT(hsv_params, saturation), 0, FL_MAX_HSV_GAIN},
        {"value", fl_param_spread, FL_AT(hsv_params, value), 0, FL_MAX_HSV_GAIN}),
    FL_DEFAULTS(hsv_params, .saturation = {1, 1}, .value = {1, 1}),
    .is_random = true,
    .reshape = fl_reshape_color,
    .adjust = adjust_hsv,
};
FL_REGISTER_OP(fl_op_hsv_jitter);
