/* The accurate IDCT of one block in one thread's registers. kernels/jpeg.c is the specification,
 * and this wraps and saturates where that does. */
#ifndef FL_KERNELS_CUDA_IDCT_H
#define FL_KERNELS_CUDA_IDCT_H

#include "kernels/cuda/dialect.h"

/* Two rows of a block, which one instruction stores. */
typedef struct fl_cuda_samples {
    FL_ALIGNED(16) uint32_t words[4];
} fl_cuda_samples;

FL_DEVICE uint32_t fl_cuda_products(int32_t a, int32_t by_a, int32_t b, int32_t by_b) {
    return (uint32_t)(a * by_a + b * by_b);
}

/* In place, on eight values that are `step` apart. */
FL_DEVICE void fl_cuda_transform(int32_t *values, int step, int shift) {
    int32_t v0 = values[0], v1 = values[step], v2 = values[2 * step], v3 = values[3 * step];
    int32_t v4 = values[4 * step], v5 = values[5 * step], v6 = values[6 * step];
    int32_t v7 = values[7 * step], v73 = (int16_t)(v7 + v3), v15 = (int16_t)(v1 + v5);
    uint32_t sum = fl_cuda_products((int16_t)(v0 + v4), 1 << FL_IDCT_BITS, 1, 1 << (shift - 1));
    uint32_t difference =
        fl_cuda_products((int16_t)(v0 - v4), 1 << FL_IDCT_BITS, 1, 1 << (shift - 1));
    uint32_t outer = fl_cuda_products(v2, FL_IDCT_2_BY_2, v6, FL_IDCT_2_BY_6);
    uint32_t inner = fl_cuda_products(v2, FL_IDCT_2_BY_6, v6, FL_IDCT_6_BY_6);
    uint32_t of73 = fl_cuda_products(v73, FL_IDCT_73_BY_73, v15, FL_IDCT_73_BY_15);
    uint32_t of15 = fl_cuda_products(v73, FL_IDCT_73_BY_15, v15, FL_IDCT_15_BY_15);
    uint32_t even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};
    uint32_t odd[4] = {
        of15 + fl_cuda_products(v7, FL_IDCT_7_BY_1, v1, FL_IDCT_1_BY_1),
        of73 + fl_cuda_products(v3, FL_IDCT_3_BY_3, v5, FL_IDCT_3_BY_5),
        of15 + fl_cuda_products(v3, FL_IDCT_3_BY_5, v5, FL_IDCT_5_BY_5),
        of73 + fl_cuda_products(v7, FL_IDCT_7_BY_7, v1, FL_IDCT_7_BY_1),
    };
    FL_UNROLL
    for (int i = 0; i < 4; i++) {
        values[i * step] = (int32_t)(even[i] + odd[i]) >> shift;
        values[(7 - i) * step] = (int32_t)(even[i] - odd[i]) >> shift;
    }
}

/* The values are dequantised, row by row, and have 16 bits. */
FL_DEVICE void fl_cuda_idct(int32_t values[64], bool has_lower_rows, fl_cuda_samples *out) {
    int32_t most = has_lower_rows ? 0x7FFF : 0x7FFFFFFF;
    FL_UNROLL
    for (int x = 0; x < 8; x++)
        fl_cuda_transform(values + x, 8, FL_IDCT_COLUMN_SHIFT);
    FL_UNROLL
    for (int part = 0; part < 4; part++, values += 16) {
        fl_cuda_samples samples = {{0, 0, 0, 0}};
        FL_UNROLL
        for (int i = 0; i < 16; i++)
            values[i] = (int16_t)fl_cuda_clamp(values[i], -most - 1, most);
        fl_cuda_transform(values, 1, FL_IDCT_ROW_SHIFT);
        fl_cuda_transform(values + 8, 1, FL_IDCT_ROW_SHIFT);
        FL_UNROLL
        for (int i = 0; i < 16; i++)
            samples.words[i / 4] |= (uint32_t)fl_cuda_clamp(values[i] + 128, 0, 255) << i % 4 * 8;
        out[part] = samples;
    }
}

#endif
