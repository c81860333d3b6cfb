/* The wide lanes with no gather and no scatter, which are slow on most CPUs. A round loads 16 bytes
 * of the stream for each lane, and its steps look symbols up in registers.
 *
 * A lane's numbers are 16 bits wide, so one vector holds them for all lanes. Its window on the
 * stream is four words of 32 bits, in one set of vectors for the even lanes and one for the odd. */
#include "kernels/jpeg_wide.h"

#include <immintrin.h>

#define INLINE static inline __attribute__((always_inline))

enum {
    STEPS = 16,
    WINDOW_WORDS = 4,
    LAST_START_BITS = 32 * WINDOW_WORDS - FL_WIDE_SYMBOL_BITS,
    /* The steps between finding a coefficient and storing it, so that no store waits. */
    LAG = 2,
};

#define ODD_LANES 0xAAAAAAAAu
#define LOW_BYTES UINT64_C(0x5555555555555555)

typedef struct window {
    __m512i words[2][WINDOW_WORDS]; /* inverted */
    __m512i used;                   /* bits, since the start of the first byte */
} window;

typedef struct symbols {
    __m512i target; /* the place of the coefficient */
    __m512i coefficient;
    __m512i taken; /* bits */
    __mmask32 is_dc;
} symbols;

INLINE __m512i words_of(int value) {
    return _mm512_set1_epi16((int16_t)value);
}

INLINE __m512i load(const void *from) {
    return _mm512_load_si512(from);
}

/* The bytes of a lane, and of every eighth after it. */
INLINE __m512i load_four(const uint8_t *stream, const uint32_t *bytes) {
    __m512i four = _mm512_castsi128_si512(_mm_loadu_si128((const void *)(stream + bytes[0])));
    four = _mm512_inserti32x4(four, _mm_loadu_si128((const void *)(stream + bytes[8])), 1);
    four = _mm512_inserti32x4(four, _mm_loadu_si128((const void *)(stream + bytes[16])), 2);
    four = _mm512_inserti32x4(four, _mm_loadu_si128((const void *)(stream + bytes[24])), 3);
    __m128i swap = _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12);
    return _mm512_shuffle_epi8(_mm512_ternarylogic_epi32(four, four, four, 0x55),
                               _mm512_broadcast_i32x4(swap));
}

INLINE void shift_window(window *in, __m512i bits) {
#pragma GCC unroll 2
    for (int odd = 0; odd < 2; odd++) {
        __m512i *words = in->words[odd], count = odd ? _mm512_srli_epi32(bits, 16) : bits;
        words[0] = _mm512_shldv_epi32(words[0], words[1], count);
        words[1] = _mm512_shldv_epi32(words[1], words[2], count);
        words[2] = _mm512_shldv_epi32(words[2], words[3], count);
        words[3] = _mm512_rolv_epi32(words[3], count);
    }
}

INLINE window open_window(const uint8_t *stream, const __m512i bit[2]) {
    _Alignas(64) uint32_t bytes[FL_WIDE_LANES];
    _mm512_store_si512(bytes, _mm512_srli_epi32(bit[0], 3));
    _mm512_store_si512(bytes + 16, _mm512_srli_epi32(bit[1], 3));
    /* Loads are cheaper than the extractions that a compiler would make of them. */
    __asm__("" : "+m"(bytes));
    window in;
#pragma GCC unroll 2
    for (int odd = 0; odd < 2; odd++) {
        __m512i a = load_four(stream, bytes + odd), b = load_four(stream, bytes + odd + 2);
        __m512i c = load_four(stream, bytes + odd + 4), d = load_four(stream, bytes + odd + 6);
        __m512i ab01 = _mm512_unpacklo_epi32(a, b), ab23 = _mm512_unpackhi_epi32(a, b);
        __m512i cd01 = _mm512_unpacklo_epi32(c, d), cd23 = _mm512_unpackhi_epi32(c, d);
        in.words[odd][0] = _mm512_unpacklo_epi64(ab01, cd01);
        in.words[odd][1] = _mm512_unpackhi_epi64(ab01, cd01);
        in.words[odd][2] = _mm512_unpacklo_epi64(ab23, cd23);
        in.words[odd][3] = _mm512_unpackhi_epi64(ab23, cd23);
    }
    __m512i low_halves = _mm512_inserti64x4(_mm512_castsi256_si512(_mm512_cvtepi32_epi16(bit[0])),
                                            _mm512_cvtepi32_epi16(bit[1]), 1);
    in.used = _mm512_and_si512(low_halves, words_of(7));
    shift_window(&in, in.used);
    return in;
}

