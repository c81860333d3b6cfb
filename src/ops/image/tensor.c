/* Operations that turn pixels into floats. */
#include "ops/image/tensor.h"

/* Pixels in 0..1 have a mean of at most 1, and a deviation of at most 0.5. A somewhat larger std
 * may be meant as a scale. */
static fl_status check_scale(const char *name, const fl_numbers *numbers, double most,
                             fl_error *err) {
    for (size_t i = 0; i < numbers->count; i++)
        if (numbers->at[i] > most)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "%s has %g, which seems to be for pixels in 0..255, but they are scaled "
                           "to 0..1 first; divide mean and std by 255",
                           name, numbers->at[i]);
    return FL_OK;
}

fl_status fl_conversion_parse(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args;
    static const fl_dtype dtypes[] = {FL_FLOAT32, FL_FLOAT16, FL_BFLOAT16};
    fl_conversion *out = op->params;
    fl_numbers mean = out->mean.count ? out->mean : (fl_numbers){1, {0}};
    fl_numbers std = out->std.count ? out->std : (fl_numbers){1, {1}};
    if (mean.count > 1 && std.count > 1 && mean.count != std.count)
        return fl_fail(err, FL_ERR_ARGUMENT, "mean has %zu numbers, but std has %zu", mean.count,
                       std.count);
    FL_TRY(check_scale("mean", &mean, 1, err));
    FL_TRY(check_scale("std", &std, 8, err));

    size_t count = FL_MAX(mean.count, std.count);
    out->channels = count > 1 ? (int64_t)count : FL_FREE_DIM;
    out->format.dtype = dtypes[out->dtype];
    out->format.is_planar = out->layout == 0;
    for (size_t i = 0; i < FL_MAX_CHANNELS; i++) {
        out->format.mean[i] = mean.at[i < mean.count ? i : 0];
        out->format.std[i] = std.at[i < std.count ? i : 0];
        if (out->format.std[i] > -1e-20 && out->format.std[i] < 1e-20)
            return fl_fail(err, FL_ERR_ARGUMENT, "std must not be zero");
    }
    return FL_OK;
}

static fl_status check_channels(const fl_conversion *params, int64_t channels, fl_status status,
                                fl_error *err) {
    if (channels == params->channels || channels == FL_FREE_DIM || params->channels == FL_FREE_DIM)
        return FL_OK;
    return fl_fail(err, status,
                   "mean and std are for %d channels, but the image has %d; give one number a "
                   "channel, or decode with another mode",
                   (int)params->channels, (int)channels);
}

fl_status fl_conversion_reshape(const fl_conversion *conversion, fl_value *type, fl_error *err) {
    int64_t height = type->shape[0], width = type->shape[1];
    int64_t channels = fl_channels_of(type);
    FL_TRY(check_channels(conversion, channels, FL_ERR_ARGUMENT, err));
    channels = FL_MAX(channels, conversion->channels);
    const int64_t hwc[] = {height, width, channels}, chw[] = {channels, height, width};
    *type =
        fl_array_value(conversion->format.dtype, 3, conversion->format.is_planar ? chw : hwc, NULL);
    return FL_OK;
}

static fl_status reshape_tensor(const fl_op *op, fl_value *type, fl_error *err) {
    return fl_conversion_reshape(op->params, type, err);
}

static fl_status adjust_tensor(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    (void)rng;
    const fl_conversion *params = op->params;
    view->format = &params->format;
    return check_channels(params, view->image.channels, FL_ERR_UNSUPPORTED, err);
}

static const fl_op_type fl_op_to_tensor = {
    .name = "to_tensor",
    .effect = FL_EFFECT_CONVERTS,
    .parameters = FL_PARAMS(FL_OP_FIELD, FL_FORMAT_PARAMS),
    .params_bytes = sizeof(fl_conversion),
    .ends_view = true,
    .parse = fl_conversion_parse,
    .reshape = reshape_tensor,
    .adjust = adjust_tensor,
};
FL_REGISTER_OP(fl_op_to_tensor);

static const fl_op_type fl_op_normalize = {
    .name = "normalize",
    .effect = FL_EFFECT_CONVERTS,
    .parameters = FL_PARAMS(FL_OP_FIELD, FL_SCALE_PARAM(mean, true), FL_SCALE_PARAM(std, true),
                            FL_FORMAT_PARAMS),
    .params_bytes = sizeof(fl_conversion),
    .ends_view = true,
    .parse = fl_conversion_parse,
    .reshape = reshape_tensor,
    .adjust = adjust_tensor,
};
FL_REGISTER_OP(fl_op_normalize);
