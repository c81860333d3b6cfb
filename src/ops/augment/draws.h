/* Draws and functions that are the same on every machine, which the C library's are not. */
#ifndef FL_OPS_AUGMENT_DRAWS_H
#define FL_OPS_AUGMENT_DRAWS_H

#include "base/random.h"
#include "ops/args.h"

static inline double fl_draw_from(fl_rng *rng, fl_interval interval) {
    return fl_rng_uniform(rng, interval.low, interval.high);
}

static inline bool fl_draw_chance(fl_rng *rng, double chance) {
    return fl_rng_uniform(rng, 0, 1) < chance;
}

/* Two independent draws from the standard normal distribution. */
void fl_draw_normals(fl_rng *rng, double out[2]);
/* From Beta(alpha, alpha), for a finite alpha > 0. */
double fl_draw_beta(fl_rng *rng, double alpha);

typedef struct fl_direction {
    double cos, sin;
} fl_direction;

/* It is exact at right angles. */
fl_direction fl_direction_of(double degrees);

#endif
