/* The renderer against itself: every variant, fused and in strips, must give what the scalar
 * kernels give one step at a time. tests/python/ops/test_resize.py compares those with Pillow. */
#include "base/random.h"
#include "kernels/render.h"
#include "kernels/rows.h"
#include "support/check.h"
#include "support/guarded.h"

#include <math.h>
#include <string.h>

#define BUFFER_BYTES ((size_t)1 << 20)
#define MARGIN_BYTES 64
#define UNTOUCHED 0xa5

static const fl_dtype dtypes[] = {FL_UINT8, FL_FLOAT32, FL_FLOAT16, FL_BFLOAT16};
static const fl_pixel_format plain = {.dtype = FL_UINT8};

static struct {
    guarded image, noise; /* interleaved, from the beginning */
    guarded planes[FL_MAX_CHANNELS], out;
    fl_arena arena;
    fl_rng rng;
} the;

static int set_up(void **state) {
    (void)state;
    the.image = guarded_create(BUFFER_BYTES, 1);
    the.noise = guarded_create(BUFFER_BYTES, 2);
    the.out = guarded_create(BUFFER_BYTES, 3);
    for (size_t c = 0; c < FL_MAX_CHANNELS; c++)
        the.planes[c] = guarded_create(BUFFER_BYTES, 4 + c);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    guarded_destroy(the.image);
    guarded_destroy(the.noise);
    guarded_destroy(the.out);
    for (size_t c = 0; c < FL_MAX_CHANNELS; c++)
        guarded_destroy(the.planes[c]);
    fl_arena_free(&the.arena);
    return 0;
}

static int32_t between(int32_t low, int32_t high) {
    return low + (int32_t)fl_rng_below(&the.rng, (uint64_t)(high - low) + 1);
}

static void *scratch(size_t size_bytes) {
    void *memory = fl_arena_alloc(&the.arena, size_bytes, 1);
    assert_non_null(memory);
    return memory;
}

static size_t item_bytes_of(fl_dtype dtype) {
    return dtype == FL_UINT8 ? 1 : dtype == FL_FLOAT32 ? 4 : 2;
}

static size_t out_bytes_of(const fl_render_spec *spec) {
    return (size_t)spec->window.width * spec->window.height * spec->channels *
           item_bytes_of(spec->format->dtype);
}

static fl_render_spec whole(int32_t channels, int32_t source_width, int32_t source_height,
                            int32_t width, int32_t height, fl_filter filter) {
    return (fl_render_spec){channels, source_width, source_height,         width,
                            height,   filter,       {0, 0, width, height}, .format = &plain};
}

/* In one interleaved strip. The result lives until the arena is reset. */
static void *render_plainly(fl_isa isa, fl_render_spec spec, const uint8_t *image) {
    spec.out = scratch(out_bytes_of(&spec));
    fl_renderer *renderer = fl_renderer_create_for(isa, &spec, &the.arena);
    assert_non_null(renderer);
    fl_rect input = fl_renderer_input(renderer);
    size_t stride_bytes = (size_t)spec.source_width * spec.channels;
    const uint8_t *corner = image + input.y * stride_bytes + input.x * spec.channels;
    fl_renderer_write(renderer, &(fl_strip){{corner}, true, stride_bytes, 0, input.height});
    return spec.out;
}

/* Resizes everything, then crops, flips and converts pixel by pixel. */
static const uint8_t *render_unfused(const fl_render_spec *spec, const uint8_t *image) {
    int32_t channels = spec->channels, width = spec->window.width, height = spec->window.height;
    fl_render_spec all = whole(channels, spec->source_width, spec->source_height,
                               spec->resized_width, spec->resized_height, spec->filter);
    all.box = spec->box;
    all.is_across_first = spec->is_across_first;
    const uint8_t *resized = render_plainly(FL_ISA_SCALAR, all, image);
    uint8_t *ramp = scratch(256 * (size_t)channels);
    for (int32_t i = 0; i < 256 * channels; i++)
        ramp[i] = (uint8_t)(i / channels);
    fl_pixel_format format = *spec->format;
    format.is_planar = true;
    fl_render_spec ramp_spec = whole(channels, 256, 1, 256, 1, FL_FILTER_NEAREST);
    ramp_spec.format = &format;
    const uint8_t *table = render_plainly(FL_ISA_SCALAR, ramp_spec, ramp);

    size_t item_bytes = item_bytes_of(format.dtype);
    uint8_t *out = scratch(out_bytes_of(spec));
    for (int32_t i = 0; i < width * height; i++) {
        int32_t x = spec->window.x + (spec->flip_x ? width - 1 - i % width : i % width);
        int32_t y = spec->window.y + (spec->flip_y ? height - 1 - i / width : i / width);
        for (int32_t c = 0; c < channels; c++) {
            uint8_t level = resized[(y * spec->resized_width + x) * channels + c];
            int32_t item = spec->format->is_planar ? c * width * height + i : i * channels + c;
            memcpy(out + item * item_bytes, table + (c * 256 + level) * item_bytes, item_bytes);
        }
    }
    return out;
}

