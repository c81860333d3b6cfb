#include "ops/augment/draws.h"

#include <math.h>

#define RADIANS_A_DEGREE 0.017453292519943295

/* Marsaglia's polar method. IEEE 754 fixes the result of sqrt(). */
void fl_draw_normals(fl_rng *rng, double out[2]) {
    double x, y, square;
    do {
        x = fl_rng_uniform(rng, -1, 1);
        y = fl_rng_uniform(rng, -1, 1);
        square = x * x + y * y;
    } while (square >= 1 || square == 0);
    double factor = sqrt(-2 * fl_log(square) / square);
    out[0] = x * factor;
    out[1] = y * factor;
}

static double draw_log_uniform(fl_rng *rng) {
    return fl_log(1 - fl_rng_uniform(rng, 0, 1));
}

/* Marsaglia and Tsang's method for shape + 1, scaled down to `shape`. With a small shape, the draw
 * itself would often round to 0. */
static double draw_log_gamma(fl_rng *rng, double shape) {
    double d = shape + 2.0 / 3, c = 1 / sqrt(9 * d), normals[2];
    for (;;) {
        fl_draw_normals(rng, normals);
        double x = normals[0], root = 1 + c * x, v = root * root * root;
        if (v > 0 && draw_log_uniform(rng) < x * x / 2 + d * (1 - v + fl_log(v)))
            return fl_log(d * v) + draw_log_uniform(rng) / shape;
    }
}

double fl_draw_beta(fl_rng *rng, double alpha) {
    double first = draw_log_gamma(rng, alpha);
    double gap = draw_log_gamma(rng, alpha) - first;
    return 1 / (1 + fl_exp(FL_MIN(FL_MAX(gap, -600), 600)));
}

fl_direction fl_direction_of(double degrees) {
    double quarters = rint(degrees / 90), x = (degrees - 90 * quarters) * RADIANS_A_DEGREE;
    double cosine = 1, sine = 1;
    for (int power = 18; power >= 2; power -= 2) {
        cosine = 1 - cosine * (x * x) / (power * (power - 1));
        sine = 1 - sine * (x * x) / (power * (power + 1));
    }
    fl_direction direction = {cosine, sine * x};
    for (int64_t turns = (int64_t)quarters & 3; turns > 0; turns--)
        direction = (fl_direction){-direction.sin, direction.cos};
    return direction;
}
