/* fl_axis_weigh's Lanczos weights with no calls of sin(). Each instruction set's file compiles its
 * own copy.
 *
 * The C library's sine defines the weights, as in Pillow, but would take a third of a resize.
 * A series gives the window to about 1e-15, and so a weight to about 1e-8 of its last bit. That can
 * change its rounding only next to a tie, and a block with such a weight is done again with sines.
 */
#ifndef FL_KERNELS_LANCZOS_LOOPS_H
#define FL_KERNELS_LANCZOS_LOOPS_H

#include "kernels/axis.h"

#include <math.h>

#define FL_LANCZOS_MOST_TAPS 256
#define FL_LANCZOS_MARGIN 1e-5

/* With y = pi x / 3 and q = sin(y) / y, the sine of three times y makes the window
 * q^2 (1 - 4/3 q^2 y^2). */
static inline void fl_lanczos_windows(const double *restrict offsets, double tap, double step,
                                      double *restrict values) {
    double squares[FL_AXIS_BLOCK], sums[FL_AXIS_BLOCK];
    for (int i = 0; i < FL_AXIS_BLOCK; i++) {
        double y = (offsets[i] + tap) * step;
        squares[i] = FL_MIN(y * y, M_PI * M_PI);
        sums[i] = 1;
    }
#pragma GCC unroll 13
    for (int n = 26; n > 0; n -= 2)
#pragma GCC unroll 1
        for (int i = 0; i < FL_AXIS_BLOCK; i++)
            sums[i] = 1 - sums[i] * (squares[i] * (1.0 / (n * (n + 1))));
    for (int i = 0; i < FL_AXIS_BLOCK; i++) {
        double square = sums[i] * sums[i];
        values[i] = square * (1 - 4.0 / 3 * square * squares[i]);
    }
}

/* False if a weight may be wrong. */
static inline bool fl_try_lanczos_block(const fl_axis *axis, int32_t block) {
    double offsets[FL_AXIS_BLOCK], totals[FL_AXIS_BLOCK] = {0};
    double values[FL_LANCZOS_MOST_TAPS][FL_AXIS_BLOCK];
    double step = M_PI / 3 / axis->stretch;
    int32_t taps = axis->taps, doubts = 0;
    for (int32_t i = 0; i < FL_AXIS_BLOCK; i++)
        offsets[i] =
            axis->input_start + axis->first[block + i] - fl_axis_centre(axis, block + i) + 0.5;
    for (int32_t t = 0; t < taps; t++) {
        fl_lanczos_windows(offsets, t, step, values[t]);
        for (int i = 0; i < FL_AXIS_BLOCK; i++)
            totals[i] += values[t][i];
    }
    for (int i = 0; i < FL_AXIS_BLOCK; i++)
        totals[i] = (1 << FL_WEIGHT_BITS) / totals[i];
    int32_t *restrict weights = fl_axis_weights(axis, block);
    for (int32_t t = 0; t < taps; t++, weights += FL_AXIS_BLOCK) {
#pragma GCC unroll 1
        for (int i = 0; i < FL_AXIS_BLOCK; i++) {
            double weight = values[t][i] * totals[i];
            weight += copysign(0.5, weight);
            weights[i] = (int32_t)(weight - FL_LANCZOS_MARGIN);
            doubts |= weights[i] ^ (int32_t)(weight + FL_LANCZOS_MARGIN);
        }
    }
    return !doubts;
}

static inline void fl_weigh_lanczos(const fl_axis *axis) {
    for (int32_t block = 0; block < axis->blocks * FL_AXIS_BLOCK; block += FL_AXIS_BLOCK)
        if (axis->taps > FL_LANCZOS_MOST_TAPS || !fl_try_lanczos_block(axis, block))
            fl_axis_weigh_block(axis, block);
}

#endif
