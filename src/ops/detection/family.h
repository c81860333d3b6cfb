/* The operations for detection and segmentation. */
#ifndef FL_OPS_DETECTION_FAMILY_H
#define FL_OPS_DETECTION_FAMILY_H

#include "ops/op.h"

extern const fl_op_type fl_op_annotate, fl_op_decode_mask;
extern const fl_op_type fl_op_random_iou_crop, fl_op_sanitize_bounding_boxes;
extern const fl_op_type fl_op_match_anchors, fl_op_pad_images, fl_op_pad_boxes;

#endif
