/* Turning pixels into floats, for an operation that does so along with other work. */
#ifndef FL_OPS_IMAGE_TENSOR_H
#define FL_OPS_IMAGE_TENSOR_H

#include "ops/op.h"

/* What normalize() and to_tensor() do. */
typedef struct fl_conversion {
    fl_pixel_format format;
    int64_t channels;     /* that the mean and the deviation are for, or free if they suit any */
    fl_numbers mean, std; /* as they were given */
    int dtype, layout;
} fl_conversion;

/* For parameters whose first member is an fl_conversion. */
#define FL_FORMAT_PARAMS                                                                           \
    {"dtype", fl_param_choice, FL_AT(fl_conversion, dtype),                                        \
     FL_CHOICES("float32", "float16", "bfloat16")},                                                \
    {                                                                                              \
        "layout", fl_param_choice, FL_AT(fl_conversion, layout), FL_CHOICES("chw", "hwc")          \
    }
#define FL_SCALE_PARAM(name, required)                                                             \
    {                                                                                              \
#name, fl_param_numbers, FL_AT(fl_conversion, name), -1e9, 1e9, .most = FL_MAX_CHANNELS,   \
                                                                        .is_required = (required)  \
    }
fl_status fl_conversion_parse(fl_op *op, const fl_args *args, fl_error *err);
/* Changes a uint8 image's type to the result's. */
fl_status fl_conversion_reshape(const fl_conversion *conversion, fl_value *type, fl_error *err);

#endif
