/* Operations that put a border round an image. */
#include "ops/op.h"

#include <math.h>

typedef struct pad_params {
    int32_t padding[4]; /* left, top, right and bottom */
    fl_pad_mode mode;
    fl_fill fill;
} pad_params;

static fl_status reshape_pad(const fl_op *op, fl_value *type, fl_error *err) {
    const pad_params *params = op->params;
    for (int axis = 0; axis < 2; axis++)
        if (type->shape[axis] != FL_FREE_DIM)
            type->shape[axis] += params->padding[1 - axis] + params->padding[3 - axis];
    FL_TRY(fl_check_pixel_count(type->shape[1], type->shape[0], err));
    return fl_check_fill(&params->fill, fl_channels_of(type), FL_ERR_ARGUMENT, err);
}

static fl_status adjust_pad(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    (void)rng;
    const pad_params *params = op->params;
    const int32_t *by = params->padding;
    fl_rect rect = {-by[0], -by[1], view->window.width + by[0] + by[2],
                    view->window.height + by[1] + by[3]};
    FL_TRY(fl_check_fill(&params->fill, view->image.channels, FL_ERR_UNSUPPORTED, err));
    FL_TRY(fl_check_pixel_count(rect.width, rect.height, err));
    return fl_view_crop_padded(view, rect, params->mode, params->fill.levels, err);
}

static const fl_op_type fl_op_pad = {
    .name = "pad",
    .effect = FL_EFFECT_REFRAMES,
    .parameters = FL_PARAMS(
        FL_OP_FIELD, {"padding", fl_param_padding, FL_AT(pad_params, padding), .is_required = true},
        {"fill", fl_param_fill, FL_AT(pad_params, fill)},
        {"padding_mode", fl_param_choice, FL_AT(pad_params, mode), FL_PAD_MODES}),
    .params_bytes = sizeof(pad_params),
    .geometry = FL_GEOMETRY_CUTS,
    .reshape = reshape_pad,
    .adjust = adjust_pad,
};
FL_REGISTER_OP(fl_op_pad);

typedef struct letterbox_params {
    fl_size size; /* first, for fl_reshape_to_size() */
    bool scales_up, centers;
    int32_t stride; /* or 0 */
    fl_filter filter;
    fl_fill fill;
} letterbox_params;

static fl_status parse_letterbox(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args, (void)err;
    op->blends_pixels = ((const letterbox_params *)op->params)->filter != FL_FILTER_NEAREST;
    return FL_OK;
}

static fl_status reshape_letterbox(const fl_op *op, fl_value *type, fl_error *err) {
    const letterbox_params *params = op->params;
    FL_TRY(fl_check_fill(&params->fill, fl_channels_of(type), FL_ERR_ARGUMENT, err));
    return (params->stride ? fl_reshape_to_free : fl_reshape_to_size)(op, type, err);
}

/* The sizes are rounded as in Python, and odd padding goes after the image. */
static fl_status adjust_letterbox(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    (void)rng;
    const letterbox_params *params = op->params;
    fl_rect all = view->window;
    double scale =
        fmin((double)params->size.width / all.width, (double)params->size.height / all.height);
    scale = params->scales_up ? scale : fmin(scale, 1);
    int32_t width = (int32_t)fmax(rint(all.width * scale), 1);
    int32_t height = (int32_t)fmax(rint(all.height * scale), 1);
    int32_t spare_x = params->size.width - width, spare_y = params->size.height - height;
    if (params->stride) {
        spare_x %= params->stride;
        spare_y %= params->stride;
    }
    fl_rect rect = {params->centers ? -spare_x / 2 : 0, params->centers ? -spare_y / 2 : 0,
                    width + spare_x, height + spare_y};
    FL_TRY(fl_check_fill(&params->fill, view->image.channels, FL_ERR_UNSUPPORTED, err));
    FL_TRY(fl_view_resize(view, width, height, params->filter, err));
    return fl_view_crop_padded(view, rect, FL_PAD_CONSTANT, params->fill.levels, err);
}

static const fl_op_type fl_op_letterbox = {
    .name = "letterbox",
    .effect = FL_EFFECT_REFRAMES,
    .parameters = FL_PARAMS(
        FL_OP_FIELD, {"size", fl_param_size, FL_AT(letterbox_params, size), .is_required = true},
        {"scaleup", fl_param_flag, FL_AT(letterbox_params, scales_up)},
        {"center", fl_param_flag, FL_AT(letterbox_params, centers)},
        {"stride", fl_param_integer, FL_AT(letterbox_params, stride), 1, FL_MAX_SIDE},
        {"interpolation", fl_param_choice, FL_AT(letterbox_params, filter),
         FL_CHOICES(FL_FILTER_NAMES)},
        {"fill", fl_param_fill, FL_AT(letterbox_params, fill)}),
    FL_DEFAULTS(letterbox_params, .scales_up = true, .centers = true, .filter = FL_FILTER_BILINEAR,
                .fill = {1, {114, 114, 114, 114}}),
    .geometry = FL_GEOMETRY_CUTS,
    .parse = parse_letterbox,
    .reshape = reshape_letterbox,
    .adjust = adjust_letterbox,
};
FL_REGISTER_OP(fl_op_letterbox);
