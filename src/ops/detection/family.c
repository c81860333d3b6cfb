#include "ops/detection/family.h"

const fl_op_type *const fl_detection_ops[] = {
    &fl_op_annotate,        &fl_op_decode_mask,
    &fl_op_random_iou_crop, &fl_op_sanitize_bounding_boxes,
    &fl_op_match_anchors,   &fl_op_pad_images,
    &fl_op_pad_boxes,       NULL,
};
