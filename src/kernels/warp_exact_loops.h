/* The loops of a warp that takes Pillow's steps, in doubles. Their source has a border of
 * FL_WARP_BORDER pixels that repeat the edge.
 *
 * Shears and shifts move pixels along one axis. Along the other, each place is then a pixel's
 * centre, where interpolating gives that pixel exactly, and is left out. */
#ifndef FL_KERNELS_WARP_EXACT_LOOPS_H
#define FL_KERNELS_WARP_EXACT_LOOPS_H

#include "kernels/warp_loops.h"

/* A multiple of this many pixels is interpolated, of which the last may be padding. */
#define EXACT_PIXELS ((size_t)32)

typedef struct places {
    int32_t offsets[FL_WARP_RUN]; /* of the pixel whose centre is at or before the place */
    double right[FL_WARP_RUN], down[FL_WARP_RUN]; /* how far the place is past that centre */
    bool is_right, is_down;                       /* whether any is */
    size_t padded;
} places;

static inline bool find_pixels(const double *columns, double row, double shift, size_t count,
                               int32_t *restrict pixels, double *restrict shares) {
    uint64_t bits = 0;
    for (size_t i = 0; i < count; i++) {
        double place = columns[i] + row + shift - 0.5;
        /* The place is -0.5 at least. Its sign bit floors it without a branch. */
        pixels[i] = (int32_t)place - (int32_t)(fl_bits_of_float((float)place) >> 31);
        shares[i] = place - pixels[i];
        uint64_t share_bits;
        memcpy(&share_bits, &shares[i], sizeof share_bits);
        bits |= share_bits;
    }
    return bits != 0;
}

static inline void find_places(const fl_warp_run *run, int32_t stride, places *restrict out) {
    int32_t ys[FL_WARP_RUN];
    size_t count = run->count;
    out->padded = fl_round_up(count, EXACT_PIXELS);
    out->is_right =
        find_pixels(run->column_x, run->row_x, run->shift_x, count, out->offsets, out->right);
    out->is_down = find_pixels(run->column_y, run->row_y, run->shift_y, count, ys, out->down);
    for (size_t i = 0; i < count; i++)
        out->offsets[i] += ys[i] * stride;
    for (size_t i = count; i < out->padded; i++) {
        out->offsets[i] = 0;
        out->right[i] = out->down[i] = 0;
    }
}

/* The image's first pixel, inside the border. */
static inline const uint8_t *inner_plane(const fl_warp *warp, int32_t channel, size_t stride) {
    size_t rows = (size_t)warp->height + 2 * FL_WARP_BORDER;
    return warp->planes + ((size_t)channel * rows + FL_WARP_BORDER) * stride + FL_WARP_BORDER;
}

static inline double exactly_between(uint32_t pair, double share) {
    int32_t first = (int32_t)(pair & 255), second = (int32_t)(pair >> 8 & 255);
    return first + (second - first) * share;
}

static inline double exact_cubic(double a, double b, double c, double d, double t) {
    return b + t * (c - a + t * (2 * (a - b) + c - d + t * (b - a - c + d)));
}

/* The same, with the coefficients in integers. */
static inline double exact_cubic_of_bytes(uint32_t bytes, double t) {
    int32_t a = (int32_t)(bytes & 255), b = (int32_t)(bytes >> 8 & 255);
    int32_t c = (int32_t)(bytes >> 16 & 255), d = (int32_t)(bytes >> 24);
    return b + t * ((c - a) + t * ((2 * (a - b) + c - d) + t * (b - a - c + d)));
}

static inline uint8_t clamp_cubic(double value) {
    int32_t level = FL_MAX((int32_t)value, 0);
    return (uint8_t)FL_MIN(level, 255);
}

/* ---- Shifts and horizontal shears ----
 *
 * Neighbours come from neighbours, and their shares differ only by rounding. So a run is estimated
 * in integers, with one share. Only a level that the estimate's error could change takes Pillow's
 * steps. That error grows with the coefficients, so a flat area has none. */

#define SHARE_BITS 14
/* A place that is nearer to a pixel's centre may have been rounded to either side of it. */
#define LEAST_SHARE 1e-6

