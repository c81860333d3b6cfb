/* Warping a view, with its boxes and masks. */
#ifndef FL_OPS_AUGMENT_AFFINE_H
#define FL_OPS_AUGMENT_AFFINE_H

#include "ops/augment/canvas.h"
#include "ops/augment/draws.h"

typedef struct fl_warp_options {
    fl_filter filter;
    fl_fill fill;
} fl_warp_options;

fl_param_reader fl_param_warp_filter; /* fl_filter, which may be FL_FILTER_RANDOM */

/* For parameters whose first member is an fl_warp_options. */
#define FL_WARP_PARAMS                                                                             \
    {"interpolation", fl_param_warp_filter, FL_AT(fl_warp_options, filter),                        \
     FL_CHOICES("nearest", "bilinear", "bicubic", "random")},                                      \
    {                                                                                              \
        "fill", fl_param_fill, FL_AT(fl_warp_options, fill)                                        \
    }

/* The options of one warp. The functions below take only these. */
static inline fl_warp_options fl_draw_warp_options(const fl_warp_options *options, fl_rng *rng) {
    return (fl_warp_options){fl_draw_filter(options->filter, rng), options->fill};
}

/* `inverse` is as in fl_warp, and `size` is that of the result. */
fl_status fl_warp_view(fl_view *view, const double inverse[6], fl_size size,
                       const fl_warp_options *options, fl_error *err);
/* The same for pixels alone. If it `is_exact`, they are Pillow's with every filter, up to the size
 * that fl_warp_can_be_exact() allows. */
fl_status fl_warp_canvas(fl_canvas *canvas, const double inverse[6], fl_size size,
                         const fl_warp_options *options, bool is_exact, fl_error *err);
/* The inverse matrix of a turn about the point (x, y). */
void fl_turn_about(fl_direction turn, double x, double y, double inverse[6]);
/* Anticlockwise. `center` is x and y, or NULL for the image's own. */
fl_status fl_rotate_view(fl_view *view, double degrees, const double *center, bool expands,
                         const fl_warp_options *options, fl_error *err);

#endif
