/* Which fields depend on where an image's pixels lie, though nothing says so but their names or
 * their size. */
#ifndef FL_OPS_LIKENESS_H
#define FL_OPS_LIKENESS_H

#include "base/arena.h"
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

/* What seems to go with an image, in a field or inside it. */
typedef struct fl_suspect {
    fl_likeness likeness;
    char part[FL_MAX_NAME_BYTES + 1]; /* its key inside the field; empty for the field itself */
} fl_suspect;

/* The sides of an image that is cropped, flipped or warped. Any array that has them is suspect. */
typedef struct fl_suspect_size {
    int32_t width, height;
    bool needs_name; /* but only under a name such as "label" */
} fl_suspect_size;

/* `size` may be NULL. */
fl_status fl_find_suspect(const char *name, const fl_value *value, const fl_suspect_size *size,
                          fl_arena *scratch, fl_suspect *out, fl_error *err);
/* Refuses the field `name`, which would stay as it is while `image` moves. */
fl_status fl_fail_left_behind(const char *name, const fl_suspect *suspect, const char *image,
                              fl_error *err);

#endif
