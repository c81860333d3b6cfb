#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>

#define LANES 32
typedef uint8_t lanes __attribute__((vector_size(LANES)));

#define OF_TWO(name, instruction)                                                                  \
    static inline lanes name(lanes a, lanes b) {                                                   \
        return (lanes)instruction((__m256i)a, (__m256i)b);                                         \
    }
OF_TWO(least, _mm256_min_epu8)
OF_TWO(most, _mm256_max_epu8)
OF_TWO(minus, _mm256_subs_epu8)
OF_TWO(mean_rounded_up, _mm256_avg_epu8)
OF_TWO(zip_low, _mm256_unpacklo_epi8)
OF_TWO(zip_high, _mm256_unpackhi_epi8)

static inline lanes mean(lanes a, lanes b) {
    return mean_rounded_up(a, b) - ((a ^ b) & 1);
}

static inline lanes choose(lanes mask, lanes a, lanes b) {
    return (lanes)_mm256_blendv_epi8((__m256i)b, (__m256i)a, (__m256i)mask);
}

static inline lanes move_up(lanes v, const uint8_t *first) {
    __m256i before = _mm256_inserti128_si256(_mm256_set1_epi8((char)*first),
                                             _mm256_castsi256_si128((__m256i)v), 1);
    return (lanes)_mm256_alignr_epi8((__m256i)v, before, 15);
}

static inline void load_rows(const uint8_t *base, const size_t *offsets, lanes *block) {
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++)
        block[i] = (lanes)_mm256_loadu2_m128i((const __m128i_u *)(base + offsets[i + 16]),
                                              (const __m128i_u *)(base + offsets[i]));
}

static inline void store_rows(const lanes *block, uint8_t *base, const size_t *offsets) {
#pragma GCC unroll 16
    for (int i = 15; i >= 0; i--)
        _mm_storeu_si128((__m128i_u *)(base + offsets[i + 16]),
                         _mm256_extracti128_si256((__m256i)block[i], 1));
#pragma GCC unroll 16
    for (int i = 15; i >= 0; i--)
        _mm_storeu_si128((__m128i_u *)(base + offsets[i]),
                         _mm256_castsi256_si128((__m256i)block[i]));
}

#include "kernels/unfilter_loops.h"

void fl_unfilter_avx2(const fl_unfilter_band *band) {
    unfilter(band);
}
