#include "kernels/jpeg.h"

#include <immintrin.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

INLINE __m256i load(const void *from) {
    return _mm256_loadu_si256(from);
}

INLINE void store(void *to, __m256i value) {
    _mm256_storeu_si256(to, value);
}

INLINE uint64_t find_ff(__m256i bytes) {
    return (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(-1)));
}

static size_t unstuff(const uint8_t **in, const uint8_t *end, uint8_t *out) {
    const uint8_t *at = *in;
    uint8_t *to = out;
    while (end - at > 64) {
        __m256i low = load(at), high = load(at + 32);
        store(to, low);
        store(to + 32, high);
        uint64_t found = find_ff(low) | find_ff(high) << 32;
        if (!found) {
            at += 64;
            to += 64;
            continue;
        }
        size_t run_bytes = _tzcnt_u64(found);
        if (at[run_bytes + 1] != 0) {
            *in = at + run_bytes;
            return (size_t)(to - out) + run_bytes;
        }
        at += run_bytes + 2;
        to += run_bytes + 1;
    }
    *in = at;
    return (size_t)(to - out) + fl_jpeg_scalar_kernels.unstuff(in, end, to);
}

INLINE __m256i pair(int first, int second) {
    return _mm256_set1_epi32((int32_t)((uint32_t)second << 16 | (uint16_t)first));
}

INLINE __m256i products(__m256i pairs, int by_first, int by_second) {
    return _mm256_madd_epi16(pairs, pair(by_first, by_second));
}

/* Eight transforms side by side, from inputs paired as fl_jpeg_slot() has them. */
INLINE void transform(const __m256i in[4], int shift, __m256i out[8]) {
    __m256i half = _mm256_set1_epi32(1 << (shift - 1));
    __m256i in0 = _mm256_slli_epi32(in[0], 16);
    __m256i sum = products(_mm256_add_epi16(in0, in[0]), 0, 1 << FL_IDCT_BITS);
    __m256i difference = products(_mm256_sub_epi16(in0, in[0]), 0, 1 << FL_IDCT_BITS);
    sum = _mm256_add_epi32(sum, half);
    difference = _mm256_add_epi32(difference, half);
    __m256i outer = products(in[1], FL_IDCT_2_BY_2, FL_IDCT_2_BY_6);
    __m256i inner = products(in[1], FL_IDCT_2_BY_6, FL_IDCT_6_BY_6);
    __m256i even[4] = {_mm256_add_epi32(sum, outer), _mm256_add_epi32(difference, inner),
                       _mm256_sub_epi32(difference, inner), _mm256_sub_epi32(sum, outer)};

    __m256i sums = _mm256_add_epi16(in[2], in[3]);
    __m256i of73 = products(sums, FL_IDCT_73_BY_73, FL_IDCT_73_BY_15);
    __m256i of15 = products(sums, FL_IDCT_73_BY_15, FL_IDCT_15_BY_15);
    __m256i odd[4] = {
        _mm256_add_epi32(products(in[2], FL_IDCT_7_BY_1, FL_IDCT_1_BY_1), of15),
        _mm256_add_epi32(products(in[3], FL_IDCT_3_BY_3, FL_IDCT_3_BY_5), of73),
        _mm256_add_epi32(products(in[3], FL_IDCT_3_BY_5, FL_IDCT_5_BY_5), of15),
        _mm256_add_epi32(products(in[2], FL_IDCT_7_BY_7, FL_IDCT_7_BY_1), of73),
    };
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        out[i] = _mm256_srai_epi32(_mm256_add_epi32(even[i], odd[i]), shift);
        out[7 - i] = _mm256_srai_epi32(_mm256_sub_epi32(even[i], odd[i]), shift);
    }
}

#define PICK(a, b, which)                                                                          \
    _mm256_castps_si256(_mm256_shuffle_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), which))

/* The columns are in paired order, so packing a row makes the pairs of the second pass. */
INLINE void transpose_pairs(const __m256i rows[8], __m256i pairs[4]) {
    __m256i r01 = _mm256_packs_epi32(rows[0], rows[1]), r23 = _mm256_packs_epi32(rows[2], rows[3]);
    __m256i r45 = _mm256_packs_epi32(rows[4], rows[5]), r67 = _mm256_packs_epi32(rows[6], rows[7]);
    __m256i top02 = PICK(r01, r23, 0x88), top13 = PICK(r01, r23, 0xDD);
    __m256i bottom02 = PICK(r45, r67, 0x88), bottom13 = PICK(r45, r67, 0xDD);
    pairs[0] = _mm256_inserti128_si256(top02, _mm256_castsi256_si128(bottom02), 1);
    pairs[1] = _mm256_inserti128_si256(top13, _mm256_castsi256_si128(bottom13), 1);
    pairs[2] = _mm256_permute2x128_si256(top02, bottom02, 0x31);
    pairs[3] = _mm256_permute2x128_si256(top13, bottom13, 0x31);
}

