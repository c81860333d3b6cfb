/* Loops that change colours, on planes of 8-bit levels. All but the blur give exactly the bytes of
 * Pillow or torchvision. None touches anything past the end of its input or its output. */
#ifndef FL_KERNELS_COLOR_H
#define FL_KERNELS_COLOR_H

#include "base/cpu.h"

#include <feedline/feedline.h>

/* The largest factor of a blend, which keeps its results within an int32_t. */
#define FL_MAX_BLEND_FACTOR 1e6

#define FL_NOISE_BLOCK ((size_t)256)

typedef struct fl_color_kernels {
    void (*gray)(const uint8_t *red, const uint8_t *green, const uint8_t *blue, size_t count,
                 uint8_t *out);
    uint64_t (*sum)(const uint8_t *levels, size_t count);
    /* Gives the lowest level, then the highest. */
    void (*extremes)(const uint8_t *levels, size_t count, uint8_t out[2]);
    /* These move each level to base + factor * (level - base). */
    void (*blend)(uint8_t *levels, const uint8_t *bases, size_t count, float factor);
    void (*blend_flat)(uint8_t *levels, uint8_t base, size_t count, float factor);
    /* Keeps the bits of `mask`, and then inverts levels that reach `threshold`, from 0 to 256. */
    void (*mask_and_invert)(uint8_t *levels, size_t count, uint8_t mask, int32_t threshold);
    /* Goes through 8-bit HSV and back, so even a shift of 0 changes some pixels. */
    void (*shift_hue)(uint8_t *red, uint8_t *green, uint8_t *blue, size_t count, uint8_t shift);
    /* torchvision v2's adjust_hue of a tensor, whose HSV is float32. `turn` is from -0.5 to 0.5. */
    void (*turn_hue)(uint8_t *red, uint8_t *green, uint8_t *blue, size_t count, float turn);
    /* These two change the three planes in place. */
    void (*to_hsv)(uint8_t *red, uint8_t *green, uint8_t *blue, size_t count);
    void (*from_hsv)(uint8_t *hue, uint8_t *saturation, uint8_t *value, size_t count);
    /* A weighted mean of 3 x 3 levels, for each of `count` from the centre that is given. */
    void (*smooth)(const uint8_t *center, size_t stride_bytes, size_t count, uint8_t *out);
    /* The passes of a symmetric blur. Each weight is that of a distance from 0 to `radius`. The
     * centre's row is rows[0] and its place is in[0], with `radius` more on either side. */
    void (*blur_down)(const uint8_t *const *rows, const float *weights, int32_t radius,
                      size_t count, float *out);
    void (*blur_across)(const float *in, const float *weights, int32_t radius, size_t count,
                        uint8_t *out);
    /* Makes `items` own_share * items + other_share * others, for float32, float16 or bfloat16,
     * or for uint8, which it rounds to even. */
    void (*mix)(fl_dtype dtype, void *items, const void *others, size_t count, float own_share,
                float other_share);
    /* Adds up to 128 to each level below 128. */
    void (*add_to_dark)(uint8_t *levels, size_t count, uint8_t amount);
    /* A weighted sum of images, and its levels, which are rounded down. */
    void (*add_scaled)(const uint8_t *levels, float weight, size_t count, float *sums);
    void (*truncate)(const float *sums, size_t count, uint8_t *out);
    /* Block number `block` of the standard normal noise that `key` picks. */
    void (*noise)(uint64_t key, uint32_t block, float out[FL_NOISE_BLOCK]);
} fl_color_kernels;

/* `isa` must be supported. */
const fl_color_kernels *fl_color_kernels_for(fl_isa isa);

extern const fl_color_kernels fl_color_kernels_avx2;

#endif
