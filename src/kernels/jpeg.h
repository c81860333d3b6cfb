/* The inner loops of the JPEG decoder. The scalar ones are the specification, and every variant
 * gives the same bytes for every input. docs/internals/images.md has the design. */
#ifndef FL_KERNELS_JPEG_H
#define FL_KERNELS_JPEG_H

#include "base/cpu.h"
#include "kernels/jpeg_wide.h"

#include <stddef.h>

/* Huffman decoding is a state machine, so that no branch depends on the data and several lanes can
 * run in lock step. A state is phase * 256 + kind + k: the phase is the block's place in its MCU,
 * and k counts the coefficients that the block has so far. */
enum {
    FL_JPEG_LANES = 4,
    FL_JPEG_PHASES = 6,
    FL_JPEG_PHASE_STATES = 256,

    /* The kinds of state, which are also the advances that lead to them. */
    FL_JPEG_ENDED = 64,    /* the block is complete */
    FL_JPEG_LONG = 128,    /* the code is looked up again, with more bits */
    FL_JPEG_STALLED = 192, /* the tables cannot decode this symbol, so the caller must */

    FL_JPEG_STATES = FL_JPEG_PHASES * FL_JPEG_PHASE_STATES + 1,
    FL_JPEG_IDLE = FL_JPEG_STATES - 1, /* a lane with no work stays here */

    /* A round has 56 bits for its three steps. A long step follows one of no bits, so it can share
     * a round with two ordinary ones at most. */
    FL_JPEG_ROUND_STEPS = 3,
    FL_JPEG_ROUND_BYTES = 7,
    FL_JPEG_STEP_BITS = 18,
    FL_JPEG_LONG_STEP_BITS = 20,

    FL_JPEG_SYMBOL_ENTRIES = 16 << 10,
    FL_JPEG_STEP_ENTRIES = 48 << 10,
};

/* A state and a symbol each fit one load, as loads are what decoding runs short of. */
typedef struct fl_jpeg_state {
    _Alignas(8) uint8_t shift;
    uint8_t slot;   /* where in its block the coefficient that led here belongs */
    uint16_t base;  /* the next state is this plus the step's advance */
    uint32_t table; /* the entry is table + (the next 64 bits >> shift), modulo 2^32 */
} fl_jpeg_state;

typedef struct fl_jpeg_step {
    uint8_t bits;
    uint8_t advance;
} fl_jpeg_step;

/* A code and the bits of magnitude after it. */
typedef struct fl_jpeg_symbol {
    fl_jpeg_step step;
    uint16_t bias; /* the coefficient is the step's bits, read as a number, plus this */
} fl_jpeg_symbol;

/* One struct, so that one register addresses all of it. Little of it is ever touched. */
typedef struct fl_jpeg_machine {
    fl_jpeg_symbol symbols[FL_JPEG_SYMBOL_ENTRIES]; /* the entries for decoding */
    fl_jpeg_step steps[FL_JPEG_STEP_ENTRIES];       /* and for walking */
    fl_jpeg_state states[FL_JPEG_STATES];
    uint64_t output_bytes[FL_JPEG_STATES]; /* how far a lane's output moves on after a state */
} fl_jpeg_machine;

typedef struct fl_jpeg_lane {
    uint8_t *output;
    uintptr_t limit; /* an address in the output when decoding, and a bit when walking */
    uint32_t bit;
    uint32_t state;
} fl_jpeg_lane;

static inline bool fl_jpeg_is_stalled(const fl_jpeg_lane *lane) {
    return lane->state % FL_JPEG_PHASE_STATES >= FL_JPEG_STALLED;
}

static inline uint16_t fl_jpeg_coefficient(fl_jpeg_symbol symbol, uint64_t bits) {
    return (uint16_t)((bits >> (-symbol.step.bits & 63)) + symbol.bias);
}

/* Runs all lanes for `rounds` rounds, at least one, or until the end of a round in which one has
 * stalled or reached its limit. A lane may read 8 bytes past those of its rounds. */
typedef void fl_jpeg_run(const fl_jpeg_machine *machine, const uint8_t *stream,
                         fl_jpeg_lane lanes[FL_JPEG_LANES], uint32_t rounds);

/* A block holds the rows (0, 4), (2, 6), (7, 1) and (3, 5) interleaved, with its columns in that
 * same order. The IDCT multiplies and adds just these pairs, so it starts with no shuffle. */
static inline int fl_jpeg_slot(int row, int column) {
    static const uint8_t rank[8] = {0, 5, 2, 6, 1, 7, 3, 4};
    return rank[row] / 2 * 16 + rank[column] * 2 + rank[row] % 2;
}

/* Dequantises `count` blocks, at least one, `block_step` coefficients apart, into squares of pixels
 * that are `pixel_step` apart, and zeroes the blocks. */