static inline int16_t size_of_term(int16_t term) {
    return (int16_t)(term < 0 ? -term : term);
}

/* The taps of a pixel are `step` apart. Each level that is in doubt gets a mark of 1. */
static inline void estimate_levels(bool is_cubic, const uint8_t *own, size_t step, double share,
                                   size_t count, uint8_t *restrict levels,
                                   uint8_t *restrict marks) {
    const uint8_t *a = own - step, *b = own, *c = own + step, *d = own + 2 * step;
    const double one = 1 << SHARE_BITS;
    int16_t first = (int16_t)(share * one + 0.5), second = (int16_t)(share * share * one + 0.5);
    int16_t third = (int16_t)(share * share * share * one + 0.5);
    for (size_t i = 0; i < count; i++) {
        int16_t slope = (int16_t)(c[i] - (is_cubic ? a[i] : b[i])), fall = (int16_t)(a[i] - b[i]);
        int16_t cube = (int16_t)(is_cubic ? d[i] - c[i] - fall : 0);
        int16_t square = (int16_t)(is_cubic ? fall - cube : 0);
        /* Each weight is off by half a unit at most. */
        uint16_t error =
            (uint16_t)(size_of_term(slope) + size_of_term(square) + size_of_term(cube));
        error = (uint16_t)(error - error / 4);
        int16_t level =
            (int16_t)(b[i] +
                      (int16_t)((slope * first + square * second + cube * third) >> SHARE_BITS));
        uint16_t rest = (uint16_t)(slope * first + square * second + cube * third + error) &
                        ((1 << SHARE_BITS) - 1);
        level = FL_MAX(level, 0);
        levels[i] = (uint8_t)FL_MIN(level, 255);
        marks[i] = rest < (uint16_t)(2 * error);
    }
}

static inline uint8_t level_exactly(bool is_cubic, const uint8_t *own, size_t step, double share) {
    if (!is_cubic)
        return (uint8_t)(int32_t)(own[0] + (own[step] - own[0]) * share);
    return clamp_cubic(exact_cubic(*(own - step), own[0], own[step], own[2 * step], share));
}

static inline double share_at(const double *columns, double row, double shift, size_t index,
                              int32_t *pixel) {
    double share;
    find_pixels(columns + index, row, shift, 1, pixel, &share);
    return share;
}

/* False if the run is of another kind, or if so many levels are in doubt that it is no faster. */
static inline __attribute__((always_inline)) bool
warp_straight(bool is_cubic, const fl_warp_run *run, size_t stride) {
    const double *m = run->warp->inverse;
    int32_t x, y;
    double right = share_at(run->column_x, run->row_x, run->shift_x, 0, &x);
    double down = share_at(run->column_y, run->row_y, run->shift_y, 0, &y);
    bool is_down = down != 0;
    double share = is_down ? down : right;
    if (m[0] != 1 || m[3] != 0 || (is_down && (run->row_x != 0 || run->shift_x != 0)) ||
        share < LEAST_SHARE || share > 1 - LEAST_SHARE)
        return false;
    uint8_t levels[FL_WARP_RUN], marks[FL_WARP_RUN];
    size_t count = run->count, step = is_down ? stride : 1;
    for (int32_t c = 0; c < run->warp->channels; c++) {
        const uint8_t *own = inner_plane(run->warp, c, stride) + y * (ptrdiff_t)stride + x;
        estimate_levels(is_cubic, own, step, share, fl_round_up(count, FL_WARP_SLACK), levels,
                        marks);
        const uint8_t *mark = marks;
        for (size_t doubts = 0; (mark = memchr(mark, 1, count - (size_t)(mark - marks))); mark++) {
            size_t i = (size_t)(mark - marks);
            if (++doubts > FL_WARP_RUN / 16)
                return false;
            double exact =
                is_down ? down
                        : share_at(run->column_x, run->row_x, run->shift_x, i, &(int32_t){0});
            levels[i] = level_exactly(is_cubic, own + i, step, exact);
        }
        memcpy(output_plane(run, c), levels, count);
    }
    return true;
}

/* ---- Any warp ---- */

