/* The survey and the crop with every kind of lanes that this CPU can run, whichever it would
 * choose. The scalar wide lanes run on all. */
#include "codec/jpeg/crop.h"
#include "codec/jpeg/survey.h"
#include "support/check.h"
#include "support/jpeg_cases.h"

#include <string.h>

static fl_arena files, scratch;
static fl_jpeg_kernels kinds[FL_ISA_NEON + 2]; /* the last is the scalar wide lanes, with counts */
static size_t kind_count;
static struct { int64_t rounds, walk_calls, decode_calls; } counted;

static uint32_t walk_counting(const fl_wide_code *code, const uint8_t *stream, fl_wide_lanes *lanes,
                              uint32_t *rounds) {
    counted.rounds += *rounds;
    uint32_t due = fl_wide_walk_scalar(code, stream, lanes, rounds);
    counted.rounds -= *rounds;
    counted.walk_calls++;
    return due;
}

static uint32_t decode_counting(const fl_wide_code *code, const uint8_t *stream,
                                fl_wide_lanes *lanes, int16_t *blocks) {
    counted.decode_calls++;
    return fl_wide_decode_scalar(code, stream, lanes, blocks);
}

static int set_up(void **state) {
    (void)state;
    for (fl_isa isa = FL_ISA_SCALAR; isa <= FL_ISA_NEON; isa++) {
        if (fl_isa_is_supported(isa))
            kinds[kind_count++] = *fl_jpeg_kernels_for(isa);
    }
    kinds[kind_count] = kinds[kind_count - 1];
    kinds[kind_count].walk_wide = walk_counting;
    kinds[kind_count++].decode_wide = decode_counting;
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    fl_arena_free(&files);
    fl_arena_free(&scratch);
    return 0;
}

static uint32_t below(fl_rng *rng, size_t bound) {
    return (uint32_t)fl_rng_below(rng, bound);
}

static jpeg_recipe usual_recipe(uint32_t least_side, uint32_t most_side, fl_rng *rng) {
    jpeg_recipe recipe = {.width = (int32_t)(least_side + below(rng, most_side - least_side))};
    recipe.height = (int32_t)(least_side + below(rng, most_side - least_side));
    recipe.sampling = below(rng, SAMPLINGS);
    recipe.tables = below(rng, 2) ? TABLES_STANDARD : TABLES_OPTIMISED;
    recipe.quality = 70 + (int)below(rng, 31);
    recipe.restart_mcus = below(rng, 3) ? 0 : 1 + below(rng, 1u << below(rng, 9));
    return recipe;
}

/* Every `spacing`th entry. */
static fl_jpeg_entries thin(const fl_jpeg_frame *frame, const fl_jpeg_entry *every_mcu,
                            uint32_t spacing) {
    fl_jpeg_entry *items = fl_arena_alloc(&scratch, frame->mcu_count, sizeof *items);
    assert_non_null(items);
    for (uint32_t mcu = 0; mcu < frame->mcu_count; mcu += spacing)
        items[mcu / spacing] = every_mcu[mcu];
    return (fl_jpeg_entries){items, spacing};
}

static void check_crop(const fl_jpeg_frame *frame, const fl_jpeg_entry *every_mcu,
                       const jpeg_reference *reference, const fl_jpeg_kernels *kernels,
                       fl_rng *rng) {
    jpeg_comparison seen = {.reference = reference, .rect = {0, 0, frame->width, frame->height}};
    if (below(rng, 2))
        seen.rect = jpeg_random_rect(frame->width, frame->height, rng);
    fl_jpeg_cut cut = {seen.rect, 1};
    fl_jpeg_entries entries =
        thin(frame, every_mcu, 1 + below(rng, below(rng, 2) ? 4 : frame->mcus_across));
    fl_jpeg_huffman *huffman = fl_jpeg_huffman_create(frame, &scratch);
    fl_jpeg_stream stream;
    assert_non_null(huffman);
    assert_true(fl_jpeg_read_stream(&stream, frame, fl_jpeg_crop_end_bit(frame, entries, cut),
                                    kernels, &scratch));
    assert_true(fl_jpeg_decode_crop(huffman, &stream, entries, cut, jpeg_comparing_sink(&seen),
                                    kernels, &scratch));
    assert_int_equal(seen.rows, seen.rect.height);
    if (jpeg_reference_overflows_alike(1))
        assert_int_equal(seen.wrong_samples, 0);
}

static const fl_jpeg_entry *survey(const fl_jpeg_frame *frame, const fl_jpeg_kernels *kernels) {
    fl_jpeg_huffman *huffman = fl_jpeg_huffman_create(frame, &scratch);
    fl_jpeg_stream stream;
    assert_non_null(huffman);
    return fl_jpeg_read_stream(&stream, frame, UINT32_MAX, kernels, &scratch)
               ? fl_jpeg_survey(huffman, &stream, kernels, &scratch)
               : NULL;
}

