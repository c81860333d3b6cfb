/* Warping a view, with its boxes and masks. */
#ifndef FL_OPS_AUGMENT_AFFINE_H
#define FL_OPS_AUGMENT_AFFINE_H

#include "ops/op.h"

/* The arguments "interpolation" and "fill". */
typedef struct fl_warp_options {
    fl_filter filter;
    fl_fill fill;
} fl_warp_options;

fl_status fl_parse_warp_options(const fl_args *args, fl_warp_options *out, fl_error *err);

/* `inverse` is as in fl_warp, and `size` is that of the result. */
fl_status fl_warp_view(fl_view *view, const double inverse[6], fl_size size,
                       const fl_warp_options *options, fl_error *err);
/* Anticlockwise. `center` is x and y, or NULL for the image's own. */
fl_status fl_rotate_view(fl_view *view, double degrees, const double *center, bool expands,
                         const fl_warp_options *options, fl_error *err);

#endif
