/* The inner loop of both Gaussian blurs. Each instruction set's file compiles its own copy. */
#ifndef FL_KERNELS_TAP_SUMS_H
#define FL_KERNELS_TAP_SUMS_H

#include <stddef.h>
#include <stdint.h>

/* Weighs each value and its `radius` neighbours on both sides, which `in` must have. The order of
 * the additions decides the pixels. */
static inline void fl_sum_taps(const float *in, const float *weights, int32_t radius, size_t count,
                               float *restrict sums) {
    for (size_t i = 0; i < count; i++)
        sums[i] = weights[0] * in[i];
    for (int32_t tap = 1; tap <= radius; tap++) {
        const float *left = in - tap, *right = in + tap;
        for (size_t i = 0; i < count; i++)
            sums[i] += weights[tap] * (left[i] + right[i]);
    }
}

#endif
