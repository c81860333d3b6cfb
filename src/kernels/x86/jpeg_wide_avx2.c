/* The wide lanes' decoding in AVX2. A lane's numbers are bytes, so one vector holds them for all
 * lanes, and a look-up is a byte shuffle for each 16 entries. Walking in this way would gain
 * nothing on four lanes that step over several symbols at once.
 *
 * Unpacking a vector of bytes gives two halves of 16 words. The lanes' windows on the stream are in
 * four groups: the even and the odd words of each half. */
#include "kernels/jpeg_wide.h"
#include "kernels/x86/lanes.h"

#include <immintrin.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum {
    STEPS = 16,
    LAG = 2, /* the steps between finding a coefficient and storing it */
    GROUPS = 4,
    WINDOW_WORDS = 4,
    LAST_START_BITS = INT8_MAX - FL_WIDE_SYMBOL_BITS, /* bytes compare as signed */
    PERIOD_BLOCKS = 12,                               /* a whole number of MCUs at every sampling */
};

_Static_assert(FL_WIDE_BLOCKS <= 2 * PERIOD_BLOCKS, "is_chroma is looked up in one shuffle");

typedef struct progress {
    __m256i words[GROUPS][WINDOW_WORDS]; /* inverted */
    __m256i used;                        /* bits, since the start of the first byte */
    __m256i block, count;                /* the two parts of the place */
} progress;

typedef struct coefficients {
    _Alignas(32) uint16_t slots[FL_WIDE_LANES];
    int16_t values[FL_WIDE_LANES];
} coefficients;

typedef union lane_bytes {
    __m256i all;
    uint8_t of[FL_WIDE_LANES];
} lane_bytes;

INLINE int lane_of(int half, int word) {
    return word / 8 * 16 + 8 * half + word % 8;
}

/* A constant as one load. gcc 12 would make it anew at each use, with three instructions. */
#define REPEATED(pattern)                                                                          \
    __extension__({                                                                                \
        static const uint32_t four_bytes = (pattern);                                              \
        __m256i repeated;                                                                          \
        __asm__("vpbroadcastd %1, %0" : "=x"(repeated) : "m"(four_bytes));                         \
        repeated;                                                                                  \
    })
#define BYTES(byte) REPEATED(0x01010101u * (uint8_t)(byte))
#define WORDS(word) REPEATED(0x00010001u * (uint16_t)(word))

INLINE __m256i unpack(int half, __m256i low, __m256i high) {
    return half ? _mm256_unpackhi_epi8(low, high) : _mm256_unpacklo_epi8(low, high);
}

/* Returns the bits that left the windows, at the bottom of each word. */
INLINE __m256i shift_group(progress *at, int group, __m256i bits) {
    __m256i first = _mm256_set1_epi32((int32_t)0x80808000 + lane_of(group / 2, group % 2));
    __m256i count = _mm256_shuffle_epi8(
        bits, _mm256_add_epi32(first, _mm256_setr_epi32(0, 2, 4, 6, 0, 2, 4, 6)));
    __m256i rest = _mm256_sub_epi32(_mm256_set1_epi32(32), count), *words = at->words[group];
    __m256i gone = _mm256_srlv_epi32(words[0], rest);
    FL_UNROLLED(i, WINDOW_WORDS) {
        words[i] = _mm256_sllv_epi32(words[i], count);
        if (i + 1 < WINDOW_WORDS)
            words[i] = _mm256_or_si256(words[i], _mm256_srlv_epi32(words[i + 1], rest));
    }
    return gone;
}

INLINE void open_windows(progress *at, const uint8_t *stream, const uint32_t *bit) {
    lane_bytes used;
    for (int i = 0; i < FL_WIDE_LANES; i++)
        used.of[i] = bit[i] % 8;
    at->used = used.all;
    __m256i swap = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12));
    FL_UNROLLED(group, GROUPS) {
        __m256i *words = at->words[group];
        FL_UNROLLED(i, WINDOW_WORDS) {
            const uint32_t *low = bit + lane_of(group / 2, 2 * i + group % 2);
            words[i] = _mm256_loadu2_m128i((const void *)(stream + low[16] / 8),
                                           (const void *)(stream + low[0] / 8));
        }
        fl_transpose_lanes(words);
        FL_UNROLLED(i, WINDOW_WORDS)
            words[i] = _mm256_xor_si256(_mm256_shuffle_epi8(words[i], swap), BYTES(-1));
        shift_group(at, group, at->used);
    }
}

