/* Conversions to and from 16-bit floats, with no branches, so that loops over them vectorise. They
 * round to the nearest, and from a tie to the even one. */
#ifndef FL_KERNELS_HALVES_H
#define FL_KERNELS_HALVES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline uint32_t fl_bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float fl_float_of_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* With `?:`, a compiler moves float arithmetic under the condition, and then cannot vectorise. */
static inline uint32_t fl_pick_bits(bool condition, uint32_t if_true, uint32_t if_false) {
    uint32_t mask = 0U - condition;
    return (if_true & mask) | (if_false & ~mask);
}

static inline float fl_float_of_bfloat16(uint16_t half) {
    return fl_float_of_bits((uint32_t)half << 16);
}

static inline uint16_t fl_bfloat16_of(float value) {
    uint32_t bits = fl_bits_of_float(value), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return (uint16_t)fl_pick_bits((bits & 0x7fffffff) > 0x7f800000, 0x7fc0, rounded);
}

static inline float fl_float_of_float16(uint16_t half) {
    uint32_t magnitude = half & 0x7fffU, bits = (magnitude << 13) + ((127 - 15) << 23);
    bits = fl_pick_bits(magnitude >= 0x7c00, bits | 0x7f800000, bits);
    bits = fl_pick_bits(magnitude < 0x400, fl_bits_of_float((float)(int32_t)magnitude * 0x1p-24F),
                        bits);
    return fl_float_of_bits(bits | (half & 0x8000U) << 16);
}

static inline uint16_t fl_float16_of(float value) {
    uint32_t bits = fl_bits_of_float(value), magnitude = bits & 0x7fffffff;
    uint32_t half = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* The last bit of 0.5 is worth 2^-24, as is that of a subnormal float16. */
    uint32_t small = fl_bits_of_float(fl_float_of_bits(magnitude) + 0.5F) - fl_bits_of_float(0.5F);
    half = fl_pick_bits(magnitude < (127 - 14) << 23, small, half);
    half = fl_pick_bits(magnitude >= (127 + 16) << 23, 0x7c00, half) | (bits >> 16 & 0x8000);
    return (uint16_t)fl_pick_bits(magnitude > 0x7f800000, 0x7e00, half);
}

#endif
