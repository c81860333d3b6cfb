#include "ops/annotations.h"

#include "kernels/masks.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

fl_status fl_check_mask(const fl_value *mask, const fl_role_field *annotation, int64_t width,
                        int64_t height, fl_error *err) {
    int32_t ndim = annotation->role == FL_ROLE_MASK ? 2 : 3;
    if (mask->kind != FL_KIND_ARRAY || mask->ndim != ndim)
        return fl_fail(err, FL_ERR_ARGUMENT, "'%s' must be an array of [%sheight, width], not %s",
                       annotation->name, ndim == 3 ? "boxes, " : "", fl_type_name(mask).text);
    if (annotation->fill && (mask->dtype == FL_BOOL || mask->dtype >= FL_FLOAT16))
        return fl_fail(err, FL_ERR_ARGUMENT, "a fill of %d needs whole numbers, but '%s' is %s",
                       annotation->fill, annotation->name, fl_type_name(mask).text);
    return fl_check_mask_size(mask, annotation->name, width, height, err);
}

static const char TURNED_HINT[] =
    "; an EXIF orientation may turn only one of them, so check apply_exif_orientation";

fl_status fl_check_mask_size(const fl_value *mask, const char *name, int64_t width, int64_t height,
                             fl_error *err) {
    const int64_t *sides = mask->shape + mask->ndim - 2;
    if (sides[0] == height && sides[1] == width)
        return FL_OK;
    return fl_fail(err, FL_ERR_CORRUPT,
                   "'%s' is %" PRId64 " x %" PRId64 " pixels, but its image is %" PRId64
                   " x %" PRId64 "%s",
                   name, sides[1], sides[0], width, height,
                   sides[0] == width && sides[1] == height ? TURNED_HINT : "");
}

/* It covers all of its image, give or take a pixel of the coarser of the two on each axis. */
static fl_status check_depth_map(const fl_value *map, const char *name, int64_t width,
                                 int64_t height, fl_error *err) {
    if (map->kind != FL_KIND_ARRAY || map->ndim != 2)
        return fl_fail(err, FL_ERR_ARGUMENT, "'%s' must be an array of [height, width], not %s",
                       name, fl_type_name(map).text);
    int64_t own_height = map->shape[0], own_width = map->shape[1];
    if (map->size_bytes && own_width <= FL_MAX_PIXELS && own_height <= FL_MAX_PIXELS &&
        imaxabs(own_width * height - own_height * width) <=
            FL_MAX(width + height, own_width + own_height))
        return FL_OK;
    return fl_fail(err, FL_ERR_CORRUPT,
                   "'%s' is %" PRId64 " x %" PRId64 " pixels, which is not the shape of its image, "
                   "at %" PRId64 " x %" PRId64 "%s",
                   name, own_width, own_height, width, height,
                   (own_width > own_height) != (width > height) ? TURNED_HINT : "");
}

static int32_t *count_up(fl_arena *arena, int32_t count) {
    int32_t *places = fl_arena_alloc(arena, (size_t)count, sizeof *places);
    for (int32_t i = 0; places && i < count; i++)
        places[i] = i;
    return places;
}

/* The masks are as large as the image, and have not moved. */
static fl_status reset_masks(fl_annotations *self, fl_error *err) {
    self->columns = count_up(self->sample->arena, self->width);
    self->rows = count_up(self->sample->arena, self->height);
    self->mask_width = self->width;
    self->mask_height = self->height;
    self->planes = NULL;
    return self->columns && self->rows ? FL_OK : fl_fail_memory(err);
}

static void note_coordinates(fl_annotations *self, fl_role role, const fl_value *copy) {
    if (role != FL_ROLE_BOXES) {
        self->points = *copy;
        return;
    }
    self->boxes = (float(*)[4])copy->data;
    self->box_count = copy->shape[0];
}

static fl_status open_coordinates(fl_annotations *self, const fl_role_field *annotation,
                                  fl_field *field, fl_error *err) {
    fl_value copy;
    FL_TRY(fl_copy_coordinates(&field->value, annotation, self->sample->arena, &copy, err));
    fl_make_plain(&copy, annotation->form, self->width, self->height);
    *field = (fl_field){.name = field->name, .value = copy};
    *(annotation->role == FL_ROLE_BOXES ? &self->box_form : &self->point_form) = annotation->form;
    note_coordinates(self, annotation->role, &copy);
    return FL_OK;
}

