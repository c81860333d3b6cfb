/* The boxes, keypoints and masks of an image, while a view of it is open. Each call moves them as
 * torchvision v2 does. Boxes and keypoints move at once, as plain coordinates. Masks are only ever
 * sampled at the nearest pixel, so their moves add up to one table for each axis, and their pixels
 * are written once, at the end. */
#ifndef FL_OPS_ANNOTATIONS_H
#define FL_OPS_ANNOTATIONS_H

#include "data/roles.h"
#include "data/sample.h"
#include "kernels/pad.h"
#include "ops/coordinates.h"

/* It starts with the first three members set. The fields are not looked at until they must move. */
typedef struct fl_annotations {
    const fl_roles *roles;
    fl_sample *sample;
    const char *image; /* the view's field */

    bool is_open;
    int32_t width, height; /* of the image, as it is now */
    float (*boxes)[4];     /* the sample's own, to change; NULL if it has no such field */
    int64_t box_count;
    fl_value points;                         /* the sample's own keypoints or points, or zeroed */
    fl_coordinate_form box_form, point_form; /* that they get at the end */
    /* Where each pixel of the masks comes from, or -1 for their fill. NULL if there are none. */
    int32_t *columns, *rows;
    int32_t mask_width, mask_height; /* of the image that those count in */
    int64_t *planes;                 /* the mask of each box, once some are dropped */
} fl_annotations;

/* Checks the fields against an image of this size. The other calls need it; a second does nothing.
 */
fl_status fl_annotations_open(fl_annotations *self, int32_t width, int32_t height, fl_error *err);

/* `rect` may lie anywhere. Boxes are cut to it. */
fl_status fl_annotations_crop(fl_annotations *self, fl_rect rect, fl_pad_mode mode, fl_error *err);
fl_status fl_annotations_resize(fl_annotations *self, int32_t width, int32_t height, fl_error *err);
fl_status fl_annotations_flip(fl_annotations *self, bool is_vertical, fl_error *err);
/* As fl_view_warp_annotations(). */
fl_status fl_annotations_warp(fl_annotations *self, const double inverse[6], int32_t width,
                              int32_t height, fl_error *err);
/* Leaves the boxes whose flag is set, in every field that has a row for each box. */
fl_status fl_annotations_keep(fl_annotations *self, const bool *keeps, fl_error *err);

/* Adds the objects of others, which lie on one image with these. Each of the `count` has the pixels
 * of its `places` in a mask of the whole image. The others are spent afterwards. */
fl_status fl_annotations_join(fl_annotations *self, fl_annotations *const *others,
                              const fl_rect *places, size_t count, fl_error *err);

/* Writes the masks, and gives coordinates their form. `keep`, if not NULL, lasts as long as the
 * batch in the making. */
fl_status fl_annotations_finish(fl_annotations *self, fl_arena *keep, fl_error *err);

/* These refuse a mask that does not suit an image of this size. */
fl_status fl_check_mask(const fl_value *mask, const fl_role_field *annotation, int64_t width,
                        int64_t height, fl_error *err);
fl_status fl_check_mask_size(const fl_value *mask, const char *name, int64_t width, int64_t height,
                             fl_error *err);

#endif
