#include "kernels/jpeg.h"
#include "kernels/x86/lanes.h"

#include <immintrin.h>

#define INLINE static inline __attribute__((always_inline))

INLINE __m512i load(const void *from) {
    return _mm512_loadu_si512(from);
}

INLINE __m512i words_of(int value) {
    return _mm512_set1_epi16((int16_t)value);
}

static size_t unstuff(const uint8_t **in, const uint8_t *end, uint8_t *out) {
    const uint8_t *at = *in;
    uint8_t *to = out;
    uint64_t starts_stuffed = 0;
    for (; end - at > 64; at += 64) {
        __m512i bytes = load(at), next = load(at + 1);
        uint64_t found = _mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8(-1));
        if (_mm512_mask_test_epi8_mask(found, next, next))
            break;
        uint64_t kept = ~(found << 1 | starts_stuffed);
        /* Merging into `bytes` spares Zen 4 and 5 a false dependency. */
        _mm512_storeu_si512(to, _mm512_mask_compress_epi8(bytes, kept, bytes));
        to += __builtin_popcountll(kept);
        starts_stuffed = found >> 63;
    }
    *in = at + starts_stuffed;
    return (size_t)(to - out) + fl_jpeg_scalar_kernels.unstuff(in, end, to);
}

INLINE __m512i pair(int first, int second) {
    return _mm512_set1_epi32((int32_t)((uint32_t)second << 16 | (uint16_t)first));
}

INLINE __m512i products(__m512i pairs, int by_first, int by_second) {
    return _mm512_madd_epi16(pairs, pair(by_first, by_second));
}

INLINE __m512i add_products(__m512i sum, __m512i pairs, int by_first, int by_second) {
    return _mm512_dpwssd_epi32(sum, pairs, pair(by_first, by_second));
}

INLINE void butterfly(__m512i a, __m512i b, __m512i *sum, __m512i *difference) {
    *sum = _mm512_add_epi32(a, b);
    *difference = _mm512_sub_epi32(a, b);
}

/* The transforms of two blocks, from inputs paired as fl_jpeg_slot() has them. The results are
 * rounded for `shift`, but not shifted. */
INLINE void transform(const __m512i in[4], int shift, __m512i out[8]) {
    __m512i half = _mm512_set1_epi32(1 << (shift - 1)), in0 = _mm512_slli_epi32(in[0], 16), even[4];
    butterfly(add_products(half, _mm512_add_epi16(in0, in[0]), 0, 1 << FL_IDCT_BITS),
              products(in[1], FL_IDCT_2_BY_2, FL_IDCT_2_BY_6), &even[0], &even[3]);
    butterfly(add_products(half, _mm512_sub_epi16(in0, in[0]), 0, 1 << FL_IDCT_BITS),
              products(in[1], FL_IDCT_2_BY_6, FL_IDCT_6_BY_6), &even[1], &even[2]);
    __m512i sums = _mm512_add_epi16(in[2], in[3]);
    __m512i of73 = products(sums, FL_IDCT_73_BY_73, FL_IDCT_73_BY_15);
    __m512i of15 = products(sums, FL_IDCT_73_BY_15, FL_IDCT_15_BY_15);
    butterfly(even[0], add_products(of15, in[2], FL_IDCT_7_BY_1, FL_IDCT_1_BY_1), &out[0], &out[7]);
    butterfly(even[1], add_products(of73, in[3], FL_IDCT_3_BY_3, FL_IDCT_3_BY_5), &out[1], &out[6]);
    butterfly(even[2], add_products(of15, in[3], FL_IDCT_3_BY_5, FL_IDCT_5_BY_5), &out[2], &out[5]);
    butterfly(even[3], add_products(of73, in[2], FL_IDCT_7_BY_7, FL_IDCT_7_BY_1), &out[3], &out[4]);
}

INLINE __m512i load_halves(const int16_t *low, const int16_t *high) {
    return _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256((const void *)low)),
                              _mm256_loadu_si256((const void *)high), 1);
}

/* A lone top row wraps instead of saturating. That shows only past 14 bits, so in no photo. */
static __attribute__((noinline, cold)) __mmask32 find_lone_top_row(const int16_t *block) {
    uint32_t lower_rows = _mm512_test_epi16_mask(load(block), load(block)) & ~UINT32_C(0x5555);
    return lower_rows || _mm512_test_epi16_mask(load(block + 32), load(block + 32)) ? 0 : 0xFFFF;
}

