/* Parameters that several operations have. */
#ifndef FL_OPS_ARGS_H
#define FL_OPS_ARGS_H

#include "base/random.h"
#include "data/arguments.h"
#include "kernels/render.h"

/* The largest side, padding or offset that an argument may give. */
#define FL_MAX_SIDE (1 << 20)

typedef struct fl_size {
    int32_t height, width;
} fl_size;

/* The levels of a pixel that lies outside its image. Zeroed, it is black. */
typedef struct fl_fill {
    size_t count; /* as given: none, one for all channels, or one for each */
    uint8_t levels[FL_MAX_CHANNELS];
} fl_fill;

/* timm's interpolation "random". It is no filter, but stands for a draw among two. */
#define FL_FILTER_RANDOM ((fl_filter)(FL_FILTER_HAMMING + 1))

/* Any other filter takes no draw. */
static inline fl_filter fl_draw_filter(fl_filter filter, fl_rng *rng) {
    if (filter != FL_FILTER_RANDOM)
        return filter;
    return fl_rng_below(rng, 2) ? FL_FILTER_BICUBIC : FL_FILTER_BILINEAR;
}

/* The names of each fl_filter, and the `choices` of an fl_pad_mode. */
#define FL_FILTER_NAMES "nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"
#define FL_PAD_MODES FL_CHOICES("constant", "edge", "reflect", "symmetric")

fl_param_reader fl_param_padding; /* int32_t[4]: left, top, right and bottom, from 1, 2 or 4 */
fl_param_reader fl_param_size; /* fl_size: one number for a square, or the height and the width */
fl_param_reader fl_param_fill; /* fl_fill */
/* As fl_param_range(), but one number is the distance from the default to each end, and stops at
 * `low`. */
fl_param_reader fl_param_spread;

/* Refuses, with `status`, a number of channels that the fill is not for. A free one passes. */
fl_status fl_check_fill(const fl_fill *fill, int64_t channels, fl_status status, fl_error *err);

#endif
