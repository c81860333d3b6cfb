#include "base/random.h"

#include <math.h>

#define LN2 0.6931471805599453
#define SQRT_HALF 0.7071067811865476

/* Shuffles a size too small for a Feistel network to be uniform, by following one item through a
 * Fisher-Yates shuffle. */
static uint64_t permute_small(uint64_t key, uint64_t size, uint64_t index) {
    fl_rng rng = {key, 0};
    for (uint64_t last = size - 1; last > 0; last--) {
        uint64_t other = fl_rng_below(&rng, last + 1);
        if (index == last)
            index = other;
        else if (index == other)
            return last;
    }
    return index;
}

uint64_t fl_permute(uint64_t key, uint64_t size, uint64_t index) {
    enum {
        SMALL_SIZE = 64,
        ROUND_PAIRS = 4
    };
    if (size <= SMALL_SIZE)
        return size ? permute_small(key, size, index) : 0;

    /* A Feistel network over the next power of two, repeated until the result is in range. */
    int bits = 64 - __builtin_clzll(size - 1);
    int low_bits = bits / 2;
    uint64_t low_mask = (UINT64_C(1) << low_bits) - 1;
    uint64_t high_mask = (UINT64_C(1) << (bits - low_bits)) - 1;
    do {
        uint64_t low = index & low_mask, high = index >> low_bits, round_key = key;
        for (int pair = 0; pair < ROUND_PAIRS; pair++) {
            round_key += FL_GOLDEN;
            high = (high + fl_mix(round_key ^ low)) & high_mask;
            round_key += FL_GOLDEN;
            low = (low + fl_mix(round_key ^ high)) & low_mask;
        }
        index = high << low_bits | low;
    } while (index >= size);
    return index;
}

double fl_log(double x) {
    int exponent;
    double mantissa = frexp(x, &exponent);
    if (mantissa < SQRT_HALF) {
        mantissa *= 2;
        exponent--;
    }
    /* log(m) = 2 atanh(s), with |s| < 0.172. */
    double s = (mantissa - 1) / (mantissa + 1), sum = 0;
    for (int term = 21; term >= 1; term -= 2)
        sum = sum * (s * s) + 1.0 / term;
    return 2 * s * sum + exponent * LN2;
}

double fl_exp(double x) {
    double halvings = floor(x / LN2 + 0.5);
    double rest = x - halvings * LN2, sum = 1;
    for (int term = 14; term >= 1; term--)
        sum = 1 + sum * rest / term;
    return ldexp(sum, (int)halvings);
}