/* Dequantises two blocks, which may be the same one, transforms their columns and zeroes them. */
INLINE void first_pass(int16_t *a, int16_t *b, const int16_t *quant, __m512i pairs[4]) {
    FL_UNROLLED(i, 4)
        pairs[i] = _mm512_mullo_epi16(
            load_halves(a + 16 * i, b + 16 * i),
            _mm512_broadcast_i64x4(_mm256_loadu_si256((const void *)(quant + 16 * i))));
    __m512i excess = _mm512_add_epi16(pairs[0], pair(1 << 13, 0));
    if (__builtin_expect(_mm512_test_epi32_mask(excess, pair(0xC000, 0)), 0))
        pairs[0] =
            _mm512_mask_srai_epi16(pairs[0], find_lone_top_row(a) | find_lone_top_row(b) << 16,
                                   _mm512_slli_epi16(pairs[0], 2), 2);
#pragma GCC unroll 2
    for (int i = 0; i < 64; i += 32) {
        _mm512_storeu_si512(a + i, _mm512_setzero_si512());
        _mm512_storeu_si512(b + i, _mm512_setzero_si512());
    }
    __m512i rows[8];
    transform(pairs, FL_IDCT_COLUMN_SHIFT, rows);
    /* The columns are in paired order, so packing a row makes the pairs of the second pass. */
    __m512 packed[4];
    FL_UNROLLED(i, 4)
        packed[i] =
            (__m512)_mm512_packs_epi32(_mm512_srai_epi32(rows[2 * i], FL_IDCT_COLUMN_SHIFT),
                                       _mm512_srai_epi32(rows[2 * i + 1], FL_IDCT_COLUMN_SHIFT));
    __m512i top[2] = {(__m512i)_mm512_shuffle_ps(packed[0], packed[1], 0x88),
                      (__m512i)_mm512_shuffle_ps(packed[0], packed[1], 0xDD)};
    __m512i bottom[2] = {(__m512i)_mm512_shuffle_ps(packed[2], packed[3], 0x88),
                         (__m512i)_mm512_shuffle_ps(packed[2], packed[3], 0xDD)};
    FL_UNROLLED(i, 2) {
        pairs[i] = _mm512_permutex2var_epi64(top[i], _mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13),
                                             bottom[i]);
        pairs[2 + i] = _mm512_permutex2var_epi64(
            top[i], _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15), bottom[i]);
    }
}

/* Shifts two columns and interleaves them, as 16-bit words. */
INLINE __m512i join_columns(__m512i a, __m512i b) {
    __m512i high_words = _mm512_mask_shuffle_epi8(
        b, UINT64_C(0x3333333333333333), a, _mm512_set4_epi32(0x0F0E, 0x0B0A, 0x0706, 0x0302));
    return _mm512_srai_epi16(high_words, FL_IDCT_ROW_SHIFT - 16);
}

INLINE void store_row(uint8_t *pixels, size_t apart, __m128i row) {
    if (apart == 8) {
        _mm_storeu_si128((void *)pixels, row);
    } else {
        _mm_storel_epi64((void *)pixels, row);
        _mm_storeh_pi((void *)(pixels + apart), _mm_castsi128_ps(row));
    }
}

/* The second block's square lies `apart` from the first's. */
INLINE void second_pass(const __m512i pairs[4], uint8_t *pixels, size_t apart,
                        size_t stride_bytes) {
    __m512i x[8];
    transform(pairs, FL_IDCT_ROW_SHIFT, x);
    __m512i left = _mm512_packs_epi16(join_columns(x[0], x[1]), join_columns(x[2], x[3]));
    __m512i right = _mm512_packs_epi16(join_columns(x[4], x[5]), join_columns(x[6], x[7]));
    const int64_t first_row = 0x4948414009080100, each = 0x0101010101010101;
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++, pixels += 4 * stride_bytes) {
        int64_t at = first_row + 16 * half * each, other = at + 32 * each;
        __m512i order = _mm512_setr_epi64(at, other, at + 2 * each, other + 2 * each, at + 4 * each,
                                          other + 4 * each, at + 6 * each, other + 6 * each);
        __m512i rows =
            _mm512_xor_si512(_mm512_permutex2var_epi8(left, order, right), _mm512_set1_epi8(-128));
        store_row(pixels, apart, _mm512_castsi512_si128(rows));
        store_row(pixels + stride_bytes, apart, _mm512_extracti32x4_epi32(rows, 1));
        store_row(pixels + 2 * stride_bytes, apart, _mm512_extracti32x4_epi32(rows, 2));
        store_row(pixels + 3 * stride_bytes, apart, _mm512_extracti32x4_epi32(rows, 3));
    }
}

/* Two blocks are one long chain, so their second pass goes beside the first of the next two. */
INLINE void idct_pairs(int16_t *blocks, size_t block_step, size_t count, const int16_t *quant,
                       uint8_t *pixels, size_t pixel_step, size_t stride_bytes) {
    __m512i now[4], next[4];
    first_pass(blocks, count > 1 ? blocks + block_step : blocks, quant, now);
    for (; count > 2; count -= 2, pixels += 2 * pixel_step) {
        blocks += 2 * block_step;
        first_pass(blocks, count > 3 ? blocks + block_step : blocks, quant, next);
        second_pass(now, pixels, pixel_step, stride_bytes);
        FL_UNROLLED(i, 4)
            now[i] = next[i];
    }
    second_pass(now, pixels, count == 2 ? pixel_step : 0, stride_bytes);
}

