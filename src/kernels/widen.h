/* Integers of any type to int64. */
#ifndef FL_KERNELS_WIDEN_H
#define FL_KERNELS_WIDEN_H

#include "base/cpu.h"

#include <feedline/feedline.h>

static inline bool fl_dtype_is_whole(fl_dtype dtype) {
    return dtype >= FL_UINT8 && dtype <= FL_INT64;
}

/* `in` may be unaligned. A uint64 keeps its bits. */
void fl_widen(fl_dtype dtype, const uint8_t *in, size_t count, int64_t *out);

/* The specification. On Arm, the compiler makes NEON of it. */
void fl_widen_scalar(fl_dtype dtype, const uint8_t *in, size_t count, int64_t *out);
void fl_widen_avx2(fl_dtype dtype, const uint8_t *in, size_t count, int64_t *out);

#endif
