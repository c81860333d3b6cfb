/* The loops of progressive.h, after ITU-T T.81, annex G. The file that includes this one defines
 * `zero_finder` first, and the three functions below afterwards.
 *
 * Each symbol loads its own `word` of the stream. Its code is looked up in what was left of the
 * word before, `ahead`, so that the look-up does not wait for the load. */
#include "kernels/progressive.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

INLINE void start_finder(zero_finder *finder, uint64_t zeros);
/* Gives the place of the zero that is `count` further on. False if there are too few. */
INLINE bool find_zero(zero_finder *finder, uint32_t count, uint32_t *place);
/* `bits` has a bit for each bit of `history`. A set one moves its coefficient away from zero. */
INLINE void correct(int16_t *block, uint64_t history, uint64_t bits, int step,
                    const fl_scan_order *order);

/* The bits of the stream that a word has at the least. */
#define WORD_BITS 57

INLINE uint64_t peek(const uint8_t *data, size_t bit) {
    uint64_t word;
    memcpy(&word, data + bit / 8, sizeof word);
    return __builtin_bswap64(word) << bit % 8;
}

INLINE uint64_t low_mask(uint32_t count) {
    return (UINT64_C(1) << count) - 1;
}

/* Up to 63 bits. */
INLINE uint64_t bits_at(const uint8_t *data, size_t bit, uint32_t count) {
    uint64_t word = peek(data, bit);
    if (RARELY(count > WORD_BITS))
        word |= peek(data, bit + 32) >> 32;
    return word >> 1 >> (63 - count);
}

typedef struct symbol {
    uint32_t bits, advance, number_bits;
    uint64_t is_nonzero;
} symbol;

INLINE symbol widen_symbol(const fl_scan_symbol *found) {
    return (symbol){found->bits, found->advance, found->number_bits, found->is_nonzero};
}

/* False for an invalid code. */
INLINE bool look_up(const fl_scan_table *table, uint64_t ahead, uint64_t word, symbol *found) {
    *found = widen_symbol(&table->by_prefix[ahead >> (64 - FL_SCAN_TABLE_BITS)]);
    if (!RARELY(!found->bits))
        return true;
    for (int bits = FL_SCAN_TABLE_BITS + 1; bits <= FL_SCAN_CODE_BITS; bits++) {
        uint32_t index = (uint32_t)(word >> (64 - bits)) - table->lengths[bits].first_code;
        if (index < table->lengths[bits].count) {
            *found = widen_symbol(&table->in_order[table->lengths[bits].first_index + index]);
            break;
        }
    }
    return found->bits != 0;
}

INLINE uint32_t number_of(symbol found, uint64_t word) {
    return (uint32_t)(word >> (-found.bits & 63) & low_mask(found.number_bits));
}

/* A number whose top bit is clear is negative. */
INLINE int32_t value_of(symbol found, uint64_t word) {
    uint32_t number = number_of(found, word), most = (uint32_t)low_mask(found.number_bits);
    return (int32_t)(number - (most & -(uint32_t)(2 * number <= most)));
}

/* The blocks after this one that an end-of-band code covers. */
INLINE uint32_t run_of(symbol found, uint64_t word) {
    return (uint32_t)low_mask(found.number_bits) + number_of(found, word);
}

static bool first_dc(const fl_scan_coding *scan, fl_scan_cursor *cursor, const fl_scan_span *span) {
    const uint8_t *data = scan->data;
    size_t bit = cursor->bit;
    uint64_t ahead = peek(data, bit);
    for (size_t i = 0; i < span->count; i++) {
        for (size_t phase = 0; phase < scan->phases; phase++) {
            uint64_t word = peek(data, bit);
            symbol found;
            if (!look_up(scan->tables[phase], ahead, word, &found))
                return false;
            ahead = word << found.bits;
            bit += found.bits;
            int32_t dc = cursor->dc[scan->component_of[phase]] += value_of(found, word);
            if (RARELY((uint32_t)(dc + (1 << (FL_SCAN_DC_BITS - 1))) >> FL_SCAN_DC_BITS))
                return false;
            if (span->blocks[0])
                span->blocks[phase][i * span->steps[phase]] =
                    (int16_t)((uint32_t)dc << scan->shift);
        }
        if (RARELY(bit > scan->size_bits))
            return false;
    }
    cursor->bit = (uint32_t)bit;
    return true;
}

static bool refine_dc(const fl_scan_coding *scan, fl_scan_cursor *cursor,
                      const fl_scan_span *span) {
    size_t phases = scan->phases;
    if (span->count * phases > scan->size_bits - cursor->bit)
        return false;
    for (size_t phase = 0; span->blocks[0] && phase < phases; phase++) {
        int16_t *block = span->blocks[phase];
        for (size_t i = 0, bit = cursor->bit + phase; i < span->count; i++, bit += phases)
            block[i * span->steps[phase]] |= (int16_t)(peek(scan->data, bit) >> 63 << scan->shift);
    }
    cursor->bit += (uint32_t)(span->count * phases);
    return true;
}

