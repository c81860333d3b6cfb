#include "video/color.h"

#include <immintrin.h>
#include <stddef.h>

#define INLINE static inline __attribute__((always_inline))
#define STEP 32

typedef struct factors {
    __m256i black, luma, red_v, green_u, green_v, blue_u;
    __m128i shift;
} factors;

/* What chroma adds to each channel. */
typedef struct terms {
    __m256i red, green, blue;
} terms;

INLINE __m256i load_scaled(const factors *f, const uint8_t *samples, ptrdiff_t at, bool is_deep) {
    if (!is_deep)
        return _mm256_slli_epi16(
            _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(samples + at))), 7);
    __m256i wide = _mm256_sll_epi16(_mm256_loadu_si256((const void *)(samples + 2 * at)), f->shift);
    return _mm256_and_si256(wide, _mm256_set1_epi16(0x7fff));
}

/* With the half that rounds the sums. */
INLINE __m256i load_luma(const factors *f, const color_row *row, ptrdiff_t at, bool is_deep) {
    __m256i y = _mm256_sub_epi16(load_scaled(f, row->y, at, is_deep), f->black);
    return _mm256_add_epi16(_mm256_mulhrs_epi16(y, f->luma), _mm256_set1_epi16(16));
}

INLINE terms load_chroma(const factors *f, const color_row *row, ptrdiff_t at, bool is_deep) {
    __m256i middle = _mm256_set1_epi16(1 << 14);
    __m256i u = _mm256_sub_epi16(load_scaled(f, row->u, at, is_deep), middle);
    __m256i v = _mm256_sub_epi16(load_scaled(f, row->v, at, is_deep), middle);
    return (terms){
        _mm256_mulhrs_epi16(v, f->red_v),
        _mm256_add_epi16(_mm256_mulhrs_epi16(u, f->green_u), _mm256_mulhrs_epi16(v, f->green_v)),
        _mm256_mulhrs_epi16(u, f->blue_u)};
}

INLINE __m256i levels(__m256i low_luma, __m256i high_luma, __m256i low, __m256i high) {
    return _mm256_packus_epi16(_mm256_srai_epi16(_mm256_add_epi16(low_luma, low), 5),
                               _mm256_srai_epi16(_mm256_add_epi16(high_luma, high), 5));
}

/* `low` has pixels 0 to 7 and 16 to 23, which is the order that unpacking gives and packing takes.
 */
INLINE void store_halved(uint8_t *out, __m256i low, __m256i high, __m256i term) {
    _mm256_storeu_si256((void *)out, levels(low, high, _mm256_unpacklo_epi16(term, term),
                                            _mm256_unpackhi_epi16(term, term)));
}

INLINE void store_full(uint8_t *out, __m256i first, __m256i second, __m256i a, __m256i b) {
    _mm256_storeu_si256((void *)out, _mm256_permute4x64_epi64(levels(first, second, a, b), 0xd8));
}

INLINE void convert_step(const factors *f, const color_row *row, ptrdiff_t x, bool is_halved,
                         bool is_deep) {
    __m256i first = load_luma(f, row, x, is_deep), second = load_luma(f, row, x + 16, is_deep);
    if (is_halved) {
        terms t = load_chroma(f, row, (x + 1) / 2, is_deep);
        __m256i low = _mm256_permute2x128_si256(first, second, 0x20);
        __m256i high = _mm256_permute2x128_si256(first, second, 0x31);
        store_halved(row->red + x, low, high, t.red);
        store_halved(row->green + x, low, high, t.green);
        store_halved(row->blue + x, low, high, t.blue);
    } else {
        terms a = load_chroma(f, row, x, is_deep), b = load_chroma(f, row, x + 16, is_deep);
        store_full(row->red + x, first, second, a.red, b.red);
        store_full(row->green + x, first, second, a.green, b.green);
        store_full(row->blue + x, first, second, a.blue, b.blue);
    }
}

/* The last step overlaps the one before. */
INLINE void convert_span(const factors *f, color_row row, ptrdiff_t start, ptrdiff_t end,
                         bool is_halved, bool is_deep) {
    for (ptrdiff_t x = start; x < end; x += STEP)
        convert_step(f, &row, x < end - STEP ? x : end - STEP, is_halved, is_deep);
}

static void convert_pixel(const color_matrix *matrix, const color_row *row, ptrdiff_t x) {
    ptrdiff_t bytes = matrix->depth > 8 ? 2 : 1, chroma = (x + row->is_odd) / 2 * bytes;
    color_convert_scalar(matrix,
                         &(color_row){row->y + x * bytes, row->u + chroma, row->v + chroma,
                                      row->red + x, row->green + x, row->blue + x, .width = 1});
}

void color_convert_avx2(const color_matrix *matrix, const color_row *row) {
    /* Vectors take whole pairs of pixels. */
    ptrdiff_t start = row->is_halved && row->is_odd;
    ptrdiff_t end = row->width - (row->is_halved ? (row->width - start) & 1 : 0);
    if (end - start < STEP) {
        color_convert_scalar(matrix, row);
        return;
    }
    factors f = {_mm256_set1_epi16(matrix->black),     _mm256_set1_epi16(matrix->luma),
                 _mm256_set1_epi16(matrix->red_v),     _mm256_set1_epi16(matrix->green_u),
                 _mm256_set1_epi16(matrix->green_v),   _mm256_set1_epi16(matrix->blue_u),
                 _mm_cvtsi32_si128(15 - matrix->depth)};
    if (row->is_halved && matrix->depth == 8)
        convert_span(&f, *row, start, end, true, false);
    else if (row->is_halved)
        convert_span(&f, *row, start, end, true, true);
    else if (matrix->depth == 8)
        convert_span(&f, *row, start, end, false, false);
    else
        convert_span(&f, *row, start, end, false, true);
    if (start)
        convert_pixel(matrix, row, 0);
    if (end < row->width)
        convert_pixel(matrix, row, end);
}
