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

/* Shares that add up to 1, from the Dirichlet distribution with that alpha for each. */
void fl_draw_dirichlet(fl_rng *rng, double alpha, size_t count, double *out);

typedef struct fl_direction {
    double cos, sin;
} fl_direction;

/* It is exact at right angles. */
fl_direction fl_direction_of(double degrees);
/* As Image.rotate() has it, to the last bit. That decides the level of a pixel which lands on
 * another's centre, as the middle one does. */
fl_direction fl_pillow_direction_of(double degrees);

#endif
