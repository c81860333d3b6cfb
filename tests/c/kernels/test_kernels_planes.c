/* The kernels on whole images against their scalar builds, at every width, with each image against
 * a guard page. tests/python/ops/test_pixels.py compares them with Pillow. */
#include "base/random.h"
#include "kernels/blur.h"
#include "kernels/color.h"
#include "kernels/warp.h"
#include "support/check.h"
#include "support/guarded.h"

#include <math.h>
#include <string.h>

#define BUFFER_BYTES ((size_t)1 << 16)

/* Writes as many levels as `in` has. False if memory ran out. */
typedef bool (*kernel)(fl_isa isa, fl_planes in, uint8_t *out, fl_rng rng, fl_arena *arena);

static size_t size_of(fl_planes image) {
    return fl_planes_area(image) * (size_t)image.channels;
}

static void compare(kernel ours, fl_isa isa, kernel reference) {
    guarded source = guarded_create(BUFFER_BYTES, 1), result = guarded_create(BUFFER_BYTES, 2);
    static uint8_t expected[BUFFER_BYTES];
    fl_arena arena = {0};
    fl_rng rng = {0};
    for (int32_t width = 1; width < 600; width += width < 70 ? 1 : 37) {
        fl_planes in = {NULL, width, 1 + (int32_t)fl_rng_below(&rng, 20), 3};
        in.levels = width % 2 ? guarded_tail(source, size_of(in)) : source.begin;
        uint8_t *out = guarded_tail(result, size_of(in));
        assert_true(reference(FL_ISA_SCALAR, in, expected, rng, &arena));
        assert_true(ours(isa, in, out, rng, &arena));
        assert_memory_equal(out, expected, size_of(in));
        fl_arena_reset(&arena);
    }
    fl_arena_free(&arena);
    guarded_destroy(source);
    guarded_destroy(result);
}

static bool warp(fl_isa isa, fl_planes in, uint8_t *out, fl_rng rng, fl_arena *arena) {
    double matrix[] = {1, 0, 0, 0, 1, 0};
    uint64_t axes = fl_rng_below(&rng, 4);
    for (size_t i = 0; i < 6; i++)
        matrix[i] += axes >> i / 3 & 1 ? fl_rng_uniform(&rng, -0.3, 0.3) : 0;
    if (axes != 3 && fl_rng_below(&rng, 2)) /* a shear or a shift, which has a loop of its own */
        matrix[0] = matrix[4] = 1;
    const fl_warp job = {in.levels,
                         in.width,
                         in.height,
                         in.channels,
                         matrix,
                         (fl_filter)fl_rng_below(&rng, 3),
                         (const uint8_t *)"fill",
                         out,
                         in.width,
                         in.height};
    assert_true(fl_warp_can_be_exact(&job));
    return fl_warp_planes_exactly(isa, &job, arena);
}

static bool box_blur(fl_isa isa, fl_planes in, uint8_t *out, fl_rng rng, fl_arena *arena) {
    float across = (float)fl_rng_uniform(&rng, 0, 4);
    float down = (float)fl_rng_uniform(&rng, 0, FL_MAX_BOX_RADIUS);
    return fl_box_blur(isa, in, across, down, 2, out, arena);
}

static bool smooth(fl_isa isa, fl_planes in, uint8_t *out, fl_rng rng, fl_arena *arena) {
    (void)rng, (void)arena;
    fl_smooth_planes(isa, in, out);
    return true;
}

static bool convert(fl_isa isa, fl_planes in, uint8_t *out, fl_rng rng, fl_arena *arena) {
    (void)arena;
    size_t area = fl_planes_area(in);
    memcpy(out, in.levels, size_of(in));
    fl_color_kernels_for(isa)->from_hsv(out, out + area, out + 2 * area, area);
    fl_color_kernels_for(isa)->turn_hue(out, out + area, out + 2 * area, area,
                                        (float)fl_rng_uniform(&rng, -0.5, 0.5));
    fl_color_kernels_for(isa)->to_hsv(out + area, out, out + 2 * area, area);
    return true;
}

