/* Each variant of the JPEG kernels against the scalar one, with its input ending at a guard page.
 */
#include "base/memory.h"
#include "base/random.h"
#include "kernels/jpeg.h"
#include "support/check.h"
#include "support/guarded.h"

#include <string.h>

enum {
    MOST_COUNT = 140,
    ROW_BYTES = 2 * MOST_COUNT + FL_JPEG_ROW_SLACK_BYTES,
};

static const fl_jpeg_kernels *const scalar = &fl_jpeg_scalar_kernels;

static const fl_jpeg_kernels *tested;

static uint32_t below(fl_rng *rng, uint32_t bound) {
    return (uint32_t)fl_rng_below(rng, bound);
}

static void scalar_unstuffing_stops_at_a_marker(void **state) {
    (void)state;
    static const uint8_t in[] = {1, 0xFF, 0, 0, 0xFF, 0, 0xFF, 0xD9, 2};
    uint8_t out[sizeof in];
    const uint8_t *at = in;
    assert_int_equal(scalar->unstuff(&at, in + sizeof in, out), 4);
    assert_memory_equal(out, "\x01\xFF\x00\xFF", 4);
    assert_ptr_equal(at, in + 6);
}

static void unstuffing_agrees_at_every_length(void **state) {
    (void)state;
    guarded input = guarded_create(ROW_BYTES, 1), output = guarded_create(ROW_BYTES, 2);
    fl_rng rng = {1, 0};
    for (size_t n = 0; n < 20 * ROW_BYTES; n++) {
        size_t size_bytes = n % ROW_BYTES;
        uint8_t *in = guarded_tail(input, size_bytes), *out = guarded_tail(output, size_bytes);
        uint32_t rarity = 1 + below(&rng, 1u << below(&rng, 9));
        for (size_t i = 0; i < size_bytes; i++) {
            bool is_stuffed = i > 0 && in[i - 1] == 0xFF && below(&rng, 50) > 0;
            in[i] = is_stuffed ? 0 : below(&rng, rarity) ? (uint8_t)below(&rng, 255) : 0xFF;
        }
        uint8_t wanted[ROW_BYTES];
        const uint8_t *at = in, *wanted_at = in;
        size_t written = scalar->unstuff(&wanted_at, in + size_bytes, wanted);
        assert_int_equal(tested->unstuff(&at, in + size_bytes, out), written);
        assert_ptr_equal(at, wanted_at);
        assert_memory_equal(out, wanted, written);
    }
    guarded_destroy(input);
    guarded_destroy(output);
}

/* Not a Huffman code, but within every rule that the lanes rely on. */
static void make_machine(fl_jpeg_machine *machine, uint64_t block_bytes, fl_rng *rng) {
    enum {
        SHORT_BITS = 9,
        LONG_TABLE = 1 << SHORT_BITS,
        STALL_TABLE = 2 << SHORT_BITS
    };
    for (uint32_t entry = 0; entry < STALL_TABLE + 2; entry++) {
        uint32_t most_bits = entry < LONG_TABLE ? FL_JPEG_STEP_BITS : FL_JPEG_LONG_STEP_BITS;
        fl_jpeg_step step = {(uint8_t)(below(rng, 2) ? most_bits : 1 + below(rng, most_bits)),
                             (uint8_t)(below(rng, 8) ? 1 + below(rng, 16) : FL_JPEG_ENDED)};
        if (entry < LONG_TABLE && below(rng, 8) == 0)
            step = (fl_jpeg_step){0, FL_JPEG_LONG};
        if (entry >= STALL_TABLE || below(rng, 300) == 0)
            step = (fl_jpeg_step){0, FL_JPEG_STALLED};
        machine->steps[entry] = step;
        machine->symbols[entry] = (fl_jpeg_symbol){step, (uint16_t)fl_rng_next(rng)};
    }
    for (uint32_t i = 0; i < FL_JPEG_IDLE; i++) {
        uint32_t kind = i % FL_JPEG_PHASE_STATES / 64 * 64;
        uint32_t next_phase = (i / FL_JPEG_PHASE_STATES + 1) % FL_JPEG_PHASES;
        machine->states[i] = (fl_jpeg_state){
            .shift = kind == FL_JPEG_STALLED ? 63 : 64 - SHORT_BITS,
            .slot = (uint8_t)below(rng, 64),
            .base =
                (uint16_t)(kind == FL_JPEG_ENDED ? next_phase * FL_JPEG_PHASE_STATES : i - kind),
            .table = kind == FL_JPEG_STALLED ? STALL_TABLE
                     : kind == FL_JPEG_LONG  ? LONG_TABLE
                                             : 0};
        machine->output_bytes[i] = kind == FL_JPEG_ENDED ? block_bytes : 0;
    }
}

