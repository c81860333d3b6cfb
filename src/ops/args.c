#include "ops/args.h"

#include "data/value.h"

fl_status fl_param_spread(const fl_param_input *in, fl_error *err) {
    if (in->given->count != 1)
        return fl_param_range(in, err);
    fl_interval *out = in->member;
    double center = out->low;
    fl_numbers distance = {0};
    FL_TRY(fl_argument_numbers(in->given, 1, 0, in->param->high - center, false, &distance, err));
    *out = (fl_interval){FL_MAX(center - distance.at[0], in->param->low), center + distance.at[0]};
    return FL_OK;
}

fl_status fl_param_size(const fl_param_input *in, fl_error *err) {
    fl_size *out = in->member;
    fl_numbers size = {0};
    FL_TRY(fl_argument_numbers(in->given, 2, 1, FL_MAX_SIDE, true, &size, err));
    *out = (fl_size){(int32_t)size.at[0], (int32_t)size.at[size.count - 1]};
    if ((int64_t)out->height * out->width > FL_MAX_PIXELS)
        return fl_fail(err, FL_ERR_ARGUMENT, "size %d x %d is past the limit of %lld pixels",
                       out->height, out->width, (long long)FL_MAX_PIXELS);
    return FL_OK;
}

fl_status fl_param_padding(const fl_param_input *in, fl_error *err) {
    fl_numbers padding = {0};
    FL_TRY(fl_argument_numbers(in->given, 4, 0, FL_MAX_SIDE, true, &padding, err));
    if (padding.count == 3)
        return fl_fail(err, FL_ERR_ARGUMENT, "padding takes 1, 2 or 4 numbers");
    for (size_t i = 0; i < 4; i++)
        ((int32_t *)in->member)[i] = (int32_t)padding.at[i % padding.count];
    return FL_OK;
}

fl_status fl_param_fill(const fl_param_input *in, fl_error *err) {
    fl_fill *out = in->member;
    fl_numbers given = {0};
    FL_TRY(fl_argument_numbers(in->given, FL_MAX_CHANNELS, 0, UINT8_MAX, true, &given, err));
    out->count = given.count;
    for (size_t i = 0; i < FL_MAX_CHANNELS; i++)
        out->levels[i] = (uint8_t)given.at[i % given.count];
    return FL_OK;
}

fl_status fl_check_fill(const fl_fill *fill, int64_t channels, fl_status status, fl_error *err) {
    if (fill->count <= 1 || channels == FL_FREE_DIM || channels == (int64_t)fill->count)
        return FL_OK;
    return fl_fail(err, status, "fill has %zu numbers, but the image has %d channels", fill->count,
                   (int)channels);
}
