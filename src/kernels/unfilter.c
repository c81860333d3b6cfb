#include "kernels/unfilter.h"

#include <stdlib.h>

static inline int paeth(int left, int up, int corner) {
    int guess = left + up - corner;
    int from_left = abs(guess - left), from_up = abs(guess - up), from_corner = abs(guess - corner);
    if (from_left <= from_up && from_left <= from_corner)
        return left;
    return from_up <= from_corner ? up : corner;
}

static inline int predict(uint8_t filter, int left, int up, int corner) {
    switch (filter) {
    case FL_ROW_FILTER_LEFT:
        return left;
    case FL_ROW_FILTER_UP:
        return up;
    case FL_ROW_FILTER_AVERAGE:
        return (left + up) / 2;
    case FL_ROW_FILTER_PAETH:
        return paeth(left, up, corner);
    default:
        return 0;
    }
}

void fl_unfilter_scalar(const fl_unfilter_band *band) {
    const uint8_t *above = band->above;
    size_t back = band->pixel_bytes, row_bytes = band->row_bytes;
    for (size_t y = 0; y < band->rows; y++) {
        const uint8_t *in = band->in + y * band->in_stride_bytes;
        uint8_t *out = band->out + y * band->out_stride_bytes, filter = *in++;
        for (size_t i = 0; i < back; i++)
            out[i] = (uint8_t)(in[i] + predict(filter, 0, above[i], 0));
        for (size_t i = back; i < row_bytes; i++)
            out[i] = (uint8_t)(in[i] + predict(filter, out[i - back], above[i], above[i - back]));
        above = out;
    }
}

void fl_unfilter(fl_isa isa, const fl_unfilter_band *band) {
    void (*kernel)(const fl_unfilter_band *) = fl_unfilter_scalar;
#ifdef __x86_64__
    if (fl_isa_has_avx2(isa))
        kernel = fl_unfilter_avx2;
#endif
#ifdef __aarch64__
    if (isa == FL_ISA_NEON)
        kernel = fl_unfilter_neon;
#endif
    (void)isa;
    kernel(band);
}