INLINE __m256i pack_columns(const __m256i columns[4]) {
    __m256i by_rows = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(columns[0], columns[1]),
                                       _mm256_packs_epi32(columns[2], columns[3]));
    return _mm256_shuffle_epi8(_mm256_xor_si256(bytes, _mm256_set1_epi8(-128)), by_rows);
}

INLINE void store_two_rows(uint8_t *pixels, size_t stride_bytes, __m128i rows) {
    _mm_storel_epi64((void *)pixels, rows);
    _mm_storeh_pi((void *)(pixels + stride_bytes), _mm_castsi128_ps(rows));
}

/* Dequantises a block, transforms its columns and zeroes it. */
INLINE void first_pass(int16_t *block, const int16_t *quant, __m256i pairs[4]) {
    __m256i lines[8];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        pairs[i] = _mm256_mullo_epi16(load(block + 16 * i), load(quant + 16 * i));
    /* A lone top row wraps instead of saturating. That shows only past 14 bits, so in no photo. */
    __m256i excess = _mm256_add_epi16(pairs[0], pair(1 << 13, 0));
    if (__builtin_expect(!_mm256_testz_si256(excess, pair(0xC000, 0)), 0)) {
        __m256i lower_rows = _mm256_srli_epi32(load(block), 16);
        for (int i = 1; i < 4; i++)
            lower_rows = _mm256_or_si256(lower_rows, load(block + 16 * i));
        if (_mm256_testz_si256(lower_rows, lower_rows))
            pairs[0] = _mm256_srai_epi16(_mm256_slli_epi16(pairs[0], 2), 2);
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        store(block + 16 * i, _mm256_setzero_si256());
    transform(pairs, FL_IDCT_COLUMN_SHIFT, lines);
    transpose_pairs(lines, pairs);
}

INLINE void second_pass(const __m256i pairs[4], uint8_t *square, size_t stride_bytes) {
    __m256i lines[8];
    transform(pairs, FL_IDCT_ROW_SHIFT, lines);
    __m256i left = pack_columns(lines), right = pack_columns(lines + 4);
    __m256i r0145 = _mm256_unpacklo_epi32(left, right);
    __m256i r2367 = _mm256_unpackhi_epi32(left, right);
    store_two_rows(square, stride_bytes, _mm256_castsi256_si128(r0145));
    store_two_rows(square + 2 * stride_bytes, stride_bytes, _mm256_castsi256_si128(r2367));
    store_two_rows(square + 4 * stride_bytes, stride_bytes, _mm256_extracti128_si256(r0145, 1));
    store_two_rows(square + 6 * stride_bytes, stride_bytes, _mm256_extracti128_si256(r2367, 1));
}

/* One block is a single long chain, so its second pass goes beside the first of the next. */
static void idct_8(int16_t *blocks, size_t block_step, size_t count, const int16_t *quant,
                   uint8_t *pixels, size_t pixel_step, size_t stride_bytes) {
    __m256i now[4], next[4];
    first_pass(blocks, quant, now);
    for (size_t n = 1; n < count; n++) {
        first_pass(blocks + n * block_step, quant, next);
        second_pass(now, pixels + (n - 1) * pixel_step, stride_bytes);
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++)
            now[i] = next[i];
    }
    second_pass(now, pixels + (count - 1) * pixel_step, stride_bytes);
}

/* The even weights are negated, since 2^15 does not fit in a word but its negative does. */
INLINE __m256i reduced_pair(int side, int sample, int first, int second) {
    int sign = first % 2 ? 1 : -1;
    return pair(sign * fl_reduced_weight(side, sample, first),
                sign * fl_reduced_weight(side, sample, second));
}

INLINE void mirror(__m256i negated_even, __m256i odd, int shift, __m256i *first, __m256i *last) {
    __m256i even = _mm256_sub_epi32(_mm256_set1_epi32(1 << (shift - 1)), negated_even);
    *first = _mm256_srai_epi32(_mm256_add_epi32(even, odd), shift);
    *last = _mm256_srai_epi32(_mm256_sub_epi32(even, odd), shift);
}