fl_status fl_annotations_open(fl_annotations *self, int32_t width, int32_t height, fl_error *err) {
    if (self->is_open)
        return FL_OK;
    self->width = width;
    self->height = height;
    bool has_masks = false;
    for (size_t i = 0; i < self->roles->count; i++) {
        const fl_role_field *annotation = &self->roles->fields[i];
        fl_field *field = fl_sample_find(self->sample, annotation->name);
        if (!field || annotation->role == FL_ROLE_PER_BOX)
            continue;
        if (strcmp(self->image, self->roles->image) != 0)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "'%s' goes with '%s', which is gone, so it would not move with '%s'; "
                           "rename the image with rename()",
                           annotation->name, self->roles->image, self->image);
        if (annotation->role == FL_ROLE_MATCHED)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "'%s' would no longer match the image and its boxes; put this "
                           "operation before match_anchors()",
                           annotation->name);
        if (fl_role_is_mask(annotation->role)) {
            FL_TRY(annotation->stride
                       ? check_depth_map(&field->value, annotation->name, width, height, err)
                       : fl_check_mask(&field->value, annotation, width, height, err));
            has_masks = true;
            continue;
        }
        FL_TRY(open_coordinates(self, annotation, field, err));
    }
    if (has_masks)
        FL_TRY(reset_masks(self, err));
    self->is_open = true;
    return FL_OK;
}

/* A NaN stays one, for sanitizing to find. */
static void clamp_boxes(fl_annotations *self) {
    const float most[] = {(float)self->width, (float)self->height};
    for (int64_t i = 0; i < self->box_count; i++) {
        for (int side = 0; side < 4; side++) {
            float at = self->boxes[i][side];
            self->boxes[i][side] = at < 0 ? 0 : at > most[side % 2] ? most[side % 2] : at;
        }
    }
}

/* Takes each point to (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]). One with a visibility
 * becomes zeros if that is 0, or if it ends up outside the image. */
static void move_points(const fl_annotations *self, const double m[6]) {
    size_t count = self->points.size_bytes / sizeof(float);
    size_t step = count ? (size_t)self->points.shape[self->points.ndim - 1] : 0;
    const double slack = 0.01; /* for a point on the edge, and the rounding of a resize */
    for (size_t i = 0; i < count; i += step) {
        float *point = (float *)self->points.data + i;
        double x = m[0] * point[0] + m[1] * point[1] + m[2];
        double y = m[3] * point[0] + m[4] * point[1] + m[5];
        point[0] = (float)x;
        point[1] = (float)y;
        if (step == 3 && !(point[2] != 0 && x > -slack && x < self->width + slack && y > -slack &&
                           y < self->height + slack))
            point[0] = point[1] = point[2] = 0;
    }
}

/* Gives left and right each other's place. */
static fl_status swap_twins(const fl_annotations *self, fl_error *err) {
    const fl_value *points = &self->points;
    const fl_flip_index *twins = &self->roles->flip_index;
    if (!points->size_bytes || points->shape[points->ndim - 2] == 1)
        return FL_OK;
    size_t count = (size_t)points->shape[points->ndim - 2];
    size_t point_bytes = (size_t)points->shape[points->ndim - 1] * sizeof(float);
    if (!twins->count)
        return fl_fail_no_flip_index(fl_roles_points(self->roles), err);
    if (twins->count != count)
        return fl_fail(err, FL_ERR_ARGUMENT, "flip_idx is for %zu keypoints, but '%s' is %s",
                       twins->count, fl_roles_points(self->roles)->name, fl_type_name(points).text);
    for (size_t start = 0; start < points->size_bytes; start += count * point_bytes) {
        uint8_t *object = (uint8_t *)points->data + start, first[3 * sizeof(float)];
        for (size_t i = 0; i < count; i++) {
            if (twins->at[i] <= i)
                continue;
            memcpy(first, object + i * point_bytes, point_bytes);
            memcpy(object + i * point_bytes, object + twins->at[i] * point_bytes, point_bytes);
            memcpy(object + twins->at[i] * point_bytes, first, point_bytes);
        }
    }
    return FL_OK;
}

