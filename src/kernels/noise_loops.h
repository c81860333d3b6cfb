/* Normal noise by Box and Muller's method, in floats, with no branches and no C library. Saved
 * states depend on its values. It is compiled with the loops of color_loops.h. */
#ifndef FL_KERNELS_NOISE_LOOPS_H
#define FL_KERNELS_NOISE_LOOPS_H

#include "base/hash.h"
#include "kernels/color.h"
#include "kernels/halves.h"

/* The last step of MurmurHash3. */
static inline uint32_t scramble(uint32_t bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6bU;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
    return bits ^ bits >> 16;
}

/* -2 ln(u), for the u in (0, 1) that the highest 23 bits give. */
static inline float radius_squared(uint32_t bits) {
    uint32_t odd = fl_bits_of_float((float)(int32_t)(bits >> 8 | 1)); /* u times 2 to the 24 */
    uint32_t exponent = (odd - 0x3f3504f3U) >> 23;                    /* the rest is about 1 */
    float rest = fl_float_of_bits(odd - (exponent << 23));
    float z = (rest - 1) / (rest + 1), zz = z * z;
    float series = 4 + zz * (4.0F / 3 + zz * (4.0F / 5 + zz * (4.0F / 7)));
    return (float)(24 - (int32_t)exponent) * 1.38629436F - z * series;
}

/* For x > 0, by Newton's method. A call of sqrtf() would keep the loop from being vectorised. */
static inline float root_of(float x) {
    float inverse = fl_float_of_bits(0x5f375a86U - (fl_bits_of_float(x) >> 1)), half = x / 2;
    inverse *= 1.5F - half * inverse * inverse;
    inverse *= 1.5F - half * inverse * inverse;
    return x * inverse;
}

static void noise(uint64_t key, uint32_t block, float out[FL_NOISE_BLOCK]) {
    const uint32_t pairs = FL_NOISE_BLOCK / 2;
    uint64_t bits = fl_hash_add(key, block);
    uint32_t for_radius = (uint32_t)bits, for_angle = (uint32_t)(bits >> 32);
    /* Two blocks whose counters overlap still differ in their steps. */
    uint32_t radius_step = for_angle | 1, angle_step = scramble(for_radius) | 1;
    for (uint32_t i = 0; i < pairs; i++) {
        float radius = root_of(radius_squared(scramble(for_radius + i * radius_step)));
        /* An angle of up to a quarter turn either way. The lowest bit mirrors it. */
        uint32_t angle = scramble(for_angle + i * angle_step);
        float x = (float)(int32_t)angle * (1.57079633F * 0x1p-31F), xx = x * x;
        float sine =
            x *
            (1 - xx * (1.0F / 6 - xx * (1.0F / 120 - xx * (1.0F / 5040 - xx * (1.0F / 362880)))));
        float cosine =
            1 - xx * (0.5F - xx * (1.0F / 24 - xx * (1.0F / 720 -
                                                     xx * (1.0F / 40320 - xx * (1.0F / 3628800)))));
        out[i] = radius * sine;
        out[(size_t)pairs + i] = fl_float_of_bits(fl_bits_of_float(radius * cosine) ^ angle << 31);
    }
}

#endif
