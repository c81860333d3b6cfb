/* The kernels `weigh`, `first_pass` and `second_pass`, which also flips, converts and writes the
 * batch. kernels/axis.c and kernels/rows.c are the specification. */
#ifndef FL_KERNELS_CUDA_RESIZE_H
#define FL_KERNELS_CUDA_RESIZE_H

#include "kernels/cuda/color.h"

/* The only floating point on the device. These are fl_axis_weigh()'s operations in its order, each
 * of which IEEE 754 defines, provided that the compiler contracts none. */
FL_DEVICE double fl_cuda_filter_at(int32_t filter, double offset) {
    double x = offset < 0 ? -offset : offset;
    double linear = x < 1 ? 1 - x : 0;
    double inner = (1.5 * x - 2.5) * x * x + 1, outer = (((x - 5) * x + 8) * x - 4) * -0.5;
    double cubic = x < 1 ? inner : x < 2 ? outer : 0;
    return filter == FL_FILTER_NEAREST ? 1 : filter == FL_FILTER_BILINEAR ? linear : cubic;
}

FL_DEVICE void fl_cuda_weigh_output(const fl_cuda_block *block, fl_cuda_axis axis, int32_t output) {
    int32_t *weights = (int32_t *)(block->scratch + axis.weights_at) + output;
    if (axis.given_at) {
        const int32_t *given = FL_CUDA_AT(int32_t, block->job, axis.given_at) + output;
        for (int32_t t = 0; t < axis.taps; t++)
            weights[t * axis.count] = given[t * axis.count];
        return;
    }
    int32_t place = axis.start + (axis.is_reversed ? axis.count - 1 - output : output);
    int32_t first = axis.input_start + FL_CUDA_AT(int32_t, block->job, axis.first_at)[output];
    double centre = (place + 0.5) * axis.scale, shrink = 1 / FL_MAX(axis.scale, 1), total = 0;
    for (int32_t t = 0; t < axis.taps; t++)
        total += fl_cuda_filter_at(axis.filter, (first + t - centre + 0.5) * shrink);
    double unit = (1 << FL_WEIGHT_BITS) / total;
    for (int32_t t = 0; t < axis.taps; t++) {
        double weight = fl_cuda_filter_at(axis.filter, (first + t - centre + 0.5) * shrink) * unit;
        weights[t * axis.count] = (int32_t)(weight + (weight < 0 ? -0.5 : 0.5));
    }
}

/* A thread for each column of the result, and then for each row. */
FL_DEVICE void fl_cuda_weigh(const fl_cuda_block *block) {
    const fl_cuda_job *job = block->job;
    FL_EACH_THREAD(block) {
        FL_EACH_TILE(block) {
            uint32_t i = tile * FL_CUDA_THREADS + thread;
            bool is_down = i >= job->width;
            if (i < job->width + job->height)
                fl_cuda_weigh_output(block, *(is_down ? &job->down : &job->across),
                                     (int32_t)(is_down ? i - job->width : i));
        }
    }
}

typedef struct fl_cuda_pass {
    const uint32_t *in;
    const int32_t *first, *weights;
    uint32_t in_width, count, taps;
    bool is_down;
} fl_cuda_pass;

FL_DEVICE fl_cuda_pass fl_cuda_pass_of(const fl_cuda_block *block, bool is_first) {
    const fl_cuda_job *job = block->job;
    bool is_down = is_first == (job->is_down_first != 0);
    const fl_cuda_axis *axis = is_down ? &job->down : &job->across;
    fl_cuda_pass pass = {
        FL_CUDA_AT(uint32_t, block->scratch, is_first ? job->rgb_at : job->half_at),
        FL_CUDA_AT(int32_t, job, axis->first_at),
        FL_CUDA_AT(int32_t, block->scratch, axis->weights_at),
        is_down && !is_first ? job->width : (uint32_t)job->across.input_size,
        (uint32_t)axis->count,
        (uint32_t)axis->taps,
        is_down};
    return pass;
}

