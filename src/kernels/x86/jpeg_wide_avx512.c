/* The wide lanes with no gather and no scatter, which are slow on most CPUs. A round loads 16 bytes
 * of the stream for each lane, and its steps look symbols up in registers.
 *
 * A lane's numbers are 16 bits wide, so one vector holds them for all lanes. Its window on the
 * stream is four words of 32 bits, in one set of vectors for the even lanes and one for the odd. */
#include "kernels/jpeg_wide.h"
#include "kernels/x86/lanes.h"

#include <immintrin.h>

#define INLINE static inline __attribute__((always_inline))

enum {
    STEPS = 16,
    WINDOW_WORDS = 4,
    LAST_START_BITS = 32 * WINDOW_WORDS - FL_WIDE_SYMBOL_BITS,
    /* The steps between finding a coefficient and storing it, so that no store waits. */
    LAG = 2,
};

/* Truth tables for three operands. */
enum {
    NOT_C = 0x55,
    NEITHER_A_NOR_B = 0x03,
    A_OR_B_AND_C = 0xF8,
    A_PICKS_B_OR_C = 0xCA,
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
    return _mm512_shuffle_epi8(_mm512_ternarylogic_epi32(four, four, four, NOT_C),
                               _mm512_broadcast_i32x4(swap));
}

