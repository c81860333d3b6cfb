/* The loops of a warp, compiled once for each instruction set like those of color_loops.h. Places
 * and weights are found once for all planes. Only fetching the pixels is left unvectorised. */
#ifndef FL_KERNELS_WARP_LOOPS_H
#define FL_KERNELS_WARP_LOOPS_H

#include "kernels/halves.h"
#include "kernels/warp.h"

/* Rows are short, so blending the last pixels one by one would take as long as all the rest. Runs
 * are padded with zeros to a multiple of this many. */
#define VECTOR_PIXELS ((size_t)32)

static inline const uint8_t *source_plane(const fl_warp *warp, int32_t channel) {
    return warp->planes + (size_t)channel * (size_t)warp->width * (size_t)warp->height;
}

static inline uint8_t *output_plane(const fl_warp_run *run, int32_t channel) {
    return run->out +
           (size_t)channel * (size_t)run->warp->out_width * (size_t)run->warp->out_height;
}

/* They share the loads of their offsets, and one store a pixel. */
static inline void fetch_three_planes(const fl_warp_run *run, int32_t channel,
                                      const int32_t *offsets) {
    const uint8_t *first = source_plane(run->warp, channel),
                  *second = source_plane(run->warp, channel + 1);
    const uint8_t *third = source_plane(run->warp, channel + 2);
    uint32_t pixels[FL_WARP_RUN];
    uint8_t levels[FL_WARP_RUN];
    size_t count = run->count, padded = fl_round_up(count, VECTOR_PIXELS);
    memset(pixels + padded - VECTOR_PIXELS, 0, VECTOR_PIXELS * sizeof *pixels);
    for (size_t i = 0; i < count; i++) {
        size_t offset = (uint32_t)offsets[i];
        pixels[i] = first[offset] | (uint32_t)second[offset] << 8 | (uint32_t)third[offset] << 16;
    }
    for (int32_t c = 0; c < 3; c++) {
        for (size_t i = 0; i < padded; i++)
            levels[i] = (uint8_t)(pixels[i] >> 8 * c);
        memcpy(output_plane(run, channel + c), levels, count);
    }
}

static void warp_nearest(const fl_warp_run *run) {
    int32_t offsets[FL_WARP_RUN], width = run->warp->width;
    size_t count = run->count;
    for (size_t i = 0; i < count; i++)
        offsets[i] = (int32_t)(run->column_y[i] + run->row_y + run->shift_y) * width +
                     (int32_t)(run->column_x[i] + run->row_x + run->shift_x);
    /* Shifts and horizontal shears take a run of one row. */
    int32_t gaps = 0;
    for (int32_t i = 0; i < (int32_t)count; i++)
        gaps |= offsets[i] - offsets[0] - i;
    for (int32_t c = 0; c < run->warp->channels; c++) {
        const uint8_t *plane = source_plane(run->warp, c);
        uint8_t *restrict out = output_plane(run, c);
        if (!gaps) {
            memcpy(out, plane + offsets[0], count);
        } else if (c + 3 == run->warp->channels) {
            fetch_three_planes(run, c, offsets);
            return;
        } else {
            for (size_t i = 0; i < count; i++)
                out[i] = plane[offsets[i]];
        }
    }
}

/* The pixel whose centre is at or before `place`, and the share of the next one. That is 0 within
 * half a pixel of an edge, where the edge's pixel stands for both. */
static inline int32_t split_place(double place, int32_t size, float *share) {
    int32_t next = (int32_t)(place + 0.5);
    bool is_between = (uint32_t)(next - 1) < (uint32_t)(size - 1);
    uint32_t bits = fl_bits_of_float((float)(place + 0.5 - next));
    *share = fl_float_of_bits(fl_pick_bits(is_between, bits, 0));
    return FL_MAX(next - 1, 0);
}

/* Two neighbours, of which the left one is in the low byte. */
static inline uint32_t pair_at(const uint8_t *left) {
    return left[0] | (uint32_t)left[1] << 8;
}

static inline float between(uint32_t pair, float share) {
    int32_t left = (int32_t)(pair & 255), right = (int32_t)(pair >> 8 & 255);
    return (float)left + (float)(right - left) * share;
}

