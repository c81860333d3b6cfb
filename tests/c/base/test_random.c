#include "base/memory.h"
#include "base/random.h"
#include "support/check.h"

#include <math.h>
#include <string.h>

static void permutations_hit_every_place_once(void **state) {
    (void)state;
    static const uint64_t sizes[] = {1, 2, 3, 63, 64, 65, 127, 128, 129, 1000, 4097};
    for (size_t s = 0; s < FL_COUNT(sizes); s++) {
        bool seen[4097] = {false};
        for (uint64_t i = 0; i < sizes[s]; i++) {
            uint64_t place = fl_permute(fl_mix(s), sizes[s], i);
            assert_true(place < sizes[s] && !seen[place]);
            seen[place] = true;
        }
    }
}

/* Chi-squared over where two neighbours land, for a size on each side of the change of method. */
static void neighbours_land_independently(void **state) {
    (void)state;
    static const uint64_t sizes[] = {5, 65};
    for (size_t s = 0; s < FL_COUNT(sizes); s++) {
        static int counts[65][65];
        memset(counts, 0, sizeof counts);
        uint64_t size = sizes[s], cells = size * (size - 1), expected = 40;
        for (uint64_t trial = 0; trial < cells * expected; trial++) {
            uint64_t key = fl_hash_add(1, trial);
            counts[fl_permute(key, size, 0)][fl_permute(key, size, 1)]++;
        }
        double chi = 0;
        for (uint64_t a = 0; a < size; a++)
            for (uint64_t b = 0; b < size; b++)
                if (a != b)
                    chi += pow(counts[a][b] - (double)expected, 2) / (double)expected;
        assert_true(fabs(chi - (double)cells) < 4 * sqrt(2 * (double)cells));
    }
}

static void log_and_exp_agree_with_the_c_library(void **state) {
    (void)state;
    fl_rng rng = {7, 0};
    for (int i = 0; i < 10000; i++) {
        double x = fl_rng_uniform(&rng, -40, 40);
        assert_true(fabs(fl_exp(x) / exp(x) - 1) < 1e-13);
        assert_true(fabs(fl_log(exp(x)) - x) < 1e-13);
    }
}

static void every_bit_and_the_length_reach_the_hash(void **state) {
    (void)state;
    uint8_t bytes[150] = {0};
    fl_hash128 plain = fl_hash_bytes128(0, bytes, sizeof bytes);
    assert_int_not_equal(plain.low, fl_hash_bytes(0, bytes, sizeof bytes - 1));
    for (size_t bit = 0; bit < 8 * sizeof bytes; bit++) {
        bytes[bit / 8] = (uint8_t)(1 << bit % 8);
        fl_hash128 changed = fl_hash_bytes128(0, bytes, sizeof bytes);
        assert_in_range(__builtin_popcountll(changed.low ^ plain.low), 12, 52);
        assert_in_range(__builtin_popcountll(changed.high ^ plain.high), 12, 52);
        bytes[bit / 8] = 0;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(permutations_hit_every_place_once),
        cmocka_unit_test(neighbours_land_independently),
        cmocka_unit_test(log_and_exp_agree_with_the_c_library),
        cmocka_unit_test(every_bit_and_the_length_reach_the_hash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
