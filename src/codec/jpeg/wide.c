#include "codec/jpeg/wide.h"

#include "codec/jpeg/codes.h"
#include "codec/jpeg/huffman.h"

enum {
    /* A code of n bits is meant for 1 symbol in 2^n. These are the parts of 2^16 that a table may
     * leave out, of which a block has one DC symbol, and some twenty AC ones. */
    MOST_MISSED_AC = 1 << 10,
    MOST_MISSED_DC = 1 << 13,
};

static void fill(fl_wide_table *table, bool is_chroma, uint32_t low, uint32_t high,
                 fl_jpeg_step step, uint8_t symbol) {
    for (uint32_t entry = low; entry <= high; entry++) {
        table->bits[is_chroma][entry] =
            step.bits | (step.advance == FL_JPEG_ENDED ? FL_WIDE_ENDS_BLOCK : 0);
        table->symbols[is_chroma][entry] = symbol;
    }
}

/* Enters every code that has its entries to itself. False if the others are too likely. */
static bool enter_codes(const fl_jpeg_code *code, bool is_chroma, fl_wide_code *out) {
    uint32_t telling_bits = 24 - (code->is_dc ? FL_WIDE_DC_SHIFT : FL_WIDE_AC_SHIFT), missed = 0;
    uint32_t empty = fl_wide_entry(UINT32_MAX, code->is_dc);
    for (fl_jpeg_code_cursor at = {0}; fl_jpeg_next_code(code, &at, FL_JPEG_MAX_CODE_BITS);) {
        fl_jpeg_step step = fl_jpeg_step_of(code, at.bits, at.symbol);
        uint32_t first = at.word << (32 - at.bits), last = first | UINT32_MAX >> at.bits;
        bool is_longest = !code->is_dc && ~first >> 16 < FL_WIDE_ENTRIES;
        if (is_longest)
            fill(&out->longest, is_chroma, ~last >> 16, ~first >> 16, step, at.symbol);
        if (~first >> (32 - at.bits) >> telling_bits == 0 && step.bits <= FL_WIDE_SYMBOL_BITS &&
            fl_wide_entry(first, code->is_dc) != empty)
            fill(&out->usual, is_chroma, FL_MAX(fl_wide_entry(last, code->is_dc), empty + 1),
                 fl_wide_entry(first, code->is_dc), step, at.symbol);
        else if (!is_longest)
            missed += UINT32_C(1) << (FL_JPEG_MAX_CODE_BITS - at.bits);
    }
    return missed <= (code->is_dc ? MOST_MISSED_DC : MOST_MISSED_AC);
}

bool fl_jpeg_make_wide_code(const fl_jpeg_frame *frame, fl_wide_code *code) {
    const fl_jpeg_component *all = frame->components;
    bool has_chroma = frame->component_count > 1;
    if (has_chroma && !fl_jpeg_share_codes(&all[1], &all[2]))
        return false;
    *code = (fl_wide_code){.luma_places = (uint16_t)(64 * frame->luma_across * frame->luma_down),
                           .mcu_places = (uint16_t)(64 * frame->phases)};
    memcpy(code->slots, fl_jpeg_zigzag_slots, sizeof code->slots);
    for (uint32_t block = 0; block < FL_WIDE_BLOCKS; block += frame->phases) {
        for (uint32_t phase = 0; phase < frame->phases; phase++)
            code->is_chroma[block + phase] = frame->component_of[phase] ? 0xFF : 0;
    }
    for (int c = 0; c <= has_chroma; c++) {
        if (!enter_codes(&all[c].dc, c, code) || !enter_codes(&all[c].ac, c, code))
            return false;
    }
    return true;
}

bool fl_jpeg_step_wide_lane(const fl_jpeg_frame *frame, const fl_wide_code *code,
                            const fl_jpeg_stream *stream, fl_wide_lanes *lanes, int i,
                            uint16_t *coefficient) {
    if (lanes->bit[i] >= stream->size_bits)
        return false;
    uint32_t place = lanes->place[i];
    const fl_jpeg_component *component = &frame->components[code->is_chroma[place / 64] & 1];
    uint64_t bits = fl_jpeg_peek(stream, lanes->bit[i]);
    fl_jpeg_symbol symbol =
        fl_jpeg_search_symbol(place % 64 ? &component->ac : &component->dc, bits);
    if (!symbol.step.bits)
        return false;
    *coefficient = fl_jpeg_coefficient(symbol, bits);
    lanes->bit[i] += symbol.step.bits;
    lanes->place[i] = (uint16_t)(fl_wide_target(place, symbol.step.advance - 1u) + 1);
    return true;
}
