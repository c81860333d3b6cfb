#include "codec/jpeg/huffman.h"

#include "codec/jpeg/codes.h"
#include "codec/jpeg/wide.h"

enum {
    /* The widths of the tables' indices. A symbol's index takes in the first bit of its magnitude,
     * which is the sign, so that one addition makes the coefficient. */
    DC_BITS = 8,
    AC_BITS = 10,
    MOST_LONG_ENTRIES = 2048,
    WALK_DC_BITS = 11,
    WALK_AC_BITS = 12,
    /* A step of several symbols covers this many coefficients at most, and is not taken so near the
     * end of a block that it could run into the next. */
    WALK_ADVANCE = 10,

    IDLE_ENTRY = 0,
    STALLED_ENTRY = 2,
    FIRST_ENTRY = 16,
    FIRST_WALK_ENTRY = FL_JPEG_SYMBOL_ENTRIES,
    WALK_ENTRIES = (2 << WALK_AC_BITS) + (1 << WALK_DC_BITS),
};

_Static_assert(FIRST_ENTRY + FL_JPEG_COMPONENTS *
                                 ((1 << DC_BITS) + (1 << AC_BITS) + 2 * MOST_LONG_ENTRIES) <
                   FL_JPEG_SYMBOL_ENTRIES,
               "the symbol tables must fit");
_Static_assert(FIRST_WALK_ENTRY + FL_JPEG_COMPONENTS * WALK_ENTRIES < FL_JPEG_STEP_ENTRIES,
               "the walking tables must fit");

static const fl_jpeg_step look_again = {0, FL_JPEG_LONG}, stall = {0, FL_JPEG_STALLED};

/* A magnitude that starts with 0 stands for itself less 2^size - 1. */
static inline uint16_t bias_of(uint32_t word, uint8_t symbol, bool is_negative) {
    uint32_t size = symbol & 15;
    return (uint16_t)(-(word << size) - (is_negative ? (UINT32_C(1) << size) - 1 : 0));
}

fl_jpeg_symbol fl_jpeg_search_symbol(const fl_jpeg_code *code, uint64_t bits) {
    uint32_t first_word = 0, first_index = 0;
    for (uint32_t length = 1; length <= FL_JPEG_MAX_CODE_BITS; length++) {
        uint32_t word = (uint32_t)(bits >> (64 - length)), count = code->counts[length - 1];
        if (word - first_word < count) {
            uint8_t symbol = code->symbols[first_index + word - first_word];
            return (fl_jpeg_symbol){fl_jpeg_step_of(code, length, symbol),
                                    bias_of(word, symbol, !(bits << length >> 63))};
        }
        first_word = (first_word + count) * 2;
        first_index += count;
    }
    return (fl_jpeg_symbol){0};
}

/* These write 16 bytes at a time. Tables are filled upwards, so the excess is written over. */
static inline void fill_symbols(fl_jpeg_symbol *items, size_t count, fl_jpeg_symbol symbol) {
    typedef uint32_t four __attribute__((vector_size(16)));
    four copies = (four){0} + (symbol.step.bits | (uint32_t)symbol.step.advance << 8 |
                               (uint32_t)symbol.bias << 16);
    for (size_t i = 0; i < count; i += 4)
        memcpy(items + i, &copies, sizeof copies);
}

static inline void fill_steps(fl_jpeg_step *items, size_t count, fl_jpeg_step step) {
    typedef uint16_t eight __attribute__((vector_size(16)));
    eight copies = (eight){0} + (uint16_t)(step.bits | step.advance << 8);
    for (size_t i = 0; i < count; i += 8)
        memcpy(items + i, &copies, sizeof copies);
}

/* Fills the entries of one code in a table that is indexed by `index_bits`, and returns the index
 * after them. */