INLINE __m256i two_pairs(__m256i a, __m256i by_a, __m256i b, __m256i by_b) {
    return _mm256_add_epi32(_mm256_madd_epi16(a, by_a), _mm256_madd_epi16(b, by_b));
}

INLINE void reduce_block(int side, int16_t *block, const int16_t *quant, uint8_t *pixels,
                         size_t stride_bytes) {
    __m256i in[4], lines[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        in[i] = _mm256_mullo_epi16(load(block + 16 * i), load(quant + 16 * i));
        lines[i] = _mm256_setzero_si256();
        store(block + 16 * i, lines[i]);
    }
#pragma GCC unroll 2
    for (int i = 0; i < side / 2; i++)
        mirror(two_pairs(in[0], reduced_pair(side, i, 0, 4), in[1], reduced_pair(side, i, 2, 6)),
               two_pairs(in[2], reduced_pair(side, i, 7, 1), in[3], reduced_pair(side, i, 3, 5)),
               FL_IDCT_COLUMN_SHIFT + FL_REDUCED_BITS(side), &lines[i], &lines[side - 1 - i]);
    /* The low halves now take the even columns of the rows, and the high halves the odd ones. */
    __m256i r01 = _mm256_packs_epi32(lines[0], lines[1]),
            r23 = _mm256_packs_epi32(lines[2], lines[3]);
    __m256i of0471 = PICK(r01, r23, 0x88), of2635 = PICK(r01, r23, 0xDD);
#pragma GCC unroll 2
    for (int i = 0; i < side / 2; i++) {
        __m256i sums = two_pairs(
            of0471,
            _mm256_blend_epi32(reduced_pair(side, i, 0, 4), reduced_pair(side, i, 7, 1), 0xF0),
            of2635,
            _mm256_blend_epi32(reduced_pair(side, i, 2, 6), reduced_pair(side, i, 3, 5), 0xF0));
        mirror(sums, _mm256_permute2x128_si256(sums, sums, 1),
               FL_IDCT_ROW_SHIFT + FL_REDUCED_BITS(side), &lines[i], &lines[side - 1 - i]);
    }
    uint8_t rows[4][4];
    _mm_storeu_si128((void *)rows, _mm256_castsi256_si128(pack_columns(lines)));
#pragma GCC unroll 4
    for (int y = 0; y < side; y++)
        memcpy(pixels + (size_t)y * stride_bytes, rows[y], (size_t)side);
}

void fl_jpeg_idct_2_avx2(int16_t *blocks, size_t block_step, size_t count, const int16_t *quant,
                         uint8_t *pixels, size_t pixel_step, size_t stride_bytes) {
    for (size_t i = 0; i < count; i++)
        reduce_block(2, blocks + i * block_step, quant, pixels + i * pixel_step, stride_bytes);
}

void fl_jpeg_idct_4_avx2(int16_t *blocks, size_t block_step, size_t count, const int16_t *quant,
                         uint8_t *pixels, size_t pixel_step, size_t stride_bytes) {
    for (size_t i = 0; i < count; i++)
        reduce_block(4, blocks + i * block_step, quant, pixels + i * pixel_step, stride_bytes);
}

/* Each word is `first` times its low byte plus `second` times its high byte. */
INLINE __m256i weigh(const uint8_t *bytes, int first, int second) {
    return _mm256_maddubs_epi16(load(bytes), _mm256_set1_epi16((int16_t)(second << 8 | first)));
}

/* The two results between samples i and i + 1, for every other i. */
INLINE __m256i between(const uint8_t *near, const uint8_t *far, __m256i even_bias,
                       __m256i odd_bias) {
    __m256i odd = _mm256_add_epi16(weigh(near, 9, 3), weigh(far, 3, 1));
    __m256i even = _mm256_add_epi16(weigh(near, 3, 9), weigh(far, 1, 3));
    odd = _mm256_srli_epi16(_mm256_add_epi16(odd, odd_bias), 4);
    even = _mm256_srli_epi16(_mm256_add_epi16(even, even_bias), 4);
    return _mm256_or_si256(odd, _mm256_slli_epi16(even, 8));
}

