/* Guesses, from a name or a size, that a field with no role is a mask, boxes or points, and so
 * ought to move with its image. */
#ifndef FL_OPS_ROLE_GUESS_H
#define FL_OPS_ROLE_GUESS_H

#include "base/arena.h"
#include "data/roles.h"
#include "data/value.h"

typedef enum fl_role_guess {
    FL_GUESS_NOTHING,
    FL_GUESS_TARGET, /* a name such as "label", which is a mask only if it has the image's size */
    FL_GUESS_MASK,
    FL_GUESS_BOXES,
    FL_GUESS_POINTS, /* keypoints, or one side of a box */
} fl_role_guess;

/* By the words of a name, such as "gt_bboxes", "segMask" or "mask.png". */
fl_role_guess fl_guess_by_name(const char *name);
/* The same, if the value could be what the name says. */
fl_role_guess fl_guess_by_field(const char *name, const fl_value *value);

/* What seems to go with an image, in a field or inside it. */
typedef struct fl_suspect {
    fl_role_guess guess;
    char key[FL_MAX_NAME_BYTES + 1]; /* its name inside the field; empty for the field itself */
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