static void lanes_agree_however_they_stop(void **state) {
    (void)state;
    enum {
        MOST_ROUNDS = 24,
        OUTPUT_BYTES = (MOST_ROUNDS * FL_JPEG_ROUND_STEPS + 1) * 128
    };
    const fl_jpeg_kernels *kernels[] = {scalar, tested};
    static fl_jpeg_machine machine;
    static uint8_t outputs[2][FL_JPEG_LANES][OUTPUT_BYTES];
    guarded stream = guarded_create(4096, 3);
    fl_rng rng = {2, 0};
    for (int n = 0; n < 600; n++) {
        bool is_walking = n / 10 % 2;
        if (n % 10 == 0)
            make_machine(&machine, is_walking ? 4 : 128, &rng);
        uint32_t rounds = 1 + below(&rng, MOST_ROUNDS);
        uint32_t last_byte =
            (uint32_t)(stream.end - stream.begin) - rounds * FL_JPEG_ROUND_BYTES - 8;
        fl_jpeg_lane lanes[2][FL_JPEG_LANES];
        for (int i = 0; i < FL_JPEG_LANES; i++) {
            uint32_t bit = 8 * last_byte - below(&rng, 1u << below(&rng, 14));
            uint32_t start = below(&rng, FL_JPEG_IDLE), reach = below(&rng, 2000);
            for (int k = 0; k < 2; k++) {
                uintptr_t limit = is_walking ? bit + reach : (uintptr_t)outputs[k][i] + reach;
                lanes[k][i] =
                    (fl_jpeg_lane){outputs[k][i], limit, bit, n % 4 ? start & ~192u : start};
            }
        }
        for (int k = 0; k < 2; k++)
            (is_walking ? kernels[k]->walk : kernels[k]->decode)(&machine, stream.begin, lanes[k],
                                                                 rounds);
        for (int i = 0; i < FL_JPEG_LANES; i++) {
            assert_int_equal(lanes[1][i].bit, lanes[0][i].bit);
            assert_int_equal(lanes[1][i].state, lanes[0][i].state);
            assert_int_equal(lanes[1][i].output - outputs[1][i],
                             lanes[0][i].output - outputs[0][i]);
        }
        assert_int_equal(memcmp(outputs[0], outputs[1], sizeof outputs[0]), 0);
    }
    guarded_destroy(stream);
}

static int16_t random_value(uint32_t bits, fl_rng *rng) {
    return (int16_t)((int32_t)below(rng, 1u << bits) - (1 << bits) / 2);
}

static void idct_agrees_on_sparse_dense_and_overflowing_blocks(void **state) {
    (void)state;
    enum {
        MOST_BLOCKS = 5,
        STEP = 2 * 64,
        STRIDE = MOST_BLOCKS * 16
    };
    guarded memory = guarded_create(MOST_BLOCKS * STEP * sizeof(int16_t), 4);
    fl_rng rng = {3, 0};
    for (int n = 0; n < 6000; n++) {
        size_t count = 1 + below(&rng, MOST_BLOCKS), values = (count - 1) * STEP + 64;
        int16_t *blocks = (void *)guarded_tail(memory, values * sizeof *blocks);
        _Alignas(32) int16_t quant[64], wanted_blocks[MOST_BLOCKS * STEP];
        uint32_t quant_bits = 2 + below(&rng, n % 3 ? 4 : 15), bits = 1 + below(&rng, 16);
        for (int i = 0; i < 64; i++)
            quant[i] = random_value(quant_bits, &rng);
        memset(blocks, 0, values * sizeof *blocks);
        for (int16_t *block = blocks; block < blocks + values; block += 64) {
            uint32_t rows = 1u << below(&rng, 4), columns = 1u << below(&rng, 4);
            for (uint32_t i = below(&rng, 1u << below(&rng, 8)); i > 0; i--) {
                int row = (int)below(&rng, rows), column = (int)below(&rng, columns);
                block[fl_jpeg_slot(row, column)] = random_value(bits, &rng);
            }
        }
        memcpy(wanted_blocks, blocks, values * sizeof *blocks);
        uint8_t pixels[8 * STRIDE] = {0}, wanted[8 * STRIDE] = {0};
        size_t kind = n % 2 ? 3 : below(&rng, 3), pixel_step = below(&rng, 2) ? 8 : 16;
        scalar->idct[kind](wanted_blocks, STEP, count, quant, wanted, pixel_step, STRIDE);
        tested->idct[kind](blocks, STEP, count, quant, pixels, pixel_step, STRIDE);
        assert_memory_equal(pixels, wanted, sizeof wanted);
        assert_memory_equal(blocks, wanted_blocks, values * sizeof *blocks);
    }
    guarded_destroy(memory);
}

