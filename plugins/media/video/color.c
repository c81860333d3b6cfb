#include "video/color.h"

#include "common/cpu.h"

#include <math.h>

static int16_t factor(double value) {
    return (int16_t)lrint(value * 8192);
}

/* The levels of a full range end at 2^depth - 1, and so do not scale by a power of two. */
static double gain(bool is_full_range, int depth, double limited_levels) {
    return 255 / (is_full_range ? ((1 << depth) - 1.0) / (1 << (depth - 8)) : limited_levels);
}

color_matrix color_matrix_of_gray(bool is_full_range, int depth) {
    return (color_matrix){.black = is_full_range ? 0 : 16 << 7,
                          .luma = factor(gain(is_full_range, depth, 219)),
                          .depth = depth};
}

color_matrix color_matrix_of(double red, double blue, bool is_full_range, int depth) {
    color_matrix matrix = color_matrix_of_gray(is_full_range, depth);
    double scale = 2 * gain(is_full_range, depth, 224), green = 1 - red - blue;
    matrix.red_v = factor(scale * (1 - red));
    matrix.green_u = factor(-scale * (1 - blue) * blue / green);
    matrix.green_v = factor(-scale * (1 - red) * red / green);
    matrix.blue_u = factor(scale * (1 - blue));
    return matrix;
}

static inline int scaled(const uint8_t *samples, int32_t at, int depth) {
    return depth > 8 ? ((const uint16_t *)samples)[at] << (15 - depth) & 0x7fff : samples[at] << 7;
}

static inline int times(int sample, int16_t by) {
    return (sample * by + (1 << 14)) >> 15;
}

static inline uint8_t level(int sum) {
    sum = (sum + 16) >> 5;
    return (uint8_t)(sum < 0 ? 0 : sum > 255 ? 255 : sum);
}

void color_convert_scalar(const color_matrix *matrix, const color_row *row) {
    const color_matrix m = *matrix;
    const color_row r = *row;
    for (int32_t x = 0; x < r.width; x++) {
        int32_t at = r.is_halved ? (x + r.is_odd) / 2 : x;
        int y = times(scaled(r.y, x, m.depth) - m.black, m.luma);
        int u = scaled(r.u, at, m.depth) - (1 << 14), v = scaled(r.v, at, m.depth) - (1 << 14);
        r.red[x] = level(y + times(v, m.red_v));
        r.green[x] = level(y + times(u, m.green_u) + times(v, m.green_v));
        r.blue[x] = level(y + times(u, m.blue_u));
    }
}

color_kernel *color_best_kernel(void) {
#ifdef __x86_64__
    if (media_uses_avx2())
        return color_convert_avx2;
#endif
    return color_convert_scalar;
}
