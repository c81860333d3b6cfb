/* Each variant of the wide lanes against the scalar one. They return at different times, so each is
 * driven to the end before they are compared. */
#include "base/memory.h"
#include "base/random.h"
#include "kernels/jpeg.h"
#include "support/check.h"
#include "support/guarded.h"

#include <string.h>

enum {
    STREAM_BYTES = 8192,
    ROUND_BYTES = 16,
    MOST_WALK_BITS = 4000,
    /* A block takes a bit or more. */
    OUTPUT_WORDS = (MOST_WALK_BITS + 8 * ROUND_BYTES) * FL_WIDE_MCU_WORDS,
};

typedef struct outcome {
    fl_wide_lanes lanes;
    int16_t blocks[FL_WIDE_LANES * FL_WIDE_LANE_PLACES];
    uint32_t words[FL_WIDE_LANES][OUTPUT_WORDS];
} outcome;

static outcome wanted, got;

static uint32_t below(fl_rng *rng, uint32_t bound) {
    return (uint32_t)fl_rng_below(rng, bound);
}

static void fill_table(fl_wide_table *table, uint32_t most_bits, fl_rng *rng) {
    uint32_t first_dc = fl_wide_entry(UINT32_MAX, true);
    for (uint32_t i = 0; i < 2 * FL_WIDE_ENTRIES; i++) {
        uint32_t entry = i / 2, bits = below(rng, 4) ? 1 + below(rng, most_bits) : most_bits;
        if (entry == 0 || entry == first_dc || below(rng, entry < 24 ? 2 : 100) == 0)
            continue;
        uint32_t run = entry < first_dc ? below(rng, 1u << below(rng, 5)) : 0;
        bool ends = entry < first_dc && below(rng, 10) == 0;
        table->bits[i % 2][entry] = (uint8_t)(bits + (ends ? FL_WIDE_ENDS_BLOCK : 0));
        table->symbols[i % 2][entry] =
            (uint8_t)(16 * run + (ends ? 0 : below(rng, FL_MIN(bits, 16))));
    }
}

/* Not a Huffman code, but within every rule that the lanes rely on. */
static fl_wide_code make_code(fl_rng *rng) {
    static const uint32_t shapes[][2] = {{1, 1}, {1, 3}, {2, 4}, {4, 6}};
    const uint32_t *shape = shapes[below(rng, FL_COUNT(shapes))];
    fl_wide_code code = {.luma_places = (uint16_t)(64 * shape[0]),
                         .mcu_places = (uint16_t)(64 * shape[1])};
    fill_table(&code.usual, below(rng, 2) ? FL_WIDE_SYMBOL_BITS : 7, rng);
    fill_table(&code.longest, 31, rng);
    for (uint32_t i = 0; i < 64; i++) {
        code.slots[i] = (uint8_t)fl_permute(rng->key, 64, i);
        code.is_chroma[i] = i % shape[1] >= shape[0] ? 0xFF : 0;
    }
    return code;
}

/* Some lanes stop as near the guard page as they may, and some are never busy. */
static fl_wide_lanes make_lanes(fl_rng *rng) {
    uint64_t noise = fl_rng_next(rng);
    fl_wide_lanes lanes = {.busy = (uint32_t)(noise | noise >> 32 | 1)};
    for (int i = 0; i < FL_WIDE_LANES; i++) {
        lanes.end_bit[i] = 8 * (STREAM_BYTES - 2 * ROUND_BYTES) - below(rng, 1u << below(rng, 15));
        lanes.bit[i] = lanes.end_bit[i] - 1 - below(rng, MOST_WALK_BITS);
        lanes.end_place[i] = (uint16_t)(64 * (1 + below(rng, FL_WIDE_BLOCKS)));
    }
    return lanes;
}

/* A lane that met an empty entry skips a bit. */
static void attend(fl_wide_lanes *lanes, uint32_t due, bool is_walking) {
    assert_int_equal(due & ~lanes->busy, 0);
    for (int i = 0; i < FL_WIDE_LANES; i++) {
        if (!(due >> i & 1))
            continue;
        if (lanes->bit[i] >= lanes->end_bit[i] ||
            (!is_walking && lanes->place[i] == lanes->end_place[i]))
            lanes->busy &= ~(UINT32_C(1) << i);
        else
            lanes->bit[i]++;
    }
}