typedef enum layout {
    INTERLEAVED,
    PLANAR,
    GREY
} layout;

/* Sends the first `rows` of the input in strips of random heights, each against a guard page. */
static void feed(fl_renderer *renderer, const fl_render_spec *spec, const uint8_t *image,
                 layout kind, int32_t rows) {
    fl_rect input = fl_renderer_input(renderer);
    int32_t channels = spec->channels, most_rows = between(0, 1) ? 3 : rows;
    size_t pixel_bytes = kind == INTERLEAVED ? (size_t)channels : 1;
    size_t row_bytes = input.width * pixel_bytes;
    fl_strip strip = {.is_interleaved = kind == INTERLEAVED};
    for (; strip.first_row < rows; strip.first_row += strip.rows) {
        strip.rows = between(1, FL_MIN(most_rows, rows - strip.first_row));
        strip.stride_bytes = row_bytes + between(0, 1) * 5;
        size_t size_bytes = (strip.rows - 1) * strip.stride_bytes + row_bytes +
                            (kind == INTERLEAVED ? 0 : FL_STRIP_SLACK_BYTES);
        for (int32_t c = 0; c < (kind == PLANAR ? channels : 1); c++) {
            uint8_t *plane =
                between(0, 3) ? guarded_tail(the.planes[c], size_bytes) : the.planes[c].begin;
            for (int32_t y = 0; y < strip.rows; y++) {
                int32_t first = (input.y + strip.first_row + y) * spec->source_width + input.x;
                const uint8_t *from = image + first * channels + c;
                for (size_t i = 0; i < row_bytes; i++)
                    plane[y * strip.stride_bytes + i] =
                        from[kind == INTERLEAVED ? i : i * channels];
            }
            strip.plane[c] = plane;
        }
        for (int32_t c = 1; kind == GREY && c < channels; c++)
            strip.plane[c] = strip.plane[0];
        fl_renderer_write(renderer, &strip);
    }
}

static const uint8_t *image_for(const fl_render_spec *spec, layout kind) {
    size_t size_bytes = (size_t)spec->source_width * spec->source_height * spec->channels;
    assert_true(size_bytes <= BUFFER_BYTES);
    if (kind != GREY)
        return the.image.begin;
    /* Black and white make the cubic filter overshoot both ways. */
    uint8_t *grey = scratch(size_bytes);
    for (size_t i = 0; i < size_bytes; i++)
        grey[i] = the.image.begin[i / spec->channels] & 1 ? 255 : 0;
    return grey;
}

static void check_variant(fl_isa isa, fl_render_spec spec, layout kind, const uint8_t *image,
                          const uint8_t *expected) {
    size_t size_bytes = out_bytes_of(&spec);
    size_t after_bytes = between(0, 1) ? 0 : between(0, 16) * item_bytes_of(spec.format->dtype);
    uint8_t *before = guarded_tail(the.out, MARGIN_BYTES + size_bytes + after_bytes);
    memset(before, UNTOUCHED, MARGIN_BYTES + size_bytes + after_bytes);
    uint8_t *out = spec.out = before + MARGIN_BYTES;

    fl_renderer *renderer = fl_renderer_create_for(isa, &spec, &the.arena);
    assert_non_null(renderer);
    fl_rect input = fl_renderer_input(renderer);
    assert_true(input.x >= 0 && input.width > 0 && input.x + input.width <= spec.source_width);
    assert_true(input.y >= 0 && input.height > 0 && input.y + input.height <= spec.source_height);
    /* One time in four, another decoder has been there first. */
    if (between(0, 3) == 0)
        feed(renderer, &spec, the.noise.begin, (layout)between(0, GREY), between(1, input.height));
    feed(renderer, &spec, image, kind, input.height);

    if (memcmp(out, expected, size_bytes) != 0)
        fail_msg("%s differs: %dx%dx%d to %dx%d, filter %d, window %d,%d %dx%d, flips %d %d, "
                 "input %d, dtype %d, planar %d",
                 fl_isa_name(isa), spec.source_width, spec.source_height, spec.channels,
                 spec.resized_width, spec.resized_height, spec.filter, spec.window.x, spec.window.y,
                 spec.window.width, spec.window.height, spec.flip_x, spec.flip_y, kind,
                 spec.format->dtype, spec.format->is_planar);
    for (size_t i = 0; i < MARGIN_BYTES; i++)
        assert_true(before[i] == UNTOUCHED &&
                    (i >= after_bytes || out[size_bytes + i] == UNTOUCHED));
}

