/* The operations that augment images, and the draws that they share. */
#ifndef FL_OPS_AUGMENT_FAMILY_H
#define FL_OPS_AUGMENT_FAMILY_H

#include "ops/op.h"

static inline double fl_draw_from(fl_rng *rng, fl_interval range) {
    return fl_rng_uniform(rng, range.low, range.high);
}

static inline bool fl_draw_chance(fl_rng *rng, double chance) {
    return fl_rng_uniform(rng, 0, 1) < chance;
}

extern const fl_op_type fl_op_color_jitter, fl_op_grayscale, fl_op_random_grayscale;
extern const fl_op_type fl_op_random_invert, fl_op_random_autocontrast, fl_op_random_equalize;
extern const fl_op_type fl_op_random_solarize, fl_op_random_posterize;
extern const fl_op_type fl_op_random_adjust_sharpness, fl_op_gaussian_blur;

#endif
