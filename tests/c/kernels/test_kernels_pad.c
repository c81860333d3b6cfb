#include "base/memory.h"
#include "base/random.h"
#include "kernels/pad.h"
#include "support/check.h"
#include "support/guarded.h"

#include <string.h>

/* The expected rows are numpy.pad's. */
static void modes_mean_what_they_do_in_numpy(void **state) {
    (void)state;
    static const char *const expected[] = {
        [FL_PAD_CONSTANT] = ".......abc.......",
        [FL_PAD_EDGE] = "aaaaaaaabcccccccc",
        [FL_PAD_REFLECT] = "bcbabcbabcbabcbab",
        [FL_PAD_SYMMETRIC] = "aabccbaabccbaabcc",
    };
    const uint8_t *pixels = (const uint8_t *)"abc", fill[FL_MAX_CHANNELS] = {'.'};
    for (fl_pad_mode mode = FL_PAD_CONSTANT; mode <= FL_PAD_SYMMETRIC; mode++) {
        uint8_t out[17];
        fl_crop_padded(pixels, 3, 3, 1, 1, (fl_rect){-7, 0, 17, 1}, mode, fill, out);
        assert_memory_equal(out, expected[mode], sizeof out);
        fl_crop_padded(pixels, 1, 1, 3, 1, (fl_rect){0, -7, 1, 17}, mode, fill, out);
        assert_memory_equal(out, expected[mode], sizeof out);
    }
}

/* Bounces off the edges until it is inside. Negative for the fill. */
static int32_t bounce(int32_t place, int32_t size, fl_pad_mode mode) {
    while (place < 0 || place >= size) {
        if (mode == FL_PAD_CONSTANT)
            return -1;
        int32_t edge = place < 0 ? 0 : size - 1;
        if (mode == FL_PAD_EDGE || size == 1)
            return edge;
        int32_t beyond = place < 0 ? -1 : 1;
        place = 2 * edge - place + (mode == FL_PAD_SYMMETRIC ? beyond : 0);
    }
    return place;
}

static int32_t between(fl_rng *rng, int32_t low, int32_t high) {
    return low + (int32_t)fl_rng_below(rng, (uint64_t)(high - low) + 1);
}

static void any_rectangle_is_padded_within_its_buffers(void **state) {
    (void)state;
    guarded source = guarded_create(4096, 1), target = guarded_create(4096, 2);
    fl_rng rng = {3, 0};
    for (int trial = 0; trial < 4000; trial++) {
        int32_t width = between(&rng, 1, 40), height = between(&rng, 1, 9);
        int32_t channels = between(&rng, 1, FL_MAX_CHANNELS);
        fl_pad_mode mode = (fl_pad_mode)between(&rng, FL_PAD_CONSTANT, FL_PAD_SYMMETRIC);
        fl_rect rect = {between(&rng, -50, 50), between(&rng, -12, 12), between(&rng, 1, 60),
                        between(&rng, 1, 16)};
        uint8_t fill[FL_MAX_CHANNELS];
        for (size_t c = 0; c < FL_MAX_CHANNELS; c++)
            fill[c] = (uint8_t)between(&rng, 7, 8);
        size_t stride_bytes = (size_t)width * channels + between(&rng, 0, 3);
        size_t in_bytes = (height - 1) * stride_bytes + (size_t)width * channels;
        size_t out_bytes = (size_t)rect.width * rect.height * channels;
        const uint8_t *pixels = trial % 2 ? source.begin : guarded_tail(source, in_bytes);
        uint8_t *out = trial % 2 ? target.begin : guarded_tail(target, out_bytes);

        fl_crop_padded(pixels, stride_bytes, width, height, channels, rect, mode, fill, out);
        for (int32_t i = 0; i < rect.width * rect.height; i++, out += channels) {
            int32_t x = bounce(rect.x + i % rect.width, width, mode);
            int32_t y = bounce(rect.y + i / rect.width, height, mode);
            const uint8_t *expected =
                x < 0 || y < 0 ? fill : pixels + y * stride_bytes + x * channels;
            assert_memory_equal(out, expected, channels);
        }
    }
    guarded_destroy(source);
    guarded_destroy(target);
}

static void the_farthest_places_do_not_overflow(void **state) {
    (void)state;
    const uint8_t *pixels = (const uint8_t *)"abc", fill[FL_MAX_CHANNELS] = {0};
    uint8_t out[4];
    fl_crop_padded(pixels, 3, 3, 1, 1, (fl_rect){INT32_MAX, INT32_MIN, 4, 1}, FL_PAD_REFLECT, fill,
                   out);
    assert_memory_equal(out, "babc", sizeof out);
    fl_crop_padded(pixels, 3, 3, 1, 1, (fl_rect){INT32_MIN, INT32_MAX, 2, 2}, FL_PAD_REFLECT, fill,
                   out);
    assert_memory_equal(out, "abab", sizeof out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(modes_mean_what_they_do_in_numpy),
        cmocka_unit_test(any_rectangle_is_padded_within_its_buffers),
        cmocka_unit_test(the_farthest_places_do_not_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
