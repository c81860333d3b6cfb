/* Turns a frame's Huffman tables into the state machine that the lanes run. */
#ifndef FL_CODEC_JPEG_HUFFMAN_H
#define FL_CODEC_JPEG_HUFFMAN_H

#include "codec/jpeg/stream.h"

/* The machine's look-up tables for one Huffman table. Of each state, only `table` and `shift` are
 * set. */
typedef struct fl_jpeg_lookup {
    fl_jpeg_code code;
    fl_jpeg_state single;  /* one symbol a step */
    fl_jpeg_state longer;  /* the codes that are too long for that */
    fl_jpeg_state several; /* as many symbols as fit, for walking */
} fl_jpeg_lookup;

typedef struct fl_jpeg_huffman {
    fl_jpeg_machine machine;
    fl_jpeg_lookup dc[FL_JPEG_COMPONENTS], ac[FL_JPEG_COMPONENTS];
    const fl_jpeg_frame *frame;
    uint32_t entry_count;
    bool has_tried_wide, is_wide;
    fl_wide_code wide;
} fl_jpeg_huffman;

/* NULL if memory ran out. One of the next two functions then makes the machine ready. */
fl_jpeg_huffman *fl_jpeg_huffman_create(const fl_jpeg_frame *frame, fl_arena *arena);
void fl_jpeg_prepare_to_decode(fl_jpeg_huffman *huffman);
void fl_jpeg_prepare_to_walk(fl_jpeg_huffman *huffman);
/* The tables for wide lanes instead, or NULL if the frame is not for them. */
const fl_wide_code *fl_jpeg_wide_code(fl_jpeg_huffman *huffman);

/* Reads the symbol at the top of `bits` with no look-up table. An invalid code has no bits. */
fl_jpeg_symbol fl_jpeg_search_symbol(const fl_jpeg_code *code, uint64_t bits);

static inline fl_jpeg_symbol fl_jpeg_read_symbol(const fl_jpeg_machine *machine,
                                                 const fl_jpeg_lookup *lookup, uint64_t bits) {
    fl_jpeg_symbol symbol = machine->symbols[lookup->single.table + (bits >> lookup->single.shift)];
    return symbol.step.bits ? symbol : fl_jpeg_search_symbol(&lookup->code, bits);
}

/* The careful way: moves a lane's bit and state over one symbol, whichever it is, and gives its
 * coefficient. False if the code is invalid or the lane is past the stream's end. */
static inline bool fl_jpeg_step_lane(const fl_jpeg_huffman *huffman, const fl_jpeg_stream *stream,
                                     fl_jpeg_lane *lane, uint16_t *coefficient) {
    if (lane->bit >= stream->size_bits)
        return false;
    uint32_t base = huffman->machine.states[lane->state].base;
    size_t component = huffman->frame->component_of[base / FL_JPEG_PHASE_STATES];
    const fl_jpeg_lookup *lookups = base % FL_JPEG_PHASE_STATES ? huffman->ac : huffman->dc;
    uint64_t bits = fl_jpeg_peek(stream, lane->bit);
    fl_jpeg_symbol symbol = fl_jpeg_read_symbol(&huffman->machine, &lookups[component], bits);
    *coefficient = fl_jpeg_coefficient(symbol, bits);
    lane->bit += symbol.step.bits;
    lane->state = base + symbol.step.advance;
    return symbol.step.bits != 0;
}

/* After a careful step. */
static inline bool fl_jpeg_has_ended_block(const fl_jpeg_lane *lane) {
    return lane->state % FL_JPEG_PHASE_STATES >= FL_JPEG_ENDED;
}

#endif
