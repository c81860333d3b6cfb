/* Which fields describe the objects in an image, so that they move with it. A source or an
 * operation gives a field its role; a name alone never does. Roles go by name from then on, so they
 * outlast a user's function, after which a sample may lack the field. */
#ifndef FL_DATA_ROLES_H
#define FL_DATA_ROLES_H

#include "base/error.h"

#define FL_MAX_NAME_BYTES 127
#define FL_MAX_ROLES 16

typedef enum fl_role {
    FL_ROLE_BOXES,     /* float32[N, 4]: left, top, right and bottom, in pixels */
    FL_ROLE_PER_BOX,   /* [N, ...] */
    FL_ROLE_BOX_MASKS, /* [N, H, W] */
    FL_ROLE_MASK,      /* [H, W] */
    FL_ROLE_MATCHED,   /* made from the boxes as they are, which must then stay so */
} fl_role;

typedef struct fl_role_field {
    char name[FL_MAX_NAME_BYTES + 1];
    fl_role role;
    uint8_t fill; /* of a mask, where the image is padded */
} fl_role_field;

/* A zeroed struct has none. */
typedef struct fl_roles {
    size_t count;
    char image[FL_MAX_NAME_BYTES + 1]; /* the field that they describe */
    bool is_image_edited;              /* an image operation has run, on any field */
    bool is_image_displaced;           /* a random one has moved pixels, of any field */
    fl_role_field fields[FL_MAX_ROLES];
    /* Fields that the caller has said need not move with any other. */
    size_t independent_count;
    char independent[FL_MAX_ROLES][FL_MAX_NAME_BYTES + 1];
} fl_roles;

/* Gives a field a role, in place of any that it had. */
fl_status fl_roles_set(fl_roles *roles, const char *image, const char *name, fl_role role,
                       uint8_t fill, fl_error *err);
/* Refuses a field that has a role. */
fl_status fl_roles_set_independent(fl_roles *roles, const char *name, fl_error *err);
bool fl_roles_is_independent(const fl_roles *roles, const char *name);
/* NULL if the field has no role. */
const fl_role_field *fl_roles_find(const fl_roles *roles, const char *name);
/* The one field of boxes, or NULL. */
const char *fl_roles_boxes(const fl_roles *roles);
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
