#include <arm_neon.h>
#include <stddef.h>

#define LANES 16
typedef uint8x16_t lanes;

#define least vminq_u8
#define most vmaxq_u8
#define minus vqsubq_u8
#define mean vhaddq_u8
#define choose vbslq_u8
#define zip_low vzip1q_u8
#define zip_high vzip2q_u8

static inline lanes move_up(lanes v, const uint8_t *first) {
    return vextq_u8(vld1q_dup_u8(first), v, 15);
}

static inline void load_rows(const uint8_t *base, const size_t *offsets, lanes *block) {
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        block[i] = vld1q_u8(base + offsets[i]);
}

static inline void store_rows(const lanes *block, uint8_t *base, const size_t *offsets) {
#pragma GCC unroll 16
    for (int i = LANES - 1; i >= 0; i--)
        vst1q_u8(base + offsets[i], block[i]);
}

#include "kernels/unfilter_loops.h"

void fl_unfilter_neon(const fl_unfilter_band *band) {
    unfilter(band);
}
