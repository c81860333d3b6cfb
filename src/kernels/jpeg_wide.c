/* The specification of the wide lanes, in which a round is one step. Only tests run it: without
 * vectors, four lanes are faster. */
#include "kernels/jpeg_wide.h"

#include <string.h>

/* Moves a lane over a symbol, and gives its coefficient. False if no table has it. */
static bool step(const fl_wide_code *code, const uint8_t *stream, fl_wide_lanes *lanes, int i,
                 int16_t *coefficient) {
    uint64_t word;
    memcpy(&word, stream + lanes->bit[i] / 8, sizeof word);
    uint32_t bits = (uint32_t)(__builtin_bswap64(word) << lanes->bit[i] % 8 >> 32);
    uint32_t place = lanes->place[i], entry = fl_wide_entry(bits, place % 64 == 0);
    bool is_chroma = code->is_chroma[place / 64];
    const fl_wide_table *table = &code->usual;
    if (!table->bits[is_chroma][entry] && place % 64 && ~bits >> 16 < FL_WIDE_ENTRIES) {
        table = &code->longest;
        entry = ~bits >> 16;
    }
    uint32_t marked = table->bits[is_chroma][entry], symbol = table->symbols[is_chroma][entry];
    uint32_t taken = marked & ~(uint32_t)FL_WIDE_ENDS_BLOCK, all = (UINT32_C(1) << symbol % 16) - 1;
    if (!taken)
        return false;
    uint32_t magnitude = bits >> (32 - taken) & all;
    *coefficient = (int16_t)(magnitude > all / 2 ? magnitude : magnitude - all);
    lanes->bit[i] += taken;
    lanes->place[i] = (uint16_t)(fl_wide_target(place, marked - taken + symbol / 16) + 1);
    return true;
}

uint32_t fl_wide_decode_scalar(const fl_wide_code *code, const uint8_t *stream,
                               fl_wide_lanes *lanes, int16_t *blocks) {
    uint32_t due = 0;
    while (!due) {
        for (uint32_t left = lanes->busy; left; left &= left - 1) {
            int i = __builtin_ctz(left);
            int16_t coefficient;
            bool has_moved = lanes->place[i] != lanes->end_place[i] &&
                             step(code, stream, lanes, i, &coefficient);
            if (has_moved) {
                int target = lanes->place[i] - 1;
                blocks[i * FL_WIDE_LANE_PLACES + target / 64 * 64 + code->slots[target % 64]] =
                    coefficient;
            }
            due |= (uint32_t)(!has_moved || lanes->bit[i] >= lanes->end_bit[i]) << i;
        }
    }
    return due;
}

static bool walk_step(const fl_wide_code *code, const uint8_t *stream, fl_wide_lanes *lanes,
                      int i) {
    uint32_t place = lanes->place[i];
    int16_t coefficient = 0;
    if (place != code->mcu_places && !step(code, stream, lanes, i, &coefficient))
        return false;
    if (place % 64 == 0)
        lanes->dc[fl_wide_component(code, place)][i] += (uint16_t)coefficient;
    if (lanes->place[i] == code->mcu_places) {
        fl_wide_put_mcu(lanes, i);
        lanes->place[i] = lanes->dc[0][i] = lanes->dc[1][i] = lanes->dc[2][i] = 0;
    }
    return true;
}

uint32_t fl_wide_walk_scalar(const fl_wide_code *code, const uint8_t *stream, fl_wide_lanes *lanes,
                             uint32_t *rounds) {
    uint32_t due = 0;
    for (; !due && *rounds; --*rounds) {
        for (uint32_t left = lanes->busy; left; left &= left - 1) {
            int i = __builtin_ctz(left);
            bool has_moved = walk_step(code, stream, lanes, i);
            due |= (uint32_t)(!has_moved || lanes->bit[i] >= lanes->end_bit[i]) << i;
        }
    }
    return due;
}