FL_DEVICE uint32_t fl_cuda_resample(const fl_cuda_pass *pass, uint32_t x, uint32_t y) {
    uint32_t output = pass->is_down ? y : x, first = (uint32_t)pass->first[output];
    uint32_t at = pass->is_down ? first * pass->in_width + x : y * pass->in_width + first;
    uint32_t step = pass->is_down ? pass->in_width : 1;
    uint32_t red = 1 << (FL_WEIGHT_BITS - 1), green = red, blue = red;
    for (uint32_t t = 0; t < pass->taps; t++, at += step, output += pass->count) {
        uint32_t pixel = pass->in[at], weight = (uint32_t)pass->weights[output];
        red += pixel % 256 * weight;
        green += (pixel >> 8) % 256 * weight;
        blue += (pixel >> 16) * weight;
    }
    return fl_cuda_pixel((int32_t)red >> FL_WEIGHT_BITS, (int32_t)green >> FL_WEIGHT_BITS,
                         (int32_t)blue >> FL_WEIGHT_BITS);
}

FL_DEVICE void fl_cuda_first_pass(const fl_cuda_block *block) {
    const fl_cuda_job *job = block->job;
    const fl_cuda_pass pass = fl_cuda_pass_of(block, true);
    uint32_t width = pass.is_down ? pass.in_width : job->width;
    uint32_t height = pass.is_down ? job->height : (uint32_t)job->down.input_size;
    uint32_t *out = (uint32_t *)(block->scratch + job->half_at);
    FL_EACH_THREAD(block) {
        FL_EACH_TILE(block) {
            fl_cuda_column at = fl_cuda_column_of(tile, thread, width, height);
            for (; at.y < at.end_y; at.y++)
                out[at.y * width + at.x] = fl_cuda_resample(&pass, at.x, at.y);
        }
    }
}

typedef struct fl_cuda_output {
    const uint32_t (*items)[256];
    uint8_t *out;
    uint32_t item_bytes, pixel_step, channel_step;
} fl_cuda_output;

FL_DEVICE void fl_cuda_write_pixel(const fl_cuda_output *to, uint32_t index, uint32_t pixel) {
    uint32_t items[3] = {to->items[0][pixel % 256], to->items[1][(pixel >> 8) % 256],
                         to->items[2][pixel >> 16]};
    FL_UNROLL
    for (uint32_t c = 0; c < 3; c++) {
        uint32_t at = index * to->pixel_step + c * to->channel_step;
        if (to->item_bytes == 4)
            ((uint32_t *)to->out)[at] = items[c];
        else if (to->item_bytes == 2)
            ((uint16_t *)to->out)[at] = (uint16_t)items[c];
        else
            to->out[at] = (uint8_t)items[c];
    }
}

FL_DEVICE uint32_t fl_cuda_given_pixel(const uint8_t *pixels, uint32_t index) {
    return fl_cuda_pixel(pixels[3 * index], pixels[3 * index + 1], pixels[3 * index + 2]);
}

FL_DEVICE void fl_cuda_second_pass(const fl_cuda_block *block) {
    const fl_cuda_job *job = block->job;
    const fl_cuda_pass pass = fl_cuda_pass_of(block, false);
    uint32_t width = job->width, height = job->height, flip_y = job->flip_y;
    uint32_t pixels_at = job->pixels_at, is_planar = (uint32_t)job->format.is_planar;
    const fl_cuda_output to = {block->batch->items, block->out, block->batch->item_bytes,
                               is_planar ? 1U : 3U, is_planar ? width * height : 1U};
    FL_EACH_THREAD(block) {
        FL_EACH_TILE(block) {
            fl_cuda_column at = fl_cuda_column_of(tile, thread, width, height);
            for (; at.y < at.end_y; at.y++) {
                uint32_t index = (flip_y ? height - 1 - at.y : at.y) * width + at.x;
                uint32_t pixel =
                    pixels_at ? fl_cuda_given_pixel(FL_CUDA_AT(uint8_t, job, pixels_at), index)
                              : fl_cuda_resample(&pass, at.x, at.y);
                fl_cuda_write_pixel(&to, index, pixel);
            }
        }
    }
}

#endif
