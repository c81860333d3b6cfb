#include "kernels/tensor.h"

#include "base/cpu.h"

#include <string.h>

/* Callers pass constant sizes, so each copy is one move. Gathers were no faster on Zen 3. */
static inline __attribute__((always_inline)) void
look_up(const uint8_t *restrict levels, size_t pixels, size_t channels,
        const uint8_t *restrict tables, size_t item_bytes, uint8_t *restrict out) {
#pragma GCC unroll 8
    for (size_t i = 0; i < pixels; i++)
        for (size_t c = 0; c < channels; c++)
            memcpy(out + (i * channels + c) * item_bytes,
                   tables + (c * FL_LEVELS + levels[i * channels + c]) * item_bytes, item_bytes);
}

static inline __attribute__((always_inline)) void look_up_items(const uint8_t *levels,
                                                                size_t pixels, size_t channels,
                                                                const void *tables,
                                                                size_t item_bytes, void *out) {
    if (item_bytes == 1)
        look_up(levels, pixels, channels, tables, 1, out);
    else if (item_bytes == 2)
        look_up(levels, pixels, channels, tables, 2, out);
    else if (item_bytes == 4)
        look_up(levels, pixels, channels, tables, 4, out);
    else
        look_up(levels, pixels, channels, tables, 8, out);
}

void fl_map_levels(const uint8_t *levels, size_t pixels, int32_t channels, const void *tables,
                   size_t item_bytes, void *out) {
    if (channels == 1)
        look_up_items(levels, pixels, 1, tables, item_bytes, out);
    else
        look_up_items(levels, pixels, 3, tables, item_bytes, out);
}

void fl_standardize(const float *in, size_t count, float mean, float std, float *out) {
#if defined(__x86_64__)
    if (fl_isa_active() == FL_ISA_AVX2) {
        fl_standardize_avx2(in, count, mean, std, out);
        return;
    }
#endif
    for (size_t i = 0; i < count; i++)
        out[i] = (in[i] - mean) / std;
}
