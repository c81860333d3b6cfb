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

void fl_draw_dirichlet(fl_rng *rng, double alpha, size_t count, double *out) {
    double most = -INFINITY, total = 0;
    for (size_t i = 0; i < count; i++) {
        out[i] = draw_log_gamma(rng, alpha);
        most = FL_MAX(most, out[i]);
    }
    for (size_t i = 0; i < count; i++)
        total += out[i] = fl_exp(FL_MAX(out[i] - most, -600));
    for (size_t i = 0; i < count; i++)
        out[i] /= total;
}

static fl_direction add_quarters(fl_direction direction, int64_t quarters) {
    for (int64_t turns = quarters & 3; turns > 0; turns--)
        direction = (fl_direction){-direction.sin, direction.cos};
    return direction;
}

fl_direction fl_direction_of(double degrees) {
    double quarters = rint(degrees / 90), x = (degrees - 90 * quarters) * RADIANS_A_DEGREE;
    double cosine = 1, sine = 1;
    for (int power = 18; power >= 2; power -= 2) {
        cosine = 1 - cosine * (x * x) / (power * (power - 1));
        sine = 1 - sine * (x * x) / (power * (power + 1));
    }
    return add_quarters((fl_direction){cosine, sine * x}, (int64_t)quarters);
}

/* With 62 bits after the point. */
__extension__ typedef __int128 fixed;
#define FIXED_ONE ((fixed)1 << 62)
#define FIXED_QUARTER_TURN ((fixed)INT64_C(0x6487ed5110b4611a))

/* Rounded to a double, and that to 15 decimals. */
static double round_as_pillow(fixed value) {
    fixed size = (int64_t)fabs((double)(int64_t)value);
    double rounded = (double)(int64_t)((size * 1000000000000000 + FIXED_ONE / 2) >> 62) / 1e15;
    return value < 0 ? -rounded : rounded;
}

/* It starts from the same rounded radians, and has more bits than a double until the end. */
fl_direction fl_pillow_direction_of(double degrees) {
    degrees = fmod(degrees, 360);
    degrees += degrees < 0 ? 360 : 0;
    int64_t quarters = (int64_t)rint(degrees / 90);
    fixed x = (fixed)(degrees * RADIANS_A_DEGREE * 0x1p62) - quarters * FIXED_QUARTER_TURN;
    fixed square = x * x / FIXED_ONE, cosine = FIXED_ONE, sine = FIXED_ONE;
    for (int64_t power = 20; power >= 2; power -= 2) {
        cosine = FIXED_ONE - (int64_t)(cosine * square >> 62) / (power * (power - 1));
        sine = FIXED_ONE - (int64_t)(sine * square >> 62) / (power * (power + 1));
    }
    return add_quarters(
        (fl_direction){round_as_pillow(cosine), round_as_pillow(sine * x / FIXED_ONE)}, quarters);
}
