/* The loops of blur.h, compiled once for each instruction set like those of color_loops.h. */
#ifndef FL_KERNELS_BLUR_LOOPS_H
#define FL_KERNELS_BLUR_LOOPS_H

#include "kernels/blur.h"

#include <math.h>

/* A loop of several stages takes this many items through each. */
#define RUN ((size_t)512)

static inline uint8_t box_mean(uint16_t inner, uint16_t outer, fl_box_pass pass) {
    return (uint8_t)((inner * pass.inner_weight + outer * pass.outer_weight + (1U << 23)) >> 24);
}

static void box(const uint8_t *center, fl_box_pass pass, size_t count, uint8_t *restrict out) {
    const uint8_t *before = center - (pass.radius + 1) * pass.step;
    const uint8_t *after = center + (pass.radius + 1) * pass.step;
    if (pass.radius == 0) {
        for (size_t i = 0; i < count; i++)
            out[i] = box_mean(center[i], (uint16_t)(before[i] + after[i]), pass);
        return;
    }
    uint16_t sums[RUN];
    for (size_t start = 0; start < count; start += RUN) {
        size_t length = FL_MIN(RUN, count - start);
        const uint8_t *own = center + start, *left = own - pass.step, *right = own + pass.step;
        for (size_t i = 0; i < length; i++)
            sums[i] = (uint16_t)(own[i] + left[i] + right[i]);
        for (size_t tap = 2; tap <= pass.radius; tap++) {
            left -= pass.step;
            right += pass.step;
            for (size_t i = 0; i < length; i++)
                sums[i] = (uint16_t)(sums[i] + left[i] + right[i]);
        }
        for (size_t i = 0; i < length; i++)
            out[start + i] =
                box_mean(sums[i], (uint16_t)(before[start + i] + after[start + i]), pass);
    }
}

static void across(const float *in, const float *weights, int32_t radius, float margin,
                   size_t count, uint8_t *restrict out, uint8_t *restrict marks) {
    float sums[RUN], nearest_tie = 0.5F - margin;
    for (size_t start = 0; start < count; start += RUN) {
        size_t length = FL_MIN(RUN, count - start);
        for (size_t i = 0; i < length; i++)
            sums[i] = weights[0] * in[start + i];
        for (int32_t tap = 1; tap <= radius; tap++) {
            const float *left = in + start - tap, *right = in + start + tap;
            for (size_t i = 0; i < length; i++)
                sums[i] += weights[tap] * (left[i] + right[i]);
        }
        for (size_t i = 0; i < length; i++) {
            int32_t level = (int32_t)(sums[i] + 0.5F);
            out[start + i] = (uint8_t)level;
            marks[start + i] = fabsf(sums[i] - (float)level) >= nearest_tie;
        }
    }
}

static void chains(const uint8_t *const *corners, size_t stride_bytes, fl_taps columns,
                   fl_taps rows, uint8_t *levels) {
    float sums[FL_CHAINS] = {0};
    for (size_t y = 0; y <= 2 * (size_t)rows.radius; y++) {
        for (size_t x = 0; x <= 2 * (size_t)columns.radius; x++) {
            float weight = rows.weights[y] * columns.weights[x];
            for (size_t i = 0; i < FL_CHAINS; i++)
                sums[i] = fmaf((float)corners[i][y * stride_bytes + x], weight, sums[i]);
        }
    }
    for (size_t i = 0; i < FL_CHAINS; i++)
        levels[i] = (uint8_t)(int32_t)rintf(sums[i]);
}

#define FL_BLUR_LOOPS                                                                              \
    { box, across, chains }

#endif