static void decode(fl_wide_decode *kernel, const fl_wide_code *code, const uint8_t *stream,
                   const fl_wide_lanes *start, outcome *out) {
    fl_wide_lanes lanes = *start;
    memset(out->blocks, 0, sizeof out->blocks);
    while (lanes.busy)
        attend(&lanes, kernel(code, stream, &lanes, out->blocks), false);
    out->lanes = lanes;
}

static void walk(fl_wide_walk *kernel, const fl_wide_code *code, const uint8_t *stream,
                 const fl_wide_lanes *start, outcome *out) {
    fl_wide_lanes lanes = *start;
    for (int i = 0; i < FL_WIDE_LANES; i++)
        lanes.output[i] = out->words[i];
    while (lanes.busy) {
        fl_wide_lanes before = lanes;
        uint32_t rounds = 3, due = kernel(code, stream, &lanes, &rounds);
        assert_true(rounds < 3 && (due || rounds == 0));
        for (int i = 0; i < FL_WIDE_LANES; i++)
            assert_in_range(lanes.output[i] - before.output[i], 0,
                            (3 - rounds) * FL_WIDE_MCU_WORDS);
        attend(&lanes, due, true);
    }
    out->lanes = lanes;
}

/* How far a lane runs past its end bit is up to the variant. Returns whether it stopped short. */
static bool compare_decoded(int i) {
    size_t first = (size_t)i * FL_WIDE_LANE_PLACES,
           places = wanted.lanes.place[i] / 64 * (size_t)64;
    bool is_short = wanted.lanes.bit[i] < wanted.lanes.end_bit[i];
    assert_memory_equal(got.blocks + first, wanted.blocks + first,
                        (is_short ? FL_WIDE_LANE_PLACES : places) * sizeof *got.blocks);
    assert_in_range(got.lanes.bit[i] - wanted.lanes.bit[i], 0, is_short ? 0 : 8 * ROUND_BYTES);
    assert_true(!is_short || got.lanes.place[i] == wanted.lanes.place[i]);
    return is_short;
}

static size_t compare_walked(int i) {
    size_t words = (size_t)(wanted.lanes.output[i] - wanted.words[i]);
    assert_in_range(got.lanes.output[i] - got.words[i], words, words + FL_WIDE_MCU_WORDS);
    assert_memory_equal(got.words[i], wanted.words[i], words * sizeof(uint32_t));
    return words / FL_WIDE_MCU_WORDS;
}

static void compare_variant(const fl_jpeg_kernels *tested) {
    guarded memory = guarded_create(STREAM_BYTES, 1);
    uint8_t *stream = guarded_tail(memory, STREAM_BYTES);
    fl_rng rng = {1, 0};
    size_t finished = 0, mcus = 0;
    for (int n = 0; n < 40; n++) {
        /* Runs of ones reach the entries of the long codes. */
        for (size_t i = 0; i < STREAM_BYTES; i++) {
            uint64_t noise = fl_rng_next(&rng);
            stream[i] = (uint8_t)(n % 2 ? noise : noise | noise >> 8);
        }
        fl_wide_code code = make_code(&rng);
        fl_wide_lanes lanes = make_lanes(&rng);
        decode(fl_wide_decode_scalar, &code, stream, &lanes, &wanted);
        decode(tested->decode_wide, &code, stream, &lanes, &got);
        for (int i = 0; i < FL_WIDE_LANES; i++)
            finished += compare_decoded(i) && lanes.busy >> i & 1;
        if (!tested->walk_wide)
            continue;
        walk(fl_wide_walk_scalar, &code, stream, &lanes, &wanted);
        walk(tested->walk_wide, &code, stream, &lanes, &got);
        for (int i = 0; i < FL_WIDE_LANES; i++)
            mcus += compare_walked(i);
    }
    assert_true(finished > 200 && (mcus > 1000 || !tested->walk_wide));
    guarded_destroy(memory);
}

static void every_variant_takes_each_lane_through_the_same_states(void **state) {
    (void)state;
    int variants = 0;
    for (fl_isa isa = FL_ISA_SCALAR; isa <= FL_ISA_NEON; isa++) {
        if (fl_isa_is_supported(isa) && fl_jpeg_kernels_for(isa)->decode_wide) {
            compare_variant(fl_jpeg_kernels_for(isa));
            variants++;
        }
    }
    if (!variants) {
        print_message("this CPU has no wide lanes\n");
        skip();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_variant_takes_each_lane_through_the_same_states),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
