#include "sources/coco/shapes.h"

#include "sources/varint.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* COCO traces an outline on a grid this much finer than the pixels. */
#define FINE 5
#define MOST_NUMBER_BYTES 5

static void write_number(fl_shape_writer *writer, uint64_t number) {
    if (writer->capacity - writer->size < MOST_NUMBER_BYTES &&
        !fl_reserve(&writer->bytes, &writer->capacity, writer->size + MOST_NUMBER_BYTES, 1)) {
        writer->is_out_of_memory = true;
        return;
    }
    writer->size += fl_put_varint(writer->bytes + writer->size, number);
}

void fl_shape_begin(fl_shape_writer *writer, fl_shape_kind kind) {
    writer->last[0] = writer->last[1] = 0;
    writer->coordinates = writer->pixels = 0;
    write_number(writer, kind);
}

bool fl_shape_add_coordinate(fl_shape_writer *writer, double pixels) {
    if (!(fabs(pixels) <= FL_MAX_COORDINATE))
        return false;
    int32_t fine = (int32_t)(FINE * pixels + 0.5), *last = &writer->last[writer->coordinates++ % 2];
    int64_t delta = (int64_t)fine - *last;
    *last = fine;
    write_number(writer, (uint64_t)(delta < 0 ? -2 * delta : 2 * delta + 1));
    return true;
}

bool fl_shape_end_polygon(fl_shape_writer *writer) {
    bool is_whole = writer->coordinates % 2 == 0;
    writer->last[0] = writer->last[1] = 0;
    writer->coordinates = 0;
    write_number(writer, 0);
    return is_whole;
}

bool fl_shape_add_run(fl_shape_writer *writer, int64_t length) {
    if (length < 0 || length > UINT32_MAX)
        return false;
    writer->pixels += (uint64_t)length;
    write_number(writer, (uint64_t)length);
    return true;
}

/* Each character is 48 plus five bits of a signed number, the lowest first, plus 32 if more follow.
 * From the fourth on, a number is the difference from the run two before. */
bool fl_shape_add_compressed(fl_shape_writer *writer, fl_slice text) {
    int64_t before[2] = {0, 0}, number = 0, unit = 1;
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++) {
        int digit = (unsigned char)text.data[i] - 48;
        if (digit < 0 || digit > 63 || unit > INT64_C(1) << 35)
            return false;
        number += (digit & 31) * unit;
        unit *= 32;
        if (digit & 32)
            continue;
        number += (digit & 16 ? -unit : 0) + (count > 2 ? before[count % 2] : 0);
        if (!fl_shape_add_run(writer, number))
            return false;
        before[count++ % 2] = number;
        number = 0;
        unit = 1;
    }
    return unit == 1;
}

/* ---- Drawing --------------------------------------------------------------------------------- */

static bool read_number(fl_bytes *left, int64_t *number) {
    return fl_take_varint(left, MOST_NUMBER_BYTES, (uint64_t *)number);
}

static bool draw_runs(fl_bytes left, int32_t width, int32_t height, uint8_t *mask) {
    int64_t place = 0, length;
    for (bool is_set = false; left.size; is_set = !is_set) {
        if (!read_number(&left, &length) || length > (int64_t)width * height - place)
            return false;
        for (int64_t at = place; is_set && at < place + length;) {
            int64_t x = at / height, y = at % height, end = FL_MIN(height, y + place + length - at);
            for (at += end - y; y < end; y++)
                mask[y * width + x] = 1;
        }
        place += length;
    }
    return true;
}

typedef struct point {
    int64_t x, y;
} point;

/* A pixel is inside if the outline crosses the middle of its column an odd number of times above
 * it. `marks` has a row more than the mask, and is all zeros between polygons. */
typedef struct canvas {
    int32_t width, height;
    uint8_t *marks;
    int64_t left, right, top, bottom; /* around the marks, inclusive */
} canvas;

static void mark(canvas *self, int64_t x, int64_t fine_y) {
    int64_t y = FL_MIN(FL_MAX(fine_y + FINE / 2, 0) / FINE, self->height);
    self->marks[y * self->width + x] ^= 1;
    self->left = FL_MIN(self->left, x);
    self->right = FL_MAX(self->right, x);
    self->top = FL_MIN(self->top, y);
    self->bottom = FL_MAX(self->bottom, y);
}