static inline uint32_t fill_code(fl_jpeg_machine *machine, const fl_jpeg_code *code,
                                 const fl_jpeg_code_cursor *at, uint32_t table, uint32_t index_bits,
                                 uint32_t most_bits) {
    uint32_t count = UINT32_C(1) << (index_bits - at->bits);
    fl_jpeg_symbol *entries = &machine->symbols[table + at->word * count];
    fl_jpeg_step step = fl_jpeg_step_of(code, at->bits, at->symbol);
    if (step.bits > most_bits)
        step = stall;
    fill_symbols(entries, count / 2, (fl_jpeg_symbol){step, bias_of(at->word, at->symbol, true)});
    fill_symbols(entries + count / 2, count / 2,
                 (fl_jpeg_symbol){step, bias_of(at->word, at->symbol, false)});
    return (at->word + 1) * count;
}

static void fill_empty(fl_jpeg_machine *machine, uint32_t entry, uint32_t count,
                       fl_jpeg_step step) {
    fill_symbols(&machine->symbols[entry], count, (fl_jpeg_symbol){step, 0});
}

static fl_jpeg_state table_at(uint32_t entry, uint32_t index_bits) {
    return (fl_jpeg_state){.table = entry, .shift = (uint8_t)(64 - index_bits)};
}

static void build_symbol_tables(fl_jpeg_huffman *huffman, fl_jpeg_lookup *lookup) {
    fl_jpeg_machine *machine = &huffman->machine;
    const fl_jpeg_code *code = &lookup->code;
    uint32_t short_bits = code->is_dc ? DC_BITS : AC_BITS, short_size = UINT32_C(1) << short_bits;
    uint32_t table = huffman->entry_count, short_end = 0;
    fl_jpeg_code_cursor at = {0};
    while (fl_jpeg_next_code(code, &at, short_bits - 1))
        short_end = fill_code(machine, code, &at, table, short_bits, FL_JPEG_STEP_BITS);

    /* The long codes follow the short ones, so their table needs only that part of its range. */
    uint32_t long_bits = FL_JPEG_MAX_CODE_BITS + 1;
    while (long_bits > short_bits && code->counts[long_bits - 2] == 0)
        long_bits--;
    uint32_t extra_bits = long_bits - short_bits;
    uint32_t prefixes = FL_MIN(short_size - short_end, (uint32_t)MOST_LONG_ENTRIES >> extra_bits);
    fill_empty(machine, table + short_end, short_size - short_end, stall);
    for (uint32_t i = 0; i < prefixes; i++)
        machine->symbols[table + short_end + i].step = look_again;

    uint32_t filled = short_end << extra_bits, long_end = (short_end + prefixes) << extra_bits;
    uint32_t long_table = table + short_size - filled;
    while (fl_jpeg_next_code(code, &at, long_bits - 1) &&
           (at.word + 1) << (long_bits - at.bits) <= long_end)
        filled = fill_code(machine, code, &at, long_table, long_bits, FL_JPEG_LONG_STEP_BITS);
    fill_empty(machine, long_table + filled, long_end - filled, stall);

    lookup->single = table_at(table, short_bits);
    lookup->longer = table_at(long_table, long_bits);
    huffman->entry_count = (uint32_t)fl_round_up(long_table + long_end, 8);
}

/* The first of the components up to `component` that has the same table. */
static int first_user(const fl_jpeg_lookup *lookups, int component) {
    int first = 0;
    while (lookups[first].code.counts != lookups[component].code.counts)
        first++;
    return first;
}

static void add_lookup(fl_jpeg_huffman *huffman, fl_jpeg_lookup *lookups, int component,
                       fl_jpeg_code code) {
    lookups[component] = (fl_jpeg_lookup){.code = code};
    int first = first_user(lookups, component);
    if (first == component)
        build_symbol_tables(huffman, &lookups[component]);
    else
        lookups[component] = lookups[first];
}

fl_jpeg_huffman *fl_jpeg_huffman_create(const fl_jpeg_frame *frame, fl_arena *arena) {
    fl_jpeg_huffman *huffman = fl_arena_alloc(arena, 1, sizeof *huffman);
    if (!huffman)
        return NULL;
    huffman->frame = frame;
    huffman->entry_count = 0;
    huffman->has_tried_wide = false;
    return huffman;
}

const fl_wide_code *fl_jpeg_wide_code(fl_jpeg_huffman *huffman) {
    if (!huffman->has_tried_wide)
        huffman->is_wide = fl_jpeg_make_wide_code(huffman->frame, &huffman->wide);
    huffman->has_tried_wide = true;
    return huffman->is_wide ? &huffman->wide : NULL;
}