/* All must give one verdict, which this returns, and then the same entries and libjpeg's pixels. */
static bool check_file(fl_bytes file, fl_jpeg_frame *frame, fl_rng *rng) {
    fl_arena_reset(&scratch);
    memset(&counted, 0, sizeof counted);
    assert_true(fl_jpeg_read_frame(frame, file));
    const fl_jpeg_entry *wanted = survey(frame, &kinds[0]);
    jpeg_reference reference = jpeg_decode_reference(file, 1, &files);
    assert_false(wanted && reference.has_bad_scan);
    for (size_t kind = 1; kind < kind_count; kind++) {
        const fl_jpeg_entry *found = survey(frame, &kinds[kind]);
        assert_int_equal(found != NULL, wanted != NULL);
        for (uint32_t mcu = 0; found && mcu < frame->mcu_count; mcu++) {
            assert_int_equal(found[mcu].bit, wanted[mcu].bit);
            assert_memory_equal(found[mcu].dc, wanted[mcu].dc, sizeof found->dc);
        }
        if (found)
            check_crop(frame, found, &reference, &kinds[kind], rng);
    }
    return wanted != NULL;
}

static void photos_with_the_usual_tables_take_the_wide_lanes(void **state) {
    (void)state;
    fl_rng rng = {1, 0};
    int walked = 0, decoded = 0;
    for (int i = 0; i < 30; i++) {
        fl_arena_reset(&files);
        fl_jpeg_frame frame;
        assert_true(
            check_file(jpeg_make_photo(usual_recipe(150, 300, &rng), &rng, &files), &frame, &rng));
        walked += counted.walk_calls > 0;
        decoded += counted.decode_calls > 0;
    }
    assert_true(walked >= 25 && decoded >= 15);
}

static void rare_symbols_and_overruns_are_decoded_alike(void **state) {
    (void)state;
    fl_rng rng = {2, 0};
    int walked = 0, decoded = 0;
    for (int i = 0; i < 60; i++) {
        fl_arena_reset(&files);
        jpeg_recipe recipe = usual_recipe(70, 130, &rng);
        recipe.tables = TABLES_OPTIMISED;
        fl_jpeg_frame frame;
        assert_true(check_file(jpeg_make_crafted(recipe, &rng, &files), &frame, &rng));
        walked += counted.walk_calls > 0;
        decoded += counted.decode_calls > 0;
    }
    assert_true(walked >= 20 && decoded >= 20);
}

static void flat_areas_are_skipped_and_still_exact(void **state) {
    (void)state;
    fl_rng rng = {3, 0};
    for (int i = 0; i < 12; i++) {
        fl_arena_reset(&files);
        fl_jpeg_frame frame;
        fl_bytes file = jpeg_make_barred_photo(usual_recipe(200, 500, &rng), 40 + below(&rng, 200),
                                               &rng, &files);
        assert_true(check_file(file, &frame, &rng));
    }
    /* A lane would take six of the scalar rounds for each white MCU. */
    fl_jpeg_frame frame;
    jpeg_recipe recipe = {800, 816, SAMPLING_444, TABLES_OPTIMISED, 90, 0};
    assert_true(check_file(jpeg_make_barred_photo(recipe, 800, &rng, &files), &frame, &rng));
    assert_in_range(counted.rounds, 1, frame.mcu_count / 2);
}

static void a_damaged_scan_has_one_verdict_with_all_lanes(void **state) {
    (void)state;
    fl_rng rng = {4, 0};
    int accepted = 0, walked = 0;
    for (int i = 0; i < 60; i++) {
        fl_arena_reset(&files);
        fl_bytes file =
            jpeg_make_barred_photo(usual_recipe(120, 200, &rng), i % 2 ? 0 : 32, &rng, &files);
        fl_jpeg_frame frame;
        assert_true(fl_jpeg_read_frame(&frame, file));
        ((uint8_t *)frame.scan.data)[below(&rng, frame.scan.size - 2)] ^=
            (uint8_t)(1 + below(&rng, 255));
        accepted += check_file(file, &frame, &rng);
        walked += counted.walk_calls > 0;
    }
    assert_in_range(accepted, 10, 50);
    assert_true(walked >= 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(photos_with_the_usual_tables_take_the_wide_lanes),
        cmocka_unit_test(rare_symbols_and_overruns_are_decoded_alike),
        cmocka_unit_test(flat_areas_are_skipped_and_still_exact),
        cmocka_unit_test(a_damaged_scan_has_one_verdict_with_all_lanes),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