/* Moves the lanes' bits on, and returns the lanes that have reached their end bits. */
INLINE uint32_t close_window(const window *in, __m512i bit[2], fl_wide_lanes *lanes) {
    __m256i used[2] = {_mm512_castsi512_si256(in->used), _mm512_extracti64x4_epi64(in->used, 1)};
    uint32_t ended = 0;
#pragma GCC unroll 2
    for (int i = 0; i < 2; i++) {
        bit[i] = _mm512_add_epi32(_mm512_andnot_si512(_mm512_set1_epi32(7), bit[i]),
                                  _mm512_cvtepu16_epi32(used[i]));
        _mm512_store_si512(lanes->bit + 16 * i, bit[i]);
        ended |= (uint32_t)_mm512_cmpge_epu32_mask(bit[i], load(lanes->end_bit + 16 * i)) << 16 * i;
    }
    return ended;
}

INLINE __m512i as_float(__m512i words) {
    return _mm512_castps_si512(
        _mm512_cvt_roundepu32_ps(words, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC));
}

INLINE __m512i look_up(const uint8_t tables[2][FL_WIDE_ENTRIES], __m512i entry,
                       __mmask32 is_chroma) {
    __m512i luma =
        _mm512_maskz_permutex2var_epi8(LOW_BYTES, load(tables[0]), entry, load(tables[0] + 64));
    __m512i chroma =
        _mm512_maskz_permutex2var_epi8(LOW_BYTES, load(tables[1]), entry, load(tables[1] + 64));
    return _mm512_mask_blend_epi16(is_chroma, luma, chroma);
}

/* The magnitude is the last `size` of the bits that are taken. */
INLINE __m512i coefficient_of(const window *in, __m512i taken, __m512i size) {
    __m512i even = _mm512_rolv_epi32(in->words[0][0], taken);
    __m512i odd = _mm512_rolv_epi32(in->words[1][0], _mm512_srli_epi32(taken, 16));
    __m512i last = _mm512_mask_blend_epi16(ODD_LANES, even, _mm512_slli_epi32(odd, 16));
    __m512i above = _mm512_sllv_epi16(words_of(-1), size);
    __m512i inverse = _mm512_andnot_si512(above, last);
    __m512i magnitude = _mm512_ternarylogic_epi32(above, last, last, 0x03);
    return _mm512_mask_sub_epi16(magnitude, _mm512_cmpgt_epu16_mask(inverse, magnitude),
                                 _mm512_setzero_si512(), inverse);
}

INLINE __mmask32 may_step(const window *in, __m512i place, __m512i end_place) {
    return _mm512_mask_cmplt_epu16_mask(
        _mm512_cmple_epu16_mask(in->used, words_of(LAST_START_BITS)), place, end_place);
}

/* A lane that may not step gets an empty entry, which leaves it where it is with a zero. */
INLINE symbols step(const fl_wide_code *code, window *in, __m512i *place, __mmask32 is_live,
                    __mmask32 is_chroma) {
    __mmask32 is_dc = _kand_mask32(is_live, _mm512_testn_epi16_mask(*place, words_of(63)));
    __m512i top = _mm512_mask_blend_epi16(
        ODD_LANES, _mm512_srli_epi32(as_float(in->words[0][0]), 16), as_float(in->words[1][0]));
    __m512i entry = _mm512_maskz_subs_epu16(is_live, _mm512_srli_epi16(top, FL_WIDE_AC_SHIFT - 16),
                                            words_of(FL_WIDE_LEAST_AC));
    entry = _mm512_mask_max_epu16(entry, is_dc, _mm512_srli_epi16(top, FL_WIDE_DC_SHIFT - 16),
                                  words_of(FL_WIDE_LEAST_DC));
    __m512i marked = look_up(code->bits, entry, is_chroma);
    __m512i symbol = look_up(code->symbols, entry, is_chroma);
    symbols found = {.taken = _mm512_and_si512(marked, words_of(31)), .is_dc = is_dc};
    /* Shifts ignore the mark, and it serves as a run that is longer than any block. */
    __m512i run = _mm512_ternarylogic_epi32(_mm512_srli_epi16(symbol, 4), marked,
                                            words_of(FL_WIDE_ENDS_BLOCK), 0xF8);
    found.target =
        _mm512_min_epu16(_mm512_add_epi16(*place, run), _mm512_or_si512(*place, words_of(63)));
    found.coefficient = coefficient_of(in, marked, _mm512_and_si512(symbol, words_of(15)));
    *place = _mm512_add_epi16(found.target, _mm512_min_epu16(marked, words_of(1)));
    in->used = _mm512_add_epi16(in->used, found.taken);
    shift_window(in, marked);
    return found;
}

typedef struct coefficients {
    _Alignas(64) uint16_t slots[FL_WIDE_LANES];
    int16_t values[FL_WIDE_LANES];
} coefficients;

