/* The operations that augment images. */
#ifndef FL_OPS_AUGMENT_FAMILY_H
#define FL_OPS_AUGMENT_FAMILY_H

#include "ops/op.h"

/* Refuses an image that has boxes or masks, for an operation that cannot take them along. */
fl_status fl_refuse_annotated(const fl_schema *schema, const char *field, fl_error *err);

extern const fl_op_type fl_op_color_jitter, fl_op_grayscale, fl_op_random_grayscale;
extern const fl_op_type fl_op_random_invert, fl_op_random_autocontrast, fl_op_random_equalize;
extern const fl_op_type fl_op_random_solarize, fl_op_random_posterize;
extern const fl_op_type fl_op_random_adjust_sharpness, fl_op_gaussian_blur;
extern const fl_op_type fl_op_random_rotation, fl_op_random_affine, fl_op_random_erasing;
extern const fl_op_type fl_op_rand_augment, fl_op_trivial_augment_wide;
extern const fl_op_type fl_op_compose, fl_op_random_apply, fl_op_random_choice;
extern const fl_op_type fl_op_views, fl_op_view, fl_op_together, fl_op_mixup, fl_op_cutmix;

#endif
