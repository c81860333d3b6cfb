/* Turning pixels into floats, for an operation that does so along with other work. */
#ifndef FL_OPS_IMAGE_TENSOR_H
#define FL_OPS_IMAGE_TENSOR_H

#include "ops/op.h"

/* What normalize() and to_tensor() do. */
typedef struct fl_conversion {
    fl_pixel_format format;
    int64_t channels; /* that the mean and the deviation are for, or free if they suit any */
} fl_conversion;

/* Reads "mean", "std", "dtype" and "layout", none of which is required. */
fl_status fl_conversion_parse(const fl_args *args, fl_conversion *out, fl_error *err);
/* Changes a uint8 image's type to the result's. */
fl_status fl_conversion_reshape(const fl_conversion *conversion, fl_value *type, fl_error *err);

#endif
