/* Each vector kernel against the scalar one, which tests/python/ops/test_decode.py holds to Pillow.
 */
#include "base/memory.h"
#include "base/random.h"
#include "kernels/unfilter.h"
#include "support/check.h"
#include "support/guarded.h"

#include <string.h>

#define ROOM_BYTES ((size_t)1 << 18)

static guarded inputs, aboves, expected, outputs;

static int set_up(void **state) {
    (void)state;
    guarded *all[] = {&inputs, &aboves, &expected, &outputs};
    for (size_t i = 0; i < FL_COUNT(all); i++)
        *all[i] = guarded_create(ROOM_BYTES, i);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    guarded all[] = {inputs, aboves, expected, outputs};
    for (size_t i = 0; i < FL_COUNT(all); i++)
        guarded_destroy(all[i]);
    return 0;
}

static void assert_kernels_agree(fl_unfilter_band band) {
    band.out_stride_bytes = band.row_bytes + FL_UNFILTER_GAP_BYTES;
    size_t out_bytes = band.rows * band.out_stride_bytes;
    band.out = expected.begin;
    fl_unfilter_scalar(&band);
    for (fl_isa isa = FL_ISA_SCALAR + 1; isa <= FL_ISA_NEON; isa++) {
        if (!fl_isa_is_supported(isa))
            continue;
        band.out = band.row_bytes % 2 ? outputs.begin : guarded_tail(outputs, out_bytes);
        memset(band.out, 0x5A, out_bytes);
        fl_unfilter(isa, &band);
        for (size_t at = 0; at < out_bytes; at += band.out_stride_bytes)
            assert_true(memcmp(band.out + at, expected.begin + at, band.row_bytes) == 0);
    }
}

static void every_shape_of_band_gives_the_scalar_bytes(void **state) {
    (void)state;
    static const size_t PIXEL_BYTES[] = {1, 2, 3, 4, 6, 8};
    fl_rng rng = {0, 0};
    for (size_t i = 0; i < FL_COUNT(PIXEL_BYTES); i++) {
        for (size_t rows = 1; rows <= FL_UNFILTER_ROWS; rows++) {
            for (size_t width = 1; width < 50; width += width < 18 ? 1 : 15) {
                size_t row_bytes = width * PIXEL_BYTES[i];
                size_t stride_bytes = 1 + row_bytes + fl_rng_below(&rng, 2) * 9;
                size_t in_bytes =
                    (rows - 1) * stride_bytes + 1 + row_bytes + FL_UNFILTER_SLACK_BYTES;
                uint8_t *in = fl_rng_below(&rng, 2) ? inputs.begin : guarded_tail(inputs, in_bytes);
                for (size_t y = 0; y < rows; y++)
                    in[y * stride_bytes] = (uint8_t)fl_rng_below(&rng, FL_ROW_FILTER_PAETH + 1);
                assert_kernels_agree((fl_unfilter_band){
                    in, stride_bytes, guarded_tail(aboves, row_bytes + FL_UNFILTER_GAP_BYTES),
                    .row_bytes = row_bytes, .pixel_bytes = PIXEL_BYTES[i], .rows = rows});
            }
        }
    }
}

/* The row above alternates between a corner and each upper neighbour. The differences are chosen
 * so that every other pixel comes out as `left`. */
static void paeth_agrees_on_its_neighbours_ties_included(void **state) {
    (void)state;
    uint8_t above[512 + FL_UNFILTER_GAP_BYTES] = {0}, in[1 + 512 + FL_UNFILTER_SLACK_BYTES];
    fl_unfilter_band band = {in, sizeof in, above, .row_bytes = 512, .pixel_bytes = 1, .rows = 1};
    for (int corner = 0; corner < 256; corner += 17) {
        for (int left = 0; left < 256; left += 5) {
            memset(in, 0, sizeof in);
            in[0] = FL_ROW_FILTER_PAETH;
            for (int up = 0, before = 0, above_before = 0; up < 256; above_before = up++) {
                above[2 * up] = (uint8_t)corner;
                above[2 * up + 1] = (uint8_t)up;
                /* A row of three pixels, whose first is `before`, gives the prediction. */
                uint8_t few[] = {FL_ROW_FILTER_PAETH, (uint8_t)(before - above_before), 0, 0},
                        out[3];
                const uint8_t over[] = {(uint8_t)above_before, (uint8_t)corner, (uint8_t)up};
                fl_unfilter_band probe = {few, 4, over, out, 3, 3, 1, 1};
                fl_unfilter_scalar(&probe);
                in[1 + 2 * up] = few[2] = (uint8_t)(left - out[1]);
                fl_unfilter_scalar(&probe);
                before = out[2];
            }
            assert_kernels_agree(band);
            assert_int_equal(expected.begin[510], left);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_shape_of_band_gives_the_scalar_bytes),
        cmocka_unit_test(paeth_agrees_on_its_neighbours_ties_included),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