typedef void fl_jpeg_idct(int16_t *blocks, size_t block_step, size_t count, const int16_t *quant,
                          uint8_t *pixels, size_t pixel_step, size_t stride_bytes);

/* The row kernels may read and write this many bytes past the end of a row. */
#define FL_JPEG_ROW_SLACK_BYTES 64

typedef struct fl_jpeg_kernels {
    /* Copies entropy-coded bytes, dropping the zero after each 0xFF. It stops at the end or before
     * any other 0xFF, moves *in there and returns the bytes written. `out` has room for all. */
    size_t (*unstuff)(const uint8_t **in, const uint8_t *end, uint8_t *out);
    /* Writes coefficients into zeroed blocks of int16_t. The first is the DC difference. */
    fl_jpeg_run *decode;
    /* Writes the bit at which each block ends, as uint32_t. */
    fl_jpeg_run *walk;
    fl_jpeg_idct *idct[4]; /* for squares of 1, 2, 4 and 8 pixels a side */
    /* Doubles the width of 3 * near + far, reading from index -1 to `count`. The biases round the
     * even and odd results, which are in sixteenths. */
    void (*widen)(const uint8_t *near, const uint8_t *far, size_t count, int even_bias,
                  int odd_bias, uint8_t *out);
    /* (3 * near + far + bias) / 4. */
    void (*blend)(const uint8_t *near, const uint8_t *far, size_t count, int bias, uint8_t *out);
    void (*to_rgb)(const uint8_t *const ycc[3], size_t count, uint8_t *const rgb[3]);
    /* Each is NULL where four lanes are faster. */
    fl_wide_decode *decode_wide;
    fl_wide_walk *walk_wide;
} fl_jpeg_kernels;

/* `isa` must be supported. */
const fl_jpeg_kernels *fl_jpeg_kernels_for(fl_isa isa);

extern const fl_jpeg_kernels fl_jpeg_scalar_kernels, fl_jpeg_avx2_kernels, fl_jpeg_avx512_kernels,
    fl_jpeg_neon_kernels;

/* The NEON variant takes the scalar lanes, as Arm has registers enough for them. */
fl_jpeg_run fl_jpeg_decode_scalar, fl_jpeg_walk_scalar, fl_jpeg_decode_avx2, fl_jpeg_walk_avx2;
/* One pixel a block leaves nothing for vectors to do. */
fl_jpeg_idct fl_jpeg_idct_1;
/* The AVX-512 variant takes these, which few photos need. */
fl_jpeg_idct fl_jpeg_idct_2_avx2, fl_jpeg_idct_4_avx2;
void fl_jpeg_blend_avx2(const uint8_t *near, const uint8_t *far, size_t count, int bias,
                        uint8_t *out);

/* The multipliers of libjpeg's accurate IDCT (Loeffler, Ligtenberg and Moschytz) in 13 bits, summed
 * so that each term is two products. Those of the colour conversion (JFIF) are in 16 bits. */
enum {
    FL_IDCT_BITS = 13,
    FL_IDCT_COLUMN_SHIFT = 11,
    FL_IDCT_ROW_SHIFT = 18,
    FL_IDCT_2_BY_2 = 10703,
    FL_IDCT_2_BY_6 = 4433,
    FL_IDCT_6_BY_6 = -10704,
    FL_IDCT_73_BY_73 = -6436,
    FL_IDCT_73_BY_15 = 9633,
    FL_IDCT_15_BY_15 = 6437,
    FL_IDCT_7_BY_7 = -4927,
    FL_IDCT_7_BY_1 = -7373,
    FL_IDCT_1_BY_1 = 4926,
    FL_IDCT_3_BY_3 = 4177,
    FL_IDCT_3_BY_5 = -20995,
    FL_IDCT_5_BY_5 = -4176,

    FL_RED_BY_CR = 91881,
    FL_GREEN_BY_CB = -22554,
    FL_GREEN_BY_CR = -46802,
    FL_BLUE_BY_CB = 116130,
};

/* libjpeg's reduced IDCTs, to 2 and 4 samples, with 2 and 1 more bits. Row i weighs the
 * coefficients for sample i, and for its mirror image with the odd ones negated. */
static inline int32_t fl_reduced_weight(int side, int sample, int coefficient) {
    static const int32_t weights[3][8] = {
        {32768, 29692, 0, -10426, 0, 6967, 0, -5906},
        {16384, 20995, 15137, 7373, 0, -4926, -6270, -4176},
        {16384, 8697, -15137, -17799, 0, 11893, 6270, -1730},
    };
    return weights[side / 4 + sample][coefficient];
}

#define FL_REDUCED_BITS(side) (4 / (side))

#endif
