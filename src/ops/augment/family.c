#include "ops/augment/family.h"

#include <string.h>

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
    &fl_op_random_rotation,
    &fl_op_random_affine,
    &fl_op_random_erasing,
    &fl_op_rand_augment,
    &fl_op_trivial_augment_wide,
    &fl_op_compose,
    &fl_op_random_apply,
    &fl_op_random_choice,
    &fl_op_views,
    &fl_op_view,
    &fl_op_together,
    &fl_op_mixup,
    &fl_op_cutmix,
    NULL,
};

fl_status fl_refuse_annotated(const fl_schema *schema, const char *field, fl_error *err) {
    if (!schema->roles.count || strcmp(schema->roles.image, field) != 0)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "'%s' describes the image '%s', and would no longer match it; leave out the "
                   "boxes and masks with keep()",
                   schema->roles.fields[0].name, field);
}
