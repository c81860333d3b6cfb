#include "kernels/jpeg.h"

#include <arm_neon.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

static size_t unstuff(const uint8_t **in, const uint8_t *end, uint8_t *out) {
    const uint8_t *at = *in;
    uint8_t *to = out;
    while (end - at > 16) {
        uint8x16_t bytes = vld1q_u8(at);
        vst1q_u8(to, bytes);
        /* Four bits for each byte that is 0xFF. */
        uint16x8_t is_ff = vreinterpretq_u16_u8(vceqq_u8(bytes, vdupq_n_u8(0xFF)));
        uint64_t found = vget_lane_u64(vreinterpret_u64_u8(vshrn_n_u16(is_ff, 4)), 0);
        if (!found) {
            at += 16;
            to += 16;
            continue;
        }
        size_t run_bytes = (size_t)__builtin_ctzll(found) / 4;
        if (at[run_bytes + 1] != 0) {
            *in = at + run_bytes;
            return (size_t)(to - out) + run_bytes;
        }
        at += run_bytes + 2;
        to += run_bytes + 1;
    }
    *in = at;
    return (size_t)(to - out) + fl_jpeg_scalar_kernels.unstuff(in, end, to);
}

/* The sums are unsigned, because they may wrap. */
INLINE uint32x4_t products(int16x4_t a, int16_t by_a, int16x4_t b, int16_t by_b) {
    return vreinterpretq_u32_s32(vmlal_n_s16(vmull_n_s16(a, by_a), b, by_b));
}

INLINE int16x4_t add(int16x4_t a, int16x4_t b) {
    return vreinterpret_s16_u16(vadd_u16(vreinterpret_u16_s16(a), vreinterpret_u16_s16(b)));
}

INLINE int16x4_t subtract(int16x4_t a, int16x4_t b) {
    return vreinterpret_s16_u16(vsub_u16(vreinterpret_u16_s16(a), vreinterpret_u16_s16(b)));
}

/* Four transforms side by side, rounded but not yet shifted. */
INLINE void transform(const int16x4_t in[8], int shift, int32x4_t out[8]) {
    int32x4_t half = vdupq_n_s32(1 << (shift - 1));
    uint32x4_t sum = vreinterpretq_u32_s32(vmlal_n_s16(half, add(in[0], in[4]), 1 << FL_IDCT_BITS));
    uint32x4_t difference =
        vreinterpretq_u32_s32(vmlal_n_s16(half, subtract(in[0], in[4]), 1 << FL_IDCT_BITS));
    uint32x4_t outer = products(in[2], FL_IDCT_2_BY_2, in[6], FL_IDCT_2_BY_6);
    uint32x4_t inner = products(in[2], FL_IDCT_2_BY_6, in[6], FL_IDCT_6_BY_6);
    uint32x4_t even[4] = {vaddq_u32(sum, outer), vaddq_u32(difference, inner),
                          vsubq_u32(difference, inner), vsubq_u32(sum, outer)};

    int16x4_t in73 = add(in[7], in[3]), in15 = add(in[1], in[5]);
    uint32x4_t of73 = products(in73, FL_IDCT_73_BY_73, in15, FL_IDCT_73_BY_15);
    uint32x4_t of15 = products(in73, FL_IDCT_73_BY_15, in15, FL_IDCT_15_BY_15);
    uint32x4_t odd[4] = {
        vaddq_u32(products(in[7], FL_IDCT_7_BY_1, in[1], FL_IDCT_1_BY_1), of15),
        vaddq_u32(products(in[3], FL_IDCT_3_BY_3, in[5], FL_IDCT_3_BY_5), of73),
        vaddq_u32(products(in[3], FL_IDCT_3_BY_5, in[5], FL_IDCT_5_BY_5), of15),
        vaddq_u32(products(in[7], FL_IDCT_7_BY_7, in[1], FL_IDCT_7_BY_1), of73),
    };
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        out[i] = vreinterpretq_s32_u32(vaddq_u32(even[i], odd[i]));
        out[7 - i] = vreinterpretq_s32_u32(vsubq_u32(even[i], odd[i]));
    }
}

INLINE void transform_lines(const int16x8_t in[8], int shift, int32x4_t low[8], int32x4_t high[8]) {
    int16x4_t lows[8], highs[8];
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) {
        lows[i] = vget_low_s16(in[i]);
        highs[i] = vget_high_s16(in[i]);
    }
    transform(lows, shift, low);
    transform(highs, shift, high);
}

INLINE void transpose(int16x8_t lines[8]) {
#pragma GCC unroll 3
    for (int round = 0; round < 3; round++) {
        int16x8_t zipped[8];
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            zipped[2 * i] = vzip1q_s16(lines[i], lines[i + 4]);
            zipped[2 * i + 1] = vzip2q_s16(lines[i], lines[i + 4]);
        }
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++)
            lines[i] = zipped[i];
    }
}

