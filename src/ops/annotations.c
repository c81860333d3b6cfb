#include "ops/annotations.h"

#include "kernels/masks.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static bool read_number(const fl_value *value, size_t index, float *number) {
    const uint8_t *at = (const uint8_t *)value->data + index * fl_dtype_bytes(value->dtype);
    union {
        float f32;
        double f64;
        int32_t i32;
        int64_t i64;
    } item;
    memcpy(&item, at, fl_dtype_bytes(value->dtype));
    switch (value->dtype) {
    case FL_FLOAT32:
        *number = item.f32;
        return true;
    case FL_FLOAT64:
        *number = (float)item.f64;
        return true;
    case FL_INT32:
        *number = (float)item.i32;
        return true;
    case FL_INT64:
        *number = (float)item.i64;
        return true;
    default:
        return false;
    }
}

/* Whether the boxes seem to be in 0..1: all start in the first pixel and are no larger than one,
 * give or take the rounding of a label tool. What a crop leaves of a box there starts at the very
 * corner, and does not count. */
static bool look_normalized(const float *numbers, size_t count) {
    bool is_off_corner = false;
    for (size_t i = 0; i < count; i++) {
        float start = i % 4 < 2 ? 0 : fmaxf(numbers[i - 2], 0);
        if (!(numbers[i] >= -1.1F && numbers[i] - start <= 1.1F))
            return false;
        is_off_corner |= i % 4 < 2 && numbers[i] > 0 && numbers[i] < 1;
    }
    return is_off_corner;
}

fl_status fl_copy_boxes(const fl_value *value, const char *name, fl_arena *arena, fl_value *out,
                        fl_error *err) {
    /* An empty list of boxes has lost its second dimension. */
    bool is_fit = value->kind == FL_KIND_ARRAY && (value->ndim == 2   ? value->shape[1] == 4
                                                   : value->ndim == 1 ? value->shape[0] == 0
                                                                      : false);
    size_t count = is_fit ? (size_t)value->shape[0] * 4 : 0;
    float *numbers = fl_arena_alloc(arena, count, sizeof *numbers);
    if (!numbers)
        return fl_fail_memory(err);
    for (size_t i = 0; is_fit && i < count; i++)
        is_fit = read_number(value, i, &numbers[i]);
    if (!is_fit)
        return fl_fail(err, FL_ERR_ARGUMENT, "boxes are float32[N, 4], but '%s' is %s", name,
                       fl_type_name(value).text);
    if (look_normalized(numbers, count))
        return fl_fail(
            err, FL_ERR_ARGUMENT,
            "the boxes in '%s' all have places and sizes in 0..1, so they seem to be shares of the "
            "image's sides, as YOLO's are; give left, top, right and bottom in pixels",
            name);
    *out = fl_array_value(FL_FLOAT32, 2, (const int64_t[]){value->shape[0], 4}, numbers);
    return FL_OK;
}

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

fl_status fl_check_mask_size(const fl_value *mask, const char *name, int64_t width, int64_t height,
                             fl_error *err) {
    const int64_t *sides = mask->shape + mask->ndim - 2;
    if (sides[0] == height && sides[1] == width)
        return FL_OK;
    return fl_fail(err, FL_ERR_CORRUPT,
                   "'%s' is %" PRId64 " x %" PRId64 " pixels, but its image is %" PRId64
                   " x %" PRId64,
                   name, sides[1], sides[0], width, height);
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
    self->planes = NULL;
    return self->columns && self->rows ? FL_OK : fl_fail_memory(err);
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
                           "'%s' would no longer match the image and its boxes; put this step "
                           "before match_anchors()",
                           annotation->name);
        if (fl_role_is_mask(annotation->role)) {
            FL_TRY(fl_check_mask(&field->value, annotation, width, height, err));
            has_masks = true;
            continue;
        }
        fl_value boxes;
        FL_TRY(fl_copy_boxes(&field->value, annotation->name, self->sample->arena, &boxes, err));
        *field = (fl_field){.name = field->name, .value = boxes};
        self->boxes = (float(*)[4])boxes.data;
        self->box_count = boxes.shape[0];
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
    if (self->boxes && mode != FL_PAD_CONSTANT)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "this padding_mode repeats objects that would have no box; use 'constant'");
    fl_arena *arena = self->sample->arena;
    if (self->columns &&
        !(crop_axis(&self->columns, self->width, rect.x, rect.width, mode, arena) &&
          crop_axis(&self->rows, self->height, rect.y, rect.height, mode, arena)))
        return fl_fail_memory(err);
    self->width = rect.width;
    self->height = rect.height;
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
    return FL_OK;
}

void fl_annotations_flip(fl_annotations *self, bool is_vertical) {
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

fl_status fl_annotations_finish(fl_annotations *self, fl_arena *keep, fl_error *err) {
    for (size_t i = 0; i < self->roles->count; i++) {
        const fl_role_field *annotation = &self->roles->fields[i];
        fl_field *field = fl_sample_find(self->sample, annotation->name);
        if (!self->columns || !field || !fl_role_is_mask(annotation->role))
            continue;
        fl_mask_source source = mask_source(annotation, &field->value);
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
    FL_TRY(fl_annotations_finish(self, NULL, err));
    self->width = width;
    self->height = height;
    warp_boxes(self, inverse, determinant);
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