/* Draws the flips and the strips' layout, and the format unless there is one. */
static void check(fl_render_spec spec, const fl_pixel_format *format) {
    fl_pixel_format drawn = {
        dtypes[between(0, 3)], between(0, 1), {0.485, 0.456, 0.406, 0}, {0.229, 0.224, 0.225, -3}};
    spec.format = format ? format : &drawn;
    spec.flip_x = between(0, 1);
    spec.flip_y = between(0, 1);
    spec.is_final = between(0, 1);
    layout kind = (layout)between(0, GREY);
    fl_arena_reset(&the.arena);
    const uint8_t *image = image_for(&spec, kind), *expected = render_unfused(&spec, image);
    for (fl_isa isa = FL_ISA_SCALAR; isa <= FL_ISA_NEON; isa++)
        if (fl_isa_is_supported(isa))
            check_variant(isa, spec, kind, image, expected);
}

static void every_format_is_written_at_every_width(void **state) {
    (void)state;
    for (int32_t width = 1; width <= 97; width++) {
        for (int32_t channels = 1; channels <= FL_MAX_CHANNELS; channels++) {
            for (size_t i = 0; i < 2 * FL_COUNT(dtypes); i++) {
                fl_pixel_format format = {
                    dtypes[i / 2], i % 2, {0.1, 0.2, 0.3, 0.4}, {0.5, 0.6, 0.7, 0.8}};
                int32_t height = between(1, 2);
                check(whole(channels, width, height, width, height, FL_FILTER_BILINEAR), &format);
            }
        }
    }
}

static void every_ratio_is_resized_at_every_width(void **state) {
    (void)state;
    /* The steps are fine where the kernels change their way of loading pixels. */
    for (int32_t tenths = 2; tenths < 700; tenths += 1 + tenths / 16) {
        for (int32_t width = 1; width <= 41; width++) {
            int32_t source_width = FL_MAX(width * tenths / 10 + between(0, 1), 1);
            check(whole(between(1, FL_MAX_CHANNELS), source_width, between(1, 5), width,
                        between(1, 4), (fl_filter)between(0, FL_FILTER_HAMMING)),
                  NULL);
        }
    }
}

static void windows_are_crops_of_the_whole(void **state) {
    (void)state;
    for (int trial = 0; trial < 600; trial++) {
        int32_t source_width = between(1, 90), source_height = between(1, 90);
        int32_t width = trial % 4 == 0 ? source_width : between(1, 70);
        int32_t height = trial % 3 == 0 ? source_height : between(1, 40);
        fl_render_spec spec = whole(between(1, FL_MAX_CHANNELS), source_width, source_height, width,
                                    height, (fl_filter)between(0, FL_FILTER_HAMMING));
        spec.window.width = between(1, width);
        spec.window.height = between(1, height);
        spec.window.x = between(0, width - spec.window.width);
        spec.window.y = between(0, height - spec.window.height);
        int32_t left = between(0, 4 * source_width - 1), top = between(0, 4 * source_height - 1);
        const float box[] = {(float)left / 4, (float)top / 4,
                             (float)between(left + 1, 4 * source_width) / 4,
                             (float)between(top + 1, 4 * source_height) / 4};
        spec.box = between(0, 2) ? NULL : box;
        spec.is_across_first = between(0, 3) == 0;
        check(spec, NULL);
    }
}