/* The order of a block's rows, and of the columns in each. */
static const int paired[8] = {0, 4, 2, 6, 7, 1, 3, 5};

INLINE void dequantize(const int16_t *block, const int16_t *quant, int16x8_t rows[8]) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        uint16x8x2_t values = vld2q_u16((const uint16_t *)block + 16 * i);
        uint16x8x2_t factors = vld2q_u16((const uint16_t *)quant + 16 * i);
        rows[paired[2 * i]] = vreinterpretq_s16_u16(vmulq_u16(values.val[0], factors.val[0]));
        rows[paired[2 * i + 1]] = vreinterpretq_s16_u16(vmulq_u16(values.val[1], factors.val[1]));
    }
}

static void idct_8(int16_t *blocks, size_t block_step, size_t count, const int16_t *quant,
                   uint8_t *pixels, size_t pixel_step, size_t stride_bytes) {
    for (size_t n = 0; n < count; n++) {
        int16_t *block = blocks + n * block_step;
        uint8_t *square = pixels + n * pixel_step;
        int16x8_t lines[8], columns[8];
        dequantize(block, quant, lines);
        /* A top row past 14 bits, which no photo has, may wrap where this would saturate. */
        if (vmaxvq_s16(vqabsq_s16(lines[0])) >= 1 << 13) {
            fl_jpeg_scalar_kernels.idct[3](block, 0, 1, quant, square, 0, stride_bytes);
            continue;
        }
        memset(block, 0, 64 * sizeof *block);
        int32x4_t low[8], high[8];
        transform_lines(lines, FL_IDCT_COLUMN_SHIFT, low, high);
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++)
            lines[i] = vqshrn_high_n_s32(vqshrn_n_s32(low[i], FL_IDCT_COLUMN_SHIFT), high[i],
                                         FL_IDCT_COLUMN_SHIFT);
        transpose(lines);
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++)
            columns[paired[i]] = lines[i];
        transform_lines(columns, FL_IDCT_ROW_SHIFT, low, high);
        /* The top halves are the first 16 bits of the shift. */
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++)
            lines[i] = vuzp2q_s16(vreinterpretq_s16_s32(low[i]), vreinterpretq_s16_s32(high[i]));
        transpose(lines);
#pragma GCC unroll 8
        for (size_t y = 0; y < 8; y++) {
            int8x8_t row = vqshrn_n_s16(lines[y], FL_IDCT_ROW_SHIFT - 16);
            vst1_u8(square + y * stride_bytes, veor_u8(vreinterpret_u8_s8(row), vdup_n_u8(128)));
        }
    }
}

/* Reduced transforms side by side, of the low or the high halves of `in`, saturated to words. */
INLINE void reduce(int side, const int16x8_t in[8], bool is_high, int shift, int16x4_t out[4]) {
    shift += FL_REDUCED_BITS(side);
#pragma GCC unroll 2
    for (int i = 0; i < side / 2; i++) {
        int32x4_t sums[2] = {vdupq_n_s32(1 << (shift - 1)), vdupq_n_s32(0)};
        /* 2^15 does not fit in a word, but its negative does. */
#pragma GCC unroll 8
        for (int k = 0; k < 8; k++) {
            if (fl_reduced_weight(side, i, k))
                sums[k % 2] =
                    vmlsl_n_s16(sums[k % 2], is_high ? vget_high_s16(in[k]) : vget_low_s16(in[k]),
                                (int16_t)-fl_reduced_weight(side, i, k));
        }
        uint32x4_t even = vreinterpretq_u32_s32(sums[0]), odd = vreinterpretq_u32_s32(sums[1]);
        int32x4_t right = vdupq_n_s32(-shift);
        out[i] = vqmovn_s32(vshlq_s32(vreinterpretq_s32_u32(vaddq_u32(even, odd)), right));
        out[side - 1 - i] =
            vqmovn_s32(vshlq_s32(vreinterpretq_s32_u32(vsubq_u32(even, odd)), right));
    }
}

INLINE void reduce_block(int side, int16_t *block, const int16_t *quant, uint8_t *pixels,
                         size_t stride_bytes) {
    static const uint8_t by_rows[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    int16x8_t lines[8], columns[8];
    int16x4_t low[4], high[4];
    dequantize(block, quant, lines);
    memset(block, 0, 64 * sizeof *block);
    reduce(side, lines, false, FL_IDCT_COLUMN_SHIFT, low);
    reduce(side, lines, true, FL_IDCT_COLUMN_SHIFT, high);
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++)
        lines[i] = vcombine_s16(low[i % side], high[i % side]);
    transpose(lines);
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++)
        columns[paired[i]] = lines[i];
    reduce(side, columns, false, FL_IDCT_ROW_SHIFT, low);
    int8x16_t bytes = vqmovn_high_s16(vqmovn_s16(vcombine_s16(low[0], low[1])),
                                      vcombine_s16(low[side - 2], low[side - 1]));
    uint8_t rows[16];
    vst1q_u8(rows,
             vqtbl1q_u8(veorq_u8(vreinterpretq_u8_s8(bytes), vdupq_n_u8(128)), vld1q_u8(by_rows)));