static void add_lookups_once(fl_jpeg_huffman *huffman) {
    if (huffman->entry_count)
        return;
    const fl_jpeg_frame *frame = huffman->frame;
    fl_jpeg_machine *machine = &huffman->machine;
    fill_empty(machine, IDLE_ENTRY, 2, (fl_jpeg_step){0});
    fill_empty(machine, STALLED_ENTRY, 2, stall);
    machine->states[FL_JPEG_IDLE] = table_at(IDLE_ENTRY, 1);
    machine->states[FL_JPEG_IDLE].base = FL_JPEG_IDLE;
    machine->output_bytes[FL_JPEG_IDLE] = 0;
    huffman->entry_count = FIRST_ENTRY;
    for (int c = 0; c < frame->component_count; c++) {
        add_lookup(huffman, huffman->dc, c, frame->components[c].dc);
        add_lookup(huffman, huffman->ac, c, frame->components[c].ac);
    }
}

static inline fl_jpeg_state make_state(fl_jpeg_state lookup, uint32_t base, uint8_t slot) {
    return (fl_jpeg_state){lookup.shift, slot, (uint16_t)base, lookup.table};
}

/* Every step stores a value. One that has no coefficient stores it in the last slot, which the step
 * that ends the block always writes over: with 0, or as libjpeg does with whatever ran past it. */
static void link_states(fl_jpeg_huffman *huffman, bool is_walking) {
    const fl_jpeg_frame *frame = huffman->frame;
    fl_jpeg_state stalled = table_at(STALLED_ENTRY, 1);
    uint8_t last_slot = fl_jpeg_zigzag_slots[63];
    uint64_t block_bytes = is_walking ? sizeof(uint32_t) : 64 * sizeof(int16_t);
    for (uint32_t phase = 0; phase < frame->phases; phase++) {
        uint32_t base = phase * FL_JPEG_PHASE_STATES, next_phase = (phase + 1) % frame->phases;
        const fl_jpeg_lookup dc = huffman->dc[frame->component_of[phase]];
        const fl_jpeg_lookup ac = huffman->ac[frame->component_of[phase]];
        const fl_jpeg_lookup *next_dc = &huffman->dc[frame->component_of[next_phase]];
        fl_jpeg_state ended = make_state(is_walking ? next_dc->several : next_dc->single,
                                         next_phase * FL_JPEG_PHASE_STATES, last_slot);
        fl_jpeg_state *states = &huffman->machine.states[base];
        uint64_t *output_bytes = &huffman->machine.output_bytes[base];
        memset(output_bytes, 0, FL_JPEG_PHASE_STATES * sizeof *output_bytes);
        for (uint32_t k = 0; k < 64; k++) {
            bool takes_several = is_walking && k + WALK_ADVANCE < 64;
            states[k] = make_state(takes_several ? ac.several : ac.single, base + k,
                                   fl_jpeg_zigzag_slots[(k - 1) % 64]);
            states[FL_JPEG_ENDED + k] = ended;
            states[FL_JPEG_LONG + k] = make_state(ac.longer, base + k, last_slot);
            states[FL_JPEG_STALLED + k] = make_state(stalled, base + k, last_slot);
            output_bytes[FL_JPEG_ENDED + k] = block_bytes;
        }
        states[0] = make_state(is_walking ? dc.several : dc.single, base, last_slot);
        states[FL_JPEG_LONG] = make_state(dc.longer, base, last_slot);
    }
}

void fl_jpeg_prepare_to_decode(fl_jpeg_huffman *huffman) {
    add_lookups_once(huffman);
    link_states(huffman, false);
}

/* Each of `out` is `first` and then the same item of `rest`, or `first` alone if that is too much.
 */
