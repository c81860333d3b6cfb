#include <stdint.h>

/* The places of a block's zeros, from the last. */
typedef struct zero_finder {
    uint8_t places[64];
    uint32_t left;
} zero_finder;

#include "kernels/progressive_loops.h"

INLINE void start_finder(zero_finder *finder, uint64_t zeros) {
    uint32_t count = 0;
#pragma GCC unroll 63
    for (uint32_t place = 0; place < 63; place++) {
        finder->places[count] = (uint8_t)place;
        count += zeros >> place & 1;
    }
    finder->left = count;
}

INLINE bool find_zero(zero_finder *finder, uint32_t count, uint32_t *place) {
    if (count > finder->left)
        return false;
    finder->left -= count;
    *place = finder->places[finder->left];
    return true;
}

INLINE void correct(int16_t *block, uint64_t history, uint64_t bits, int step,
                    const fl_scan_order *order) {
    for (; bits; bits >>= 1, history &= history - 1) {
        int16_t *coefficient = &block[order->slots[__builtin_ctzll(history)]];
        *coefficient = (int16_t)(*coefficient + (*coefficient >> 15 | 1) * (int)(bits & 1) * step);
    }
}

const fl_scan_kernels fl_scan_scalar_kernels = SCAN_KERNELS;

const fl_scan_kernels *fl_scan_kernels_for(fl_isa isa) {
#ifdef __x86_64__
    /* Before Zen 3, AMD's PDEP is microcode that takes several cycles for each bit of the mask. */
    if (fl_isa_has_avx2(isa) && !__builtin_cpu_is("amdfam15h") && !__builtin_cpu_is("amdfam17h"))
        return &fl_scan_avx2_kernels;
#endif
    (void)isa;
    return &fl_scan_scalar_kernels;
}
