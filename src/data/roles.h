/* Which fields describe the objects in an image, so that they move with it. A source or an
 * operation gives a field its role; a name alone never does. Roles go by name from then on, so they
 * outlast a user's function, after which a sample may lack the field. */
#ifndef FL_DATA_ROLES_H
#define FL_DATA_ROLES_H

#include "base/error.h"

#define FL_MAX_NAME_BYTES 127
#define FL_MAX_ROLES 16
#define FL_MAX_KEYPOINTS 512

typedef enum fl_role {
    FL_ROLE_BOXES,     /* float32[N, 4] */
    FL_ROLE_PER_BOX,   /* [N, ...] */
    FL_ROLE_KEYPOINTS, /* float32[N, K, 2 or 3]: x, y and perhaps a visibility, with 0 for none */
    FL_ROLE_BOX_MASKS, /* [N, H, W] */
    FL_ROLE_MASK,      /* [H, W] */
    FL_ROLE_POINTS,    /* float32[K, 2 or 3]: the keypoints of the image as a whole */
    FL_ROLE_MATCHED,   /* made from the boxes as they are, which must then stay so */
} fl_role;

typedef enum fl_box_format {
    FL_BOX_XYXY,   /* left, top, right and bottom */
    FL_BOX_XYWH,   /* left, top, width and height */
    FL_BOX_CXCYWH, /* the centre, the width and the height */
} fl_box_format;

/* How boxes or points are written. Zeroed, it is plain: corners, in pixels. */
typedef struct fl_coordinate_form {
    fl_box_format format; /* of boxes */
    bool is_normalized;   /* as shares of the image's sides */
} fl_coordinate_form;

static inline bool fl_form_is_plain(fl_coordinate_form form) {
    return form.format == FL_BOX_XYXY && !form.is_normalized;
}

/* In a mirror, keypoint i shows what keypoint at[i] did, as a left eye becomes a right one. */
typedef struct fl_flip_index {
    size_t count; /* 0 if it is not known */
    uint16_t at[FL_MAX_KEYPOINTS];
} fl_flip_index;

typedef struct fl_role_field {
    char name[FL_MAX_NAME_BYTES + 1];
    fl_role role;
    uint8_t fill; /* of a mask, where the image is padded */
    /* Not 0 for a depth map: a mask of any resolution, which comes out of a view with its image's
     * sides divided by this. */
    int32_t stride;
    fl_coordinate_form form;
} fl_role_field;

/* A zeroed struct has none. */
typedef struct fl_roles {
    size_t count;
    char image[FL_MAX_NAME_BYTES + 1]; /* the field that they describe */
    bool is_image_edited;              /* an image operation has run, on any field */
    bool is_image_displaced;           /* a random one has moved pixels, of any field */
    bool is_upright;                   /* they describe it as its EXIF orientation turns it */
    fl_role_field fields[FL_MAX_ROLES];
    fl_flip_index flip_index;
    /* Fields that the caller has said need not move with any other. */
    size_t independent_count;
    char independent[FL_MAX_ROLES][FL_MAX_NAME_BYTES + 1];
} fl_roles;

/* Gives a field a role, in place of any that it had. */
fl_status fl_roles_set(fl_roles *roles, const char *image, const char *name, fl_role role,
                       uint8_t fill, fl_error *err);
/* Of a field that has a role. */
void fl_roles_set_stride(fl_roles *roles, const char *name, int32_t stride);
void fl_roles_set_form(fl_roles *roles, const char *name, fl_coordinate_form form);
/* Refuses a field that has a role. */
fl_status fl_roles_set_independent(fl_roles *roles, const char *name, fl_error *err);
bool fl_roles_is_independent(const fl_roles *roles, const char *name);
/* NULL if the field has no role. */
const fl_role_field *fl_roles_find(const fl_roles *roles, const char *name);
/* The one field of boxes, or NULL. */
const char *fl_roles_boxes(const fl_roles *roles);
/* The one field of keypoints or points, or NULL. */
const fl_role_field *fl_roles_points(const fl_roles *roles);
/* Refuses numbers that do not pair the keypoints off. */
fl_status fl_flip_index_set(fl_flip_index *index, const double *numbers, size_t count,
                            fl_error *err);
/* Refuses to mirror keypoints whose left and right are not known. */
fl_status fl_fail_no_flip_index(const fl_role_field *points, fl_error *err);
/* Whether it is boxes, keypoints or points. */
bool fl_role_has_coordinates(fl_role role);
bool fl_role_is_mask(fl_role role);
bool fl_role_is_per_box(fl_role role);
/* Whether the field has a row for each box, so that a batch lists it. */
bool fl_roles_is_per_box(const fl_roles *roles, const char *name);
/* `follow` gives each field's new name, or NULL if it is dropped. */
void fl_roles_rename(fl_roles *roles, const char *(*follow)(const void *user, const char *name),
                     const void *user);
/* Refuses two parts of a dataset whose roles differ. */
fl_status fl_roles_check_same(const fl_roles *a, const fl_roles *b, fl_error *err);

#endif