INLINE __m256i join_words(__m256i even, __m256i odd) {
    return _mm256_blend_epi16(even, odd, 0xAA);
}

/* There is no conversion that rounds down, so the bits that a float cannot hold go first. */
INLINE __m256i as_float(__m256i words) {
    return _mm256_castps_si256(_mm256_cvtepi32_ps(_mm256_srli_epi32(words, 8)));
}

INLINE __m256i find_entries(const progress *at) {
    __m256i halves[2];
    FL_UNROLLED(half, 2) {
        __m256i top = join_words(_mm256_srli_epi32(as_float(at->words[2 * half][0]), 16),
                                 as_float(at->words[2 * half + 1][0]));
        /* Packing raises what is negative to 0. */
        halves[half] = _mm256_sub_epi16(_mm256_srli_epi16(top, FL_WIDE_AC_SHIFT - 16),
                                        WORDS(FL_WIDE_LEAST_AC - (8 << (23 - FL_WIDE_AC_SHIFT))));
    }
    __m256i ac = _mm256_packus_epi16(halves[0], halves[1]);
    /* A DC entry has one bit less of the float. */
    __m256i dc =
        _mm256_avg_epu8(_mm256_max_epu8(ac, BYTES(2 * FL_WIDE_LEAST_DC - FL_WIDE_LEAST_AC)),
                        BYTES(FL_WIDE_LEAST_AC % (2 * FL_WIDE_ENTRIES) - 1));
    return _mm256_blendv_epi8(ac, dc, _mm256_cmpeq_epi8(at->count, _mm256_setzero_si256()));
}

/* A shuffle gives 0 for an index below its row, and for one above it an item that the next row must
 * cancel. So each row of 16 holds its difference from the one before. */
static inline void make_differences(const uint8_t *table, int entries, uint8_t *out) {
    memcpy(out, table, 16);
    for (int i = 16; i < entries; i++)
        out[i] = table[i] ^ table[i - 16];
}

INLINE void make_table_of_differences(const fl_wide_table *table, fl_wide_table *out) {
    for (int i = 0; i < 2; i++) {
        make_differences(table->bits[i], FL_WIDE_ENTRIES, out->bits[i]);
        make_differences(table->symbols[i], FL_WIDE_ENTRIES, out->symbols[i]);
    }
}

INLINE void make_code_of_differences(const fl_wide_code *code, fl_wide_code *out) {
    make_table_of_differences(&code->usual, &out->usual);
    make_table_of_differences(&code->longest, &out->longest);
    make_differences(code->slots, 64, out->slots);
    memcpy(out->is_chroma, code->is_chroma, 16);
}

/* Left to itself, gcc keeps copies of the rows on the stack, and regroups the work on them. */
INLINE __m256i shuffle_row(const void *row, __m256i index) {
    __m256i items;
    __asm__ volatile("vbroadcasti128 %1, %0" : "=x"(items) : "m"(*(const __m128i *)row));
    return _mm256_shuffle_epi8(items, index);
}

/* Looks the same entries up in `count` tables of differences. */
INLINE void look_up(const uint8_t *tables, int count, int entries, __m256i index, __m256i *found) {
    const __m256i firsts[] = {BYTES(16), BYTES(32), BYTES(48), BYTES(64),
                              BYTES(80), BYTES(96), BYTES(112)};
    FL_UNROLLED(row, entries / 16) {
        __m256i within = row ? _mm256_sub_epi8(index, firsts[row - 1]) : index;
        FL_UNROLLED(i, count) {
            __m256i items = shuffle_row(tables + i * entries + 16 * row, within);
            found[i] = row ? _mm256_xor_si256(found[i], items) : items;
            __asm__ volatile("" : "+x"(found[i]));
        }
    }
}

INLINE __m256i look_up_by_kind(const uint8_t tables[2][FL_WIDE_ENTRIES], __m256i entry,
                               __m256i is_chroma) {
    __m256i found[2];
    look_up((const uint8_t *)tables, 2, FL_WIDE_ENTRIES, entry, found);
    return _mm256_blendv_epi8(found[0], found[1], is_chroma);
}