static void extreme_and_usual_shapes_agree(void **state) {
    (void)state;
    static const int32_t shapes[][4] = {
        {1, 1, 100, 70}, {300, 200, 1, 1},   {3000, 2, 20, 9},   {2, 3000, 40, 11},
        {5, 3, 1100, 4}, {1100, 3, 1100, 3}, {300, 40, 224, 32}, {32, 70, 32, 70},
    };
    for (size_t i = 0; i < FL_COUNT(shapes); i++)
        for (fl_filter filter = FL_FILTER_NEAREST; filter <= FL_FILTER_HAMMING; filter++)
            check(whole(3, shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3], filter), NULL);
}

/* Whole blocks of planar float32 take a short cut. */
static void training_recipes_agree(void **state) {
    (void)state;
    static const fl_pixel_format format = {
        FL_FLOAT32, true, {0.485, 0.456, 0.406, 0}, {0.229, 0.224, 0.225, 1}};
    for (int trial = 0; trial < 300; trial++)
        check(whole(between(1, FL_MAX_CHANNELS), between(20, 150), between(4, 30),
                    32 * between(1, 3), between(8, 12), (fl_filter)between(0, FL_FILTER_HAMMING)),
              &format);
}

/* A weight that is off by one changes about one pixel in 30,000, which the other tests may miss. */
static void every_variant_has_the_same_weights(void **state) {
    (void)state;
    for (int trial = 0; trial < 1500; trial++) {
        fl_arena_reset(&the.arena);
        /* Lanczos weights come from a series, and one in 50,000 lies near enough to a tie to need
         * the sines after all. */
        fl_filter filter =
            trial < 500 ? (fl_filter)between(0, FL_FILTER_HAMMING) : FL_FILTER_LANCZOS;
        fl_axis scalar = {filter, between(1, 600), between(1, 300), .is_reversed = between(0, 1)};
        scalar.count = between(1, scalar.resized_size);
        scalar.start = between(0, scalar.resized_size - scalar.count);
        fl_axis active = scalar;
        assert_true(fl_axis_place(&scalar, &the.arena) && fl_axis_place(&active, &the.arena));
        fl_axis_weigh(&scalar);
        fl_row_kernels_for(fl_isa_active()).weigh(&active);
        assert_memory_equal(active.weights, scalar.weights,
                            sizeof(int32_t) * FL_AXIS_BLOCK * scalar.blocks * scalar.taps);
    }
}

static void known_rows_give_pillows_pixels(void **state) {
    (void)state;
    static const uint8_t row[] = {0, 255, 10, 200, 90};
    static const uint8_t enlarged[][7] = {{0, 255, 255, 10, 200, 200, 90},
                                          {0, 146, 185, 10, 146, 153, 90},
                                          {0, 159, 209, 10, 155, 164, 84}};
    static const uint8_t reduced[][2] = {{255, 200}, {116, 124}, {111, 124}};
    for (fl_filter f = FL_FILTER_NEAREST; f <= FL_FILTER_BICUBIC; f++) {
        assert_memory_equal(render_plainly(FL_ISA_SCALAR, whole(1, 5, 1, 7, 1, f), row),
                            enlarged[f], 7);
        assert_memory_equal(render_plainly(FL_ISA_SCALAR, whole(1, 1, 5, 1, 7, f), row),
                            enlarged[f], 7);
        assert_memory_equal(render_plainly(FL_ISA_SCALAR, whole(1, 5, 1, 2, 1, f), row), reduced[f],
                            2);
        assert_memory_equal(render_plainly(FL_ISA_SCALAR, whole(1, 1, 5, 1, 2, f), row), reduced[f],
                            2);
    }
}

static void a_window_needs_only_the_source_near_it(void **state) {
    (void)state;
    fl_render_spec spec = whole(3, 500, 375, 341, 256, FL_FILTER_BILINEAR);
    spec.window = (fl_rect){58, 16, 224, 224};
    fl_rect input = fl_renderer_input(fl_renderer_create(&spec, &the.arena));
    assert_memory_equal(&input, (&(fl_rect){84, 23, 330, 329}), sizeof input);
}