/* COCO takes unit steps along an edge's longer axis, and rounds the other coordinate so. */
static int64_t across(int64_t start, double slope, int64_t steps) {
    return (int64_t)((double)start + slope * (double)steps + 0.5);
}

/* Only the steps that cross the middle of a column matter, so those are worked out directly. */
static void mark_edge(canvas *self, point a, point b) {
    int64_t run = llabs(b.x - a.x), rise = llabs(b.y - a.y);
    bool is_steep = run < rise, is_backward = is_steep ? a.y > b.y : a.x > b.x;
    point from = is_backward ? b : a, to = is_backward ? a : b;
    if (run == 0)
        return;
    double slope =
        is_steep ? (double)(to.x - from.x) / (double)rise : (double)(to.y - from.y) / (double)run;
    int64_t x = FL_MAX(FL_MIN(a.x, b.x) + FINE / 2, 0) / FINE;
    for (; x < self->width && FINE * x + FINE / 2 < FL_MAX(a.x, b.x); x++) {
        int64_t middle = FINE * x + FINE / 2; /* the step from here to the right crosses it */
        if (!is_steep) {
            int64_t steps = middle - from.x;
            mark(self, x, FL_MIN(across(from.y, slope, steps), across(from.y, slope, steps + 1)));
            continue;
        }
        int64_t before = 0, after = rise;
        while (after - before > 1) {
            int64_t half = (before + after) / 2;
            bool has_crossed = (across(from.x, slope, half) > middle) == (slope > 0);
            *(has_crossed ? &after : &before) = half;
        }
        mark(self, x, from.y + before);
    }
}

static void spread_row(uint8_t *restrict marks, uint8_t *restrict below, uint8_t *restrict mask,
                       size_t count) {
    size_t x = 0;
    for (uint64_t inside, next, set; x + 8 <= count; x += 8) {
        memcpy(&inside, marks + x, 8);
        memcpy(&next, below + x, 8);
        memcpy(&set, mask + x, 8);
        memcpy(below + x, &(uint64_t){next ^ inside}, 8);
        memcpy(mask + x, &(uint64_t){set | inside}, 8);
    }
    for (; x < count; x++) {
        below[x] ^= marks[x];
        mask[x] |= marks[x];
    }
    memset(marks, 0, count);
}

static void fill_marked(canvas *self, uint8_t *mask) {
    if (self->left > self->right)
        return;
    size_t count = (size_t)(self->right - self->left + 1);
    for (int64_t y = self->top; y < self->bottom; y++) {
        uint8_t *marks = self->marks + y * self->width + self->left;
        spread_row(marks, marks + self->width, mask + y * self->width + self->left, count);
    }
    memset(self->marks + self->bottom * self->width + self->left, 0, count);
}

static bool add_delta(int64_t *fine, int64_t number) {
    *fine += number % 2 ? number / 2 : -number / 2;
    return number && llabs(*fine) <= INT32_MAX;
}

static bool draw_polygon(fl_bytes *left, canvas *self, uint8_t *mask) {
    self->left = self->top = INT64_MAX;
    self->right = self->bottom = 0;
    point first = {0, 0}, last = {0, 0};
    for (bool is_first = true;; is_first = false) {
        int64_t x, y;
        if (!read_number(left, &x))
            return false;
        if (x == 0)
            break;
        point next = last;
        if (!read_number(left, &y) || !add_delta(&next.x, x) || !add_delta(&next.y, y))
            return false;
        if (is_first)
            first = next;
        else
            mark_edge(self, last, next);
        last = next;
    }
    mark_edge(self, last, first);
    fill_marked(self, mask);
    return true;
}

bool fl_shape_draw(fl_bytes shape, int32_t width, int32_t height, uint8_t *scratch, uint8_t *mask) {
    if (!shape.size)
        return true;
    fl_bytes left = {shape.data + 1, shape.size - 1};
    if (shape.data[0] != FL_SHAPE_POLYGONS)
        return shape.data[0] == FL_SHAPE_RUNS && draw_runs(left, width, height, mask);
    canvas self = {.width = width, .height = height};
    self.marks = scratch;
    while (left.size)
        if (!draw_polygon(&left, &self, mask))
            return false;
    return true;
}