/* The magnitudes are the last `size` of the bits that were taken. */
INLINE void store_values(const __m256i last[2], __m256i size, coefficients *out) {
    __m256i low = _mm256_shuffle_epi8(
        _mm256_setr_epi64x(0x7F3F1F0F07030100, -1, 0x7F3F1F0F07030100, -1), size);
    __m256i high =
        _mm256_shuffle_epi8(_mm256_setr_epi64x(0, 0x7F3F1F0F07030100, 0, 0x7F3F1F0F07030100), size);
    FL_UNROLLED(half, 2) {
        __m256i all = unpack(half, low, high), magnitude = _mm256_andnot_si256(last[half], all);
        __m256i is_negative = _mm256_cmpgt_epi16(_mm256_and_si256(last[half], all), magnitude);
        _mm256_store_si256((void *)(out->values + 16 * half),
                           _mm256_sub_epi16(magnitude, _mm256_and_si256(is_negative, all)));
    }
}

INLINE void store_slots(const fl_wide_code *code, __m256i block, __m256i target,
                        coefficients *out) {
    __m256i slot;
    look_up(code->slots, 1, 64, target, &slot);
    FL_UNROLLED(half, 2)
        _mm256_store_si256((void *)(out->slots + 16 * half),
                           _mm256_maddubs_epi16(unpack(half, slot, block), WORDS(64 << 8 | 1)));
}

INLINE void scatter_quarter(int quarter, const coefficients *from, int16_t *blocks) {
    FL_UNROLLED(k, 8) {
        int i = 8 * quarter + k;
        int16_t *own = blocks + lane_of(i / 16, i % 16) * FL_WIDE_LANE_PLACES;
        own[from->slots[i]] = from->values[i];
    }
}

/* Fills in the lanes that are live and still have an empty entry. */
INLINE void look_up_longest(const fl_wide_table *table, const progress *at, __m256i is_live,
                            __m256i is_chroma, __m256i *marked, __m256i *symbol) {
    __m256i halves[2], zero = _mm256_setzero_si256();
    FL_UNROLLED(half, 2)
        halves[half] = _mm256_min_epu16(
            WORDS(FL_WIDE_ENTRIES),
            join_words(_mm256_srli_epi32(at->words[2 * half][0], 16), at->words[2 * half + 1][0]));
    __m256i entry = _mm256_packus_epi16(halves[0], halves[1]);
    __m256i is_out =
        _mm256_or_si256(_mm256_cmpgt_epi8(zero, entry), _mm256_cmpeq_epi8(at->count, zero));
    __m256i is_wanted =
        _mm256_andnot_si256(is_out, _mm256_and_si256(is_live, _mm256_cmpeq_epi8(*marked, zero)));
    *marked =
        _mm256_blendv_epi8(*marked, look_up_by_kind(table->bits, entry, is_chroma), is_wanted);
    *symbol =
        _mm256_blendv_epi8(*symbol, look_up_by_kind(table->symbols, entry, is_chroma), is_wanted);
}

/* A lane that may not step gets an empty entry, which leaves it where it is with a zero. Only the
 * first step of a round has `stalled`: it looks among the longest codes too, and sets the lanes
 * that find nothing. An earlier step's coefficients are stored between the parts, while the vector
 * units are busy. */
INLINE void step(const fl_wide_code *code, progress *at, __m256i end_block, uint32_t *stalled,
                 coefficients *out, const coefficients *earlier, int16_t *blocks) {
    __m256i is_live = _mm256_and_si256(_mm256_cmpgt_epi8(BYTES(LAST_START_BITS + 1), at->used),
                                       _mm256_cmpgt_epi8(end_block, at->block));
    __m256i phase = _mm256_min_epu8(at->block, _mm256_sub_epi8(at->block, BYTES(PERIOD_BLOCKS)));
    __m256i is_chroma = shuffle_row(code->is_chroma, phase);
    __m256i entry = _mm256_and_si256(find_entries(at), is_live);
    scatter_quarter(0, earlier, blocks);
    __m256i marked = look_up_by_kind(code->usual.bits, entry, is_chroma);
    scatter_quarter(1, earlier, blocks);
    __m256i symbol = look_up_by_kind(code->usual.symbols, entry, is_chroma);
    scatter_quarter(2, earlier, blocks);
    if (stalled) {
        look_up_longest(&code->longest, at, is_live, is_chroma, &marked, &symbol);
        *stalled = (uint32_t)_mm256_movemask_epi8(
            _mm256_and_si256(is_live, _mm256_cmpeq_epi8(marked, _mm256_setzero_si256())));
    }
    __m256i taken = _mm256_and_si256(marked, BYTES(31)), last[2];
    FL_UNROLLED(half, 2) {
        __m256i even = shift_group(at, 2 * half, taken), odd = shift_group(at, 2 * half + 1, taken);
        last[half] = join_words(even, _mm256_slli_epi32(odd, 16));
    }
    at->used = _mm256_add_epi8(at->used, taken);
    scatter_quarter(3, earlier, blocks);

    /* The mark serves as a run that is longer than any block. */
    __m256i run = _mm256_or_si256(_mm256_and_si256(_mm256_srli_epi16(symbol, 4), BYTES(15)),
                                  _mm256_xor_si256(marked, taken));
    __m256i target = _mm256_min_epu8(_mm256_adds_epu8(at->count, run), BYTES(63));
    __m256i next = _mm256_add_epi8(target, _mm256_min_epu8(marked, BYTES(1))), block = at->block;
    at->block = _mm256_sub_epi8(block, _mm256_cmpeq_epi8(next, BYTES(64)));
    at->count = _mm256_and_si256(next, BYTES(63));
    store_values(last, _mm256_and_si256(symbol, BYTES(15)), out);
    store_slots(code, block, target, out);
}