static bool crop_axis(int32_t **places, int32_t size, int32_t start, int32_t count,
                      fl_pad_mode mode, fl_arena *arena) {
    int32_t *cut = fl_arena_alloc(arena, (size_t)count, sizeof *cut);
    for (int32_t i = 0; cut && i < count; i++) {
        int32_t at = start + i;
        cut[i] = at >= 0 && at < size      ? (*places)[at]
                 : mode == FL_PAD_CONSTANT ? -1
                                           : (*places)[fl_pad_fold(at, size, mode)];
    }
    *places = cut;
    return cut != NULL;
}

fl_status fl_annotations_crop(fl_annotations *self, fl_rect rect, fl_pad_mode mode, fl_error *err) {
    bool repeats = mode == FL_PAD_REFLECT || mode == FL_PAD_SYMMETRIC;
    if ((self->boxes && mode != FL_PAD_CONSTANT) || (self->points.data && repeats))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "this padding_mode repeats objects that would have no %s; use 'constant'",
                       self->boxes ? "box" : "keypoints");
    fl_arena *arena = self->sample->arena;
    if (self->columns &&
        !(crop_axis(&self->columns, self->width, rect.x, rect.width, mode, arena) &&
          crop_axis(&self->rows, self->height, rect.y, rect.height, mode, arena)))
        return fl_fail_memory(err);
    self->width = rect.width;
    self->height = rect.height;
    move_points(self, (const double[]){1, 0, -rect.x, 0, 1, -rect.y});
    if (!self->boxes)
        return FL_OK;
    const float corner[] = {(float)rect.x, (float)rect.y};
    for (int64_t i = 0; i < self->box_count; i++)
        for (int side = 0; side < 4; side++)
            self->boxes[i][side] -= corner[side % 2];
    clamp_boxes(self);
    return FL_OK;
}

/* PyTorch's "nearest" takes the pixel at the corner, not the centre, and works in float32. */
static bool resize_axis(int32_t **places, int32_t size, int32_t count, fl_arena *arena) {
    int32_t *picked = fl_arena_alloc(arena, (size_t)count, sizeof *picked);
    float scale = (float)size / (float)count;
    for (int32_t i = 0; picked && i < count; i++)
        picked[i] = (*places)[FL_MIN((int32_t)((float)i * scale), size - 1)];
    *places = picked;
    return picked != NULL;
}

fl_status fl_annotations_resize(fl_annotations *self, int32_t width, int32_t height,
                                fl_error *err) {
    fl_arena *arena = self->sample->arena;
    if (self->columns && !(resize_axis(&self->columns, self->width, width, arena) &&
                           resize_axis(&self->rows, self->height, height, arena)))
        return fl_fail_memory(err);
    const float ratios[] = {(float)((double)width / self->width),
                            (float)((double)height / self->height)};
    for (int64_t i = 0; i < self->box_count; i++)
        for (int side = 0; side < 4; side++)
            self->boxes[i][side] *= ratios[side % 2];
    self->width = width;
    self->height = height;
    move_points(self, (const double[]){ratios[0], 0, 0, 0, ratios[1], 0});
    return FL_OK;
}

fl_status fl_annotations_flip(fl_annotations *self, bool is_vertical, fl_error *err) {
    int32_t size = is_vertical ? self->height : self->width;
    int32_t *places = is_vertical ? self->rows : self->columns;
    for (int32_t i = 0; places && i < size / 2; i++) {
        int32_t first = places[i];
        places[i] = places[size - 1 - i];
        places[size - 1 - i] = first;
    }
    for (int64_t i = 0; i < self->box_count; i++) {
        float *sides = self->boxes[i] + is_vertical, first = sides[0];
        sides[0] = (float)size - sides[2];
        sides[2] = (float)size - first;
    }
    move_points(self, is_vertical ? (const double[]){1, 0, 0, 0, -1, size}
                                  : (const double[]){-1, 0, size, 0, 1, 0});
    return swap_twins(self, err);
}

static fl_mask_source mask_source(const fl_role_field *annotation, const fl_value *mask) {
    return (fl_mask_source){.pixels = mask->data,
                            .item_bytes = fl_dtype_bytes(mask->dtype),
                            .width = (int32_t)mask->shape[mask->ndim - 1],
                            .height = (int32_t)mask->shape[mask->ndim - 2],
                            .count = mask->ndim == 3 ? mask->shape[0] : 1,
                            .fill = annotation->fill};
}

