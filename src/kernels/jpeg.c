#include "kernels/jpeg.h"

#include "base/memory.h"

#include <string.h>

static size_t unstuff(const uint8_t **in, const uint8_t *end, uint8_t *out) {
    const uint8_t *at = *in;
    size_t written = 0;
    while (at < end) {
        const uint8_t *found = memchr(at, 0xFF, (size_t)(end - at));
        bool is_stuffed = found && end - found > 1 && found[1] == 0;
        size_t run_bytes = (size_t)((found ? found : end) - at) + is_stuffed;
        memcpy(out + written, at, run_bytes);
        written += run_bytes;
        at += run_bytes + is_stuffed;
        if (!is_stuffed)
            break;
    }
    *in = at;
    return written;
}

static inline int32_t clamp(int32_t value, int32_t low, int32_t high) {
    return FL_MIN(FL_MAX(value, low), high);
}

static inline uint32_t products(int16_t a, int32_t by_a, int16_t b, int32_t by_b) {
    return (uint32_t)(a * by_a + b * by_b);
}

/* No photo overflows this. Where a crafted file does, libjpeg-turbo's own variants disagree, and
 * this follows its x86 ones: sums wrap, in 16 bits before the products and in 32 after them. */
static inline void transform(const int16_t in[8], int shift, int32_t out[8]) {
    uint32_t half = UINT32_C(1) << (shift - 1);
    uint32_t sum = ((uint32_t)(int16_t)(in[0] + in[4]) << FL_IDCT_BITS) + half;
    uint32_t difference = ((uint32_t)(int16_t)(in[0] - in[4]) << FL_IDCT_BITS) + half;
    uint32_t outer = products(in[2], FL_IDCT_2_BY_2, in[6], FL_IDCT_2_BY_6);
    uint32_t inner = products(in[2], FL_IDCT_2_BY_6, in[6], FL_IDCT_6_BY_6);
    uint32_t even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

    int16_t in73 = (int16_t)(in[7] + in[3]), in15 = (int16_t)(in[1] + in[5]);
    uint32_t of73 = products(in73, FL_IDCT_73_BY_73, in15, FL_IDCT_73_BY_15);
    uint32_t of15 = products(in73, FL_IDCT_73_BY_15, in15, FL_IDCT_15_BY_15);
    uint32_t odd[4] = {
        products(in[7], FL_IDCT_7_BY_1, in[1], FL_IDCT_1_BY_1) + of15,
        products(in[3], FL_IDCT_3_BY_3, in[5], FL_IDCT_3_BY_5) + of73,
        products(in[3], FL_IDCT_3_BY_5, in[5], FL_IDCT_5_BY_5) + of15,
        products(in[7], FL_IDCT_7_BY_7, in[1], FL_IDCT_7_BY_1) + of73,
    };
    for (int i = 0; i < 4; i++) {
        out[i] = (int32_t)(even[i] + odd[i]) >> shift;
        out[7 - i] = (int32_t)(even[i] - odd[i]) >> shift;
    }
}

static inline void dequantize(const int16_t *block, const int16_t *quant, int16_t columns[8][8]) {
#pragma GCC unroll 64
    for (int i = 0; i < 64; i++) {
        int slot = fl_jpeg_slot(i % 8, i / 8);
        columns[i / 8][i % 8] = (int16_t)(block[slot] * quant[slot]);
    }
}

static inline bool has_lower_rows(const int16_t *block) {
    int any = 0;
#pragma GCC unroll 64
    for (int i = 8; i < 64; i++)
        any |= block[fl_jpeg_slot(i / 8, i % 8)];
    return any != 0;
}

static void idct_block(const int16_t *block, const int16_t *quant, uint8_t *pixels,
                       size_t stride_bytes) {
    int16_t columns[8][8], rows[8][8];
    int32_t out[8];
    dequantize(block, quant, columns);
    /* libjpeg-turbo has a shortcut for a lone top row, which wraps instead of saturating. */
    int32_t most = has_lower_rows(block) ? INT16_MAX : INT32_MAX;
    for (int x = 0; x < 8; x++) {
        transform(columns[x], FL_IDCT_COLUMN_SHIFT, out);
        for (int y = 0; y < 8; y++)
            rows[y][x] = (int16_t)clamp(out[y], -most - 1, most);
    }
    for (size_t y = 0; y < 8; y++) {
        transform(rows[y], FL_IDCT_ROW_SHIFT, out);
        for (size_t x = 0; x < 8; x++)
            pixels[y * stride_bytes + x] = (uint8_t)clamp(out[x] + 128, 0, 255);
    }
}

