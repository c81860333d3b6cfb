/* The operations for detection and segmentation. */
#ifndef FL_OPS_DETECTION_FAMILY_H
#define FL_OPS_DETECTION_FAMILY_H

#include "ops/op.h"

extern const fl_op_type fl_op_annotate, fl_op_decode_mask;
extern const fl_op_type fl_op_random_vertical_flip, fl_op_random_shortest_size;
extern const fl_op_type fl_op_random_iou_crop, fl_op_sanitize_bounding_boxes;
extern const fl_op_type fl_op_match_anchors, fl_op_pad_images, fl_op_pad_boxes;

/* Whether it is decode_image, and `field` is among those that it reads. */
bool fl_op_decodes(const fl_op *op, const char *field);
/* Refuses what is neither bytes nor a flat array of them. */
fl_status fl_check_encoded(const fl_value *type, const char *field, fl_error *err);

/* What normalize() and to_tensor() do. */
typedef struct fl_conversion {
    fl_pixel_format format;
    int64_t channels; /* that the mean and the deviation are for, or free if they suit any */
} fl_conversion;

/* Reads "mean", "std", "dtype" and "layout", none of which is required. */
fl_status fl_conversion_parse(const fl_args *args, fl_conversion *out, fl_error *err);
/* Changes a uint8 image's type to the result's. */
fl_status fl_conversion_reshape(const fl_conversion *conversion, fl_value *type, fl_error *err);

/* One field name, if the argument is given. */
fl_status fl_args_one_name(const fl_args *args, const char *name, const char **out, fl_error *err);
/* From 1 to `most` numbers within [low, high], copied. *out stays as it is if there are none. */
fl_status fl_args_list(const fl_args *args, const char *name, size_t most, double low, double high,
                       const double **out, size_t *count, fl_error *err);

#endif