static inline void append_steps(fl_jpeg_step *out, fl_jpeg_step first, const fl_jpeg_step *rest,
                                size_t count) {
    typedef int8_t bytes __attribute__((vector_size(16)));
    typedef uint16_t steps __attribute__((vector_size(16)));
    uint16_t one = (uint16_t)(first.bits | first.advance << 8);
    uint16_t room =
        (uint16_t)((FL_JPEG_STEP_BITS - first.bits) | (uint8_t)(WALK_ADVANCE - first.advance) << 8);
    for (size_t i = 0; i < count; i += 8) {
        steps more;
        memcpy(&more, rest + i, sizeof more);
        steps is_over =
            (steps)((bytes)(more & (uint16_t) ~(FL_JPEG_ENDED << 8)) > (bytes)((steps){0} + room));
        more = (more & (steps)(is_over == 0)) + one;
        memcpy(out + i, &more, sizeof more);
    }
}

/* Fills a table, indexed by `index_bits`, of steps over every symbol whose code lies in the index.
 * `narrower` holds such tables of AC symbols, the one of w bits at 2^w. Returns the index at which
 * the codes that are too long begin. */
static uint32_t fill_walk_table(fl_jpeg_step *table, const fl_jpeg_code *code, uint32_t index_bits,
                                const fl_jpeg_step *narrower, fl_jpeg_step too_long) {
    uint32_t end = 0;
    for (fl_jpeg_code_cursor at = {0}; fl_jpeg_next_code(code, &at, index_bits);) {
        fl_jpeg_step step = fl_jpeg_step_of(code, at.bits, at.symbol);
        uint32_t count = UINT32_C(1) << (index_bits - at.bits);
        if (step.bits >= index_bits || step.advance > WALK_ADVANCE) {
            fill_steps(table + end, count, step.bits <= FL_JPEG_STEP_BITS ? step : too_long);
        } else {
            uint32_t rest_count = UINT32_C(1) << (index_bits - step.bits);
            for (uint32_t i = 0; i < count; i += rest_count)
                append_steps(table + end + i, step, narrower + rest_count, rest_count);
        }
        end += count;
    }
    return end;
}

static void build_walk_table(fl_jpeg_machine *machine, fl_jpeg_lookup *lookup, uint32_t table,
                             uint32_t index_bits, const fl_jpeg_step *narrower) {
    fl_jpeg_step *steps = &machine->steps[table];
    uint32_t extra_bits = lookup->single.shift - (64 - index_bits);
    uint32_t end = fill_walk_table(steps, &lookup->code, index_bits, narrower, stall);
    for (uint32_t i = end; i < UINT32_C(1) << index_bits; i++)
        steps[i] = machine->steps[lookup->single.table + (i >> extra_bits)];
    lookup->several = table_at(table, index_bits);
}

void fl_jpeg_prepare_to_walk(fl_jpeg_huffman *huffman) {
    static const fl_jpeg_step nothing = {0};
    add_lookups_once(huffman);
    fl_jpeg_machine *machine = &huffman->machine;
    for (size_t i = 0, count = huffman->entry_count; i < count; i++)
        machine->steps[i] = machine->symbols[i].step;
    for (int c = 0; c < huffman->frame->component_count; c++) {
        int first = first_user(huffman->ac, c);
        uint32_t tables = FIRST_WALK_ENTRY + (uint32_t)first * WALK_ENTRIES;
        fl_jpeg_step *narrower = &machine->steps[tables];
        if (first == c) {
            for (uint32_t bits = 1; bits < WALK_AC_BITS; bits++) {
                uint32_t size = UINT32_C(1) << bits;
                uint32_t end =
                    fill_walk_table(narrower + size, &huffman->ac[c].code, bits, narrower, nothing);
                fill_steps(narrower + size + end, size - end, nothing);
            }
            build_walk_table(machine, &huffman->ac[c], tables + (1 << WALK_AC_BITS), WALK_AC_BITS,
                             narrower);
        }
        huffman->ac[c].several = huffman->ac[first].several;
        if (first != c && huffman->dc[first].code.counts == huffman->dc[c].code.counts)
            huffman->dc[c].several = huffman->dc[first].several;
        else
            build_walk_table(machine, &huffman->dc[c],
                             FIRST_WALK_ENTRY + (uint32_t)c * WALK_ENTRIES + (2 << WALK_AC_BITS),
                             WALK_DC_BITS, narrower);
    }
    link_states(huffman, true);
}
