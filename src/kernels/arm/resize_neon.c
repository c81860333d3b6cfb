/* The two passes of a resize. A vector holds four sums, and each tap is one multiply-add. */
#include "kernels/lanczos_loops.h"
#include "kernels/rows.h"

#include <arm_neon.h>

#define QUAD 4

/* Signed intrinsics are plain C operators to the compiler, and these sums may wrap. */
static inline uint32x4_t load(const int32_t *from) {
    return vreinterpretq_u32_s32(vld1q_s32(from));
}

static inline uint32x4_t pick(uint8x16_t pixels, uint32x4_t picks) {
    return vreinterpretq_u32_u8(vqtbl1q_u8(pixels, vreinterpretq_u8_u32(picks)));
}

/* ---- Weights: fl_axis_weigh's operations, in its order, on two outputs at once. ---- */

FL_SPECIALISED float64x2_t filter_at(bool is_cubic, float64x2_t offset) {
    float64x2_t x = vabsq_f64(offset), zero = vdupq_n_f64(0);
    if (!is_cubic)
        return vmaxq_f64(1 - x, zero);
    float64x2_t tail = vbslq_f64((uint64x2_t)(x < 2), (((x - 5) * x + 8) * x - 4) * -0.5, zero);
    return vbslq_f64((uint64x2_t)(x < 1), (1.5 * x - 2.5) * x * x + 1, tail);
}

FL_SPECIALISED void weigh_with(bool is_cubic, const fl_axis axis) {
    double shrink = 1 / axis.stretch;
    for (int32_t i = 0; i < axis.blocks * FL_AXIS_BLOCK; i += 2) {
        float64x2_t centre = {fl_axis_centre(&axis, i), fl_axis_centre(&axis, i + 1)};
        float64x2_t first =
            vcvtq_f64_s64(vmovl_s32(vld1_s32(axis.first + i))) + (double)axis.input_start;
        float64x2_t total = vdupq_n_f64(0);
        for (int32_t t = 0; t < axis.taps; t++)
            total += filter_at(is_cubic, (first + (double)t - centre + 0.5) * shrink);
        float64x2_t unit = (double)(1 << FL_WEIGHT_BITS) / total;
        int32_t *weights = fl_axis_weights(&axis, i);
        for (int32_t t = 0; t < axis.taps; t++, weights += FL_AXIS_BLOCK) {
            float64x2_t weight =
                filter_at(is_cubic, (first + (double)t - centre + 0.5) * shrink) * unit;
            weight += vbslq_f64(vcltzq_f64(weight), vdupq_n_f64(-0.5), vdupq_n_f64(0.5));
            vst1_s32(weights, vmovn_s64(vcvtq_s64_f64(weight)));
        }
    }
}

static void weigh(fl_axis *axis) {
    if (axis->filter == FL_FILTER_BILINEAR)
        weigh_with(false, *axis);
    else if (axis->filter == FL_FILTER_BICUBIC)
        weigh_with(true, *axis);
    else if (axis->filter == FL_FILTER_LANCZOS)
        fl_weigh_lanczos(axis);
    else
        fl_axis_weigh(axis);
}

/* ---- Across ---- */

FL_SPECIALISED void store_levels(int32_t *out, uint32x4_t sum, bool clamps) {
    int32x4_t levels = vrshrq_n_s32(vreinterpretq_s32_u32(sum), FL_WEIGHT_BITS);
    if (clamps)
        levels = vminq_s32(vmaxq_s32(levels, vdupq_n_s32(0)), vdupq_n_s32(255));
    vst1q_s32(out, levels);
}

FL_SPECIALISED void resize_near(size_t plane_count, int32_t taps, bool clamps, const fl_axis axis,
                                const uint8_t *const *restrict planes, int32_t *restrict out,
                                size_t plane_step) {
    for (int32_t i = 0; i < axis.blocks * FL_AXIS_BLOCK; i += QUAD) {
        const int32_t *weights = fl_axis_weights(&axis, i);
        const uint32_t *picks = fl_axis_picks(&axis, i);
        int32_t origin = axis.first[(i & -axis.group) + axis.leftmost];
        uint32x4_t sums[3] = {0};
        for (int32_t done = 0; done < taps; done += FL_LOAD_TAPS) {
            uint8x16_t pixels[3];
            for (size_t p = 0; p < plane_count; p++)
                pixels[p] = vld1q_u8(planes[p] + origin + done);
            for (int32_t t = 0; t < FL_LOAD_TAPS && done + t < taps; t++, weights += FL_AXIS_BLOCK)
                for (size_t p = 0; p < plane_count; p++)
                    sums[p] =
                        vmlaq_u32(sums[p], pick(pixels[p], vld1q_u32(picks + t * FL_AXIS_BLOCK)),
                                  load(weights));
        }
        for (size_t p = 0; p < plane_count; p++)
            store_levels(out + p * plane_step + i, sums[p], clamps);
    }
}