/* Makes a field `count` masks of the image's size, which the caller fills in. */
static void *replace_mask(const fl_annotations *self, fl_field *field, int64_t count,
                          fl_arena *keep) {
    const int64_t shape[] = {count, self->height, self->width};
    int32_t ndim = field->value.ndim;
    size_t plane_bytes =
        (size_t)self->height * (size_t)self->width * fl_dtype_bytes(field->value.dtype);
    void *pixels = fl_arena_alloc(keep ? keep : self->sample->arena, (size_t)count, plane_bytes);
    if (!pixels)
        return NULL;
    field->value = fl_array_value(field->value.dtype, ndim, shape + 3 - ndim, pixels);
    field->is_kept = keep != NULL;
    return pixels;
}

static bool counts_up(const int32_t *places, int32_t count, int32_t wanted) {
    for (int32_t i = 0; i < count; i++)
        if (places[i] != i)
            return false;
    return count == wanted;
}

/* Of `to` pixels, the one under the centre of pixel `at` of `from`, over the same length. */
static int32_t under_centre(int32_t at, int32_t from, int32_t to) {
    return (int32_t)((2 * (int64_t)at + 1) * to / (2 * (int64_t)from));
}

/* Makes one axis's table that of a depth map, which has `own_size` pixels for `mask_size`. */
static bool map_depth_axis(int32_t **places, int32_t *count, int32_t stride, int32_t mask_size,
                           int32_t own_size, fl_arena *arena) {
    int32_t kept = FL_MAX(*count / stride, 1);
    int32_t *picked = fl_arena_alloc(arena, (size_t)kept, sizeof *picked);
    for (int32_t i = 0; picked && i < kept; i++) {
        int32_t place = (*places)[under_centre(i, kept, *count)];
        picked[i] = place < 0 ? -1 : under_centre(place, mask_size, own_size);
    }
    *places = picked;
    *count = kept;
    return picked != NULL;
}

/* Until the last time, a depth map gets the image's own size, as the other masks do. */
static fl_status write_masks(const fl_annotations *all, bool is_last, fl_arena *keep,
                             fl_error *err) {
    for (size_t i = 0; all->columns && i < all->roles->count; i++) {
        const fl_role_field *annotation = &all->roles->fields[i];
        fl_field *field = fl_sample_find(all->sample, annotation->name);
        if (!field || !fl_role_is_mask(annotation->role))
            continue;
        fl_mask_source source = mask_source(annotation, &field->value);
        fl_annotations copy = *all, *self = &copy;
        fl_arena *arena = self->sample->arena;
        int32_t stride = is_last ? annotation->stride : 1;
        if (annotation->stride && !(map_depth_axis(&self->columns, &self->width, stride,
                                                   self->mask_width, source.width, arena) &&
                                    map_depth_axis(&self->rows, &self->height, stride,
                                                   self->mask_height, source.height, arena)))
            return fl_fail_memory(err);
        if (self->planes && annotation->role == FL_ROLE_BOX_MASKS &&
            self->box_count < source.count) {
            source.planes = self->planes;
            source.count = self->box_count;
        } else if (counts_up(self->columns, self->width, source.width) &&
                   counts_up(self->rows, self->height, source.height)) {
            continue;
        }
        field->name = annotation->name; /* a kept field's name must last too */
        void *out = replace_mask(self, field, source.count, keep);
        if (!out || !fl_pick_masks(&source, self->columns, self->width, self->rows, self->height,
                                   self->sample->arena, out))
            return fl_fail_memory(err);
    }
    return FL_OK;
}

fl_status fl_annotations_finish(fl_annotations *self, fl_arena *keep, fl_error *err) {
    const int64_t shape[] = {self->box_count, 4};
    fl_value boxes = fl_array_value(FL_FLOAT32, 2, shape, self->boxes);
    fl_give_form(&boxes, self->box_form, self->width, self->height);
    if (self->points.data)
        fl_give_form(&self->points, self->point_form, self->width, self->height);
    return write_masks(self, true, keep, err);
}

