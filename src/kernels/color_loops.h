/* The loops of color.h, which are their own specification. They have no branches, so that the
 * compiler vectorises them, and are compiled once for each instruction set. Every step is one that
 * IEEE 754 fixes, so all builds agree. */
#ifndef FL_KERNELS_COLOR_LOOPS_H
#define FL_KERNELS_COLOR_LOOPS_H

#include "base/memory.h"
#include "kernels/color.h"
#include "kernels/halves.h"
#include "kernels/noise_loops.h"
#include "kernels/tap_sums.h"
#include "kernels/words.h"

/* A loop of several stages takes this many items through each. */
#define RUN ((size_t)256)

static inline uint8_t clamp_level(int32_t level) {
    level = FL_MAX(level, 0);
    return (uint8_t)FL_MIN(level, 255);
}

/* ITU-R 601's weights in 16 bits: 19595, 38470 and 7471. Taking their high and low bytes apart
 * keeps each sum within 16 bits. */
static void gray(const uint8_t *red, const uint8_t *green, const uint8_t *blue, size_t count,
                 uint8_t *restrict out) {
    for (size_t i = 0; i < count; i++) {
        uint16_t high = (uint16_t)(red[i] * 76 + green[i] * 150 + blue[i] * 29 + 128);
        uint16_t low = (uint16_t)(red[i] * 139 + green[i] * 70 + blue[i] * 47);
        out[i] = (uint8_t)((uint16_t)(high + (low >> 8)) >> 8);
    }
}

static uint64_t sum(const uint8_t *levels, size_t count) {
    const size_t most = 65536;
    uint64_t total = 0;
    for (size_t start = 0; start < count; start += most) {
        uint32_t part = 0;
        for (size_t i = start, end = FL_MIN(start + most, count); i < end; i++)
            part += levels[i];
        total += part;
    }
    return total;
}

static void extremes(const uint8_t *levels, size_t count, uint8_t out[2]) {
    uint8_t low = 255, high = 0;
    for (size_t i = 0; i < count; i++) {
        low = FL_MIN(low, levels[i]);
        high = FL_MAX(high, levels[i]);
    }
    out[0] = low;
    out[1] = high;
}

static inline uint32_t blend_level(uint32_t level, uint32_t base, float factor) {
    float from = (float)(int32_t)(base & 255), to = (float)(int32_t)(level & 255);
    int32_t blended = (int32_t)(from + factor * (to - from));
    blended = FL_MAX(blended, 0);
    return (uint32_t)FL_MIN(blended, 255);
}

static inline uint32_t blend_word(uint32_t levels, uint32_t bases, float factor) {
    return blend_level(levels, bases, factor) | blend_level(levels >> 8, bases >> 8, factor) << 8 |
           blend_level(levels >> 16, bases >> 16, factor) << 16 |
           blend_level(levels >> 24, bases >> 24, factor) << 24;
}

static void blend(uint8_t *restrict levels, const uint8_t *bases, size_t count, float factor) {
    size_t whole = count - count % FL_WORD_BYTES;
    for (size_t i = 0; i < whole; i += FL_WORD_BYTES)
        fl_store_word(levels + i,
                      blend_word(fl_load_word(levels + i), fl_load_word(bases + i), factor));
    for (size_t i = whole; i < count; i++)
        levels[i] = (uint8_t)blend_level(levels[i], bases[i], factor);
}

static void blend_flat(uint8_t *levels, uint8_t base, size_t count, float factor) {
    size_t whole = count - count % FL_WORD_BYTES;
    for (size_t i = 0; i < whole; i += FL_WORD_BYTES)
        fl_store_word(levels + i, blend_word(fl_load_word(levels + i), base * 0x01010101U, factor));
    for (size_t i = whole; i < count; i++)
        levels[i] = (uint8_t)blend_level(levels[i], base, factor);
}

static void mask_and_invert(uint8_t *levels, size_t count, uint8_t mask, int32_t threshold) {
    uint8_t first = (uint8_t)threshold, flipped_bits = threshold > 255 ? 0 : 255;
    for (size_t i = 0; i < count; i++) {
        uint8_t level = levels[i] & mask;
        levels[i] = level ^ (level >= first ? flipped_bits : 0);
    }
}

