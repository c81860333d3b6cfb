/* Which fields depend on where an image's pixels lie, though nothing says so but their names. */
#ifndef FL_OPS_LIKENESS_H
#define FL_OPS_LIKENESS_H

#include "data/roles.h"
#include "data/value.h"

typedef enum fl_likeness {
    FL_LIKE_NOTHING,
    FL_LIKE_TARGET, /* a name such as "label", which is a mask only if it has the image's size */
    FL_LIKE_MASK,
    FL_LIKE_BOXES,
    FL_LIKE_POINTS, /* keypoints, or one side of a box, which no role can move */
} fl_likeness;

/* By the words of a name, such as "gt_bboxes", "segMask" or "mask.png". */
fl_likeness fl_likeness_of_name(const char *name);
/* The same, if the value could be what the name says. */
fl_likeness fl_likeness_of_field(const char *name, const fl_value *value);
/* Refuses the field `name`, which would stay as it is while `image` moves. */
fl_status fl_fail_left_behind(const char *name, fl_likeness likeness, const char *image,
                              fl_error *err);

#endif
