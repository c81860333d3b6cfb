#include "codec/jpeg/progressive/tables.h"

#include <string.h>

enum {
    SIXTEEN_ZEROS = 0xF0,
    MAGNITUDE_BITS = 15
};

static fl_scan_symbol symbol_of(uint8_t byte, uint32_t code_bits, fl_scan_kind kind,
                                uint32_t shift) {
    uint8_t zeros = byte >> 4, size = byte & 15;
    if (kind == FL_SCAN_FIRST_DC)
        return (fl_scan_symbol){.bits = (uint8_t)(code_bits + size), .number_bits = size};
    if (!size && byte != SIXTEEN_ZEROS)
        return (fl_scan_symbol){.bits = (uint8_t)(code_bits + zeros), .number_bits = zeros};
    /* A coefficient that overflowed could turn to zero, and its mask would not tell. */
    if (size > (kind == FL_SCAN_REFINE_AC ? 1 : MAGNITUDE_BITS - shift))
        return (fl_scan_symbol){0};
    return (fl_scan_symbol){(uint8_t)(code_bits + size), zeros + 1, size, size != 0};
}

const fl_scan_table *fl_scan_make_table(fl_jpeg_code code, fl_scan_kind kind, uint32_t shift,
                                        fl_arena *arena) {
    fl_scan_table *table = code.counts ? fl_arena_alloc(arena, 1, sizeof *table) : NULL;
    if (!table)
        return NULL;
    size_t filled = 0;
    for (uint32_t bits = 1, word = 0, index = 0; bits <= FL_SCAN_CODE_BITS; bits++, word *= 2) {
        table->lengths[bits].first_code = (uint16_t)word;
        table->lengths[bits].first_index = (uint16_t)index;
        table->lengths[bits].count = code.counts[bits - 1];
        size_t copies = (size_t)1 << FL_SCAN_TABLE_BITS >> bits;
        for (uint32_t n = 0; n < code.counts[bits - 1]; n++, word++, index++, filled += copies) {
            table->in_order[index] = symbol_of(code.symbols[index], bits, kind, shift);
            uint32_t whole; /* which the compiler copies with vectors */
            memcpy(&whole, &table->in_order[index], sizeof whole);
            for (size_t i = 0; i < copies; i++)
                memcpy(&table->by_prefix[filled + i], &whole, sizeof whole);
        }
    }
    memset(table->by_prefix + filled, 0, sizeof table->by_prefix - filled * sizeof(fl_scan_symbol));
    return table;
}
