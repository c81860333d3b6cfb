/* The power spectra of LANES frames, by Stockham's FFT of mixed radix. The includer defines LANES.
 *
 * FFmpeg's av_tx takes quadratic time at Whisper's size of 400, and FFTW is under the GPL. */
#ifndef MEDIA_FEATURES_FFT_LOOPS_H
#define MEDIA_FEATURES_FFT_LOOPS_H

#include "features/kernel.h"

#define INLINE static inline __attribute__((always_inline))

typedef float reals __attribute__((vector_size(LANES * sizeof(float))));
typedef struct complexes {
    reals re, im;
} complexes;

INLINE complexes add(complexes a, complexes b) {
    return (complexes){a.re + b.re, a.im + b.im};
}

INLINE complexes subtract(complexes a, complexes b) {
    return (complexes){a.re - b.re, a.im - b.im};
}

INLINE complexes times(complexes a, float factor) {
    return (complexes){a.re * factor, a.im * factor};
}

INLINE complexes rotate(complexes a, fft_root by) {
    return (complexes){a.re * by.re - a.im * by.im, a.re * by.im + a.im * by.re};
}

/* Gives a - ib and a + ib. */
INLINE void cross(complexes a, complexes b, complexes *minus, complexes *plus) {
    *minus = (complexes){a.re + b.im, a.im - b.re};
    *plus = (complexes){a.re - b.im, a.im + b.re};
}

/* A transform of 2 to 5 points, which lie `gap` apart. */
INLINE void butterfly(int radix, const complexes *x, size_t gap, complexes y[5]) {
    if (radix == 2) {
        y[0] = add(x[0], x[gap]);
        y[1] = subtract(x[0], x[gap]);
    } else if (radix == 3) {
        complexes sum = add(x[gap], x[2 * gap]), difference = subtract(x[gap], x[2 * gap]);
        y[0] = add(x[0], sum);
        cross(subtract(x[0], times(sum, 0.5F)), times(difference, 0.866025404F), &y[1], &y[2]);
    } else if (radix == 4) {
        complexes even = add(x[0], x[2 * gap]), odd = add(x[gap], x[3 * gap]);
        y[0] = add(even, odd);
        y[2] = subtract(even, odd);
        cross(subtract(x[0], x[2 * gap]), subtract(x[gap], x[3 * gap]), &y[1], &y[3]);
    } else {
        const float cos1 = 0.309016994F, cos2 = -0.809016994F;
        const float sin1 = 0.951056516F, sin2 = 0.587785252F;
        complexes sum1 = add(x[gap], x[4 * gap]), sum2 = add(x[2 * gap], x[3 * gap]);
        complexes gap1 = subtract(x[gap], x[4 * gap]), gap2 = subtract(x[2 * gap], x[3 * gap]);
        y[0] = add(x[0], add(sum1, sum2));
        cross(add(x[0], add(times(sum1, cos1), times(sum2, cos2))),
              add(times(gap1, sin1), times(gap2, sin2)), &y[1], &y[4]);
        cross(add(x[0], add(times(sum1, cos2), times(sum2, cos1))),
              subtract(times(gap1, sin2), times(gap2, sin1)), &y[2], &y[3]);
    }
}

/* One pass splits each of `stride` interleaved transforms into `radix` of `rest` points. */
typedef struct fft_pass {
    size_t rest, stride;
    const fft_root *roots;
    size_t root_step; /* roots[root_step] is the root of radix * rest points */
} fft_pass;

INLINE void run_group(int radix, fft_pass pass, size_t group, bool rotates,
                      const complexes *restrict in, complexes *restrict out) {
    in += group * pass.stride;
    out += group * pass.stride * (size_t)radix;
    for (size_t i = 0; i < pass.stride; i++) {
        complexes y[5];
        butterfly(radix, in + i, pass.rest * pass.stride, y);
        out[i] = y[0];
#pragma GCC unroll 4
        for (size_t k = 1; k < (size_t)radix; k++)
            out[i + k * pass.stride] =
                rotates ? rotate(y[k], pass.roots[group * k * pass.root_step]) : y[k];
    }
}

INLINE void run_pass(int radix, fft_pass pass, const complexes *in, complexes *out) {
    run_group(radix, pass, 0, false, in, out);
    for (size_t group = 1; group < pass.rest; group++)
        run_group(radix, pass, group, true, in, out);
}

/* For the prime factors above 5. */
static void run_plain_pass(size_t radix, fft_pass pass, const complexes *in, complexes *out) {
    size_t gap = pass.rest * pass.stride;
    for (size_t at = 0; at < gap; at++) {
        size_t group = at / pass.stride;
        for (size_t k = 0; k < radix; k++) {
            complexes sum = in[at];
            for (size_t j = 1, turn = k; j < radix; j++) {
                sum = add(sum,
                          rotate(in[at + j * gap], pass.roots[turn * pass.rest * pass.root_step]));
                turn += turn + k < radix ? k : k - radix;
            }
            out[at + (group * (radix - 1) + k) * pass.stride] =
                rotate(sum, pass.roots[group * k * pass.root_step]);
        }
    }
}

/* Returns which of the two buffers has the result. */
static complexes *transform(const mel_plan *plan, size_t points, complexes *in, complexes *out) {
    fft_pass pass = {points, 1, plan->roots, (size_t)plan->fft_size / points};
    while (pass.rest > 1) {
        size_t radix = pass.rest % 4 ? 2 : 4;
        while (pass.rest % radix)
            radix++;
        pass.rest /= radix;
        if (radix == 4)
            run_pass(4, pass, in, out);
        else if (radix == 2)
            run_pass(2, pass, in, out);
        else if (radix == 5)
            run_pass(5, pass, in, out);
        else if (radix == 3)
            run_pass(3, pass, in, out);
        else
            run_plain_pass(radix, pass, in, out);
        pass.stride *= radix;
        pass.root_step *= radix;
        complexes *result = out;
        out = in;
        in = result;
    }
    return in;
}

INLINE reals power_of(complexes a) {
    return a.re * a.re + a.im * a.im;
}

/* Takes fft_size samples at the start of `work`. Returns fft_size / 2 + 1 powers, in `work` too. */
static reals *power_spectrum(const mel_plan *plan, reals *work) {
    size_t size = (size_t)plan->fft_size, half = size / 2;
    /* The samples of an even size are taken in pairs, as complex numbers. */
    size_t points = size % 2 ? size : half;
    for (size_t i = size; size % 2 && i--;) {
        work[2 * i] = work[i];
        work[2 * i + 1] = (reals){0};
    }
    complexes *first = (complexes *)work, *second = first + points;
    const complexes *z = transform(plan, points, first, second);
    reals *powers = (reals *)(z == first ? second : first);
    for (size_t k = 0; size % 2 && k <= half; k++)
        powers[k] = power_of(z[k]);
    for (size_t k = 0; size % 2 == 0 && k <= half / 2; k++) {
        complexes low = z[k], high = z[k ? half - k : 0];
        complexes even = {low.re + high.re, low.im - high.im};
        complexes odd = rotate((complexes){low.im + high.im, high.re - low.re}, plan->roots[k]);
        powers[k] = power_of(add(even, odd)) * 0.25F;
        powers[half - k] = power_of(subtract(even, odd)) * 0.25F;
    }
    return powers;
}

#endif