static void widen(const uint8_t *near, const uint8_t *far, size_t count, int even_bias,
                  int odd_bias, uint8_t *out) {
    __m256i even = _mm256_set1_epi16((int16_t)even_bias);
    __m256i odd = _mm256_set1_epi16((int16_t)odd_bias);
    out[0] = (uint8_t)((9 * near[0] + 3 * (far[0] + near[-1]) + far[-1] + even_bias) >> 4);
    for (size_t i = 0; i < count; i += 32) {
        __m256i first = between(near + i, far + i, even, odd);
        __m256i second = between(near + i + 1, far + i + 1, even, odd);
        __m256i low = _mm256_unpacklo_epi16(first, second);
        __m256i high = _mm256_unpackhi_epi16(first, second);
        _mm256_storeu2_m128i((void *)(out + 2 * i + 33), (void *)(out + 2 * i + 1), low);
        _mm256_storeu2_m128i((void *)(out + 2 * i + 49), (void *)(out + 2 * i + 17), high);
    }
}

void fl_jpeg_blend_avx2(const uint8_t *near, const uint8_t *far, size_t count, int bias,
                        uint8_t *out) {
    __m256i weights = _mm256_set1_epi16(0x0103), biases = _mm256_set1_epi16((int16_t)bias);
    for (size_t i = 0; i < count; i += 32) {
        __m256i a = load(near + i), b = load(far + i);
        __m256i low = _mm256_maddubs_epi16(_mm256_unpacklo_epi8(a, b), weights);
        __m256i high = _mm256_maddubs_epi16(_mm256_unpackhi_epi8(a, b), weights);
        low = _mm256_srli_epi16(_mm256_add_epi16(low, biases), 2);
        high = _mm256_srli_epi16(_mm256_add_epi16(high, biases), 2);
        store(out + i, _mm256_packus_epi16(low, high));
    }
}

INLINE __m256i green_part(__m256i cb_cr) {
    __m256i sum = products(cb_cr, FL_GREEN_BY_CB, FL_GREEN_BY_CR + (1 << 16));
    return _mm256_srai_epi32(_mm256_add_epi32(sum, _mm256_set1_epi32(1 << 15)), 16);
}

/* The whole part of each multiplier is an addition. Red loses its multiplier's last bit,
 * which changes none of the 256 results. */
INLINE void convert(__m256i luma, __m256i cb, __m256i cr, __m256i rgb[3]) {
    cb = _mm256_sub_epi16(cb, _mm256_set1_epi16(128));
    cr = _mm256_sub_epi16(cr, _mm256_set1_epi16(128));
    __m256i red = _mm256_mulhrs_epi16(cr, _mm256_set1_epi16((FL_RED_BY_CR - (1 << 16)) / 2));
    __m256i blue = _mm256_mulhrs_epi16(cb, _mm256_set1_epi16((FL_BLUE_BY_CB - (1 << 16)) / 2));
    __m256i green = _mm256_packs_epi32(green_part(_mm256_unpacklo_epi16(cb, cr)),
                                       green_part(_mm256_unpackhi_epi16(cb, cr)));
    rgb[0] = _mm256_add_epi16(_mm256_add_epi16(luma, cr), red);
    rgb[1] = _mm256_add_epi16(_mm256_sub_epi16(luma, cr), green);
    rgb[2] = _mm256_add_epi16(_mm256_add_epi16(luma, cb), blue);
}

static void to_rgb(const uint8_t *const ycc[3], size_t count, uint8_t *const rgb[3]) {
    const uint8_t *lumas = ycc[0], *cbs = ycc[1], *crs = ycc[2];
    uint8_t *reds = rgb[0], *greens = rgb[1], *blues = rgb[2];
    __m256i zero = _mm256_setzero_si256();
    for (size_t i = 0; i < count; i += 32) {
        __m256i luma = load(lumas + i), cb = load(cbs + i), cr = load(crs + i), low[3], high[3];
        convert(_mm256_unpacklo_epi8(luma, zero), _mm256_unpacklo_epi8(cb, zero),
                _mm256_unpacklo_epi8(cr, zero), low);
        convert(_mm256_unpackhi_epi8(luma, zero), _mm256_unpackhi_epi8(cb, zero),
                _mm256_unpackhi_epi8(cr, zero), high);
        store(reds + i, _mm256_packus_epi16(low[0], high[0]));
        store(greens + i, _mm256_packus_epi16(low[1], high[1]));
        store(blues + i, _mm256_packus_epi16(low[2], high[2]));
    }
}

const fl_jpeg_kernels fl_jpeg_avx2_kernels = {
    unstuff,
    fl_jpeg_decode_avx2,
    fl_jpeg_walk_avx2,
    {fl_jpeg_idct_1, fl_jpeg_idct_2_avx2, fl_jpeg_idct_4_avx2, idct_8},
    widen,
    fl_jpeg_blend_avx2,
    to_rgb,
    fl_wide_decode_avx2,
    NULL,
};
