/* Counter-based random numbers: draw i of a key is a pure function of the two. They are the same on
 * every CPU and with every C library, and saved states depend on them. */
#ifndef FL_BASE_RANDOM_H
#define FL_BASE_RANDOM_H

#include "base/hash.h"

typedef struct fl_rng {
    uint64_t key;
    uint64_t counter;
} fl_rng;

static inline uint64_t fl_rng_next(fl_rng *rng) {
    return fl_mix(rng->key ^ fl_mix(++rng->counter * FL_GOLDEN));
}

/* Uniform in [0, bound), to within bound / 2^64. It always takes one draw. */
static inline uint64_t fl_rng_below(fl_rng *rng, uint64_t bound) {
    __extension__ unsigned __int128 product = (unsigned __int128)fl_rng_next(rng) * bound;
    return (uint64_t)(product >> 64);
}

/* Uniform in [low, high). */
static inline double fl_rng_uniform(fl_rng *rng, double low, double high) {
    return low + (high - low) * ((double)(fl_rng_next(rng) >> 11) * 0x1p-53);
}

/* Place `index` of the permutation of [0, size) that `key` picks. It needs no table. */
uint64_t fl_permute(uint64_t key, uint64_t size, uint64_t index);

/* The C library's log and exp differ in their last bit from one version to the next. These use only
 * operations that IEEE 754 fixes. fl_log takes a finite x > 0, and fl_exp takes |x| < 700. */
double fl_log(double x);
double fl_exp(double x);

#endif
