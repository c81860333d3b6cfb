/* The loops of a warp, compiled once for each instruction set like those of color_loops.h. Places
 * and weights are found once for all planes. Only fetching the pixels is left unvectorised. */
#ifndef FL_KERNELS_WARP_LOOPS_H
#define FL_KERNELS_WARP_LOOPS_H

#include "kernels/halves.h"
#include "kernels/warp.h"

static inline const uint8_t *source_plane(const fl_warp *warp, int32_t channel) {
    return warp->planes + (size_t)channel * (size_t)warp->width * (size_t)warp->height;
}

static inline uint8_t *output_plane(const fl_warp_run *run, int32_t channel) {
    return run->out +
           (size_t)channel * (size_t)run->warp->out_width * (size_t)run->warp->out_height;
}

static void warp_nearest(const fl_warp_run *run) {
    int32_t offsets[FL_WARP_RUN], width = run->warp->width;
    size_t count = run->count;
    for (size_t i = 0; i < count; i++)
        offsets[i] = (int32_t)(run->column_y[i] + run->row_y + run->shift_y) * width +
                     (int32_t)(run->column_x[i] + run->row_x + run->shift_x);
    for (int32_t c = 0; c < run->warp->channels; c++) {
        const uint8_t *plane = source_plane(run->warp, c);
        uint8_t *restrict out = output_plane(run, c);
        for (size_t i = 0; i < count; i++)
            out[i] = plane[offsets[i]];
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

static void warp_bilinear(const fl_warp_run *run) {
    int32_t offsets[FL_WARP_RUN], width = run->warp->width, height = run->warp->height;
    float right[FL_WARP_RUN], down[FL_WARP_RUN];
    uint8_t upper[2 * FL_WARP_RUN], lower[2 * FL_WARP_RUN];
    size_t count = run->count;
    for (size_t i = 0; i < count; i++)
        offsets[i] =
            split_place(run->column_y[i] + run->row_y + run->shift_y, height, &down[i]) * width +
            split_place(run->column_x[i] + run->row_x + run->shift_x, width, &right[i]);
    for (int32_t c = 0; c < run->warp->channels; c++) {
        const uint8_t *plane = source_plane(run->warp, c), *below = plane + width;
        uint8_t *restrict out = output_plane(run, c);
        for (size_t i = 0; i < count; i++) {
            memcpy(upper + 2 * i, plane + offsets[i], 2);
            memcpy(lower + 2 * i, below + offsets[i], 2);
        }
        for (size_t i = 0; i < count; i++) {
            float top = (float)upper[2 * i] + (float)(upper[2 * i + 1] - upper[2 * i]) * right[i];
            float bottom =
                (float)lower[2 * i] + (float)(lower[2 * i + 1] - lower[2 * i]) * right[i];
            out[i] = (uint8_t)(int32_t)(top + (bottom - top) * down[i]);
        }
    }
}

#endif