static uint8_t *row_of(guarded memory, size_t size_bytes) {
    return guarded_tail(memory, size_bytes + FL_JPEG_ROW_SLACK_BYTES);
}

static void upsampling_agrees_at_every_length(void **state) {
    (void)state;
    guarded nears = guarded_create(ROW_BYTES, 5), fars = guarded_create(ROW_BYTES, 6);
    guarded output = guarded_create(ROW_BYTES, 7);
    uint8_t wanted[ROW_BYTES];
    for (size_t n = 0; n < 2 * MOST_COUNT; n++) {
        size_t count = 1 + n / 2;
        int is_second = n % 2, even_bias = is_second ? 8 : 4, odd_bias = is_second ? 7 : 8;
        const uint8_t *near = row_of(nears, count), *far = row_of(fars, count);
        scalar->widen(near, far, count, even_bias, odd_bias, wanted);
        tested->widen(near, far, count, even_bias, odd_bias, row_of(output, 2 * count));
        assert_memory_equal(row_of(output, 2 * count), wanted, 2 * count);
        scalar->blend(near, far, count, 1 + is_second, wanted);
        tested->blend(near, far, count, 1 + is_second, row_of(output, count));
        assert_memory_equal(row_of(output, count), wanted, count);
    }
    guarded_destroy(nears);
    guarded_destroy(fars);
    guarded_destroy(output);
}

static void color_agrees_for_every_chroma_and_length(void **state) {
    (void)state;
    guarded memory[6];
    for (int i = 0; i < 6; i++)
        memory[i] = guarded_create(ROW_BYTES, 8 + (uint64_t)i);
    fl_rng rng = {4, 0};
    for (size_t n = 0, chroma = 0; chroma < 4 << 16; n++) {
        size_t count = 1 + n % MOST_COUNT;
        uint8_t *rows[6], wanted[3][ROW_BYTES];
        for (int i = 0; i < 6; i++)
            rows[i] = row_of(memory[i], count);
        for (size_t i = 0; i < count; i++, chroma++) {
            rows[0][i] = (uint8_t)((chroma >> 16) % 4 * 64 + below(&rng, 64));
            rows[1][i] = (uint8_t)chroma;
            rows[2][i] = (uint8_t)(chroma >> 8);
        }
        const uint8_t *ycc[] = {rows[0], rows[1], rows[2]};
        scalar->to_rgb(ycc, count, (uint8_t *[]){wanted[0], wanted[1], wanted[2]});
        tested->to_rgb(ycc, count, rows + 3);
        for (int c = 0; c < 3; c++)
            assert_memory_equal(rows[3 + c], wanted[c], count);
    }
    for (int i = 0; i < 6; i++)
        guarded_destroy(memory[i]);
}

int main(void) {
    const struct CMUnitTest scalar_tests[] = {
        cmocka_unit_test(scalar_unstuffing_stops_at_a_marker)};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unstuffing_agrees_at_every_length),
        cmocka_unit_test(lanes_agree_however_they_stop),
        cmocka_unit_test(idct_agrees_on_sparse_dense_and_overflowing_blocks),
        cmocka_unit_test(upsampling_agrees_at_every_length),
        cmocka_unit_test(color_agrees_for_every_chroma_and_length),
    };
    int failed = cmocka_run_group_tests(scalar_tests, NULL, NULL);
    for (fl_isa isa = FL_ISA_AVX2; isa <= FL_ISA_NEON; isa++) {
        if (!fl_isa_is_supported(isa))
            continue;
        tested = fl_jpeg_kernels_for(isa);
        failed +=
            tested == scalar || cmocka_run_group_tests_name(fl_isa_name(isa), tests, NULL, NULL);
    }
    return failed;
}
