/* The loops of blur.h, compiled once for each instruction set like those of color_loops.h. */
#ifndef FL_KERNELS_BLUR_LOOPS_H
#define FL_KERNELS_BLUR_LOOPS_H

#include "kernels/blur.h"
#include "kernels/tap_sums.h"
#include "kernels/words.h"

#include <math.h>

/* A loop of several stages takes this many items through each. */
#define RUN ((size_t)512)

/* Two sums of 16 bits, of a word's even levels and of its odd ones. */
static inline uint32_t even_levels(const uint8_t *levels) {
    return fl_load_word(levels) & 0x00ff00ff;
}

static inline uint32_t odd_levels(const uint8_t *levels) {
    return fl_load_word(levels) >> 8 & 0x00ff00ff;
}

static inline uint32_t box_mean(uint32_t inner, uint32_t outer, fl_box_pass pass) {
    return (inner * pass.inner_weight + outer * pass.outer_weight + (1U << 23)) >> 24;
}

static inline uint32_t box_means(uint32_t inner, uint32_t outer, fl_box_pass pass) {
    return box_mean(inner & 0xffff, outer & 0xffff, pass) | box_mean(inner >> 16, outer >> 16, pass)
                                                                << 16;
}

static inline uint32_t box_word(const uint8_t *center, uint32_t even, uint32_t odd,
                                fl_box_pass pass) {
    const uint8_t *before = center - (pass.radius + 1) * pass.step;
    const uint8_t *after = center + (pass.radius + 1) * pass.step;
    return box_means(even, even_levels(before) + even_levels(after), pass) |
           box_means(odd, odd_levels(before) + odd_levels(after), pass) << 8;
}

static void box(const uint8_t *center, fl_box_pass pass, size_t words, uint8_t *restrict out) {
    uint32_t even[RUN], odd[RUN];
    for (size_t start = 0; start < words; start += RUN) {
        size_t length = FL_MIN(RUN, words - start);
        const uint8_t *own = center + start * FL_WORD_BYTES;
        for (size_t i = 0; i < length; i++) {
            even[i] = even_levels(own + i * FL_WORD_BYTES);
            odd[i] = odd_levels(own + i * FL_WORD_BYTES);
        }
        for (size_t tap = 1; tap <= pass.radius; tap++) {
            const uint8_t *left = own - tap * pass.step, *right = own + tap * pass.step;
            for (size_t i = 0; i < length; i++) {
                even[i] +=
                    even_levels(left + i * FL_WORD_BYTES) + even_levels(right + i * FL_WORD_BYTES);
                odd[i] +=
                    odd_levels(left + i * FL_WORD_BYTES) + odd_levels(right + i * FL_WORD_BYTES);
            }
        }
        for (size_t i = 0; i < length; i++)
            fl_store_word(out + (start + i) * FL_WORD_BYTES,
                          box_word(own + i * FL_WORD_BYTES, even[i], odd[i], pass));
    }
}

static void across(const float *in, const float *weights, int32_t radius, float margin,
                   size_t count, uint8_t *restrict out, uint8_t *restrict marks) {
    float sums[RUN], nearest_tie = 0.5F - margin;
    for (size_t start = 0; start < count; start += RUN) {
        size_t length = FL_MIN(RUN, count - start);
        fl_sum_taps(in + start, weights, radius, length, sums);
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
