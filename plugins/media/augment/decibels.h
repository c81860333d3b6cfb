/* A level that is drawn from a range, for a share of the samples. */
#ifndef MEDIA_AUGMENT_DECIBELS_H
#define MEDIA_AUGMENT_DECIBELS_H

#include "common/api.h"

#include <math.h>

#define MAX_DECIBELS 200

/* `range` has one number, or the lowest and the highest. */
static inline fl_status check_decibels(fl_plugin_call *call, const char *name, const double *range,
                                       size_t count) {
    if ((count == 1 || count == 2) && range[0] <= range[count - 1])
        return FL_OK;
    return fl->fail(call, FL_ERR_ARGUMENT, "%s must be a number, or a pair (low, high)", name);
}

/* As a ratio of amplitudes. */
static inline double draw_decibels(fl_plugin_call *call, const double *range, size_t count) {
    return pow(10, (range[0] + (range[count - 1] - range[0]) * fl->draw_uniform(call)) / 20);
}

#endif