INLINE void scatter(const coefficients *from, int16_t *blocks) {
#pragma GCC unroll 32
    for (int i = 0; i < FL_WIDE_LANES; i++)
        (blocks + i * FL_WIDE_LANE_PLACES)[from->slots[i]] = from->values[i];
}

uint32_t fl_wide_decode_avx512(const fl_wide_code *code, const uint8_t *stream,
                               fl_wide_lanes *lanes, int16_t *blocks) {
    __m512i bit[2] = {load(lanes->bit), load(lanes->bit + 16)}, place = load(lanes->place);
    __m512i end_place = _mm512_maskz_mov_epi16(lanes->busy, load(lanes->end_place));
    coefficients found[STEPS];
    uint32_t due;
    do {
        window in = open_window(stream, bit);
        __mmask32 is_live = 0;
        __m512i taken = in.used;
#pragma GCC unroll 1
        for (int i = 0; i < STEPS; i++) {
            __m512i kind =
                _mm512_permutexvar_epi8(_mm512_srli_epi16(place, 6), load(code->is_chroma));
            is_live = may_step(&in, place, end_place);
            symbols next =
                step(code, &in, &place, is_live, _mm512_test_epi16_mask(kind, words_of(1)));
            __m512i slot = _mm512_permutexvar_epi8(next.target, load(code->slots));
            _mm512_store_si512(found[i].slots,
                               _mm512_ternarylogic_epi32(words_of(63), slot, next.target, 0xCA));
            _mm512_store_si512(found[i].values, next.coefficient);
            taken = next.taken;
            if (i >= LAG)
                scatter(&found[i - LAG], blocks);
        }
        due = close_window(&in, bit, lanes) | _mm512_mask_testn_epi16_mask(is_live, taken, taken) |
              _mm512_cmpge_epu16_mask(place, end_place);
        due &= lanes->busy;
#pragma GCC unroll 1
        for (int i = STEPS - LAG; i < STEPS; i++)
            scatter(&found[i], blocks);
    } while (!due);
    _mm512_store_si512(lanes->place, place);
    return due;
}

uint32_t fl_wide_walk_avx512(const fl_wide_code *code, const uint8_t *stream, fl_wide_lanes *lanes,
                             uint32_t *rounds) {
    __m512i bit[2] = {load(lanes->bit), load(lanes->bit + 16)}, place = load(lanes->place);
    __m512i dc[3] = {load(lanes->dc[0]), load(lanes->dc[1]), load(lanes->dc[2])};
    __m512i cb_place = words_of(code->luma_places), cr_place = words_of(code->luma_places + 64);
    __mmask32 busy = lanes->busy;
    __m512i end_place = _mm512_maskz_mov_epi16(busy, words_of(code->mcu_places));
    uint32_t due;
    window in = open_window(stream, bit);
    do {
        __mmask32 is_live = 0;
        __m512i taken = in.used;
#pragma GCC unroll 1
        for (int i = 0; i < STEPS; i++) {
            __mmask32 is_chroma = _mm512_cmpge_epu16_mask(place, cb_place);
            __mmask32 is_cb = _mm512_cmpeq_epu16_mask(place, cb_place);
            __mmask32 is_cr = _mm512_cmpeq_epu16_mask(place, cr_place);
            is_live = may_step(&in, place, end_place);
            symbols next = step(code, &in, &place, is_live, is_chroma);
            dc[0] = _mm512_mask_add_epi16(dc[0], _kandn_mask32(is_chroma, next.is_dc), dc[0],
                                          next.coefficient);
            dc[1] = _mm512_mask_add_epi16(dc[1], is_cb, dc[1], next.coefficient);
            dc[2] = _mm512_mask_add_epi16(dc[2], is_cr, dc[2], next.coefficient);
            taken = next.taken;
        }
        due =
            (close_window(&in, bit, lanes) | _mm512_mask_testn_epi16_mask(is_live, taken, taken)) &
            busy;
        /* The loads are under way while the loop below mispredicts its end. */
        in = open_window(stream, bit);
        __mmask32 ended = _mm512_mask_cmpeq_epu16_mask(busy, place, end_place);
        place = _mm512_maskz_mov_epi16(~ended, place);
#pragma GCC unroll 3
        for (int c = 0; c < 3; c++) {
            _mm512_store_si512(lanes->dc[c], dc[c]);
            dc[c] = _mm512_maskz_mov_epi16(~ended, dc[c]);
        }
        for (uint32_t left = ended; left; left &= left - 1)
            fl_wide_put_mcu(lanes, __builtin_ctz(left));
    } while (--*rounds && !due);
    _mm512_store_si512(lanes->place, place);
    for (int c = 0; c < 3; c++)
        _mm512_store_si512(lanes->dc[c], dc[c]);
    return due;
}
