/* Undoes PNG's row filters. Each byte was stored as its difference from a prediction, which is made
 * of the same byte in the pixels to the left, above, and above to the left. */
#ifndef FL_KERNELS_UNFILTER_H
#define FL_KERNELS_UNFILTER_H

#include "base/cpu.h"

#include <stddef.h>

typedef enum fl_row_filter {
    FL_ROW_FILTER_NONE,
    FL_ROW_FILTER_LEFT,
    FL_ROW_FILTER_UP,
    FL_ROW_FILTER_AVERAGE,
    FL_ROW_FILTER_PAETH,
} fl_row_filter;

#define FL_UNFILTER_ROWS 32
#define FL_UNFILTER_MOST_PIXEL_BYTES 8
/* A kernel may read this far past the last row of `in`. */
#define FL_UNFILTER_SLACK_BYTES 16
/* It may read this far past `above`, and write anything this far past each row of `out`. */
#define FL_UNFILTER_GAP_BYTES ((FL_UNFILTER_ROWS + 4) * FL_UNFILTER_MOST_PIXEL_BYTES)

/* Consecutive rows, from their left ends. */
typedef struct fl_unfilter_band {
    const uint8_t *in; /* each row is an fl_row_filter in a byte, and then its differences */
    size_t in_stride_bytes;
    const uint8_t *above; /* may be row FL_UNFILTER_ROWS - 1 of `out`, from the band before */
    uint8_t *out;
    size_t out_stride_bytes; /* with room for the gap */
    size_t row_bytes;        /* to be done: whole pixels, and at least one */
    size_t pixel_bytes;
    size_t rows; /* 1 to FL_UNFILTER_ROWS */
} fl_unfilter_band;

void fl_unfilter(fl_isa isa, const fl_unfilter_band *band);

/* The specification. */
void fl_unfilter_scalar(const fl_unfilter_band *band);
void fl_unfilter_avx2(const fl_unfilter_band *band);
void fl_unfilter_neon(const fl_unfilter_band *band);

#endif
