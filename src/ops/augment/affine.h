/* Warping a view, with its boxes and masks. */
#ifndef FL_OPS_AUGMENT_AFFINE_H
#define FL_OPS_AUGMENT_AFFINE_H

#include "ops/op.h"

typedef struct fl_warp_options {
    fl_filter filter;
    fl_fill fill;
} fl_warp_options;

/* For parameters whose first member is an fl_warp_options. */
#define FL_WARP_PARAMS                                                                             \
    {"interpolation", fl_param_choice, FL_AT(fl_warp_options, filter),                             \
     FL_CHOICES("nearest", "bilinear", "bicubic")},                                                \
    {                                                                                              \
        "fill", fl_param_fill, FL_AT(fl_warp_options, fill)                                        \
    }

/* `inverse` is as in fl_warp, and `size` is that of the result. */
fl_status fl_warp_view(fl_view *view, const double inverse[6], fl_size size,
                       const fl_warp_options *options, fl_error *err);
/* Anticlockwise. `center` is x and y, or NULL for the image's own. */
fl_status fl_rotate_view(fl_view *view, double degrees, const double *center, bool expands,
                         const fl_warp_options *options, fl_error *err);

#endif