/* Binomial weights put many sums on a tie. They are moved a little, to either side of it. */
static fl_taps draw_taps(fl_rng *rng, int32_t size, float weights[9]) {
    int32_t radius = (int32_t)fl_rng_below(rng, (uint64_t)FL_MIN(size, 5));
    double weight = ldexp(1, -2 * radius);
    for (int32_t i = 0; i <= 2 * radius; i++) {
        weights[i] = (float)(weight * fl_rng_uniform(rng, 1 - 2e-7, 1 + 2e-7));
        weight = weight * (2 * radius - i) / (i + 1);
    }
    assert_true(fl_taps_fit((fl_taps){weights, radius}, size));
    return (fl_taps){weights, radius};
}

static bool convolve(fl_isa isa, fl_planes in, uint8_t *out, fl_rng rng, fl_arena *arena) {
    float across[9], down[9];
    fl_taps columns = draw_taps(&rng, in.width, across), rows = draw_taps(&rng, in.height, down);
    return fl_convolve(isa, in, columns, rows, out, arena);
}

static int32_t reflect(int32_t place, int32_t size) {
    return place < 0 ? -place : place >= size ? 2 * size - 2 - place : place;
}

static bool convolve_plainly(fl_isa isa, fl_planes in, uint8_t *out, fl_rng rng, fl_arena *arena) {
    (void)isa, (void)arena;
    float across[9], down[9];
    fl_taps columns = draw_taps(&rng, in.width, across), rows = draw_taps(&rng, in.height, down);
    for (int32_t i = 0; i < (int32_t)size_of(in); i++) {
        const uint8_t *plane = fl_planes_at(in, i / in.width / in.height);
        float sum = 0;
        for (int32_t dy = 0; dy <= 2 * rows.radius; dy++) {
            for (int32_t dx = 0; dx <= 2 * columns.radius; dx++) {
                int32_t x = reflect(i % in.width + dx - columns.radius, in.width);
                int32_t y = reflect(i / in.width % in.height + dy - rows.radius, in.height);
                sum = fmaf(plane[y * in.width + x], down[dy] * across[dx], sum);
            }
        }
        out[i] = (uint8_t)rintf(sum);
    }
    return true;
}

static bool transpose(fl_isa isa, fl_planes in, uint8_t *out, fl_rng rng, fl_arena *arena) {
    (void)isa, (void)rng, (void)arena;
    fl_transpose_planes(in, out);
    return true;
}

static bool transpose_plainly(fl_isa isa, fl_planes in, uint8_t *out, fl_rng rng, fl_arena *arena) {
    (void)isa, (void)rng, (void)arena;
    for (int32_t c = 0; c < in.channels; c++)
        for (int32_t x = 0; x < in.width; x++)
            for (int32_t y = 0; y < in.height; y++)
                *out++ = fl_planes_at(in, c)[y * in.width + x];
    return true;
}

static void every_build_gives_the_same_bytes(void **state) {
    (void)state;
    static const kernel kernels[] = {warp, box_blur, smooth, convert};
    for (size_t i = 0; i < FL_COUNT(kernels); i++)
        compare(kernels[i], fl_isa_active(), kernels[i]);
}

static void two_passes_give_the_bytes_of_the_whole_kernel(void **state) {
    (void)state;
    compare(convolve, FL_ISA_SCALAR, convolve_plainly);
    compare(convolve, fl_isa_active(), convolve_plainly);
}

static void tiles_transpose_any_size(void **state) {
    (void)state;
    compare(transpose, FL_ISA_SCALAR, transpose_plainly);
}

static bool reduce(fl_isa isa, fl_planes in, uint8_t *out, fl_rng rng, fl_arena *arena) {
    (void)isa, (void)rng;
    return fl_reduce_planes(in, 1, 1, (fl_planes){out, in.width, in.height, in.channels}, arena);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    static const kernel kernels[] = {warp, box_blur, convolve, reduce};
    uint8_t levels[3 * 8 * 8] = {0}, out[sizeof levels];
    for (size_t i = 0; i < FL_COUNT(kernels); i++) {
        int64_t spared = 0;
        for (bool is_done = false; !is_done; spared++) {
            fl_arena arena = {0};
            fl_fault_after(spared);
            is_done =
                kernels[i](fl_isa_active(), (fl_planes){levels, 8, 8, 3}, out, (fl_rng){0}, &arena);
            assert_int_equal(is_done, fl_fault_after(-1) >= 0);
            fl_arena_free(&arena);
        }
        assert_true(spared > 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_build_gives_the_same_bytes),
        cmocka_unit_test(two_passes_give_the_bytes_of_the_whole_kernel),
        cmocka_unit_test(tiles_transpose_any_size),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