/* In sixths of a turn, the hue is corner + offset / chroma, where the corners are the odd ones. */
typedef struct hsv_run {
    uint8_t value[RUN], chroma[RUN];
    int16_t corner[RUN], offset[RUN];
    uint16_t hue[RUN], saturation[RUN];
    uint8_t sector[RUN], middle[RUN], low[RUN]; /* after the shift */
} hsv_run;

static inline void find_sectors(const uint8_t *red, const uint8_t *green, const uint8_t *blue,
                                size_t count, hsv_run *restrict run) {
    for (size_t i = 0; i < count; i++) {
        uint8_t r = red[i], g = green[i], b = blue[i];
        uint8_t upper = FL_MAX(r, g), lower = FL_MIN(r, g);
        uint8_t high = FL_MAX(upper, b), low = FL_MIN(lower, b);
        /* The primary that leads, and the two that come after it round the circle. */
        uint8_t primary = r == high ? 0 : g == high ? 2 : 4;
        uint8_t next = r == high ? g : g == high ? b : r;
        uint8_t last = r == high ? b : g == high ? r : g;
        int16_t gap = (uint8_t)(high - FL_MAX(next, last));
        run->value[i] = high;
        run->chroma[i] = (uint8_t)(high - low);
        run->corner[i] = (int16_t)((uint8_t)(next >= last ? primary + 2 : primary) - 1);
        run->offset[i] = (int16_t)(next >= last ? -gap : gap);
    }
}

/* Where the exact hue is a whole level, the order of these steps decides on which side it falls.
 * A grey pixel gets some hue, which its saturation of 0 hides. */
static inline void find_hues(size_t count, hsv_run *run) {
    for (size_t i = 0; i < count; i++) {
        uint8_t chroma = FL_MAX(run->chroma[i], 1), value = FL_MAX(run->value[i], 1);
        float turn = ((float)run->corner[i] + (float)run->offset[i] / (float)chroma) / 6;
        turn += (float)(fl_bits_of_float(turn) >> 31);
        run->hue[i] = (uint16_t)(int32_t)(turn * 255);
        run->saturation[i] =
            (uint16_t)(int32_t)((float)(uint16_t)(run->chroma[i] * 255) / (float)value);
    }
}

static inline void find_levels(size_t count, uint8_t shift, hsv_run *run) {
    for (size_t i = 0; i < count; i++) {
        uint16_t place = (uint16_t)(((run->hue[i] + shift) & 255) * 2); /* 85 to a sector */
        uint16_t sector = place / 85, rest = (uint16_t)(place - sector * 85);
        uint16_t fall = sector & 1 ? rest : (uint16_t)(85 - rest);
        uint16_t span = (uint16_t)(run->value[i] * run->saturation[i]);
        int32_t drop = (int32_t)((float)(span * fall) * (1.0F / (255 * 85)) + 0.5F);
        run->sector[i] = (uint8_t)sector;
        run->low[i] = (uint8_t)(run->value[i] - (uint16_t)(span + 127) / 255);
        run->middle[i] = (uint8_t)(run->value[i] - drop);
    }
}

static inline uint8_t pick_level(bool condition, uint8_t if_true, uint8_t if_false) {
    return if_false ^ ((if_true ^ if_false) & (uint8_t)-condition);
}

/* In sector 6, which is the end of the circle, the middle level is the low one. */
static inline void write_colors(const hsv_run *run, size_t count, uint8_t *restrict red,
                                uint8_t *restrict green, uint8_t *restrict blue) {
    for (size_t i = 0; i < count; i++) {
        uint8_t high = run->value[i], middle = run->middle[i], low = run->low[i];
        uint8_t at = run->sector[i];
        red[i] =
            pick_level((uint8_t)(at - 2) < 2, low, pick_level((uint8_t)(at - 1) < 4, middle, high));
        green[i] = pick_level((uint8_t)(at - 1) < 2, high, pick_level(at < 4, middle, low));
        blue[i] = pick_level((uint8_t)(at - 3) < 2, high, pick_level(at < 2, low, middle));
    }
}

static void shift_hue(uint8_t *red, uint8_t *green, uint8_t *blue, size_t count, uint8_t shift) {
    hsv_run run;
    for (size_t start = 0; start < count; start += RUN) {
        size_t length = FL_MIN(RUN, count - start);
        find_sectors(red + start, green + start, blue + start, length, &run);
        find_hues(length, &run);
        find_levels(length, shift, &run);
        write_colors(&run, length, red + start, green + start, blue + start);
    }
}

