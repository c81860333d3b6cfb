/* torchaudio's SpeedPerturbation: resampling by a drawn factor, with its windowed sinc. The filters
 * are made once, where a resampling library would design them again for each sample. */
#include "augment/ops.h"
#include "features/fields.h"

#include <math.h>
#include <string.h>

#define FACTOR_UNIT 1000 /* a factor counts in thousandths */
#define MAX_FACTORS 256
#define ZERO_CROSSINGS 6
#define ROLLOFF 0.99

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

/* It makes `phases` samples of every `stride`. */
typedef struct filter {
    int64_t stride, phases;
    int64_t taps;         /* a multiple of 8; half of them lie at or before a sample's place */
    const float *weights; /* [phases, taps] */
} filter;

typedef struct speed {
    const char *field;
    const double *factors;
    size_t factor_count;
    const filter *filters, *slowest;
} speed;

static fl_status make_filter(fl_plugin_call *call, double factor, filter *out) {
    int64_t stride = llround(factor * FACTOR_UNIT), phases = FACTOR_UNIT;
    for (int64_t prime = 2; prime <= 5; prime += 3)
        for (; stride % prime == 0 && phases % prime == 0; phases /= prime)
            stride /= prime;
    double cutoff = ROLLOFF * fmin(1, (double)phases / (double)stride);
    int64_t taps = (int64_t)ceil(ZERO_CROSSINGS / cutoff / 4) * 8, before = taps / 2 - 1;
    float *weights = fl->scratch(call, (size_t)(phases * taps) * sizeof *weights);
    if (!weights)
        return FL_ERR_MEMORY;
    *out = (filter){stride, phases, taps, weights};
    for (int64_t phase = 0; phase < phases; phase++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            double t = ((double)(tap - before) - (double)phase / (double)phases) * cutoff;
            double window = fabs(t) < ZERO_CROSSINGS ? cos(M_PI / 2 * t / ZERO_CROSSINGS) : 0;
            *weights++ =
                (float)((t != 0 ? sin(M_PI * t) / (M_PI * t) : 1) * window * window * cutoff);
        }
    }
    return FL_OK;
}

static fl_status open_speed(void *state, fl_plugin_call *call) {
    speed *self = state;
    if (!self->factor_count || self->factor_count > MAX_FACTORS)
        return fl->fail(call, FL_ERR_ARGUMENT, "factors must have 1 to %d numbers", MAX_FACTORS);
    filter *filters = fl->scratch(call, self->factor_count * sizeof *filters);
    if (!filters)
        return FL_ERR_MEMORY;
    size_t slowest = 0;
    for (size_t i = 0; i < self->factor_count; i++) {
        TRY(make_filter(call, self->factors[i], &filters[i]));
        slowest = self->factors[i] < self->factors[slowest] ? i : slowest;
    }
    self->filters = filters;
    self->slowest = &filters[slowest];
    return FL_OK;
}

static int64_t length_after(const filter *by, int64_t length) {
    return (length * by->phases + by->stride - 1) / by->stride;
}

static fl_status describe(const void *state, fl_plugin_call *call) {
    const speed *self = state;
    sequence audio;
    TRY(describe_sequence(call, self->field, -1, &audio));
    if (!audio.type.ndim)
        return FL_OK;
    bool is_fixed = audio.has_length && audio.steps != FL_FREE_DIM;
    audio.type.shape[audio.axis] =
        is_fixed ? length_after(self->slowest, audio.steps) : FL_FREE_DIM;
    TRY(fl->declare(call, self->field, &audio.type, !audio.has_length));
    return audio.has_length ? declare_length(call, self->field) : FL_OK;
}

/* `spare` has room for `length` and `taps` samples. */
static void resample(const filter *by, const float *in, int64_t length, float *spare, float *out) {
    int64_t taps = by->taps, before = taps / 2 - 1, count = length_after(by, length);
    memset(spare, 0, (size_t)before * sizeof *spare);
    memcpy(spare + before, in, (size_t)length * sizeof *spare);
    memset(spare + before + length, 0, (size_t)(taps - before) * sizeof *spare);
    int64_t whole = by->stride / by->phases, part = by->stride % by->phases;
    for (int64_t i = 0, at = 0, phase = 0; i < count; i++) {
        const quad *samples = (const quad *)(spare + at);
        const quad *weights = (const quad *)(by->weights + phase * taps);
        quad sums = {0};
        for (int64_t tap = 0; tap < taps / 4; tap += 2)
            sums += samples[tap] * weights[tap] + samples[tap + 1] * weights[tap + 1];
        out[i] = (sums[0] + sums[2]) + (sums[1] + sums[3]);
        bool carries = phase + part >= by->phases;
        at += whole + carries;
        phase += carries ? part - by->phases : part;
    }
}

static fl_status run(const void *state, fl_plugin_call *call) {
    const speed *self = state;
    sequence audio;
    TRY(get_waveform(call, self->field, &audio));
    const filter *by = &self->filters[fl->draw_below(call, self->factor_count)];
    int64_t length = length_after(by, audio.length);
    /* Padded audio gets room for the slowest factor, so that it keeps one size and loses no end. */
    int64_t steps = audio.has_length ? length_after(self->slowest, audio.steps) : length;
    float *out = allocate_like(call, self->field, &audio, steps);
    float *spare = fl->scratch(call, (size_t)(audio.length + by->taps) * sizeof *spare);
    for (int64_t channel = 0; out && spare && channel < audio.outer; channel++, out += steps) {
        const float *in = audio.data + channel * audio.steps;
        if (by->stride == by->phases)
            memcpy(out, in, (size_t)length * sizeof *out);
        else
            resample(by, in, audio.length, spare, out);
        memset(out + length, 0, (size_t)(steps - length) * sizeof *out);
    }
    return audio.has_length ? set_length(call, self->field, length) : FL_OK;
}

const fl_plugin_type speed_perturbation_type = {
    .size = sizeof(fl_plugin_type),
    .name = "speed_perturbation",
    .traits = FL_TRAIT_RANDOM | FL_TRAIT_KEEPS_GEOMETRY,
    .parameters =
        (const fl_parameter[]){
            FL_PARAMETER(speed, field, FIELD),
            FL_PARAMETER(speed, factors, NUMBERS, .low = 0.1, .high = 10, .is_required = true),
            {0},
        },
    .state_bytes = sizeof(speed),
    .defaults = &(speed){.field = "audio"},
    .open = open_speed,
    .describe = describe,
    .run = run,
};