/* The unrolled counts are those of bilinear ratios up to 2. */
FL_SPECIALISED void resize_near_any(size_t plane_count, const fl_axis *axis,
                                    const uint8_t *const *planes, int32_t *out, size_t plane_step) {
    int32_t unrolled = fl_filter_overshoots(axis->filter) ? 0 : axis->taps;
    if (unrolled == 2)
        resize_near(plane_count, 2, false, *axis, planes, out, plane_step);
    else if (unrolled == 3)
        resize_near(plane_count, 3, false, *axis, planes, out, plane_step);
    else if (unrolled == 4)
        resize_near(plane_count, 4, false, *axis, planes, out, plane_step);
    else
        resize_near(plane_count, axis->taps, true, *axis, planes, out, plane_step);
}

/* Adds up to 16 taps, by transposing 16 bytes of each of four outputs. Two sums take turns,
 * because each multiply-add waits for the one before. */
FL_SPECIALISED void add_apart(uint32x4_t sums[2], const uint8_t *plane, const int32_t *first,
                              const int32_t *weights, int32_t taps) {
    uint32x4_t own[QUAD];
    for (size_t i = 0; i < QUAD; i++)
        own[i] = vreinterpretq_u32_u8(vld1q_u8(plane + first[i]));
    uint32x4x2_t even = vzipq_u32(own[0], own[2]), odd = vzipq_u32(own[1], own[3]);
    const uint32x4_t picks = (uint32x4_t){0, 4, 8, 12} + FL_PICK_BYTE;
#pragma GCC unroll 16
    for (int32_t t = 0; t < FL_LOAD_BYTES; t++, weights += FL_AXIS_BLOCK) {
        if (t == taps)
            break;
        uint32x4_t quads = vzipq_u32(even.val[t / 8], odd.val[t / 8]).val[t / QUAD % 2];
        uint32x4_t tap = pick(vreinterpretq_u8_u32(quads), picks + (uint32_t)(t % QUAD));
        sums[t % 2] = vmlaq_u32(sums[t % 2], tap, load(weights));
    }
}

static void resize_apart(const fl_axis axis, const uint8_t *plane, int32_t *out) {
    for (int32_t i = 0; i < axis.blocks * FL_AXIS_BLOCK; i += QUAD) {
        const int32_t *weights = fl_axis_weights(&axis, i);
        uint32x4_t sums[2] = {0};
        int32_t done = 0;
        for (; axis.taps - done > FL_LOAD_BYTES; done += FL_LOAD_BYTES) {
            add_apart(sums, plane + done, axis.first + i, weights, FL_LOAD_BYTES);
            weights += (size_t)FL_LOAD_BYTES * FL_AXIS_BLOCK;
        }
        add_apart(sums, plane + done, axis.first + i, weights, axis.taps - done);
        store_levels(out + i, vaddq_u32(sums[0], sums[1]), true);
    }
}

static void resize(const fl_axis *axis, const uint8_t *const *planes, int32_t plane_count,
                   int32_t *out, size_t plane_step) {
    bool is_near = axis->group > 1;
    /* Three planes at once share the work on their look-ups and weights. */
    size_t p = is_near && plane_count >= 3 ? 3 : 0;
    if (p)
        resize_near_any(3, axis, planes, out, plane_step);
    for (; p < (size_t)plane_count; p++) {
        if (is_near)
            resize_near_any(1, axis, planes + p, out + p * plane_step, plane_step);
        else
            resize_apart(*axis, planes[p], out + p * plane_step);
    }
}

/* ---- Down ---- */

#define BLEND_VECTORS (FL_BLEND_BLOCK / QUAD)

/* The low 16 bits cannot change the rounding, so it is done on twice as many sums at once. */
static inline uint8x8_t round_sums(uint32x4_t a, uint32x4_t b) {
    int16x8_t words = vuzp2q_s16(vreinterpretq_s16_u32(a), vreinterpretq_s16_u32(b));
    return vqrshrun_n_s16(words, FL_WEIGHT_BITS - 16);
}

static void blend(int32_t *const *rows, const int32_t *weights, int32_t taps, size_t count,
                  uint8_t *out) {
    for (size_t x = 0; x < count; x += FL_BLEND_BLOCK) {
        uint32x4_t sums[BLEND_VECTORS];
        for (size_t i = 0; i < BLEND_VECTORS; i++)
            sums[i] = vmulq_n_u32(load(rows[0] + x + QUAD * i), (uint32_t)weights[0]);
        for (size_t t = 1; t < (size_t)taps; t++) {
            const int32_t *row = rows[t] + x;
            uint32x4_t weight = vdupq_n_u32((uint32_t)weights[t * FL_AXIS_BLOCK]);
            for (size_t i = 0; i < BLEND_VECTORS; i++)
                sums[i] = vmlaq_u32(sums[i], load(row + QUAD * i), weight);
        }
        for (size_t i = 0; i < BLEND_VECTORS; i += 4)
            vst1q_u8(out + x + QUAD * i, vcombine_u8(round_sums(sums[i], sums[i + 1]),
                                                     round_sums(sums[i + 2], sums[i + 3])));
    }
}

/* The compiler makes good NEON of widen and narrow by itself. */
void fl_upgrade_resize_neon(fl_row_kernels *kernels) {
    kernels->weigh = weigh;
    kernels->resize = resize;
    kernels->blend = blend;
}
