/* Huffman decoding in 32 lanes at once, which vector registers hold. The variants take different
 * numbers of steps before they return, but each lane goes through the same states in all.
 *
 * They take the tables of photos: one pair for luma and one for chroma, with few codes of each
 * length. Other tables, crops of under 32 MCUs and surveys of under 3 kB go to four lanes. */
#ifndef FL_KERNELS_JPEG_WIDE_H
#define FL_KERNELS_JPEG_WIDE_H

#include <stdbool.h>
#include <stdint.h>

enum {
    FL_WIDE_LANES = 32,
    /* When decoding, each lane has this many blocks, which is a whole number of MCUs at every
     * sampling, and one more in which it may write a zero. */
    FL_WIDE_BLOCKS = 24,
    FL_WIDE_LANE_PLACES = (FL_WIDE_BLOCKS + 1) * 64,
    /* When walking, what an MCU adds to the output: the sums of the DC differences of luma and, in
     * the high half, Cb; that of Cr; and the bit at which the MCU ends. */
    FL_WIDE_MCU_WORDS = 3,

    FL_WIDE_ENTRIES = 128,
    FL_WIDE_SYMBOL_BITS = 22, /* the most that a usual entry takes; the others may take 31 */
    FL_WIDE_ENDS_BLOCK = 0xC0,

    /* The inverse of the next 32 bits, as a float, counts the ones that a code starts with in its
     * exponent, and has the bits after them in its mantissa. In a photo's Huffman code, three of
     * those tell nearly all AC symbols apart, and two the DC symbols. So the top of the float
     * indexes a table that fits in two registers. */
    FL_WIDE_AC_SHIFT = 20,
    FL_WIDE_DC_SHIFT = 21,
    /* Lower floats are raised to these, whose entries are always empty. */
    FL_WIDE_LEAST_AC = 1180,
    FL_WIDE_LEAST_DC = 604,
};

/* AC symbols have the entries below 92, and DC symbols those from there on. */
static inline uint32_t fl_wide_entry(uint32_t bits, bool is_dc) {
    uint32_t ones = (uint32_t)__builtin_clz(~bits | 1);
    uint32_t as_float = ((157 - ones) << 23) + (~bits << ones >> 8);
    uint32_t top = as_float >> (is_dc ? FL_WIDE_DC_SHIFT : FL_WIDE_AC_SHIFT);
    if (is_dc)
        return (top > FL_WIDE_LEAST_DC ? top : FL_WIDE_LEAST_DC) % FL_WIDE_ENTRIES;
    return top > FL_WIDE_LEAST_AC ? top - FL_WIDE_LEAST_AC : 0;
}

/* Each member has luma's entries, and then those that both chroma components share. */
typedef struct fl_wide_table {
    /* Those of the code and the magnitude, perhaps plus FL_WIDE_ENDS_BLOCK. An empty entry has 0
     * here and as its symbol. */
    _Alignas(64) uint8_t bits[2][FL_WIDE_ENTRIES];
    uint8_t symbols[2][FL_WIDE_ENTRIES]; /* 16 * the run of zeros + the size of the magnitude */
} fl_wide_table;

typedef struct fl_wide_code {
    fl_wide_table usual; /* by fl_wide_entry() */
    /* Where that is empty: the AC codes that start with nine ones, by the inverse of the next 16
     * bits. The standard tables have most of their codes there. A lane may wait a round for this
     * one. */
    fl_wide_table longest;
    uint8_t slots[64];     /* of each place in a block */
    uint8_t is_chroma[64]; /* of each block of a lane: 0 or 0xFF */
    uint16_t luma_places, mcu_places;
} fl_wide_code;

/* A place is 64 times a block's number, plus the coefficients that the block has so far. */
typedef struct fl_wide_lanes {
    _Alignas(64) uint32_t bit[FL_WIDE_LANES];
    uint32_t end_bit[FL_WIDE_LANES];
    uint16_t place[FL_WIDE_LANES];
    uint16_t end_place[FL_WIDE_LANES]; /* when decoding: the start of a block */
    uint16_t dc[3][FL_WIDE_LANES];     /* when walking: the sums so far in this MCU */
    uint32_t *output[FL_WIDE_LANES];   /* when walking */
    uint32_t busy;                     /* a bit for each lane. The others stay as they are */
} fl_wide_lanes;

/* Both kernels run in rounds until some busy lanes are due, and return a bit for each of those. A
 * lane is due at a symbol that is in neither table, or once it is at or past its end bit. In a
 * round, a lane reads at most 16 bytes from the one that it stands in, even if it is not busy. */

/* Writes coefficients into zeroed blocks, FL_WIDE_LANE_PLACES a lane. The first of a block is the
 * DC difference. A lane stops, and is due, at its end place. */
typedef uint32_t fl_wide_decode(const fl_wide_code *code, const uint8_t *stream,
                                fl_wide_lanes *lanes, int16_t *blocks);

/* A lane's place starts again at each MCU, of which it ends at most one a round. Returns 0 once it
 * has counted *rounds, which is at least 1, down to 0 with no lane due. */
typedef uint32_t fl_wide_walk(const fl_wide_code *code, const uint8_t *stream, fl_wide_lanes *lanes,
                              uint32_t *rounds);

fl_wide_decode fl_wide_decode_scalar, fl_wide_decode_avx2, fl_wide_decode_avx512;
fl_wide_walk fl_wide_walk_scalar, fl_wide_walk_avx512;

/* Where a symbol's coefficient belongs. As in libjpeg, a run past the block's end stops there. */
static inline uint32_t fl_wide_target(uint32_t place, uint32_t run) {
    return place + run < (place | 63) ? place + run : place | 63;
}

/* When walking, the component that a place lies in. */
static inline int fl_wide_component(const fl_wide_code *code, uint32_t place) {
    return (place >= code->luma_places) + (place >= code->luma_places + 64u);
}

static inline void fl_wide_put_mcu(fl_wide_lanes *lanes, int i) {
    uint32_t *words = lanes->output[i];
    words[0] = lanes->dc[0][i] | (uint32_t)lanes->dc[1][i] << 16;
    words[1] = lanes->dc[2][i];
    words[2] = lanes->bit[i];
    lanes->output[i] = words + FL_WIDE_MCU_WORDS;
}

#endif
