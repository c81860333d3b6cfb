#include "kernels/tensor.h"

#include <immintrin.h>
#include <string.h>

static inline __m256 spread(const void *table, uint8_t level) {
    float item;
    memcpy(&item, (const uint8_t *)table + level * sizeof item, sizeof item);
    return _mm256_set1_ps(item);
}

/* Broadcasts are plain loads, and blends run on any port. A gather is no faster on Zen 3, and is
 * several times slower on Intel's processors with the microcode against Downfall. */
void fl_stream_levels_avx2(const void *table, const uint8_t *in, size_t count, void *out) {
    for (size_t i = 0; i < count; i += 8) {
        const uint8_t *at = in + i;
        __m256 a = _mm256_blend_ps(spread(table, at[0]), spread(table, at[1]), 0x02);
        __m256 b = _mm256_blend_ps(spread(table, at[2]), spread(table, at[3]), 0x08);
        __m256 c = _mm256_blend_ps(spread(table, at[4]), spread(table, at[5]), 0x20);
        __m256 d = _mm256_blend_ps(spread(table, at[6]), spread(table, at[7]), 0x80);
        __m256 low = _mm256_blend_ps(a, b, 0x0c), high = _mm256_blend_ps(c, d, 0xc0);
        _mm256_stream_ps((float *)out + i, _mm256_blend_ps(low, high, 0xf0));
    }
}

/* The scalar loop, which the compiler vectorises under this folder's flags. */
void fl_standardize_avx2(const float *in, size_t count, float mean, float std, float *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = (in[i] - mean) / std;
}
