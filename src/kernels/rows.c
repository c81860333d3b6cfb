#include "kernels/rows.h"

#include "kernels/halves.h"

#define HALF_LEVEL (UINT32_C(1) << (FL_WEIGHT_BITS - 1))

/* Sums wrap round, as they do in vectors. It takes millions of taps to make one do so. */
static uint8_t level_of(uint32_t sum) {
    int32_t level = (int32_t)sum >> FL_WEIGHT_BITS;
    return (uint8_t)FL_MIN(FL_MAX(level, 0), 255);
}

static void resize(const fl_axis *axis, const uint8_t *const *planes, int32_t plane_count,
                   int32_t *restrict out, size_t plane_step) {
    for (int32_t p = 0; p < plane_count; p++, out += plane_step) {
        for (int32_t i = 0; i < axis->blocks * FL_AXIS_BLOCK; i++) {
            const uint8_t *in = planes[p] + axis->first[i];
            const int32_t *weights = fl_axis_weights(axis, i);
            uint32_t sum = HALF_LEVEL;
            for (size_t t = 0; t < (size_t)axis->taps; t++)
                sum += in[t] * (uint32_t)weights[t * FL_AXIS_BLOCK];
            out[i] = level_of(sum);
        }
    }
}

static void blend(int32_t *const *rows, const int32_t *weights, int32_t taps, size_t count,
                  uint8_t *out) {
    for (size_t x = 0; x < count; x += FL_BLEND_BLOCK) {
        uint32_t sums[FL_BLEND_BLOCK] = {0};
        for (size_t t = 0; t < (size_t)taps; t++)
            for (size_t i = 0; i < FL_BLEND_BLOCK; i++)
                sums[i] += (uint32_t)rows[t][x + i] * (uint32_t)weights[t * FL_AXIS_BLOCK];
        for (size_t i = 0; i < FL_BLEND_BLOCK; i++)
            out[x + i] = level_of(sums[i] + HALF_LEVEL);
    }
}

static void widen(const uint8_t *in, size_t count, int32_t *restrict out) {
    for (size_t i = 0; i < count; i++)
        out[i] = in[i];
}

static void narrow(const int32_t *in, size_t count, uint8_t *restrict out) {
    for (size_t i = 0; i < count; i++)
        out[i] = (uint8_t)in[i];
}

void fl_split_scalar(const fl_split *split) {
    size_t width = (size_t)split->width, channels = (size_t)split->channels;
    bool flip_x = split->flip_x;
    for (int32_t y = 0; y < split->rows; y++) {
        const uint8_t *in = split->pixels + y * split->stride_bytes;
        for (size_t c = 0; c < channels; c++) {
            uint8_t *out = split->planes + c * split->plane_bytes + (size_t)y * width;
            for (size_t x = 0; x < width; x++)
                out[flip_x ? width - 1 - x : x] = in[x * channels + c];
        }
    }
}

void fl_merge_scalar(const uint8_t *const *planes, int32_t channels, size_t pixels, uint8_t *out) {
    for (size_t c = 0; c < (size_t)channels; c++) {
        const uint8_t *in = planes[c];
        for (size_t x = 0; x < pixels; x++)
            out[x * (size_t)channels + c] = in[x];
    }
}

void fl_convert_scalar(const fl_levels *levels, int32_t first_channel, int32_t channels,
                       const uint8_t *in, size_t count, void *out) {
    for (int32_t c = 0; c < channels; c++) {
        float high = levels->high[first_channel + c], low = levels->low[first_channel + c];
        float bias = levels->bias[first_channel + c];
        for (size_t i = (size_t)c; i < count; i += (size_t)channels) {
            float value = (float)in[i] * high + ((float)in[i] * low + bias);
            if (levels->dtype == FL_FLOAT32)
                ((float *)out)[i] = value;
            else if (levels->dtype == FL_FLOAT16)
                ((uint16_t *)out)[i] = fl_float16_of(value);
            else
                ((uint16_t *)out)[i] = fl_bfloat16_of(value);
        }
    }
}

fl_row_kernels fl_row_kernels_for(fl_isa isa) {
    fl_row_kernels kernels = {
        .weigh = fl_axis_weigh,
        .arrange = fl_axis_group,
        .resize = resize,
        .blend = blend,
        .widen = widen,
        .narrow = narrow,
        .split = fl_split_scalar,
        .merge = fl_merge_scalar,
        .convert = fl_convert_scalar,
    };
#if defined(__x86_64__)
    if (fl_isa_has_avx2(isa)) {
        fl_upgrade_resize_avx2(&kernels);
        fl_upgrade_output_avx2(&kernels);
    }
    if (isa == FL_ISA_AVX512)
        fl_upgrade_resize_avx512(&kernels);
#elif defined(__aarch64__)
    if (isa == FL_ISA_NEON) {
        fl_upgrade_resize_neon(&kernels);
        fl_upgrade_output_neon(&kernels);
    }
#else
    (void)isa;
#endif
    return kernels;
}
