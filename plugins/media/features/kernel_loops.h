/* The kernel, written once for vectors of LANES floats. The includer names it as MEL_BLOCK. */
#ifndef MEDIA_FEATURES_KERNEL_LOOPS_H
#define MEDIA_FEATURES_KERNEL_LOOPS_H

#include "features/fft_loops.h"

#include <float.h>
#include <math.h>
#include <string.h>

typedef int32_t integers __attribute__((vector_size(sizeof(reals))));

/* A NaN becomes the floor. */
INLINE reals at_least(reals x, float floor) {
    integers is_above = x > floor;
    return (reals)(((integers)x & is_above) | ((integers)((reals){0} + floor) & ~is_above));
}

/* Of a normal, positive number. That is a power of two times about 1, whose logarithm is a short
 * series in z. */
INLINE reals logarithm(reals x) {
    integers exponent = ((integers)x - 0x3f3504f3) >> 23;
    reals rest = (reals)((integers)x - exponent * (1 << 23));
    reals z = (rest - 1) / (rest + 1), zz = z * z;
    reals series = 2 + zz * (2.0F / 3 + zz * (2.0F / 5 + zz * (2.0F / 7)));
    return __builtin_convertvector(exponent, reals) * 0.693147181F + z * series;
}

INLINE reals samples_at(const float *const *frames, int32_t i) {
#if LANES == 8
    return (reals){frames[0][i], frames[1][i], frames[2][i], frames[3][i],
                   frames[4][i], frames[5][i], frames[6][i], frames[7][i]};
#else
    return (reals){frames[0][i], frames[1][i], frames[2][i], frames[3][i]};
#endif
}

/* In four parts, so that the additions overlap. */
INLINE reals sum_of(const reals *x, int32_t count, bool squares) {
    reals sums[4] = {{0}};
    int32_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (int part = 0; part < 4; part++)
            sums[part] += squares ? x[i + part] * x[i + part] : x[i + part];
    for (; i < count; i++)
        sums[0] += squares ? x[i] * x[i] : x[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* Kaldi's steps before the transform. Returns the energy, if the plan has one. */
static reals condition(const mel_plan *plan, const float *const *frames, reals *restrict x) {
    int32_t count = plan->frame_samples;
    for (int32_t i = 0; i < count; i++)
        x[i] = samples_at(frames, i);
    reals mean = plan->removes_mean ? sum_of(x, count, false) / (float)count : (reals){0};
    for (int32_t i = 0; i < count; i++)
        x[i] -= mean;
    reals energy = plan->energy == RAW_ENERGY ? sum_of(x, count, true) : (reals){0};
    reals before = x[0];
    for (int32_t i = 0; i < count; i++) {
        reals sample = x[i];
        x[i] = (sample - before * plan->preemphasis) * plan->window[i];
        before = sample;
    }
    return plan->energy == WINDOWED_ENERGY ? sum_of(x, count, true) : energy;
}

static reals load_frames(const mel_plan *plan, const float *const *frames, reals *restrict x) {
    int32_t count = plan->frame_samples;
    memset(x + count, 0, (size_t)(plan->fft_size - count) * sizeof *x);
    if (plan->removes_mean || plan->preemphasis != 0 || plan->energy != NO_ENERGY)
        return condition(plan, frames, x);
    for (int32_t i = 0; i < count; i++)
        x[i] = samples_at(frames, i) * plan->window[i];
    return (reals){0};
}

static bool run_lanes(const mel_plan *plan, const float *const *frames, reals *work, block_row *out,
                      int first_lane) {
    reals energy = load_frames(plan, frames, work);
    reals *bins = power_spectrum(plan, work);
    for (int32_t bin = 0; plan->takes_magnitude && bin <= plan->fft_size / 2; bin++)
        for (int lane = 0; lane < LANES; lane++)
            bins[bin][lane] = sqrtf(bins[bin][lane]);
    integers is_finite = energy <= FLT_MAX;
    for (int32_t row = 0; row < plan->band_count; row++) {
        mel_band band = plan->bands[row];
        reals sum = {0};
        for (int32_t i = 0; i < band.bins; i++)
            sum += bins[band.first_bin + i] * band.weights[i];
        is_finite &= sum <= FLT_MAX;
        if (plan->log_scale != 0)
            sum = logarithm(at_least(sum + plan->offset, plan->floor)) * plan->log_scale;
        memcpy(&out[row][first_lane], &sum, sizeof sum);
    }
    if (plan->energy != NO_ENERGY) {
        energy = logarithm(at_least(energy, plan->energy_floor));
        memcpy(&out[plan->band_count][first_lane], &energy, sizeof energy);
    }
    bool are_finite = true;
    for (int lane = 0; lane < LANES; lane++)
        are_finite &= is_finite[lane] != 0;
    return are_finite;
}

bool MEL_BLOCK(const mel_plan *plan, const float *const frames[BLOCK_FRAMES], void *work,
               block_row *out) {
    bool are_finite = true;
    for (int lane = 0; lane < BLOCK_FRAMES; lane += LANES)
        are_finite &= run_lanes(plan, frames + lane, work, out, lane);
    return are_finite;
}

#endif
