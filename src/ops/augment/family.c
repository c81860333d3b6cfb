#include "ops/augment/family.h"

const fl_op_type *const fl_augment_ops[] = {
    &fl_op_color_jitter,
    &fl_op_grayscale,
    &fl_op_random_grayscale,
    &fl_op_random_invert,
    &fl_op_random_autocontrast,
    &fl_op_random_equalize,
    &fl_op_random_solarize,
    &fl_op_random_posterize,
    &fl_op_random_adjust_sharpness,
    &fl_op_gaussian_blur,
    NULL,
};