static void idct_8(int16_t *blocks, size_t block_step, size_t count, const int16_t *quant,
                   uint8_t *pixels, size_t pixel_step, size_t stride_bytes) {
    if (pixel_step == 8)
        idct_pairs(blocks, block_step, count, quant, pixels, 8, stride_bytes);
    else
        idct_pairs(blocks, block_step, count, quant, pixels, pixel_step, stride_bytes);
}

INLINE __m512i weigh(__m512i pairs, int first, int second) {
    return _mm512_maddubs_epi16(pairs, words_of(second << 8 | first));
}

/* Each word takes a sample and the next, and becomes the two results between them. */
static void widen(const uint8_t *near, const uint8_t *far, size_t count, int even_bias,
                  int odd_bias, uint8_t *out) {
    const int64_t first = 0x0403030202010100, step = 0x0404040404040404;
    __m512i order =
        _mm512_setr_epi64(first, first + step, first + 2 * step, first + 3 * step, first + 4 * step,
                          first + 5 * step, first + 6 * step, first + 7 * step);
    out[0] = (uint8_t)((9 * near[0] + 3 * (far[0] + near[-1]) + far[-1] + even_bias) >> 4);
    for (size_t i = 0; i < count; i += 32) {
        __m512i nears = _mm512_permutexvar_epi8(order, load(near + i));
        __m512i fars = _mm512_permutexvar_epi8(order, load(far + i));
        __m512i odd = _mm512_add_epi16(weigh(nears, 9, 3), weigh(fars, 3, 1));
        __m512i even = _mm512_add_epi16(weigh(nears, 3, 9), weigh(fars, 1, 3));
        odd = _mm512_srli_epi16(_mm512_add_epi16(odd, words_of(odd_bias)), 4);
        even = _mm512_slli_epi16(_mm512_add_epi16(even, words_of(even_bias)), 4);
        _mm512_storeu_si512(out + 2 * i + 1,
                            _mm512_mask_blend_epi8(UINT64_C(0xAAAAAAAAAAAAAAAA), odd, even));
    }
}

/* As in the AVX2 kernel, the whole part of each multiplier is an addition. */
INLINE void convert(__m512i luma, __m512i cb, __m512i cr, __m512i rgb[3]) {
    __m512i half = _mm512_set1_epi32(1 << 15);
    __m512i even =
        add_products(half, _mm512_mask_blend_epi16(0xAAAAAAAA, cb, _mm512_slli_epi32(cr, 16)),
                     FL_GREEN_BY_CB, FL_GREEN_BY_CR + (1 << 16));
    __m512i odd =
        add_products(half, _mm512_mask_blend_epi16(0xAAAAAAAA, _mm512_srli_epi32(cb, 16), cr),
                     FL_GREEN_BY_CB, FL_GREEN_BY_CR + (1 << 16));
    __m512i green = _mm512_mask_blend_epi16(0xAAAAAAAA, _mm512_srli_epi32(even, 16), odd);
    __m512i red = _mm512_mulhrs_epi16(cr, words_of((FL_RED_BY_CR - (1 << 16)) / 2));
    __m512i blue = _mm512_mulhrs_epi16(cb, words_of((FL_BLUE_BY_CB - (1 << 16)) / 2));
    rgb[0] = _mm512_add_epi16(_mm512_add_epi16(luma, cr), red);
    rgb[1] = _mm512_add_epi16(_mm512_sub_epi16(luma, cr), green);
    rgb[2] = _mm512_add_epi16(_mm512_add_epi16(luma, cb), blue);
}

static void to_rgb(const uint8_t *const ycc[3], size_t count, uint8_t *const rgb[3]) {
    const uint8_t *in[3] = {ycc[0], ycc[1], ycc[2]};
    uint8_t *out[3] = {rgb[0], rgb[1], rgb[2]};
    for (size_t i = 0; i < count; i += 64) {
        __m512i low[3], high[3];
        FL_UNROLLED(c, 3) {
            __m512i bytes = load(in[c] + i), centre = words_of(c ? 128 : 0);
            low[c] = _mm512_sub_epi16(_mm512_unpacklo_epi8(bytes, _mm512_setzero_si512()), centre);
            high[c] = _mm512_sub_epi16(_mm512_unpackhi_epi8(bytes, _mm512_setzero_si512()), centre);
        }
        convert(low[0], low[1], low[2], low);
        convert(high[0], high[1], high[2], high);
        FL_UNROLLED(c, 3)
            _mm512_storeu_si512(out[c] + i, _mm512_packus_epi16(low[c], high[c]));
    }
}

const fl_jpeg_kernels fl_jpeg_avx512_kernels = {
    unstuff,
    fl_jpeg_decode_avx2,
    fl_jpeg_walk_avx2,
    {fl_jpeg_idct_1, fl_jpeg_idct_2_avx2, fl_jpeg_idct_4_avx2, idct_8},
    widen,
    fl_jpeg_blend_avx2,
    to_rgb,
    fl_wide_decode_avx512,
    fl_wide_walk_avx512,
};
