#include "data/roles.h"

#include "data/schema.h"

#include <string.h>

static void set_name(char to[FL_MAX_NAME_BYTES + 1], const char *name) {
    memmove(to, name, strlen(name) + 1);
}

const fl_role_field *fl_roles_find(const fl_roles *roles, const char *name) {
    for (size_t i = 0; i < roles->count; i++)
        if (strcmp(roles->fields[i].name, name) == 0)
            return &roles->fields[i];
    return NULL;
}

const char *fl_roles_boxes(const fl_roles *roles) {
    for (size_t i = 0; i < roles->count; i++)
        if (roles->fields[i].role == FL_ROLE_BOXES)
            return roles->fields[i].name;
    return NULL;
}

static bool is_points(fl_role role) {
    return role == FL_ROLE_KEYPOINTS || role == FL_ROLE_POINTS;
}

const fl_role_field *fl_roles_points(const fl_roles *roles) {
    for (size_t i = 0; i < roles->count; i++)
        if (is_points(roles->fields[i].role))
            return &roles->fields[i];
    return NULL;
}

fl_status fl_flip_index_set(fl_flip_index *index, const double *numbers, size_t count,
                            fl_error *err) {
    if (count > FL_MAX_KEYPOINTS)
        return fl_fail(err, FL_ERR_ARGUMENT, "flip_idx takes %d numbers at most", FL_MAX_KEYPOINTS);
    for (size_t i = 0; i < count; i++) {
        if (!(numbers[i] >= 0 && numbers[i] < (double)count) ||
            numbers[i] != (double)(size_t)numbers[i] || numbers[(size_t)numbers[i]] != (double)i)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "flip_idx gives keypoint %zu the twin %g, whose twin is not %zu; count "
                           "the %zu keypoints from 0",
                           i, numbers[i], i, count);
        index->at[i] = (uint16_t)numbers[i];
    }
    index->count = count;
    return FL_OK;
}

fl_status fl_fail_no_flip_index(const fl_role_field *points, fl_error *err) {
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "a mirror turns left into right, and it is not known which of the keypoints in "
                   "'%s' are twins. Put ops.annotate(%s='%s', flip_idx=) first, with range(K) if "
                   "they have no sides, or drop them with keep()",
                   points->name, points->role == FL_ROLE_POINTS ? "points" : "keypoints",
                   points->name);
}

bool fl_role_has_coordinates(fl_role role) {
    return role == FL_ROLE_BOXES || is_points(role);
}

bool fl_role_is_mask(fl_role role) {
    return role == FL_ROLE_MASK || role == FL_ROLE_BOX_MASKS;
}

bool fl_role_is_per_box(fl_role role) {
    return role <= FL_ROLE_BOX_MASKS;
}

bool fl_roles_is_per_box(const fl_roles *roles, const char *name) {
    const fl_role_field *field = fl_roles_find(roles, name);
    return field && fl_role_is_per_box(field->role);
}

fl_status fl_roles_set(fl_roles *roles, const char *image, const char *name, fl_role role,
                       uint8_t fill, fl_error *err) {
    FL_TRY(fl_check_field_name(image, err));
    FL_TRY(fl_check_field_name(name, err));
    if (strcmp(name, image) == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "'%s' is the image itself", name);
    if (roles->count && strcmp(roles->image, image) != 0)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "'%s' has boxes or masks already, and only one image of a sample can",
                       roles->image);
    const char *boxes = fl_roles_boxes(roles);
    if (role == FL_ROLE_BOXES && boxes && strcmp(boxes, name) != 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "the boxes are in '%s' already", boxes);
    const fl_role_field *points = fl_roles_points(roles);
    if (is_points(role) && points && strcmp(points->name, name) != 0)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "the keypoints are in '%s' already; join the two in a Python function",
                       points->name);
    if (is_points(role) && !points)
        roles->flip_index.count = 0;
    const fl_role_field *known = fl_roles_find(roles, name);
    if (!known && roles->count == FL_MAX_ROLES)
        return fl_fail(err, FL_ERR_ARGUMENT, "at most %d fields can go with an image",
                       FL_MAX_ROLES);
    fl_role_field *field = &roles->fields[known ? (size_t)(known - roles->fields) : roles->count++];
    set_name(roles->image, image);
    set_name(field->name, name);
    field->role = role;
    field->fill = fill;
    field->stride = 0;
    field->form = (fl_coordinate_form){0};
    return FL_OK;
}

void fl_roles_set_stride(fl_roles *roles, const char *name, int32_t stride) {
    roles->fields[fl_roles_find(roles, name) - roles->fields].stride = stride;
}

void fl_roles_set_form(fl_roles *roles, const char *name, fl_coordinate_form form) {
    roles->fields[fl_roles_find(roles, name) - roles->fields].form = form;
}

bool fl_roles_is_independent(const fl_roles *roles, const char *name) {
    for (size_t i = 0; i < roles->independent_count; i++)
        if (strcmp(roles->independent[i], name) == 0)
            return true;
    return false;
}

fl_status fl_roles_set_independent(fl_roles *roles, const char *name, fl_error *err) {
    if (fl_roles_find(roles, name))
        return fl_fail(err, FL_ERR_ARGUMENT, "'%s' goes with '%s', so it is not independent", name,
                       roles->image);
    if (fl_roles_is_independent(roles, name))
        return FL_OK;
    if (roles->independent_count == FL_MAX_ROLES)
        return fl_fail(err, FL_ERR_ARGUMENT, "at most %d fields can be independent", FL_MAX_ROLES);
    set_name(roles->independent[roles->independent_count++], name);
    return FL_OK;
}

void fl_roles_rename(fl_roles *roles, const char *(*follow)(const void *user, const char *name),
                     const void *user) {
    const char *image = roles->image[0] ? follow(user, roles->image) : NULL;
    if (image)
        set_name(roles->image, image);
    size_t count = roles->count;
    roles->count = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = follow(user, roles->fields[i].name);
        if (!name)
            continue;
        set_name(roles->fields[i].name, name);
        roles->fields[roles->count++] = roles->fields[i];
    }
    count = roles->independent_count;
    roles->independent_count = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = follow(user, roles->independent[i]);
        if (name)
            set_name(roles->independent[roles->independent_count++], name);
    }
}

static const char *find_unmatched(const fl_roles *roles, const fl_roles *other) {
    for (const fl_role_field *field = roles->fields; field < roles->fields + roles->count;
         field++) {
        const fl_role_field *twin = fl_roles_find(other, field->name);
        if (!twin || twin->role != field->role || twin->fill != field->fill ||
            twin->stride != field->stride || twin->form.format != field->form.format ||
            twin->form.is_normalized != field->form.is_normalized ||
            strcmp(roles->image, other->image) != 0)
            return field->name;
    }
    return NULL;
}

fl_status fl_roles_check_same(const fl_roles *a, const fl_roles *b, fl_error *err) {
    const char *odd = find_unmatched(a, b);
    const fl_flip_index *own = &a->flip_index, *other = &b->flip_index;
    if (fl_roles_points(a) && (own->count != other->count ||
                               memcmp(own->at, other->at, own->count * sizeof *own->at) != 0))
        odd = fl_roles_points(a)->name;
    if (!odd && !(odd = find_unmatched(b, a)))
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "concat: '%s' goes with the image in one part, but not alike in another; mark "
                   "it in each with ops.annotate(), or drop it with keep()",
                   odd);
}