/* Each box becomes the smallest that holds its four corners. */
static void warp_boxes(fl_annotations *self, const double m[6], double determinant) {
    for (int64_t i = 0; i < self->box_count; i++) {
        float *box = self->boxes[i];
        double low[] = {INFINITY, INFINITY}, high[] = {-INFINITY, -INFINITY};
        for (int corner = 0; corner < 4; corner++) {
            double x = box[corner & 2] - m[2], y = box[corner & 1 ? 3 : 1] - m[5];
            const double to[] = {(m[4] * x - m[1] * y) / determinant,
                                 (m[0] * y - m[3] * x) / determinant};
            for (int axis = 0; axis < 2; axis++) {
                low[axis] = fmin(low[axis], to[axis]);
                high[axis] = fmax(high[axis], to[axis]);
            }
        }
        for (int axis = 0; axis < 2; axis++) {
            box[axis] = (float)low[axis];
            box[axis + 2] = (float)high[axis];
        }
    }
    clamp_boxes(self);
}

fl_status fl_annotations_warp(fl_annotations *self, const double inverse[6], int32_t width,
                              int32_t height, fl_error *err) {
    double determinant = inverse[0] * inverse[4] - inverse[1] * inverse[3];
    if (!isnormal(determinant))
        return fl_fail(err, FL_ERR_ARGUMENT, "this transform flattens the image, and so its boxes");
    FL_TRY(write_masks(self, false, NULL, err));
    self->width = width;
    self->height = height;
    warp_boxes(self, inverse, determinant);
    const double *m = inverse, d = determinant;
    move_points(self, (const double[]){m[4] / d, -m[1] / d, (m[1] * m[5] - m[4] * m[2]) / d,
                                       -m[3] / d, m[0] / d, (m[3] * m[2] - m[0] * m[5]) / d});
    if (determinant < 0)
        FL_TRY(swap_twins(self, err));
    for (size_t i = 0; i < self->roles->count; i++) {
        const fl_role_field *annotation = &self->roles->fields[i];
        fl_field *field = fl_sample_find(self->sample, annotation->name);
        if (!field || !fl_role_is_mask(annotation->role))
            continue;
        fl_mask_source source = mask_source(annotation, &field->value);
        void *out = replace_mask(self, field, source.count, NULL);
        if (!out || !fl_warp_masks(&source, inverse, width, height, self->sample->arena, out))
            return fl_fail_memory(err);
    }
    return self->columns ? reset_masks(self, err) : FL_OK;
}

/* Copies the rows whose flag is set, which may be done in place. */
static int64_t keep_rows(const void *rows, size_t row_bytes, const bool *keeps, int64_t count,
                         void *out) {
    size_t kept = 0;
    for (size_t i = 0; i < (size_t)count; i++)
        if (keeps[i])
            memmove((uint8_t *)out + kept++ * row_bytes, (const uint8_t *)rows + i * row_bytes,
                    row_bytes);
    return (int64_t)kept;
}

fl_status fl_annotations_keep(fl_annotations *self, const bool *keeps, fl_error *err) {
    fl_arena *arena = self->sample->arena;
    int64_t count = self->box_count;
    for (size_t i = 0; i < self->roles->count; i++) {
        const fl_role_field *annotation = &self->roles->fields[i];
        fl_field *field = fl_sample_find(self->sample, annotation->name);
        if (!field || !fl_role_is_per_box(annotation->role))
            continue;
        fl_value *value = &field->value;
        if (annotation->role == FL_ROLE_BOX_MASKS && self->planes)
            continue;
        if (value->kind != FL_KIND_ARRAY || value->ndim < 1 || value->shape[0] != count)
            return fl_fail(err, FL_ERR_CORRUPT, "there are %" PRId64 " boxes, but '%s' is %s",
                           count, annotation->name, fl_type_name(value).text);
        if (annotation->role == FL_ROLE_BOX_MASKS || count == 0)
            continue;
        void *out = annotation->role == FL_ROLE_BOXES ? (void *)self->boxes
                                                      : fl_arena_alloc(arena, value->size_bytes, 1);
        if (!out)
            return fl_fail_memory(err);
        value->shape[0] =
            keep_rows(value->data, value->size_bytes / (size_t)count, keeps, count, out);
        *value = fl_array_value(value->dtype, value->ndim, value->shape, out);
        field->is_kept = false;
        if (annotation->role == FL_ROLE_KEYPOINTS)
            self->points = *value;
    }
    if (!self->planes) {
        self->planes = fl_arena_alloc(arena, (size_t)count, sizeof *self->planes);
        if (!self->planes)
            return fl_fail_memory(err);
        for (int64_t i = 0; i < count; i++)
            self->planes[i] = i;
    }
    self->box_count = keep_rows(self->planes, sizeof *self->planes, keeps, count, self->planes);
    return FL_OK;
}

