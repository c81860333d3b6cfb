/* Noise at a drawn signal-to-noise ratio, as torchaudio's add_noise mixes it. */
#include "audio/reader.h"
#include "augment/decibels.h"
#include "augment/ops.h"
#include "features/fields.h"

#include <string.h>

/* Holds the drawn file from one round to the next. */
#define NOISE_FIELD "add_noise's file"

typedef struct noising {
    const char *field;
    const char *const *noise; /* recordings; none stands for Gaussian noise */
    size_t noise_count;
    int64_t sample_rate;
    const double *snr;
    size_t snr_count;
    double p;
} noising;

static fl_status open_noising(void *state, fl_plugin_call *call) {
    const noising *self = state;
    return check_decibels(call, "snr", self->snr, self->snr_count);
}

static fl_status describe(const void *state, fl_plugin_call *call) {
    const noising *self = state;
    TRY(describe_sequence(call, self->field, -1, &(sequence){0}));
    return self->noise_count ? describe_sample_rate(call, self->field, self->sample_rate) : FL_OK;
}

static double energy_of(const float *samples, int64_t count) {
    enum {
        PARTS = 8
    }; /* so that the additions overlap */
    double parts[PARTS] = {0}, sum = 0;
    int64_t i = 0;
    for (; i + PARTS <= count; i += PARTS)
        for (int part = 0; part < PARTS; part++)
            parts[part] += (double)samples[i + part] * samples[i + part];
    for (; i < count; i++)
        sum += (double)samples[i] * samples[i];
    for (int part = 0; part < PARTS; part++)
        sum += parts[part];
    return sum;
}

/* `out` may be `noise`. Noise that is silent adds nothing. */
static void mix(const float *signal, const float *noise, int64_t count, double ratio, float *out) {
    double energy = energy_of(noise, count);
    float scale = energy > 0 ? (float)(sqrt(energy_of(signal, count) / energy) / ratio) : 0;
    for (int64_t i = 0; i < count; i++)
        out[i] = signal[i] + noise[i] * scale;
}

/* `count` samples from a drawn place in a drawn file, which is repeated if it is shorter. */
static fl_status read_noise(const noising *self, fl_plugin_call *call, int64_t count,
                            const float **out) {
    int64_t rate;
    TRY(get_sample_rate(call, self->field, self->sample_rate, &rate));
    fl_plugin_extent file = FL_PLUGIN_EXTENT_INIT, asked = FL_PLUGIN_EXTENT_INIT;
    file.uri = self->noise[fl->draw_below(call, self->noise_count)];
    if (!fl->extent(call, NOISE_FIELD, &asked) && !has_field(call, NOISE_FIELD))
        TRY(fl->read(call, NOISE_FIELD, &file));
    audio_rows excerpt;
    TRY(audio_read_excerpt(call, NOISE_FIELD, rate, count, &excerpt));
    int64_t period = excerpt.span.count;
    if (!isfinite(energy_of(excerpt.data, period)))
        return fl->fail(call, FL_ERR_CORRUPT, "the noise has a NaN or an infinity");
    fl->remove(call, NOISE_FIELD);
    *out = excerpt.data;
    if (period == count)
        return FL_OK;
    float *repeated = fl->scratch(call, (size_t)(count + 2 * period) * sizeof *repeated);
    if (!repeated)
        return FL_ERR_MEMORY;
    for (int64_t at = 0; at < count + period; at += period)
        memcpy(repeated + at, excerpt.data, (size_t)period * sizeof *repeated);
    *out = repeated + fl->draw_below(call, (uint64_t)period);
    return FL_OK;
}

static fl_status run(const void *state, fl_plugin_call *call) {
    const noising *self = state;
    sequence audio;
    TRY(get_waveform(call, self->field, &audio));
    if (fl->draw_uniform(call) >= self->p || !audio.length)
        return FL_OK;
    double ratio = draw_decibels(call, self->snr, self->snr_count);
    const float *recorded = NULL;
    if (self->noise_count)
        TRY(read_noise(self, call, audio.length, &recorded));
    float *out = allocate_like(call, self->field, &audio, audio.steps);
    for (int64_t channel = 0; out && channel < audio.outer; channel++, out += audio.steps) {
        if (!recorded)
            fl->draw_normals(call, out, (size_t)audio.length);
        mix(audio.data + channel * audio.steps, recorded ? recorded : out, audio.length, ratio,
            out);
        memset(out + audio.length, 0, (size_t)(audio.steps - audio.length) * sizeof *out);
    }
    return FL_OK;
}

const fl_plugin_type add_noise_type = {
    .size = sizeof(fl_plugin_type),
    .name = "add_noise",
    .traits = FL_TRAIT_RANDOM | FL_TRAIT_KEEPS_GEOMETRY,
    .parameters =
        (const fl_parameter[]){
            FL_PARAMETER(noising, field, FIELD),
            FL_PARAMETER(noising, snr, NUMBERS, -MAX_DECIBELS, MAX_DECIBELS, .is_required = true),
            FL_PARAMETER(noising, noise, PATHS),
            FL_PARAMETER(noising, sample_rate, INTEGER, .low = 1, .high = AUDIO_MAX_RATE),
            FL_PARAMETER(noising, p, NUMBER, .high = 1),
            {0},
        },
    .state_bytes = sizeof(noising),
    .defaults = &(noising){"audio", .p = 1},
    .open = open_noising,
    .describe = describe,
    .run = run,
    .release_thread_state = audio_release_thread_state,
};
