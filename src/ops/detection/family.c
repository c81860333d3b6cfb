#include "ops/op.h"

const fl_op_type *const fl_detection_ops[] = {NULL};
