#include "kernels/widen.h"

#include <immintrin.h>

static inline __m256i widen_four(fl_dtype dtype, const uint8_t *in) {
    if (dtype == FL_UINT16)
        return _mm256_cvtepu16_epi64(_mm_loadu_si64(in));
    __m128i items = _mm_loadu_si128((const __m128i *)in);
    return dtype == FL_UINT32 ? _mm256_cvtepu32_epi64(items) : _mm256_cvtepi32_epi64(items);
}

static inline __attribute__((always_inline)) void
widen_all(fl_dtype dtype, size_t item_bytes, const uint8_t *in, size_t count, int64_t *out) {
    /* Tokens come from a random place in a large file, which the hardware is slow to follow. */
    enum {
        AHEAD_BYTES = 1024
    };
    size_t done = 0;
    if (count * item_bytes > AHEAD_BYTES)
        for (size_t at = 0; at < AHEAD_BYTES; at += 64)
            _mm_prefetch((const char *)in + at, _MM_HINT_T0);
    for (; (count - done) * item_bytes > AHEAD_BYTES; done += 16) {
        _mm_prefetch((const char *)in + done * item_bytes + AHEAD_BYTES, _MM_HINT_T0);
        for (size_t i = done; i < done + 16; i += 4)
            _mm256_storeu_si256((__m256i *)(out + i), widen_four(dtype, in + i * item_bytes));
    }
    /* The last vector overlaps the one before it, which spares a sentence a second loop. */
    for (; done < count; done += 4) {
        size_t i = done + 4 < count ? done : count - 4;
        _mm256_storeu_si256((__m256i *)(out + i), widen_four(dtype, in + i * item_bytes));
    }
}

void fl_widen_avx2(fl_dtype dtype, const uint8_t *in, size_t count, int64_t *out) {
    if (count >= 4 && dtype == FL_UINT16)
        widen_all(FL_UINT16, 2, in, count, out);
    else if (count >= 4 && dtype == FL_UINT32)
        widen_all(FL_UINT32, 4, in, count, out);
    else if (count >= 4 && dtype == FL_INT32)
        widen_all(FL_INT32, 4, in, count, out);
    else
        fl_widen_scalar(dtype, in, count, out);
}