INLINE bool first_ac_of(const fl_scan_coding *scan, fl_scan_cursor *cursor,
                        const fl_scan_span *span, bool keeps) {
    const uint8_t *data = scan->data, *slots = scan->order->slots;
    const fl_scan_table *table = scan->tables[0];
    const int64_t last_place = scan->last_place;
    const uint32_t shift = scan->shift;
    size_t bit = cursor->bit, i = cursor->run;
    uint64_t ahead = peek(data, bit);
    for (; i < span->count; i++) {
        int16_t *block = keeps ? span->blocks[0] + 64 * i : NULL;
        uint64_t *nonzero = &span->nonzero[i], fresh = 0;
        int64_t place = scan->first_place + 1;
        do {
            uint64_t word = peek(data, bit);
            symbol found;
            if (!look_up(table, ahead, word, &found))
                return false;
            ahead = word << found.bits;
            bit += found.bits;
            if (!found.advance) {
                i += run_of(found, word);
                break;
            }
            place -= found.advance;
            if (RARELY(place < last_place))
                return false;
            fresh |= found.is_nonzero << place;
            if (keeps)
                block[slots[place]] = (int16_t)((uint32_t)value_of(found, word) << shift);
        } while (place > last_place);
        *nonzero |= fresh;
        if (RARELY(bit > scan->size_bits))
            return false;
    }
    cursor->bit = (uint32_t)bit;
    cursor->run = (uint32_t)(i - span->count);
    return true;
}

static bool first_ac(const fl_scan_coding *scan, fl_scan_cursor *cursor, const fl_scan_span *span) {
    return span->blocks[0] ? first_ac_of(scan, cursor, span, true)
                           : first_ac_of(scan, cursor, span, false);
}

/* One block of a refinement scan, as far as it has been read. */
typedef struct refinement {
    size_t bit;
    uint32_t run, place;
    uint64_t fresh;       /* the mask of the coefficients that are no longer zero */
    uint64_t corrections; /* a bit for each older one that was passed */
} refinement;

/* A symbol counts only zeros, and is followed by a bit for each other coefficient that it passes.
 */
INLINE bool read_new_coefficients(const fl_scan_coding *scan, uint64_t zeros, int16_t *block,
                                  bool keeps, refinement *at) {
    const uint8_t *data = scan->data, *slots = scan->order->slots;
    const fl_scan_table *table = scan->tables[0];
    const uint32_t last_place = scan->last_place, shift = scan->shift;
    zero_finder finder;
    start_finder(&finder, zeros);
    uint64_t ahead = peek(data, at->bit);
    do {
        uint64_t word = peek(data, at->bit);
        symbol found;
        if (!look_up(table, ahead, word, &found))
            return false;
        if (!found.advance) {
            at->run = run_of(found, word);
            at->bit += found.bits;
            break;
        }
        uint32_t before = at->place - found.advance;
        if (RARELY(!find_zero(&finder, found.advance, &at->place)))
            return false;
        uint32_t passed = before - at->place, taken = before + found.bits - at->place;
        uint64_t corrections;
        if (RARELY(taken > WORD_BITS - FL_SCAN_TABLE_BITS)) {
            corrections = bits_at(data, at->bit + found.bits, passed);
            ahead = peek(data, at->bit + taken);
        } else {
            corrections = word >> (-taken & 63) & low_mask(passed);
            ahead = word << taken;
        }
        at->bit += taken;
        at->fresh |= found.is_nonzero << at->place;
        if (keeps) {
            at->corrections = at->corrections << passed | corrections;
            uint64_t sign = word >> (-found.bits & 63) & found.is_nonzero;
            block[slots[at->place]] = (int16_t)((2 * sign - found.is_nonzero) << shift);
        }
    } while (at->place > last_place);
    return true;
}

INLINE bool refine_ac_of(const fl_scan_coding *scan, fl_scan_cursor *cursor,
                         const fl_scan_span *span, bool keeps) {
    const uint64_t band = low_mask(scan->first_place + 1) & ~low_mask(scan->last_place);
    refinement at = {.bit = cursor->bit, .run = cursor->run};
    for (size_t i = 0; i < span->count; i++) {
        uint64_t history = span->nonzero[i] & band;
        at = (refinement){at.bit, at.run, .place = scan->first_place + 1};
        if (at.run)
            at.run--;
        else if (!read_new_coefficients(scan, band & ~history,
                                        keeps ? span->blocks[0] + 64 * i : NULL, keeps, &at))
            return false;
        uint32_t left = (uint32_t)__builtin_popcountll(history & low_mask(at.place));
        span->nonzero[i] |= at.fresh;
        if (keeps) {
            span->scratch[2 * i] = history;
            span->scratch[2 * i + 1] = at.corrections << left | bits_at(scan->data, at.bit, left);
        }
        at.bit += left;
        if (RARELY(at.bit > scan->size_bits))
            return false;
    }
    cursor->bit = (uint32_t)at.bit;
    cursor->run = at.run;
    return true;
}

static bool refine_ac(const fl_scan_coding *scan, fl_scan_cursor *cursor,
                      const fl_scan_span *span) {
    if (!span->blocks[0])
        return refine_ac_of(scan, cursor, span, false);
    if (!refine_ac_of(scan, cursor, span, true))
        return false;
    /* A pass of its own, as a wide load would wait for the narrow stores just before it. */
    const fl_scan_order *order = scan->order;
    const uint64_t *masks = span->scratch;
    int16_t *blocks = span->blocks[0];
    int step = 1 << scan->shift;
    for (size_t i = 0, count = span->count; i < count; i++)
        correct(blocks + 64 * i, masks[2 * i], masks[2 * i + 1], step, order);
    return true;
}

#define SCAN_KERNELS                                                                               \
    {                                                                                              \
        { first_dc, refine_dc, first_ac, refine_ac }                                               \
    }