INLINE void shift_window(window *in, __m512i bits) {
    FL_UNROLLED(odd, 2) {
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
    FL_UNROLLED(odd, 2) {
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
    FL_UNROLLED(i, 2) {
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
    __m512i magnitude = _mm512_ternarylogic_epi32(above, last, last, NEITHER_A_NOR_B);
    return _mm512_mask_sub_epi16(magnitude, _mm512_cmpgt_epu16_mask(inverse, magnitude),
                                 _mm512_setzero_si512(), inverse);
}

INLINE __mmask32 may_step(const window *in, __m512i place, __m512i end_place) {
    return _mm512_mask_cmplt_epu16_mask(
        _mm512_cmple_epu16_mask(in->used, words_of(LAST_START_BITS)), place, end_place);
}

/* The high halves of the even lanes' words and of the odd lanes'. */
INLINE __m512i join_tops(__m512i even, __m512i odd) {
    return _mm512_mask_blend_epi16(ODD_LANES, _mm512_srli_epi32(even, 16), odd);
}

/* A lane that may not step gets an empty entry, which leaves it where it is with a zero. Only the
 * first step of a round looks among the longest codes. */
INLINE symbols step(const fl_wide_code *code, window *in, __m512i *place, __mmask32 is_live,
                    __mmask32 is_chroma, bool is_first) {
    __mmask32 is_dc = _kand_mask32(is_live, _mm512_testn_epi16_mask(*place, words_of(63)));
    __m512i top = join_tops(as_float(in->words[0][0]), as_float(in->words[1][0]));
    __m512i entry = _mm512_maskz_subs_epu16(is_live, _mm512_srli_epi16(top, FL_WIDE_AC_SHIFT - 16),
                                            words_of(FL_WIDE_LEAST_AC));
    entry = _mm512_mask_max_epu16(entry, is_dc, _mm512_srli_epi16(top, FL_WIDE_DC_SHIFT - 16),
                                  words_of(FL_WIDE_LEAST_DC));
    __m512i marked = look_up(code->usual.bits, entry, is_chroma);
    __m512i symbol = look_up(code->usual.symbols, entry, is_chroma);
    if (is_first) {
        entry = join_tops(in->words[0][0], in->words[1][0]);
        __mmask32 is_longest = _mm512_mask_cmplt_epu16_mask(_kandn_mask32(is_dc, is_live), entry,
                                                            words_of(FL_WIDE_ENTRIES));
        is_longest = _mm512_mask_testn_epi16_mask(is_longest, marked, marked);
        marked = _mm512_mask_mov_epi16(marked, is_longest,
                                       look_up(code->longest.bits, entry, is_chroma));
        symbol = _mm512_mask_mov_epi16(symbol, is_longest,
                                       look_up(code->longest.symbols, entry, is_chroma));
    }
    symbols found = {.taken = _mm512_and_si512(marked, words_of(31)), .is_dc = is_dc};
    /* Shifts ignore the mark, and it serves as a run that is longer than any block. */
    __m512i run = _mm512_ternarylogic_epi32(_mm512_srli_epi16(symbol, 4), marked,
                                            words_of(FL_WIDE_ENDS_BLOCK), A_OR_B_AND_C);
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
    FL_UNROLLED(i, FL_WIDE_LANES)
        (blocks + i * FL_WIDE_LANE_PLACES)[from->slots[i]] = from->values[i];
}

/* This and walk_step() return the lanes that could have moved and did not. */
INLINE __mmask32 decode_step(const fl_wide_code *code, window *in, __m512i *place,
                             __m512i end_place, bool is_first, coefficients *out) {
    __m512i kind = _mm512_permutexvar_epi8(_mm512_srli_epi16(*place, 6), load(code->is_chroma));
    __mmask32 is_live = may_step(in, *place, end_place);
    symbols next =
        step(code, in, place, is_live, _mm512_test_epi16_mask(kind, words_of(1)), is_first);
    __m512i slot = _mm512_permutexvar_epi8(next.target, load(code->slots));
    _mm512_store_si512(out->slots,
                       _mm512_ternarylogic_epi32(words_of(63), slot, next.target, A_PICKS_B_OR_C));
    _mm512_store_si512(out->values, next.coefficient);
    return _mm512_mask_testn_epi16_mask(is_live, next.taken, next.taken);
}

uint32_t fl_wide_decode_avx512(const fl_wide_code *code, const uint8_t *stream,
                               fl_wide_lanes *lanes, int16_t *blocks) {
    __m512i bit[2] = {load(lanes->bit), load(lanes->bit + 16)}, place = load(lanes->place);
    __m512i end_place = _mm512_maskz_mov_epi16(lanes->busy, load(lanes->end_place));
    coefficients found[STEPS];
    uint32_t due;
    do {
        window in = open_window(stream, bit);
        due = decode_step(code, &in, &place, end_place, true, &found[0]);
#pragma GCC unroll 1
        for (int i = 1; i < STEPS; i++) {
            decode_step(code, &in, &place, end_place, false, &found[i]);
            if (i >= LAG)
                scatter(&found[i - LAG], blocks);
        }
        due |= close_window(&in, bit, lanes) | _mm512_cmpge_epu16_mask(place, end_place);
        due &= lanes->busy;
#pragma GCC unroll 1
        for (int i = STEPS - LAG; i < STEPS; i++)
            scatter(&found[i], blocks);
    } while (!due);
    _mm512_store_si512(lanes->place, place);
    return due;
}

typedef struct walkers {
    __m512i place, dc[3];
    __m512i cb_place, cr_place, end_place;
} walkers;

INLINE __mmask32 walk_step(const fl_wide_code *code, window *in, walkers *at, bool is_first) {
    __mmask32 is_chroma = _mm512_cmpge_epu16_mask(at->place, at->cb_place);
    __mmask32 is_cb = _mm512_cmpeq_epu16_mask(at->place, at->cb_place);
    __mmask32 is_cr = _mm512_cmpeq_epu16_mask(at->place, at->cr_place);
    __mmask32 is_live = may_step(in, at->place, at->end_place);
    symbols next = step(code, in, &at->place, is_live, is_chroma, is_first);
    __mmask32 adds[3] = {_kandn_mask32(is_chroma, next.is_dc), is_cb, is_cr};
    FL_UNROLLED(c, 3)
        at->dc[c] = _mm512_mask_add_epi16(at->dc[c], adds[c], at->dc[c], next.coefficient);
    return _mm512_mask_testn_epi16_mask(is_live, next.taken, next.taken);
}

uint32_t fl_wide_walk_avx512(const fl_wide_code *code, const uint8_t *stream, fl_wide_lanes *lanes,
                             uint32_t *rounds) {
    __m512i bit[2] = {load(lanes->bit), load(lanes->bit + 16)};
    __mmask32 busy = lanes->busy;
    walkers at = {.place = load(lanes->place),
                  .dc = {load(lanes->dc[0]), load(lanes->dc[1]), load(lanes->dc[2])},
                  .cb_place = words_of(code->luma_places),
                  .cr_place = words_of(code->luma_places + 64),
                  .end_place = _mm512_maskz_mov_epi16(busy, words_of(code->mcu_places))};
    uint32_t due;
    window in = open_window(stream, bit);
    do {
        due = walk_step(code, &in, &at, true);
#pragma GCC unroll 1
        for (int i = 1; i < STEPS; i++)
            walk_step(code, &in, &at, false);
        due = (due | close_window(&in, bit, lanes)) & busy;
        /* The loads are under way while the loop below mispredicts its end. */
        in = open_window(stream, bit);
        __mmask32 ended = _mm512_mask_cmpeq_epu16_mask(busy, at.place, at.end_place);
        at.place = _mm512_maskz_mov_epi16(~ended, at.place);
        FL_UNROLLED(c, 3) {
            _mm512_store_si512(lanes->dc[c], at.dc[c]);
            at.dc[c] = _mm512_maskz_mov_epi16(~ended, at.dc[c]);
        }
        for (uint32_t left = ended; left; left &= left - 1)
            fl_wide_put_mcu(lanes, __builtin_ctz(left));
    } while (--*rounds && !due);
    _mm512_store_si512(lanes->place, at.place);
    FL_UNROLLED(c, 3)
        _mm512_store_si512(lanes->dc[c], at.dc[c]);
    return due;
}
