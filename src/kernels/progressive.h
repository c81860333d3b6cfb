/* The inner loops of the progressive JPEG decoder, each of which reads a few blocks of one scan.
 * The scalar ones are the specification. docs/internals/images.md has the design.
 *
 * A coefficient's *place* is 63 less its index in the zigzag order, and a mask has a bit for each
 * place. A mask then runs from the top down, as the stream does. */
#ifndef FL_KERNELS_PROGRESSIVE_H
#define FL_KERNELS_PROGRESSIVE_H

#include "kernels/jpeg.h"

enum {
    FL_SCAN_TABLE_BITS = 9,
    FL_SCAN_CODE_BITS = 16,
    /* A predictor is a signed number of this many bits, which is one more than a photo needs. */
    FL_SCAN_DC_BITS = 12,
    /* A loop may read this far past the end of its scan, as it checks only between blocks. */
    FL_SCAN_SLACK_BYTES = 64 * 4 + 16,
};

typedef enum fl_scan_kind {
    FL_SCAN_FIRST_DC,
    FL_SCAN_REFINE_DC,
    FL_SCAN_FIRST_AC,
    FL_SCAN_REFINE_AC,
    FL_SCAN_KINDS,
} fl_scan_kind;

/* A code and the number after it. All zeros is an invalid one. */
typedef struct fl_scan_symbol {
    _Alignas(4) uint8_t bits; /* of both */
    uint8_t advance;          /* the zeros that it passes and its own coefficient; 0 ends a band */
    uint8_t number_bits;
    uint8_t is_nonzero;
} fl_scan_symbol;

typedef struct fl_scan_table {
    fl_scan_symbol by_prefix[1 << FL_SCAN_TABLE_BITS]; /* all zeros if the code is longer */
    fl_scan_symbol in_order[256];
    struct {
        uint16_t first_code, first_index, count;
    } lengths[FL_SCAN_CODE_BITS + 1];
} fl_scan_table;

/* Between places and the slots of a block. */
typedef struct fl_scan_order {
    uint8_t slots[64];
    uint16_t mask_bytes[64], mask_bits[64]; /* of each slot: its place / 8, and 1 << place % 8 */
} fl_scan_order;

/* A scan is a series of *units*: MCUs if it interleaves components, and otherwise blocks. */
typedef struct fl_scan_coding {
    const uint8_t *data; /* with no stuffed bytes and no markers */
    uint32_t size_bits;
    uint32_t first_place, last_place; /* of its band; the first is the greater */
    uint32_t shift;                   /* the low bits that it leaves to later scans */
    uint32_t phases;                  /* the blocks in a unit */
    uint8_t component_of[FL_JPEG_PHASES];
    const fl_scan_table *tables[FL_JPEG_PHASES];
    const fl_scan_order *order;
} fl_scan_coding;

/* The state between two units. */
typedef struct fl_scan_cursor {
    uint32_t bit; /* inside the scan, or at its end */
    uint32_t run; /* the blocks to come that an end-of-band code has covered already */
    int32_t dc[3];
} fl_scan_cursor;

/* Units that lie side by side, with no restart among them. */
typedef struct fl_scan_span {
    size_t count;
    /* Where each phase's first block is, and the coefficients from one to the next. With NULL as
     * the first, the span is only walked: the cursor and the masks move on. */
    int16_t *blocks[FL_JPEG_PHASES];
    size_t steps[FL_JPEG_PHASES];
    uint64_t *nonzero; /* each block's mask of the AC coefficients that are not zero so far */
    uint64_t *scratch; /* room for two masks a block */
} fl_scan_span;

/* False at an invalid code, a run past the end of the band, or the end of the data. */
typedef bool fl_scan_read(const fl_scan_coding *scan, fl_scan_cursor *cursor,
                          const fl_scan_span *span);

typedef struct fl_scan_kernels {
    fl_scan_read *read[FL_SCAN_KINDS];
} fl_scan_kernels;

/* `isa` must be supported. */
const fl_scan_kernels *fl_scan_kernels_for(fl_isa isa);

extern const fl_scan_kernels fl_scan_scalar_kernels, fl_scan_avx2_kernels;

#endif