#pragma GCC unroll 4
    for (int y = 0; y < side; y++)
        memcpy(pixels + (size_t)y * stride_bytes, rows + 4 * y, (size_t)side);
}

static void idct_2(int16_t *blocks, size_t block_step, size_t count, const int16_t *quant,
                   uint8_t *pixels, size_t pixel_step, size_t stride_bytes) {
    for (size_t i = 0; i < count; i++)
        reduce_block(2, blocks + i * block_step, quant, pixels + i * pixel_step, stride_bytes);
}

static void idct_4(int16_t *blocks, size_t block_step, size_t count, const int16_t *quant,
                   uint8_t *pixels, size_t pixel_step, size_t stride_bytes) {
    for (size_t i = 0; i < count; i++)
        reduce_block(4, blocks + i * block_step, quant, pixels + i * pixel_step, stride_bytes);
}

INLINE uint16x8_t weigh(const uint8_t *near, const uint8_t *far) {
    return vmlal_u8(vmovl_u8(vld1_u8(far)), vld1_u8(near), vdup_n_u8(3));
}

static void widen(const uint8_t *near, const uint8_t *far, size_t count, int even_bias,
                  int odd_bias, uint8_t *out) {
    uint16x8_t even_biases = vdupq_n_u16((uint16_t)even_bias);
    uint16x8_t odd_biases = vdupq_n_u16((uint16_t)odd_bias);
    for (size_t i = 0; i < count; i += 8) {
        uint16x8_t centre = vmulq_n_u16(weigh(near + i, far + i), 3);
        uint16x8_t even = vaddq_u16(weigh(near + i - 1, far + i - 1), even_biases);
        uint16x8_t odd = vaddq_u16(weigh(near + i + 1, far + i + 1), odd_biases);
        uint8x8x2_t both = {
            {vshrn_n_u16(vaddq_u16(centre, even), 4), vshrn_n_u16(vaddq_u16(centre, odd), 4)}};
        vst2_u8(out + 2 * i, both);
    }
}

static void blend(const uint8_t *near, const uint8_t *far, size_t count, int bias, uint8_t *out) {
    uint16x8_t biases = vdupq_n_u16((uint16_t)bias);
    for (size_t i = 0; i < count; i += 8)
        vst1_u8(out + i, vshrn_n_u16(vaddq_u16(weigh(near + i, far + i), biases), 2));
}

INLINE int16x4_t green_part(int16x4_t cb, int16x4_t cr) {
    int32x4_t sum = vmlal_n_s16(vmull_n_s16(cb, FL_GREEN_BY_CB), cr, FL_GREEN_BY_CR + (1 << 16));
    return vrshrn_n_s32(sum, 16);
}

INLINE int16x8_t load_less(const uint8_t *samples, uint8_t offset) {
    return vreinterpretq_s16_u16(vsubl_u8(vld1_u8(samples), vdup_n_u8(offset)));
}

/* The whole part of each multiplier is an addition. Red loses its multiplier's last bit, which
 * changes none of the 256 results. */
static void to_rgb(const uint8_t *const ycc[3], size_t count, uint8_t *const rgb[3]) {
    const uint8_t *lumas = ycc[0], *cbs = ycc[1], *crs = ycc[2];
    uint8_t *reds = rgb[0], *greens = rgb[1], *blues = rgb[2];
    for (size_t i = 0; i < count; i += 8) {
        int16x8_t luma = load_less(lumas + i, 0);
        int16x8_t cb = load_less(cbs + i, 128), cr = load_less(crs + i, 128);
        int16x8_t red = vqrdmulhq_n_s16(cr, (FL_RED_BY_CR - (1 << 16)) / 2);
        int16x8_t blue = vqrdmulhq_n_s16(cb, (FL_BLUE_BY_CB - (1 << 16)) / 2);
        int16x8_t green = vcombine_s16(green_part(vget_low_s16(cb), vget_low_s16(cr)),
                                       green_part(vget_high_s16(cb), vget_high_s16(cr)));
        vst1_u8(reds + i, vqmovun_s16(vaddq_s16(vaddq_s16(luma, cr), red)));
        vst1_u8(greens + i, vqmovun_s16(vaddq_s16(vsubq_s16(luma, cr), green)));
        vst1_u8(blues + i, vqmovun_s16(vaddq_s16(vaddq_s16(luma, cb), blue)));
    }
}

const fl_jpeg_kernels fl_jpeg_neon_kernels = {
    unstuff,
    fl_jpeg_decode_scalar,
    fl_jpeg_walk_scalar,
    {fl_jpeg_idct_1, idct_2, idct_4, idct_8},
    widen,
    blend,
    to_rgb,
    NULL,
    NULL,
};
