/* What the x86 kernels share, such as work within the two 128-bit lanes of AVX2 vectors. */
#ifndef FL_KERNELS_X86_LANES_H
#define FL_KERNELS_X86_LANES_H

#include <immintrin.h>

/* A loop that must be unrolled, so that the vectors which it indexes stay in registers. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `i` */
#define FL_UNROLLED(i, count) _Pragma("GCC unroll 32") for (int i = 0; i < (count); i++)

/* Each lane holds a 4 x 4 matrix of 32-bit elements. */
static inline void fl_transpose_lanes(__m256i v[4]) {
    __m256i a = _mm256_unpacklo_epi32(v[0], v[1]), b = _mm256_unpacklo_epi32(v[2], v[3]);
    __m256i c = _mm256_unpackhi_epi32(v[0], v[1]), d = _mm256_unpackhi_epi32(v[2], v[3]);
    v[0] = _mm256_unpacklo_epi64(a, b);
    v[1] = _mm256_unpackhi_epi64(a, b);
    v[2] = _mm256_unpacklo_epi64(c, d);
    v[3] = _mm256_unpackhi_epi64(c, d);
}

#endif
