/* Boxes and keypoints as numbers: reading them, and changing the form that they are written in. */
#ifndef FL_OPS_COORDINATES_H
#define FL_OPS_COORDINATES_H

#include "data/roles.h"
#include "data/value.h"

/* As the `choices` of a parameter that is an fl_box_format. */
#define FL_BOX_FORMATS FL_CHOICES("xyxy", "xywh", "cxcywh")

/* A copy of a field of boxes, keypoints or points as float32, from any usual type of number. It
 * refuses another shape, and numbers that do not seem to have the field's form. */
fl_status fl_copy_coordinates(const fl_value *value, const fl_role_field *field, fl_arena *arena,
                              fl_value *out, fl_error *err);
/* The same for boxes as left, top, right and bottom, in pixels. */
fl_status fl_copy_boxes(const fl_value *value, const char *name, fl_arena *arena, fl_value *out,
                        fl_error *err);

/* These change such a copy in place, for an image of this size. Plain coordinates are in pixels,
 * and plain boxes are left, top, right and bottom. */
void fl_make_plain(const fl_value *copy, fl_coordinate_form from, int32_t width, int32_t height);
void fl_give_form(const fl_value *copy, fl_coordinate_form to, int32_t width, int32_t height);

#endif
