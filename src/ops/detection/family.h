/* The operations for detection and segmentation. */
#ifndef FL_OPS_DETECTION_FAMILY_H
#define FL_OPS_DETECTION_FAMILY_H

#include "ops/op.h"

extern const fl_op_type fl_op_random_vertical_flip;

#endif
