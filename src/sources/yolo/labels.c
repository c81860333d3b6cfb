#include "sources/yolo/labels.h"

#include "data/pointer.h"
#include "sources/numbers.h"
#include "sources/slices.h"
#include "sources/unicode.h"

#include <math.h>

/* How far a tool's rounding may take a share past 0 or 1. */
#define SLACK 0.01
/* A keypoint may lie outside its image, but not by more than the image's side. */
#define MOST_POINT_SHARE 2
#define VISIBLE 2

static fl_slice trimmed(fl_slice text) {
    while (text.size && fl_is_space(text.data[0]))
        text = (fl_slice){text.data + 1, text.size - 1};
    while (text.size && (fl_is_space(text.data[text.size - 1]) || text.data[text.size - 1] == 0x1a))
        text.size--;
    return text;
}

static fl_status visit_text(fl_slice text, fl_status (*visit)(void *, fl_slice, fl_error *),
                            void *user, fl_error *err) {
    for (size_t number = 1; text.size; number++) {
        fl_take_prefix(&text, FL_UTF8_BOM); /* files that were joined have several */
        size_t size = 0;
        while (size < text.size && text.data[size] != '\n' && text.data[size] != '\r')
            size++;
        fl_slice line = trimmed((fl_slice){text.data, size});
        fl_status status = line.size ? visit(user, line, err) : FL_OK;
        if (status != FL_OK) {
            fl_error_prefix(err, "line %zu: ", number);
            return status;
        }
        text = (fl_slice){text.data + size, text.size - size};
        fl_take_prefix(&text, "\r");
        fl_take_prefix(&text, "\n");
    }
    return FL_OK;
}

fl_status fl_visit_lines(fl_bytes file,
                         fl_status (*visit)(void *user, fl_slice line, fl_error *err), void *user,
                         fl_error *err) {
    FL_TRY(fl_refuse_pointer(file, err));
    if (!fl_starts_as_wide_text(file) && !(file.size == 2 && file.data[0] >= 0xfe))
        return visit_text(fl_as_slice(file), visit, user, err);
    char *text;
    size_t size_bytes;
    fl_status status = fl_decode_text(file, "UTF-16", &text, &size_bytes, err);
    if (status == FL_OK)
        status = visit_text((fl_slice){text, size_bytes}, visit, user, err);
    fl_free(text);
    return status;
}

typedef struct label_reader {
    const fl_yolo_layout *layout;
    fl_coco_found *found;
    fl_yolo_tally *tally;
    double sides[2]; /* the image's width and height */
    double *numbers; /* of one line */
    size_t count, capacity;
} label_reader;

/* Spaces separate the numbers, so a comma in one can only come before its fraction. */
static fl_status read_numbers(label_reader *self, fl_slice line, fl_error *err) {
    for (self->count = 0; line.size; self->count++) {
        fl_slice word = {line.data, 0};
        while (word.size < line.size && !fl_is_space(line.data[word.size]))
            word.size++;
        fl_number number;
        if (!(fl_parse_number(word, '.', &number) || fl_parse_number(word, ',', &number)) ||
            !isfinite(number.real))
            return fl_fail(err, FL_ERR_CORRUPT,
                           "'%.*s' is no number; a line is a class's number and coordinates, with "
                           "spaces between them",
                           FL_SHOWN(word));
        if (!fl_reserve(&self->numbers, &self->capacity, self->count + 1, sizeof *self->numbers))
            return fl_fail_memory(err);
        self->numbers[self->count] = number.real;
        line = trimmed((fl_slice){line.data + word.size, line.size - word.size});
    }
    return FL_OK;
}

static fl_status check_class(const label_reader *self, fl_error *err) {
    double label = self->numbers[0];
    size_t count = self->layout->class_count;
    if (label < 0 || label > INT32_MAX || label != floor(label))
        return fl_fail(err, FL_ERR_CORRUPT, "the class %g is no whole number from 0 up", label);
    if (count && label >= (double)count)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "there is no class %g; the %zu names are those of 0 to %zu", label, count,
                       count - 1);
    return FL_OK;
}

