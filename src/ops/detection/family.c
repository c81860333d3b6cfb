#include "ops/detection/family.h"

const fl_op_type *const fl_detection_ops[] = {
    &fl_op_random_vertical_flip,
    NULL,
};