static void warp_bilinear_exactly(const fl_warp_run *run) {
    size_t stride = (size_t)run->warp->width + 2 * FL_WARP_BORDER;
    if (warp_straight(false, run, stride))
        return;
    places at;
    uint32_t taps[FL_WARP_RUN];
    uint8_t levels[FL_WARP_RUN];
    find_places(run, (int32_t)stride, &at);
    for (int32_t c = 0; c < run->warp->channels; c++) {
        const uint8_t *plane = inner_plane(run->warp, c, stride), *below = plane + stride;
        if (at.is_right && at.is_down) {
            for (size_t i = 0; i < at.padded; i++)
                taps[i] = pair_at(plane + at.offsets[i]) | pair_at(below + at.offsets[i]) << 16;
            for (size_t i = 0; i < at.padded; i++) {
                double top = exactly_between(taps[i], at.right[i]);
                double bottom = exactly_between(taps[i] >> 16, at.right[i]);
                levels[i] = (uint8_t)(int32_t)(top + (bottom - top) * at.down[i]);
            }
        } else {
            const double *shares = at.is_down ? at.down : at.right;
            if (at.is_down)
                for (size_t i = 0; i < at.padded; i++)
                    taps[i] = plane[at.offsets[i]] | (uint32_t)below[at.offsets[i]] << 8;
            else
                for (size_t i = 0; i < at.padded; i++)
                    taps[i] = pair_at(plane + at.offsets[i]);
            for (size_t i = 0; i < at.padded; i++)
                levels[i] = (uint8_t)(int32_t)exactly_between(taps[i], shares[i]);
        }
        memcpy(output_plane(run, c), levels, run->count);
    }
}

static inline void fetch_across(const uint8_t *plane, const places *at, uint32_t *restrict taps) {
    for (size_t i = 0; i < at->padded; i++) {
        const uint8_t *left = plane + at->offsets[i] - 1;
        taps[i] = pair_at(left) | pair_at(left + 2) << 16;
    }
}

static inline void fetch_down(const uint8_t *plane, size_t stride, const places *at,
                              uint32_t *restrict taps) {
    for (size_t i = 0; i < at->padded; i++) {
        const uint8_t *top = plane + at->offsets[i] - stride;
        taps[i] = top[0] | (uint32_t)top[stride] << 8 | (uint32_t)top[2 * stride] << 16 |
                  (uint32_t)top[3 * stride] << 24;
    }
}

static void warp_bicubic_exactly(const fl_warp_run *run) {
    size_t stride = (size_t)run->warp->width + 2 * FL_WARP_BORDER;
    if (warp_straight(true, run, stride))
        return;
    places at;
    uint32_t taps[FL_WARP_RUN];
    double rows[4][FL_WARP_RUN];
    uint8_t levels[FL_WARP_RUN];
    find_places(run, (int32_t)stride, &at);
    for (int32_t c = 0; c < run->warp->channels; c++) {
        const uint8_t *plane = inner_plane(run->warp, c, stride);
        if (at.is_right && at.is_down) {
            for (size_t row = 0; row < 4; row++) {
                fetch_across(plane - stride + row * stride, &at, taps);
                for (size_t i = 0; i < at.padded; i++)
                    rows[row][i] = exact_cubic_of_bytes(taps[i], at.right[i]);
            }
            for (size_t i = 0; i < at.padded; i++)
                levels[i] = clamp_cubic(
                    exact_cubic(rows[0][i], rows[1][i], rows[2][i], rows[3][i], at.down[i]));
        } else {
            const double *shares = at.is_down ? at.down : at.right;
            if (at.is_down)
                fetch_down(plane, stride, &at, taps);
            else
                fetch_across(plane, &at, taps);
            for (size_t i = 0; i < at.padded; i++)
                levels[i] = clamp_cubic(exact_cubic_of_bytes(taps[i], shares[i]));
        }
        memcpy(output_plane(run, c), levels, run->count);
    }
}

#define FL_EXACT_WARP_LOOPS                                                                        \
    {                                                                                              \
        [FL_FILTER_NEAREST] = warp_nearest, [FL_FILTER_BILINEAR] = warp_bilinear_exactly,          \
        [FL_FILTER_BICUBIC] = warp_bicubic_exactly                                                 \
    }

#endif
