/* 32 pixels at a time. Only the division is made in floats, and the rest in 16 bits or 8. */
#include "kernels/hsv.h"

#include <immintrin.h>

#define INLINE static inline __attribute__((always_inline))
#define SECTORS(count) _mm256_set1_epi16((short)((count)*FL_HUE_SECTOR))

/* The arguments have a signed number in the low half of each 32 bits, and zero in the other. */
INLINE void divide(__m256i high, __m256i spread, __m256i offset, __m256 gain, __m256i *saturation,
                   __m256i *hue) {
    __m256i product = _mm256_max_epi32(_mm256_madd_epi16(high, spread), _mm256_set1_epi32(1));
    __m256 share = _mm256_div_ps(_mm256_set1_ps(1), _mm256_cvtepi32_ps(product));
    __m256 squared = _mm256_cvtepi32_ps(_mm256_madd_epi16(spread, spread));
    __m256 along = _mm256_cvtepi32_ps(_mm256_madd_epi16(offset, high));
    *saturation = _mm256_cvttps_epi32(_mm256_mul_ps(_mm256_mul_ps(squared, share), gain));
    *hue = _mm256_cvttps_epi32(
        _mm256_mul_ps(_mm256_mul_ps(along, share), _mm256_set1_ps(FL_HUE_SECTOR)));
}

/* `value` has its rounding added. */
INLINE __m256i level_at(__m256i distance, __m256i value, __m256i chroma) {
    __m256i fall = _mm256_min_epu16(_mm256_subs_epu16(distance, SECTORS(1)), SECTORS(1));
    __m256i drop = _mm256_mulhi_epu16(chroma, _mm256_slli_epi16(fall, 2));
    return _mm256_srli_epi16(_mm256_sub_epi16(value, drop), 6);
}

INLINE __m256i wrap(__m256i hue) {
    return _mm256_min_epu16(hue, _mm256_sub_epi16(hue, SECTORS(6)));
}

/* 16 pixels, with 16 bits for each number. */
INLINE void change_half(__m256i high, __m256i spread, __m256i offset, __m256i primary,
                        fl_hsv_change change, __m256i out[3]) {
    const __m256i zero = _mm256_setzero_si256();
    const __m256 gain = _mm256_set1_ps(4.0F * change.saturation);
    __m256i saturations[2], hues[2];
    divide(_mm256_unpacklo_epi16(high, zero), _mm256_unpacklo_epi16(spread, zero),
           _mm256_unpacklo_epi16(offset, zero), gain, saturations, hues);
    divide(_mm256_unpackhi_epi16(high, zero), _mm256_unpackhi_epi16(spread, zero),
           _mm256_unpackhi_epi16(offset, zero), gain, saturations + 1, hues + 1);
    __m256i hue = _mm256_add_epi16(_mm256_packs_epi32(hues[0], hues[1]), primary);
    hue = wrap(wrap(_mm256_add_epi16(hue, _mm256_set1_epi16((short)change.turn))));
    __m256i value =
        _mm256_mulhi_epu16(_mm256_slli_epi16(high, 8), _mm256_set1_epi16((short)change.value));
    value = _mm256_min_epu16(value, _mm256_set1_epi16(255 << 6));
    __m256i chroma = _mm256_mulhi_epu16(_mm256_slli_epi16(value, 2),
                                        _mm256_packus_epi32(saturations[0], saturations[1]));
    value = _mm256_add_epi16(value, _mm256_set1_epi16(32));
    out[0] = level_at(_mm256_min_epu16(hue, _mm256_sub_epi16(SECTORS(6), hue)), value, chroma);
    out[1] = level_at(_mm256_abs_epi16(_mm256_sub_epi16(hue, SECTORS(2))), value, chroma);
    out[2] = level_at(_mm256_abs_epi16(_mm256_sub_epi16(hue, SECTORS(4))), value, chroma);
}

INLINE __m256i choose(__m256i is_red, __m256i red, __m256i is_green, __m256i green, __m256i blue) {
    return _mm256_blendv_epi8(_mm256_blendv_epi8(blue, green, is_green), red, is_red);
}

size_t fl_change_hsv_avx2(uint8_t *const planes[3], size_t count, fl_hsv_change change) {
    const __m256i zero = _mm256_setzero_si256(), plus_minus = _mm256_set1_epi16((short)0xff01);
    const char sector = FL_HUE_SECTOR >> 8;
    uint8_t *red = planes[0], *green = planes[1], *blue = planes[2];
    size_t whole = count - count % sizeof(__m256i);
    for (size_t i = 0; i < whole; i += sizeof(__m256i)) {
        __m256i r = _mm256_loadu_si256((const __m256i *)(red + i));
        __m256i g = _mm256_loadu_si256((const __m256i *)(green + i));
        __m256i b = _mm256_loadu_si256((const __m256i *)(blue + i));
        __m256i high = _mm256_max_epu8(_mm256_max_epu8(r, g), b);
        __m256i spread = _mm256_sub_epi8(high, _mm256_min_epu8(_mm256_min_epu8(r, g), b));
        __m256i is_red = _mm256_cmpeq_epi8(r, high), is_green = _mm256_cmpeq_epi8(g, high);
        __m256i next = choose(is_red, g, is_green, b, r), last = choose(is_red, b, is_green, r, g);
        __m256i primary = choose(is_red, _mm256_set1_epi8(6 * sector), is_green,
                                 _mm256_set1_epi8(2 * sector), _mm256_set1_epi8(4 * sector));
        __m256i first[3], second[3];
        change_half(_mm256_unpacklo_epi8(high, zero), _mm256_unpacklo_epi8(spread, zero),
                    _mm256_maddubs_epi16(_mm256_unpacklo_epi8(next, last), plus_minus),
                    _mm256_unpacklo_epi8(zero, primary), change, first);
        change_half(_mm256_unpackhi_epi8(high, zero), _mm256_unpackhi_epi8(spread, zero),
                    _mm256_maddubs_epi16(_mm256_unpackhi_epi8(next, last), plus_minus),
                    _mm256_unpackhi_epi8(zero, primary), change, second);
        _mm256_storeu_si256((__m256i *)(red + i), _mm256_packus_epi16(first[0], second[0]));
        _mm256_storeu_si256((__m256i *)(green + i), _mm256_packus_epi16(first[1], second[1]));
        _mm256_storeu_si256((__m256i *)(blue + i), _mm256_packus_epi16(first[2], second[2]));
    }
    return whole;
}