static fl_status check_count(const label_reader *self, fl_error *err) {
    const fl_yolo_layout *layout = self->layout;
    size_t count = self->count, wanted = 5 + (size_t)(layout->point_count * layout->point_numbers);
    if (layout->point_count && count != wanted)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "it has %zu numbers, but with kpt_shape [%d, %d] a line has %zu", count,
                       layout->point_count, layout->point_numbers, wanted);
    if (!layout->point_count && (count < 5 || count % 2 == 0))
        return fl_fail(err, FL_ERR_CORRUPT,
                       "it has %zu numbers, but a class has 4 after it for a box, or pairs for a "
                       "polygon%s",
                       count,
                       count == 6  ? "; is the last a prediction's confidence?"
                       : count > 6 ? "; for keypoints, give kpt_shape"
                                   : "");
    if (layout->with_shapes && (layout->point_count || count == 5))
        return fl_fail(err, FL_ERR_CORRUPT, "it has a box and no polygon; leave masks out");
    return FL_OK;
}

static fl_status fail_share(double number, const char *hint, fl_error *err) {
    return fl_fail(err, FL_ERR_CORRUPT,
                   "%g is out of range; coordinates are shares of the image's sides, from 0 to 1%s",
                   number, hint);
}

/* Of the `count` coordinates of a box or a polygon. It is cut to the image. */
static fl_status read_box(const label_reader *self, size_t count, float box[4], fl_error *err) {
    const double *numbers = self->numbers + 1;
    for (size_t i = 0; i < count; i++)
        if (numbers[i] < (count == 4 && i >= 2 ? 0 : -SLACK) || numbers[i] > 1 + SLACK)
            return fail_share(numbers[i], count > 4 ? ". For keypoints, give kpt_shape" : "", err);
    for (size_t axis = 0; axis < 2; axis++) {
        double reach = count == 4 ? numbers[axis + 2] / 2 : 0;
        double low = numbers[axis] - reach, high = numbers[axis] + reach;
        for (size_t i = axis; count > 4 && i < count; i += 2) {
            low = fmin(low, numbers[i]);
            high = fmax(high, numbers[i]);
        }
        box[axis] = (float)(fmin(fmax(low, 0), 1) * self->sides[axis]);
        box[axis + 2] = (float)(fmin(fmax(high, 0), 1) * self->sides[axis]);
    }
    return FL_OK;
}

/* With no visibility, tools write a missing point as zeros, or as negative numbers. */
static fl_status read_points(const label_reader *self, fl_coco_annotation *object, fl_error *err) {
    fl_coco_found *found = self->found;
    size_t step = (size_t)self->layout->point_numbers;
    object->points = found->number_count;
    object->point_count = (uint32_t)self->layout->point_count;
    if (!fl_reserve(&found->numbers, &found->number_capacity,
                    found->number_count + 3 * (size_t)object->point_count, sizeof *found->numbers))
        return fl_fail_memory(err);
    for (const double *at = self->numbers + 5; at < self->numbers + self->count; at += step) {
        double visibility = step == 3 ? at[2] : at[0] != 0 || at[1] != 0 ? VISIBLE : 0;
        if (visibility < 0 || visibility > VISIBLE)
            return fl_fail(err, FL_ERR_CORRUPT, "a keypoint's visibility is from 0 to 2, not %g",
                           visibility);
        if (visibility != 0 && fmax(at[0], at[1]) > MOST_POINT_SHARE)
            return fail_share(fmax(at[0], at[1]), "", err);
        bool is_seen = visibility != 0 && fmin(at[0], at[1]) >= 0 && fmax(at[0], at[1]) <= 1;
        const double point[] = {at[0] * self->sides[0], at[1] * self->sides[1], visibility};
        for (int i = 0; i < 3; i++)
            found->numbers[found->number_count++] = is_seen ? (float)point[i] : 0;
    }
    return FL_OK;
}