static inline float pick_float(bool condition, float if_true, float if_false) {
    return fl_float_of_bits(
        fl_pick_bits(condition, fl_bits_of_float(if_true), fl_bits_of_float(if_false)));
}

static inline float share_of(uint8_t level) {
    return (float)level * (float)(1.0 / 255);
}

/* `share` is from 0 to 1, but for rounding. */
static inline uint8_t level_of(float share) {
    return clamp_level((int32_t)(share * 255.999F));
}

/* In turns, from 0 to 1. The order of the steps is torchvision's. */
static inline float find_turn(uint8_t r, uint8_t g, uint8_t b, uint8_t high, float chroma) {
    uint8_t next = r == high ? g : g == high ? b : r, last = r == high ? b : g == high ? r : g;
    uint8_t primary = r == high ? 0 : g == high ? 2 : 4;
    float value = share_of(high);
    float sixths =
        (value - share_of(last)) / chroma + (float)primary - (value - share_of(next)) / chroma;
    float turn = sixths * (float)(1.0 / 6) + 1;
    return turn - (float)(int32_t)turn;
}

static void turn_hue(uint8_t *red, uint8_t *green, uint8_t *blue, size_t count, float turn) {
    hsv_run run;
    for (size_t start = 0; start < count; start += RUN) {
        size_t length = FL_MIN(RUN, count - start);
        for (size_t i = 0; i < length; i++) {
            uint8_t r = red[start + i], g = green[start + i], b = blue[start + i];
            uint8_t upper = FL_MAX(r, g), lower = FL_MIN(r, g);
            uint8_t high = FL_MAX(upper, b), low = FL_MIN(lower, b);
            float value = share_of(high), chroma = value - share_of(low);
            float saturation = chroma / share_of(FL_MAX(high, 1));
            float hue = find_turn(r, g, b, high, chroma + (float)(high == low)) + turn;
            hue += (float)((int32_t)(fl_bits_of_float(hue) >> 31) - (int32_t)hue);
            int32_t sector = (int32_t)(hue * 6);
            float part = saturation * (hue * 6 - (float)sector), pale = 1 - saturation;
            run.sector[i] = (uint8_t)sector;
            run.value[i] = level_of(value);
            run.middle[i] = level_of(pick_float(sector & 1, 1 - part, part + pale) * value);
            run.low[i] = level_of(pale * value);
        }
        write_colors(&run, length, red + start, green + start, blue + start);
    }
}

static void to_hsv(uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue,
                   size_t count) {
    hsv_run run;
    for (size_t start = 0; start < count; start += RUN) {
        size_t length = FL_MIN(RUN, count - start);
        find_sectors(red + start, green + start, blue + start, length, &run);
        find_hues(length, &run);
        for (size_t i = 0; i < length; i++) {
            red[start + i] = pick_level(run.chroma[i] != 0, (uint8_t)run.hue[i], 0);
            green[start + i] = (uint8_t)run.saturation[i];
            blue[start + i] = run.value[i];
        }
    }
}

static void from_hsv(uint8_t *hue, uint8_t *saturation, uint8_t *value, size_t count) {
    hsv_run run;
    for (size_t start = 0; start < count; start += RUN) {
        size_t length = FL_MIN(RUN, count - start);
        for (size_t i = 0; i < length; i++) {
            run.hue[i] = hue[start + i];
            run.saturation[i] = saturation[start + i];
            run.value[i] = value[start + i];
        }
        find_levels(length, 0, &run);
        write_colors(&run, length, hue + start, saturation + start, value + start);
    }
}

static void smooth(const uint8_t *center, size_t stride_bytes, size_t count,
                   uint8_t *restrict out) {
    const uint8_t *row = center - 1, *above = row - stride_bytes, *below = row + stride_bytes;
    for (size_t i = 0; i < count; i++) {
        uint16_t total =
            (uint16_t)(above[i] + above[i + 1] + above[i + 2] + row[i] + 5 * row[i + 1] +
                       row[i + 2] + below[i] + below[i + 1] + below[i + 2] + 6);
        out[i] = (uint8_t)(total / 13);
    }
}

