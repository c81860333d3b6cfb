#include <immintrin.h>
#include <stdint.h>

typedef struct zero_finder {
    uint64_t zeros;
    uint64_t chosen; /* one bit, with a bit below it for each zero that is left */
} zero_finder;

#include "kernels/progressive_loops.h"

INLINE void start_finder(zero_finder *finder, uint64_t zeros) {
    *finder = (zero_finder){zeros, UINT64_C(1) << __builtin_popcountll(zeros)};
}

INLINE bool find_zero(zero_finder *finder, uint32_t count, uint32_t *place) {
    finder->chosen >>= count;
    *place = (uint32_t)_tzcnt_u64(_pdep_u64(finder->chosen, finder->zeros));
    return finder->chosen != 0;
}

INLINE __m256i load(const void *from) {
    return _mm256_loadu_si256(from);
}

INLINE void correct(int16_t *block, uint64_t history, uint64_t bits, int step,
                    const fl_scan_order *order) {
    __m256i mask = _mm256_set1_epi64x((int64_t)_pdep_u64(bits, history));
#pragma GCC unroll 4
    for (int i = 0; i < 64; i += 16) {
        __m256i bytes = _mm256_shuffle_epi8(mask, load(order->mask_bytes + i));
        __m256i own_bits = _mm256_and_si256(bytes, load(order->mask_bits + i));
        __m256i steps = _mm256_sign_epi16(_mm256_set1_epi16((int16_t)step), own_bits);
        __m256i values = load(block + i);
        _mm256_storeu_si256((void *)(block + i),
                            _mm256_add_epi16(values, _mm256_sign_epi16(steps, values)));
    }
}

const fl_scan_kernels fl_scan_avx2_kernels = SCAN_KERNELS;
