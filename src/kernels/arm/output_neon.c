/* Changes of layout and of type. A run that is not a whole number of steps ends with a step that
 * overlaps the one before, so nothing past its end is touched. Nothing is streamed: Arm's cores
 * notice runs of whole-line stores by themselves. */
#include "kernels/rows.h"

#include <arm_neon.h>

#define STEP_PIXELS ((size_t)16)

FL_SPECIALISED uint8x16x4_t load_pixels(size_t channels, const uint8_t *in) {
    if (channels == 1)
        return (uint8x16x4_t){{vld1q_u8(in)}};
    if (channels == 2) {
        uint8x16x2_t v = vld2q_u8(in);
        return (uint8x16x4_t){{v.val[0], v.val[1]}};
    }
    if (channels == 3) {
        uint8x16x3_t v = vld3q_u8(in);
        return (uint8x16x4_t){{v.val[0], v.val[1], v.val[2]}};
    }
    return vld4q_u8(in);
}

FL_SPECIALISED void split_with(size_t channels, const fl_split job) {
    const uint8x16_t backwards = {15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
    size_t last = (size_t)job.width - STEP_PIXELS;
    for (int32_t y = 0; y < job.rows; y++) {
        const uint8_t *in = job.pixels + y * job.stride_bytes;
        uint8_t *out = job.planes + (size_t)y * (size_t)job.width;
        for (size_t next = 0; next < (size_t)job.width; next += STEP_PIXELS) {
            size_t x = FL_MIN(next, last);
            uint8x16x4_t v = load_pixels(channels, in + (job.flip_x ? last - x : x) * channels);
            for (size_t c = 0; c < channels; c++)
                vst1q_u8(out + c * job.plane_bytes + x,
                         job.flip_x ? vqtbl1q_u8(v.val[c], backwards) : v.val[c]);
        }
    }
}

static void split(const fl_split *job) {
    if ((size_t)job->width < STEP_PIXELS)
        fl_split_scalar(job);
    else if (job->channels == 3)
        split_with(3, *job);
    else if (job->channels == 1)
        split_with(1, *job);
    else if (job->channels == 2)
        split_with(2, *job);
    else
        split_with(4, *job);
}

static void merge(const uint8_t *const *restrict planes, int32_t channels, size_t pixels,
                  uint8_t *restrict out) {
    if (pixels < STEP_PIXELS || channels == 1) {
        fl_merge_scalar(planes, channels, pixels, out);
        return;
    }
    for (size_t next = 0; next < pixels; next += STEP_PIXELS) {
        size_t x = FL_MIN(next, pixels - STEP_PIXELS);
        uint8x16_t a = vld1q_u8(planes[0] + x), b = vld1q_u8(planes[1] + x);
        if (channels == 2) {
            uint8x16x2_t v = {{a, b}};
            vst2q_u8(out + 2 * x, v);
        } else if (channels == 3) {
            uint8x16x3_t v = {{a, b, vld1q_u8(planes[2] + x)}};
            vst3q_u8(out + 3 * x, v);
        } else {
            uint8x16x4_t v = {{a, b, vld1q_u8(planes[2] + x), vld1q_u8(planes[3] + x)}};
            vst4q_u8(out + 4 * x, v);
        }
    }
}

/* ---- Floats ---- */

/* Levels are converted in pairs of vectors, which fill one vector of 16-bit floats. */
#define PAIR_LEVELS ((size_t)8)

typedef struct factors {
    float32x4_t high, low, bias;
} factors;

static inline float32x4_t spread(const float values[FL_MAX_CHANNELS], uint32x4_t channels) {
    uint32x4_t bytes = vmlaq_n_u32(vdupq_n_u32(0x03020100), channels, 0x04040404);
    return vreinterpretq_f32_u8(
        vqtbl1q_u8(vreinterpretq_u8_f32(vld1q_f32(values)), vreinterpretq_u8_u32(bytes)));
}

static inline float32x4_t floats_of(uint32x4_t levels, factors f) {
    float32x4_t x = vcvtq_f32_u32(levels);
    return vfmaq_f32(vfmaq_f32(f.bias, x, f.low), x, f.high);
}

static inline uint16x4_t bfloat16_of(float32x4_t floats) {
    uint32x4_t bits = vreinterpretq_u32_f32(floats);
    uint32x4_t is_odd = vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1));
    return vaddhn_u32(bits, vaddq_u32(is_odd, vdupq_n_u32(0x7fff)));
}

/* `phases` are the factors of `period` consecutive vectors. */
FL_SPECIALISED void convert_with(fl_dtype dtype, size_t period, const factors *phases,
                                 const uint8_t *in, size_t count, void *out) {
    const size_t step = period * PAIR_LEVELS;
    for (size_t next = 0; next < count; next += step) {
        for (size_t pair = 0; pair < period; pair++) {
            size_t i = FL_MIN(next, count - step) + pair * PAIR_LEVELS;
            uint16x8_t words = vmovl_u8(vld1_u8(in + i));
            float32x4_t a = floats_of(vmovl_u16(vget_low_u16(words)), phases[2 * pair % period]);
            float32x4_t b = floats_of(vmovl_high_u16(words), phases[(2 * pair + 1) % period]);
            if (dtype == FL_FLOAT32) {
                vst1q_f32((float *)out + i, a);
                vst1q_f32((float *)out + i + 4, b);
            } else if (dtype == FL_FLOAT16) {
                vst1q_u16((uint16_t *)out + i,
                          vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32(a), b)));
            } else {
                vst1q_u16((uint16_t *)out + i, vcombine_u16(bfloat16_of(a), bfloat16_of(b)));
            }
        }
    }
}

FL_SPECIALISED void convert_any(const fl_levels *levels, int32_t first_channel, size_t period,
                                const uint32x4_t *channels, const uint8_t *in, size_t count,
                                void *out) {
    factors phases[3];
    for (size_t i = 0; i < period; i++) {
        uint32x4_t own = vaddq_u32(channels[i], vdupq_n_u32((uint32_t)first_channel));
        phases[i] = (factors){spread(levels->high, own), spread(levels->low, own),
                              spread(levels->bias, own)};
    }
    if (levels->dtype == FL_FLOAT32)
        convert_with(FL_FLOAT32, period, phases, in, count, out);
    else if (levels->dtype == FL_FLOAT16)
        convert_with(FL_FLOAT16, period, phases, in, count, out);
    else
        convert_with(FL_BFLOAT16, period, phases, in, count, out);
}

static void convert(const fl_levels *levels, int32_t first_channel, int32_t channels,
                    const uint8_t *in, size_t count, void *out) {
    if (count < (channels == 3 ? 3 : 1) * PAIR_LEVELS) {
        fl_convert_scalar(levels, first_channel, channels, in, count, out);
    } else if (channels == 3) {
        const uint32x4_t thirds[] = {{0, 1, 2, 0}, {1, 2, 0, 1}, {2, 0, 1, 2}};
        convert_any(levels, first_channel, 3, thirds, in, count, out);
    } else {
        const uint32x4_t places = {0, 1, 2, 3};
        uint32x4_t repeated = vandq_u32(places, vdupq_n_u32((uint32_t)channels - 1));
        convert_any(levels, first_channel, 1, &repeated, in, count, out);
    }
}

void fl_upgrade_output_neon(fl_row_kernels *kernels) {
    kernels->split = split;
    kernels->merge = merge;
    kernels->convert = convert;
}
