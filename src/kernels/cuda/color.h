/* The kernel `color`: upsamples, converts to RGB and turns upright what the resize takes.
 * codec/jpeg/planes.c is the specification. */
#ifndef FL_KERNELS_CUDA_COLOR_H
#define FL_KERNELS_CUDA_COLOR_H

#include "kernels/cuda/layout.h"

FL_DEVICE uint32_t fl_cuda_pixel(int32_t red, int32_t green, int32_t blue) {
    return (uint32_t)(fl_cuda_clamp(red, 0, 255) | fl_cuda_clamp(green, 0, 255) << 8 |
                      fl_cuda_clamp(blue, 0, 255) << 16);
}

/* A sample lies at the sum of an offset for its column and one for its row. An MCU is 2^shift of
 * the component's blocks wide, or high. */
FL_DEVICE uint32_t fl_cuda_column_offset(const fl_cuda_window *window, uint32_t x, uint32_t shift) {
    return ((x / 8 >> shift) * window->phases + (x / 8 & shift)) * 64 + x % 8;
}

FL_DEVICE uint32_t fl_cuda_row_offset(const fl_cuda_window *window, uint32_t y, uint32_t shift) {
    uint32_t row_blocks = window->columns * window->phases;
    return ((y / 8 >> shift) * row_blocks + ((y / 8 & shift) << window->is_halved_across)) * 64 +
           y % 8 * 8;
}

/* The second nearest chroma sample to a pixel, along one side. */
FL_DEVICE uint32_t fl_cuda_far_chroma(uint32_t pixel, int32_t last) {
    return (uint32_t)fl_cuda_clamp((int32_t)(pixel / 2 + pixel % 2 * 2) - 1, 0, last);
}

FL_DEVICE void fl_cuda_chroma(const fl_cuda_window *window, const uint8_t *samples, uint32_t x,
                              uint32_t y, int32_t chroma[2]) {
    uint32_t near_x = fl_cuda_column_offset(window, x >> window->is_halved_across, 0);
    uint32_t near_y = fl_cuda_row_offset(window, y >> window->is_halved_down, 0);
    samples += (window->phases - 2) * 64;
    if (!window->is_smoothed) {
        chroma[0] = samples[near_y + near_x] - 128;
        chroma[1] = samples[near_y + near_x + 64] - 128;
        return;
    }
    /* One formula serves all samplings, with the near sample for the far one where a side is not
     * halved. The biases are libjpeg's, in sixteenths. */
    uint32_t far_x = near_x, far_y = near_y;
    if (window->is_halved_across)
        far_x = fl_cuda_column_offset(window, fl_cuda_far_chroma(x, window->last_chroma_x), 0);
    if (window->is_halved_down)
        far_y = fl_cuda_row_offset(window, fl_cuda_far_chroma(y, window->last_chroma_y), 0);
    int32_t bias = (int32_t)(!window->is_halved_across ? 4 + y % 2 * 4
                             : window->is_halved_down  ? 8 - x % 2
                                                       : 4 + x % 2 * 4);
    FL_UNROLL
    for (int c = 0; c < 2; c++, samples += 64) {
        int32_t centre = 3 * samples[near_y + near_x] + samples[far_y + near_x];
        int32_t side = 3 * samples[near_y + far_x] + samples[far_y + far_x];
        chroma[c] = ((3 * centre + side + bias) >> 4) - 128;
    }
}

FL_DEVICE uint32_t fl_cuda_color_at(const fl_cuda_window *window, const uint8_t *samples,
                                    uint32_t x, uint32_t y) {
    int32_t luma = samples[fl_cuda_row_offset(window, y, window->is_halved_down) +
                           fl_cuda_column_offset(window, x, window->is_halved_across)];
    int32_t chroma[2] = {0, 0}, half = 1 << 15;
    if (window->components > 1)
        fl_cuda_chroma(window, samples, x, y, chroma);
    return fl_cuda_pixel(
        luma + ((FL_RED_BY_CR * chroma[1] + half) >> 16),
        luma + ((FL_GREEN_BY_CB * chroma[0] + FL_GREEN_BY_CR * chroma[1] + half) >> 16),
        luma + ((FL_BLUE_BY_CB * chroma[0] + half) >> 16));
}

FL_DEVICE void fl_cuda_color(const fl_cuda_block *block) {
    const fl_cuda_job *job = block->job;
    const fl_cuda_window window = job->window;
    uint32_t width = (uint32_t)job->across.input_size, height = (uint32_t)job->down.input_size;
    uint32_t *out = (uint32_t *)(block->scratch + job->rgb_at);
    FL_EACH_THREAD(block) {
        FL_EACH_TILE(block) {
            fl_cuda_column at = fl_cuda_column_of(tile, thread, width, height);
            for (; at.y < at.end_y; at.y++) {
                int32_t x = (int32_t)at.x, y = (int32_t)at.y;
                out[at.y * width + at.x] = fl_cuda_color_at(
                    &window, block->scratch,
                    (uint32_t)(window.origin_x + x * window.right_x + y * window.down_x),
                    (uint32_t)(window.origin_y + x * window.right_y + y * window.down_y));
            }
        }
    }
}

#endif