static fl_status write_shape(const label_reader *self, fl_coco_annotation *object, fl_error *err) {
    fl_shape_writer *shapes = &self->found->shapes;
    object->shape = shapes->size;
    fl_shape_begin(shapes, FL_SHAPE_POLYGONS);
    for (size_t i = 1; i < self->count; i++)
        if (!fl_shape_add_coordinate(shapes, self->numbers[i] * self->sides[1 - i % 2]))
            return fl_fail(err, FL_ERR_LIMIT, "its image is too long for a mask");
    fl_shape_end_polygon(shapes);
    object->shape_end = shapes->size;
    return shapes->is_out_of_memory ? fl_fail_memory(err) : FL_OK;
}

/* Whether a point lies in a box that is given by its centre and sides, or just beside it. */
static bool is_in_box(const double *box, const double *point) {
    return fabs(point[0] - box[0]) <= 0.6 * box[2] && fabs(point[1] - box[1]) <= 0.6 * box[3];
}

/* Whether the numbers are a box in the image, and points in that box. So are those of many a small
 * polygon, but its second corner is in that box too, and it fills little of it. */
static bool looks_like_pose(const double *box, size_t count) {
    double low[] = {1, 1}, high[] = {0, 0};
    for (const double *point = box + 4; point < box + count; point += 2) {
        if (point[0] == 0 && point[1] == 0) /* it is missing */
            continue;
        if (!is_in_box(box, point))
            return false;
        for (size_t axis = 0; axis < 2; axis++) {
            low[axis] = fmin(low[axis], point[axis]);
            high[axis] = fmax(high[axis], point[axis]);
        }
    }
    bool fills_box = true;
    for (size_t axis = 0; axis < 2; axis++) {
        if (fabs(box[axis] - 0.5) + box[axis + 2] / 2 > 0.5 + SLACK)
            return false;
        fills_box &= high[axis] - low[axis] > box[axis + 2] / 2 && low[axis] < box[axis] &&
                     high[axis] > box[axis];
    }
    return fills_box || !is_in_box(box, box + 2);
}

static void tally_polygon(const label_reader *self) {
    fl_yolo_tally *tally = self->tally;
    bool is_alike = !tally->polygon_count || tally->number_count == self->count;
    tally->number_count = is_alike ? self->count : SIZE_MAX;
    tally->polygon_count++;
    tally->pose_count += looks_like_pose(self->numbers + 1, self->count - 1);
}

fl_status fl_yolo_refuse_poses(const fl_yolo_tally *tally, fl_error *err) {
    if (tally->number_count == SIZE_MAX || 2 * tally->pose_count <= tally->polygon_count)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "yolo: %zu of the %zu lines with %zu numbers look like a box with keypoints in "
                   "it; give kpt_shape=(%zu, 2). If they are polygons, pass masks=True",
                   tally->pose_count, tally->polygon_count, tally->number_count,
                   (tally->number_count - 5) / 2);
}

static fl_status read_line(void *user, fl_slice line, fl_error *err) {
    label_reader *self = user;
    fl_coco_found *found = self->found;
    if (line.data[0] == '#')
        return FL_OK;
    FL_TRY(read_numbers(self, line, err));
    FL_TRY(check_count(self, err));
    FL_TRY(check_class(self, err));
    fl_coco_annotation object = {.image_id = found->images[found->image_count - 1].id,
                                 .category_id = (int64_t)self->numbers[0]};
    FL_TRY(read_box(self, self->layout->point_count ? 4 : self->count - 1, object.box, err));
    if (self->layout->point_count)
        FL_TRY(read_points(self, &object, err));
    if (self->layout->with_shapes)
        FL_TRY(write_shape(self, &object, err));
    else if (!self->layout->point_count && self->count > 5)
        tally_polygon(self);
    if (!fl_reserve(&found->annotations, &found->annotation_capacity, found->annotation_count + 1,
                    sizeof object))
        return fl_fail_memory(err);
    found->annotations[found->annotation_count++] = object;
    return FL_OK;
}

fl_status fl_yolo_read_labels(fl_bytes file, const fl_yolo_layout *layout, fl_coco_found *found,
                              fl_yolo_tally *tally, fl_error *err) {
    const fl_coco_image *image = &found->images[found->image_count - 1];
    label_reader reader = {
        .layout = layout, .found = found, .tally = tally, .sides = {image->width, image->height}};
    fl_status status = fl_visit_lines(file, read_line, &reader, err);
    fl_free(reader.numbers);
    return status;
}