static void idct_8(int16_t *blocks, size_t block_step, size_t count, const int16_t *quant,
                   uint8_t *pixels, size_t pixel_step, size_t stride_bytes) {
    for (size_t i = 0; i < count; i++) {
        idct_block(blocks + i * block_step, quant, pixels + i * pixel_step, stride_bytes);
        memset(blocks + i * block_step, 0, 64 * sizeof *blocks);
    }
}

static inline void reduce(int side, const int16_t in[8], int shift, int32_t out[4]) {
    shift += FL_REDUCED_BITS(side);
    for (int i = 0; i < side / 2; i++) {
        uint32_t even = UINT32_C(1) << (shift - 1), odd = 0;
        for (int k = 0; k < 8; k += 2) {
            even += (uint32_t)(in[k] * fl_reduced_weight(side, i, k));
            odd += (uint32_t)(in[k + 1] * fl_reduced_weight(side, i, k + 1));
        }
        out[i] = (int32_t)(even + odd) >> shift;
        out[side - 1 - i] = (int32_t)(even - odd) >> shift;
    }
}

static inline void reduce_block(int side, int16_t *block, const int16_t *quant, uint8_t *pixels,
                                size_t stride_bytes) {
    int16_t columns[8][8], rows[4][8];
    int32_t out[4];
    dequantize(block, quant, columns);
    for (int x = 0; x < 8; x++) {
        reduce(side, columns[x], FL_IDCT_COLUMN_SHIFT, out);
        for (int y = 0; y < side; y++)
            rows[y][x] = (int16_t)clamp(out[y], INT16_MIN, INT16_MAX);
    }
    for (int y = 0; y < side; y++, pixels += stride_bytes) {
        reduce(side, rows[y], FL_IDCT_ROW_SHIFT, out);
        for (int x = 0; x < side; x++)
            pixels[x] = (uint8_t)clamp(out[x] + 128, 0, 255);
    }
    memset(block, 0, 64 * sizeof *block);
}

void fl_jpeg_idct_1(int16_t *blocks, size_t block_step, size_t count, const int16_t *quant,
                    uint8_t *pixels, size_t pixel_step, size_t stride_bytes) {
    (void)stride_bytes;
    for (size_t i = 0; i < count; i++) {
        int16_t *block = blocks + i * block_step;
        pixels[i * pixel_step] = (uint8_t)clamp(((block[0] * quant[0] + 4) >> 3) + 128, 0, 255);
        /* gcc makes a slow string instruction of one memset this long. */
        memset(block, 0, 32 * sizeof *block);
        memset(block + 32, 0, 32 * sizeof *block);
    }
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

static void widen(const uint8_t *near, const uint8_t *far, size_t count, int even_bias,
                  int odd_bias, uint8_t *out) {
    for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++) {
        int centre = 3 * (3 * near[i] + far[i]);
        out[2 * i] = (uint8_t)((centre + 3 * near[i - 1] + far[i - 1] + even_bias) >> 4);
        out[2 * i + 1] = (uint8_t)((centre + 3 * near[i + 1] + far[i + 1] + odd_bias) >> 4);
    }
}

static void blend(const uint8_t *near, const uint8_t *far, size_t count, int bias, uint8_t *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = (uint8_t)((3 * near[i] + far[i] + bias) >> 2);
}

/* A loop for each plane has few enough pointers for compilers to vectorise it. */
static inline void convert(const uint8_t *const ycc[3], size_t count, int32_t by_cb, int32_t by_cr,
                           uint8_t *out) {
    const uint8_t *luma = ycc[0], *cb = ycc[1], *cr = ycc[2];
    for (size_t i = 0; i < count; i++) {
        int32_t chroma = by_cb * (cb[i] - 128) + by_cr * (cr[i] - 128);
        out[i] = (uint8_t)clamp(luma[i] + ((chroma + (1 << 15)) >> 16), 0, 255);
    }
}

static void to_rgb(const uint8_t *const ycc[3], size_t count, uint8_t *const rgb[3]) {
    convert(ycc, count, 0, FL_RED_BY_CR, rgb[0]);
    convert(ycc, count, FL_GREEN_BY_CB, FL_GREEN_BY_CR, rgb[1]);
    convert(ycc, count, FL_BLUE_BY_CB, 0, rgb[2]);
}

const fl_jpeg_kernels fl_jpeg_scalar_kernels = {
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

const fl_jpeg_kernels *fl_jpeg_kernels_for(fl_isa isa) {
#if defined(__x86_64__)
    if (isa == FL_ISA_AVX512)
        return &fl_jpeg_avx512_kernels;
    if (isa == FL_ISA_AVX2)
        return &fl_jpeg_avx2_kernels;
#elif defined(__aarch64__)
    if (isa == FL_ISA_NEON)
        return &fl_jpeg_neon_kernels;
#endif
    (void)isa;
    return &fl_jpeg_scalar_kernels;
}
