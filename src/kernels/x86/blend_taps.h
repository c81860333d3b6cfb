/* The vertical kernels, unrolled for the usual counts of taps. The file that includes this has
 * defined blend_with() and blend_floats_with() for its instruction set. */
#ifndef FL_KERNELS_X86_BLEND_TAPS_H
#define FL_KERNELS_X86_BLEND_TAPS_H

#include "kernels/rows.h"

static void blend(int32_t *const *restrict rows, const int32_t *restrict weights, int32_t taps,
                  size_t count, uint8_t *restrict out) {
    if (taps == 2)
        blend_with(2, rows, weights, count, out);
    else if (taps == 3)
        blend_with(3, rows, weights, count, out);
    else if (taps == 4)
        blend_with(4, rows, weights, count, out);
    else
        blend_with(taps, rows, weights, count, out);
}

FL_SPECIALISED void blend_floats_any(bool streams, const fl_float_row *job) {
    if (job->taps == 1)
        blend_floats_with(1, streams, job);
    else if (job->taps == 2)
        blend_floats_with(2, streams, job);
    else if (job->taps == 3)
        blend_floats_with(3, streams, job);
    else
        blend_floats_with(FL_FLOAT_ROW_TAPS, streams, job);
}

static void blend_floats(const fl_float_row *job) {
    if (job->levels->may_stream && (uintptr_t)job->out % FL_CACHE_LINE == 0)
        blend_floats_any(true, job);
    else
        blend_floats_any(false, job);
}

#endif