/* Inlined, GCC would join the loops of two taps, and then not vectorise them. */
__attribute__((noinline)) static void add_rows(const uint8_t *above, const uint8_t *below,
                                               float weight, size_t count, float *restrict out) {
    for (size_t i = 0; i < count; i++)
        out[i] += weight * (float)(above[i] + below[i]);
}

static void blur_down(const uint8_t *const *rows, const float *weights, int32_t radius,
                      size_t count, float *restrict out) {
    const uint8_t *center = rows[0];
    for (size_t i = 0; i < count; i++)
        out[i] = weights[0] * (float)center[i];
    for (int32_t tap = 1; tap <= radius; tap++)
        add_rows(rows[-tap], rows[tap], weights[tap], count, out);
}

static void blur_across(const float *in, const float *weights, int32_t radius, size_t count,
                        uint8_t *restrict out) {
    float sums[RUN];
    for (size_t start = 0; start < count; start += RUN) {
        size_t length = FL_MIN(RUN, count - start);
        fl_sum_taps(in + start, weights, radius, length, sums);
        for (size_t i = 0; i < length; i++)
            out[start + i] = clamp_level((int32_t)(sums[i] + 0.5F));
    }
}

/* Adding 2 to the 23 rounds to even, and leaves the level in the lowest bits. */
static inline uint32_t mix_level(uint32_t own, uint32_t other, float own_share, float other_share) {
    float sum =
        (float)(int32_t)(other & 255) * other_share + (float)(int32_t)(own & 255) * own_share;
    return fl_bits_of_float(sum + 0x1p23F) & 255;
}

static inline void mix_levels(uint8_t *restrict levels, const uint8_t *others, size_t count,
                              float own_share, float other_share) {
    size_t whole = count - count % FL_WORD_BYTES;
    for (size_t i = 0; i < whole; i += FL_WORD_BYTES) {
        uint32_t own = fl_load_word(levels + i), other = fl_load_word(others + i), word = 0;
        for (int shift = 0; shift < 32; shift += 8)
            word |= mix_level(own >> shift, other >> shift, own_share, other_share) << shift;
        fl_store_word(levels + i, word);
    }
    for (size_t i = whole; i < count; i++)
        levels[i] = (uint8_t)mix_level(levels[i], others[i], own_share, other_share);
}

static void mix(fl_dtype dtype, void *restrict items, const void *restrict others, size_t count,
                float own_share, float other_share) {
    float *floats = items;
    uint16_t *halves = items;
    const float *other_floats = others;
    const uint16_t *other_halves = others;
    if (dtype == FL_UINT8)
        mix_levels(items, others, count, own_share, other_share);
    else if (dtype == FL_FLOAT32)
        for (size_t i = 0; i < count; i++)
            floats[i] = other_floats[i] * other_share + floats[i] * own_share;
    else if (dtype == FL_FLOAT16)
        for (size_t i = 0; i < count; i++)
            halves[i] = fl_float16_of(fl_float_of_float16(other_halves[i]) * other_share +
                                      fl_float_of_float16(halves[i]) * own_share);
    else
        for (size_t i = 0; i < count; i++)
            halves[i] = fl_bfloat16_of(fl_float_of_bfloat16(other_halves[i]) * other_share +
                                       fl_float_of_bfloat16(halves[i]) * own_share);
}

static void add_to_dark(uint8_t *levels, size_t count, uint8_t amount) {
    for (size_t i = 0; i < count; i++)
        levels[i] += levels[i] < 128 ? amount : 0;
}

static void add_scaled(const uint8_t *levels, float weight, size_t count, float *restrict sums) {
    for (size_t i = 0; i < count; i++)
        sums[i] += weight * (float)levels[i];
}

static void truncate_sums(const float *sums, size_t count, uint8_t *restrict out) {
    for (size_t i = 0; i < count; i++)
        out[i] = clamp_level((int32_t)sums[i]);
}

#define FL_COLOR_LOOPS                                                                             \
    {                                                                                              \
        gray, sum, extremes, blend, blend_flat, mask_and_invert, shift_hue, turn_hue, to_hsv,      \
            from_hsv, smooth, blur_down, blur_across, mix, add_to_dark, add_scaled, truncate_sums, \
            noise                                                                                  \
    }

#endif
