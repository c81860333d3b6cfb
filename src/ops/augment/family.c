#include "ops/op.h"

const fl_op_type *const fl_augment_ops[] = {NULL};
