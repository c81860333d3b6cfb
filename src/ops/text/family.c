#include "ops/op.h"

const fl_op_type *const fl_text_ops[] = {NULL};
