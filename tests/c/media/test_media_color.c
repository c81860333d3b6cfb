/* The kernels that turn YUV into RGB, against each other and the standards' formula. */
#include "support/check.h"
#include "support/guarded.h"
#include "video/color.h"

#include <math.h>
#include <string.h>

enum {
    WIDEST = 100
};

static void check_row(const guarded memory[6], const color_matrix *matrix, color_row row) {
    size_t width = (size_t)row.width, sample_bytes = matrix->depth > 8 ? 2 : 1;
    size_t chroma_bytes = (row.is_halved ? (width + row.is_odd + 1) / 2 : width) * sample_bytes;
    row.y = guarded_tail(memory[0], width * sample_bytes);
    row.u = guarded_tail(memory[1], chroma_bytes);
    row.v = guarded_tail(memory[2], chroma_bytes);
    uint8_t wanted[3][WIDEST];
    row.red = wanted[0], row.green = wanted[1], row.blue = wanted[2];
    color_convert_scalar(matrix, &row);
    row.red = guarded_tail(memory[3], width);
    row.green = guarded_tail(memory[4], width);
    row.blue = memory[5].begin;
    color_best_kernel()(matrix, &row);
    assert_memory_equal(row.red, wanted[0], width);
    assert_memory_equal(row.green, wanted[1], width);
    assert_memory_equal(row.blue, wanted[2], width);
}

static void the_best_kernel_gives_the_bytes_of_the_scalar_one(void **state) {
    (void)state;
    guarded memory[6];
    for (size_t i = 0; i < 6; i++)
        memory[i] = guarded_create(2 * (size_t)WIDEST, i);
    for (int depth = 8; depth <= 14; depth += 2)
        for (int32_t width = 1; width <= WIDEST; width++)
            for (int layout = 0; layout < 3; layout++) {
                color_matrix matrix = color_matrix_of(0.2627, 0.0593, width % 3 == 0, depth);
                check_row(memory, &matrix,
                          (color_row){.width = width, .is_halved = layout, .is_odd = layout == 2});
            }
    for (size_t i = 0; i < 6; i++)
        guarded_destroy(memory[i]);
}

static void check_color(double kr, double kb, bool is_full, int depth, const uint16_t yuv[3]) {
    color_matrix matrix = color_matrix_of(kr, kb, is_full, depth);
    uint8_t narrow[3] = {(uint8_t)yuv[0], (uint8_t)yuv[1], (uint8_t)yuv[2]}, rgb[3];
    const uint8_t *from = depth > 8 ? (const uint8_t *)yuv : narrow;
    size_t step = depth > 8 ? 2 : 1;
    color_convert_scalar(&matrix, &(color_row){from, from + step, from + 2 * step, rgb, rgb + 1,
                                               rgb + 2, .width = 1});
    double unit = 1 << (depth - 8), top = (1 << depth) - 1, swing = is_full ? top : 224 * unit;
    double y = is_full ? yuv[0] / top : (yuv[0] - 16 * unit) / (219 * unit);
    double red = y + 2 * (1 - kr) * (yuv[2] - 128 * unit) / swing;
    double blue = y + 2 * (1 - kb) * (yuv[1] - 128 * unit) / swing;
    const double exact[] = {red, (y - kr * red - kb * blue) / (1 - kr - kb), blue};
    for (int i = 0; i < 3; i++)
        assert_true(fabs(rgb[i] - fmin(fmax(255 * exact[i], 0), 255)) <= 0.6);
}

static void every_color_is_near_the_exact_one(void **state) {
    (void)state;
    static const double shares[][2] = {{0.299, 0.114}, {0.2126, 0.0722}, {0.2627, 0.0593}};
    for (int i = 0; i < 18 * 18 * 18 * 18; i++) {
        int kind = i % 18, depth = 8 + 2 * (kind % 3), top = (1 << depth) - 1;
        uint16_t yuv[3];
        for (int plane = 0, rest = i / 18; plane < 3; plane++, rest /= 18)
            yuv[plane] = (uint16_t)(rest % 18 * top / 17);
        check_color(shares[kind / 6][0], shares[kind / 6][1], kind / 3 % 2, depth, yuv);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_best_kernel_gives_the_bytes_of_the_scalar_one),
        cmocka_unit_test(every_color_is_near_the_exact_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