/* Moves the lanes' bits on, and returns the lanes that have reached their end bits. */
INLINE uint32_t close_windows(const progress *at, fl_wide_lanes *lanes) {
    lane_bytes used = {at->used}, has_ended;
    for (int i = 0; i < FL_WIDE_LANES; i++) {
        lanes->bit[i] = lanes->bit[i] / 8 * 8 + used.of[i];
        has_ended.of[i] = lanes->bit[i] >= lanes->end_bit[i] ? 0xFF : 0;
    }
    return (uint32_t)_mm256_movemask_epi8(has_ended.all);
}

INLINE __m256i spread_bits(uint32_t bits) {
    const int64_t each = 0x0101010101010101;
    __m256i bytes = _mm256_shuffle_epi8(_mm256_set1_epi32((int32_t)bits),
                                        _mm256_setr_epi64x(0, each, 2 * each, 3 * each));
    __m256i own = _mm256_set1_epi64x((int64_t)0x8040201008040201);
    return _mm256_cmpeq_epi8(_mm256_and_si256(bytes, own), own);
}

uint32_t fl_wide_decode_avx2(const fl_wide_code *code, const uint8_t *stream, fl_wide_lanes *lanes,
                             int16_t *blocks) {
    lane_bytes block, count, end;
    for (int i = 0; i < FL_WIDE_LANES; i++) {
        block.of[i] = (uint8_t)(lanes->place[i] / 64);
        count.of[i] = lanes->place[i] % 64;
        end.of[i] = (uint8_t)(lanes->end_place[i] / 64);
    }
    __m256i end_block = _mm256_and_si256(end.all, spread_bits(lanes->busy));
    progress at;
    at.block = block.all;
    at.count = count.all;
    fl_wide_code differences;
    make_code_of_differences(code, &differences);
    /* The first steps store nothing but zeros, in the spare block. */
    coefficients found[STEPS];
    for (int i = STEPS - LAG; i < STEPS; i++) {
        for (int lane = 0; lane < FL_WIDE_LANES; lane++) {
            found[i].slots[lane] = FL_WIDE_BLOCKS * 64;
            found[i].values[lane] = 0;
        }
    }
    uint32_t due;
    do {
        open_windows(&at, stream, lanes->bit);
        step(&differences, &at, end_block, &due, &found[0], &found[STEPS - LAG], blocks);
#pragma GCC unroll 1
        for (unsigned i = 1; i < STEPS; i++) {
            step(&differences, &at, end_block, NULL, &found[i], &found[(i + STEPS - LAG) % STEPS],
                 blocks);
        }
        due |= close_windows(&at, lanes) |
               ~(uint32_t)_mm256_movemask_epi8(_mm256_cmpgt_epi8(end_block, at.block));
        due &= lanes->busy;
    } while (!due);
    __asm__("" : "+m"(found)); /* loads are cheaper than extractions */
    for (int i = STEPS - LAG; i < STEPS; i++) {
        FL_UNROLLED(quarter, 4)
            scatter_quarter(quarter, &found[i], blocks);
    }
    block.all = at.block;
    count.all = at.count;
    for (int i = 0; i < FL_WIDE_LANES; i++)
        lanes->place[i] = (uint16_t)(64 * block.of[i] + count.of[i]);
    return due;
}
