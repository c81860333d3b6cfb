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

fl_status fl_conversion_parse(const fl_args *args, fl_conversion *out, fl_error *err) {
    static const char *const dtype_names[] = {"float32", "float16", "bfloat16", NULL};
    static const fl_dtype dtypes[] = {FL_FLOAT32, FL_FLOAT16, FL_BFLOAT16};
    static const char *const layouts[] = {"chw", "hwc", NULL};
    fl_numbers mean = {1, {0}}, std = {1, {1}};
    int dtype = 0, layout = 0;
    FL_TRY(fl_args_choice(args, "dtype", dtype_names, &dtype, err));
    FL_TRY(fl_args_choice(args, "layout", layouts, &layout, err));
    FL_TRY(fl_args_numbers(args, "mean", FL_MAX_CHANNELS, -1e9, 1e9, &mean, err));
    FL_TRY(fl_args_numbers(args, "std", FL_MAX_CHANNELS, -1e9, 1e9, &std, err));
    if (mean.count > 1 && std.count > 1 && mean.count != std.count)
        return fl_fail(err, FL_ERR_ARGUMENT, "mean has %zu numbers, but std has %zu", mean.count,
                       std.count);
    FL_TRY(check_scale("mean", &mean, 1, err));
    FL_TRY(check_scale("std", &std, 8, err));

    size_t count = FL_MAX(mean.count, std.count);
    out->channels = count > 1 ? (int64_t)count : FL_FREE_DIM;
    out->format.dtype = dtypes[dtype];
    out->format.is_planar = layout == 0;
    for (size_t i = 0; i < FL_MAX_CHANNELS; i++) {
        out->format.mean[i] = mean.at[i < mean.count ? i : 0];
        out->format.std[i] = std.at[i < std.count ? i : 0];
        if (out->format.std[i] > -1e-20 && out->format.std[i] < 1e-20)
            return fl_fail(err, FL_ERR_ARGUMENT, "std must not be zero");
    }
    return FL_OK;
}

static fl_status parse_tensor(fl_op *op, const fl_args *args, fl_error *err) {
    return fl_conversion_parse(args, op->params, err);
}

static fl_status parse_normalize(fl_op *op, const fl_args *args, fl_error *err) {
    FL_TRY(fl_args_require(args, "mean", err));
    FL_TRY(fl_args_require(args, "std", err));
    return parse_tensor(op, args, err);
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

const fl_op_type fl_op_to_tensor = {
    .name = "to_tensor",
    .arg_names = (const char *const[]){"field", "dtype", "layout", NULL},
    .params_bytes = sizeof(fl_conversion),
    .ends_view = true,
    .parse = parse_tensor,
    .reshape = reshape_tensor,
    .adjust = adjust_tensor,
};

const fl_op_type fl_op_normalize = {
    .name = "normalize",
    .arg_names = (const char *const[]){"field", "mean", "std", "dtype", "layout", NULL},
    .params_bytes = sizeof(fl_conversion),
    .ends_view = true,
    .parse = parse_normalize,
    .reshape = reshape_tensor,
    .adjust = adjust_tensor,
};