static void *convert_ramp(fl_isa isa, fl_dtype dtype, double mean, double std) {
    uint8_t ramp[256];
    for (size_t i = 0; i < sizeof ramp; i++)
        ramp[i] = (uint8_t)i;
    fl_render_spec spec = whole(1, 256, 1, 256, 1, FL_FILTER_NEAREST);
    spec.format = &(fl_pixel_format){dtype, true, {mean}, {std}};
    return render_plainly(isa, spec, ramp);
}

static void floats_are_as_close_as_float32_allows(void **state) {
    (void)state;
    const float *scaled = convert_ramp(fl_isa_active(), FL_FLOAT32, 0, 1);
    const float *normalized = convert_ramp(fl_isa_active(), FL_FLOAT32, 0.485, 0.229);
    for (int i = 0; i < 256; i++) {
        assert_true(scaled[i] == (float)i / 255);
        assert_true(fabs(normalized[i] - (i / 255.0 - 0.485) / 0.229) < 4e-7);
    }
}

static double value_of(uint16_t bits, int fraction_bits) {
    int most = (1 << (15 - fraction_bits)) - 1, exponent = bits >> fraction_bits & most;
    int fraction = bits & ((1 << fraction_bits) - 1);
    double magnitude = exponent == most && !fraction
                           ? INFINITY
                           : ldexp(fraction + (exponent ? 1 << fraction_bits : 0),
                                   FL_MAX(exponent, 1) - most / 2 - fraction_bits);
    return bits >> 15 ? -magnitude : magnitude;
}

static double round_to_even(double value, int fraction_bits, int least_exponent) {
    int exponent;
    frexp(value, &exponent);
    int unit = FL_MAX(exponent - 1, least_exponent) - fraction_bits;
    return ldexp(nearbyint(ldexp(value, -unit)), unit);
}

/* The values are (level + offset) * 2^power: ties, overflows and subnormal numbers among them. */
static void short_floats_round_to_even(void **state) {
    (void)state;
    static const double offsets[] = {0, -100.3, 256, 2048, -4200};
    for (int trial = 0; trial < 50 * (int)FL_COUNT(offsets); trial++) {
        fl_arena_reset(&the.arena);
        double mean = -offsets[trial / 50] / 255, std = ldexp(1.0 / 255, 35 - trial % 50);
        fl_isa isas[] = {FL_ISA_SCALAR, fl_isa_active()};
        for (size_t k = 0; k < FL_COUNT(isas); k++) {
            const float *floats = convert_ramp(isas[k], FL_FLOAT32, mean, std);
            const uint16_t *halves = convert_ramp(isas[k], FL_FLOAT16, mean, std);
            const uint16_t *brains = convert_ramp(isas[k], FL_BFLOAT16, mean, std);
            for (int i = 0; i < 256; i++) {
                double half = round_to_even(floats[i], 10, -14);
                assert_true(value_of(halves[i], 10) ==
                            (fabs(half) > 65504 ? half * INFINITY : half));
                assert_true(value_of(brains[i], 7) == round_to_even(floats[i], 7, -126));
            }
        }
    }
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    const fl_render_spec specs[] = {whole(4, 9000, 3000, 5000, 2000, FL_FILTER_BICUBIC),
                                    whole(4, 3000, 9000, 5000, 2000, FL_FILTER_BILINEAR),
                                    whole(4, 9000, 10, 9000, 10, FL_FILTER_NEAREST)};
    for (size_t i = 0; i < FL_COUNT(specs); i++) {
        int64_t count = 0;
        for (bool has_failed = true; has_failed; count++) {
            fl_arena arena = {0};
            fl_fault_after(count);
            fl_renderer *renderer = fl_renderer_create(&specs[i], &arena);
            has_failed = fl_fault_after(-1) < 0;
            assert_int_equal(renderer == NULL, has_failed);
            fl_arena_free(&arena);
        }
        assert_true(count > 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_is_written_at_every_width),
        cmocka_unit_test(every_ratio_is_resized_at_every_width),
        cmocka_unit_test(windows_are_crops_of_the_whole),
        cmocka_unit_test(extreme_and_usual_shapes_agree),
        cmocka_unit_test(training_recipes_agree),
        cmocka_unit_test(every_variant_has_the_same_weights),
        cmocka_unit_test(known_rows_give_pillows_pixels),
        cmocka_unit_test(a_window_needs_only_the_source_near_it),
        cmocka_unit_test(floats_are_as_close_as_float32_allows),
        cmocka_unit_test(short_floats_round_to_even),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