/* Adds the rows of `more`. An empty list of the caller's has an arbitrary type. */
static fl_status append_rows(fl_field *field, const fl_value *more, fl_arena *arena,
                             fl_error *err) {
    const fl_value *own = &field->value;
    bool are_rows =
        own->kind == FL_KIND_ARRAY && own->ndim && more->kind == FL_KIND_ARRAY && more->ndim;
    if (are_rows && !more->shape[0])
        return FL_OK;
    fl_value joined = *more;
    joined.shape[0] = own->shape[0];
    if (!are_rows || (own->shape[0] && !fl_value_same_type(own, &joined)))
        return fl_fail(err, FL_ERR_ARGUMENT, "'%s' is %s in one sample and %s in another",
                       field->name, fl_type_name(own).text, fl_type_name(more).text);
    uint8_t *rows = fl_arena_alloc(arena, own->size_bytes + more->size_bytes, 1);
    if (!rows)
        return fl_fail_memory(err);
    if (own->size_bytes)
        memcpy(rows, own->data, own->size_bytes);
    if (more->size_bytes)
        memcpy(rows + own->size_bytes, more->data, more->size_bytes);
    joined.shape[0] += more->shape[0];
    *field = (fl_field){.name = field->name,
                        .value = fl_array_value(joined.dtype, joined.ndim, joined.shape, rows)};
    return FL_OK;
}

static fl_status paste_mask(fl_field *field, const fl_value *other, fl_rect place, fl_arena *arena,
                            fl_error *err) {
    if (!fl_value_same_type(&field->value, other))
        return fl_fail(err, FL_ERR_ARGUMENT, "'%s' is %s in one sample and %s in another",
                       field->name, fl_type_name(&field->value).text, fl_type_name(other).text);
    if (!fl_value_copy(&field->value, arena)) /* it may be the source's own */
        return fl_fail_memory(err);
    field->is_kept = false;
    size_t item_bytes = fl_dtype_bytes(other->dtype);
    for (int64_t y = place.y; y < place.y + place.height; y++) {
        size_t at = (size_t)(y * other->shape[1] + place.x) * item_bytes;
        memcpy((uint8_t *)field->value.data + at, (const uint8_t *)other->data + at,
               (size_t)place.width * item_bytes);
    }
    return FL_OK;
}

static fl_status join_fields(fl_annotations *self, const fl_sample *other, fl_rect place,
                             fl_error *err) {
    for (size_t i = 0; i < self->roles->count; i++) {
        const fl_role_field *annotation = &self->roles->fields[i];
        fl_field *field = fl_sample_find(self->sample, annotation->name);
        const fl_value *more = fl_sample_get(other, annotation->name);
        if (!field != !more)
            return fl_sample_fail_missing(field ? other : self->sample, annotation->name, err);
        if (!field)
            continue;
        FL_TRY(fl_role_is_per_box(annotation->role)
                   ? append_rows(field, more, self->sample->arena, err)
                   : paste_mask(field, more, place, self->sample->arena, err));
        if (fl_role_has_coordinates(annotation->role))
            note_coordinates(self, annotation->role, &field->value);
    }
    return FL_OK;
}

fl_status fl_annotations_join(fl_annotations *self, fl_annotations *const *others,
                              const fl_rect *places, size_t count, fl_error *err) {
    FL_TRY(write_masks(self, false, NULL, err));
    for (size_t i = 0; i < count; i++) {
        FL_TRY(write_masks(others[i], false, NULL, err));
        FL_TRY(join_fields(self, others[i]->sample, places[i], err));
    }
    self->planes = NULL;
    return self->columns ? reset_masks(self, err) : FL_OK;
}
