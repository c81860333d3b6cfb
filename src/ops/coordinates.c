#include "ops/coordinates.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* A share of a side is never this large, even for a box that reaches far outside its image. */
#define MOST_SHARE 4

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

/* Whether several points lie inside the first pixel, and none beyond it. */
static bool points_look_normalized(const float *numbers, size_t count, size_t step) {
    size_t inside = 0;
    for (const float *point = numbers; point < numbers + count; point += step) {
        if (point[0] > 1.1F || point[1] > 1.1F)
            return false;
        inside += point[0] > 0 && point[1] > 0;
    }
    return inside > 1;
}

static fl_status check_form(const fl_value *copy, const fl_role_field *field, fl_error *err) {
    const float *numbers = copy->data;
    size_t count = copy->size_bytes / sizeof *numbers, step = (size_t)copy->shape[copy->ndim - 1];
    if (field->form.is_normalized) {
        for (size_t i = 0; i < count; i++)
            if ((step == 4 || i % step < 2) && numbers[i] > MOST_SHARE)
                return fl_fail(err, FL_ERR_ARGUMENT,
                               "'%s' holds %g, which is no share of the image's side; for pixels, "
                               "mark it with ops.annotate() and without normalized=True",
                               field->name, (double)numbers[i]);
        return FL_OK;
    }
    bool is_boxes = field->role == FL_ROLE_BOXES;
    if (is_boxes ? !look_normalized(numbers, count) : !points_look_normalized(numbers, count, step))
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "the %s in '%s' all have %s in 0..1, so they seem to be shares of the image's "
                   "sides, as YOLO's are; give %s in pixels, or say so with "
                   "ops.annotate(%snormalized=True)",
                   is_boxes ? "boxes" : "points", field->name,
                   is_boxes ? "places and sizes" : "places",
                   is_boxes ? "left, top, right and bottom" : "them", is_boxes ? "format=, " : "");
}

fl_status fl_copy_coordinates(const fl_value *value, const fl_role_field *field, fl_arena *arena,
                              fl_value *out, fl_error *err) {
    bool is_boxes = field->role == FL_ROLE_BOXES, is_array = value->kind == FL_KIND_ARRAY;
    int32_t ndim = field->role == FL_ROLE_KEYPOINTS ? 3 : 2;
    /* An empty list has lost its other dimensions. */
    const int64_t empty[] = {0, is_boxes ? 4 : ndim == 3 ? 0 : 3, 3};
    bool is_empty = is_array && value->ndim == 1 && value->shape[0] == 0;
    fl_value copy = fl_array_value(FL_FLOAT32, ndim, empty, NULL);
    if (is_array && value->ndim == ndim)
        copy = fl_array_value(FL_FLOAT32, ndim, value->shape, NULL);
    int64_t step = copy.shape[ndim - 1];
    bool is_fit = is_empty || (is_array && value->ndim == ndim &&
                               (is_boxes ? step == 4 : step == 2 || step == 3));
    size_t count = is_fit ? copy.size_bytes / sizeof(float) : 0;
    float *numbers = fl_arena_alloc(arena, count, sizeof *numbers);
    if (!numbers)
        return fl_fail_memory(err);
    for (size_t i = 0; is_fit && i < count; i++)
        is_fit = read_number(value, i, &numbers[i]);
    if (!is_fit)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s, but '%s' is %s",
                       is_boxes    ? "boxes are float32[N, 4]"
                       : ndim == 3 ? "keypoints are float32[N, K, 2 or 3]"
                                   : "points are float32[K, 2 or 3]",
                       field->name, fl_type_name(value).text);
    copy.data = numbers;
    *out = copy;
    return check_form(out, field, err);
}

fl_status fl_copy_boxes(const fl_value *value, const char *name, fl_arena *arena, fl_value *out,
                        fl_error *err) {
    fl_role_field field = {.role = FL_ROLE_BOXES};
    snprintf(field.name, sizeof field.name, "%s", name);
    return fl_copy_coordinates(value, &field, arena, out, err);
}

/* Along one axis. A box has its second number two places on. */
static void make_plain(float *at, bool is_box, fl_coordinate_form from, double side) {
    double first = at[0], second = is_box ? at[2] : 0;
    first -= from.format == FL_BOX_CXCYWH ? second / 2 : 0;
    second += from.format == FL_BOX_XYXY ? 0 : first;
    side = from.is_normalized ? side : 1;
    at[0] = (float)(first * side);
    if (is_box)
        at[2] = (float)(second * side);
}

static void give_form(float *at, bool is_box, fl_coordinate_form to, double side) {
    double first = at[0], second = is_box ? at[2] : 0;
    second -= to.format == FL_BOX_XYXY ? 0 : first;
    first += to.format == FL_BOX_CXCYWH ? second / 2 : 0;
    side = to.is_normalized ? side : 1;
    at[0] = (float)(first / side);
    if (is_box)
        at[2] = (float)(second / side);
}

static void change_all(const fl_value *copy, fl_coordinate_form form, int32_t width, int32_t height,
                       void (*change)(float *, bool, fl_coordinate_form, double)) {
    size_t count = copy->size_bytes / sizeof(float), step = (size_t)copy->shape[copy->ndim - 1];
    for (size_t i = 0; !fl_form_is_plain(form) && i < count; i += step) {
        change((float *)copy->data + i, step == 4, form, width);
        change((float *)copy->data + i + 1, step == 4, form, height);
    }
}

void fl_make_plain(const fl_value *copy, fl_coordinate_form from, int32_t width, int32_t height) {
    change_all(copy, from, width, height, make_plain);
}

void fl_give_form(const fl_value *copy, fl_coordinate_form to, int32_t width, int32_t height) {
    change_all(copy, to, width, height, give_form);
}