static void warp_bilinear(const fl_warp_run *run) {
    int32_t offsets[FL_WARP_RUN], width = run->warp->width, height = run->warp->height;
    float right[FL_WARP_RUN], down[FL_WARP_RUN];
    uint32_t corners[FL_WARP_RUN];
    uint8_t levels[FL_WARP_RUN];
    size_t count = run->count, padded = fl_round_up(count, VECTOR_PIXELS);
    memset(right + padded - VECTOR_PIXELS, 0, VECTOR_PIXELS * sizeof *right);
    memset(down + padded - VECTOR_PIXELS, 0, VECTOR_PIXELS * sizeof *down);
    memset(corners + padded - VECTOR_PIXELS, 0, VECTOR_PIXELS * sizeof *corners);
    for (size_t i = 0; i < count; i++)
        offsets[i] =
            split_place(run->column_y[i] + run->row_y + run->shift_y, height, &down[i]) * width +
            split_place(run->column_x[i] + run->row_x + run->shift_x, width, &right[i]);
    for (int32_t c = 0; c < run->warp->channels; c++) {
        const uint8_t *plane = source_plane(run->warp, c), *below = plane + width;
        for (size_t i = 0; i < count; i++)
            corners[i] = pair_at(plane + offsets[i]) | pair_at(below + offsets[i]) << 16;
        for (size_t i = 0; i < padded; i++) {
            float top = between(corners[i], right[i]), bottom = between(corners[i] >> 16, right[i]);
            levels[i] = (uint8_t)(int32_t)(top + (bottom - top) * down[i]);
        }
        memcpy(output_plane(run, c), levels, count);
    }
}

/* The cubic through b and c, whose slopes there are c - a and d - b. */
static inline float cubic(float a, float b, float c, float d, float t) {
    return b + t * (c - a + t * (2 * (a - b) + c - d + t * (b - a - c + d)));
}

static inline float cubic_of_bytes(uint32_t bytes, float t) {
    return cubic((float)(int32_t)(bytes & 255), (float)(int32_t)(bytes >> 8 & 255),
                 (float)(int32_t)(bytes >> 16 & 255), (float)(int32_t)(bytes >> 24), t);
}

/* The first of the four pixels around `place`, which may lie outside. */
static inline int32_t first_tap(double place, float *share) {
    int32_t next = (int32_t)(place + 0.5);
    *share = (float)(place + 0.5 - next);
    return next - 2;
}

/* Four rows of four levels, with the edge's pixels standing for those beyond it. */
static inline void fetch_block(const fl_warp *warp, const uint8_t *plane, int32_t x, int32_t y,
                               uint32_t *rows) {
    int32_t width = warp->width, height = warp->height;
    if (x >= 0 && y >= 0 && x + 4 <= width && y + 4 <= height) {
        const uint8_t *at = plane + (size_t)y * (size_t)width + x;
        for (size_t row = 0; row < 4; row++, at += width)
            rows[row * FL_WARP_RUN] = pair_at(at) | pair_at(at + 2) << 16;
        return;
    }
    for (int32_t row = 0; row < 4; row++, rows += FL_WARP_RUN) {
        const uint8_t *at = plane + (size_t)FL_MIN(FL_MAX(y + row, 0), height - 1) * (size_t)width;
        *rows = 0;
        for (int32_t tap = 0; tap < 4; tap++)
            *rows |= (uint32_t)at[FL_MIN(FL_MAX(x + tap, 0), width - 1)] << 8 * tap;
    }
}

static void warp_bicubic(const fl_warp_run *run) {
    const fl_warp warp = *run->warp;
    int32_t xs[FL_WARP_RUN], ys[FL_WARP_RUN];
    float right[FL_WARP_RUN] = {0}, down[FL_WARP_RUN] = {0};
    uint32_t rows[4 * FL_WARP_RUN] = {0};
    uint8_t levels[FL_WARP_RUN];
    size_t count = run->count, padded = fl_round_up(count, VECTOR_PIXELS), step = FL_WARP_RUN;
    for (size_t i = 0; i < count; i++) {
        xs[i] = first_tap(run->column_x[i] + run->row_x + run->shift_x, &right[i]);
        ys[i] = first_tap(run->column_y[i] + run->row_y + run->shift_y, &down[i]);
    }
    for (int32_t c = 0; c < warp.channels; c++) {
        for (size_t i = 0; i < count; i++)
            fetch_block(&warp, source_plane(&warp, c), xs[i], ys[i], rows + i);
        for (size_t i = 0; i < padded; i++) {
            float t = right[i];
            int32_t level =
                (int32_t)cubic(cubic_of_bytes(rows[i], t), cubic_of_bytes(rows[step + i], t),
                               cubic_of_bytes(rows[2 * step + i], t),
                               cubic_of_bytes(rows[3 * step + i], t), down[i]);
            level = FL_MAX(level, 0);
            levels[i] = (uint8_t)FL_MIN(level, 255);
        }
        memcpy(output_plane(run, c), levels, count);
    }
}

#define FL_WARP_LOOPS                                                                              \
    {                                                                                              \
        [FL_FILTER_NEAREST] = warp_nearest, [FL_FILTER_BILINEAR] = warp_bilinear,                  \
        [FL_FILTER_BICUBIC] = warp_bicubic                                                         \
    }

#endif
