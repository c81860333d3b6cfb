/* Noise at a drawn signal-to-noise ratio, as torchaudio's add_noise mixes it. */
#include "augment/decibels.h"
#include "augment/ops.h"
#include "features/fields.h"

#include <string.h>

typedef struct noising {
    const char *field;
    const double *snr;
    size_t snr_count;
    double p;
} noising;

static fl_status open_noising(void *state, fl_plugin_call *call) {
    const noising *self = state;
    return check_decibels(call, "snr", self->snr, self->snr_count);
}

static fl_status describe(const void *state, fl_plugin_call *call) {
    return describe_sequence(call, ((const noising *)state)->field, -1, &(sequence){0});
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

static fl_status run(const void *state, fl_plugin_call *call) {
    const noising *self = state;
    sequence audio;
    TRY(get_waveform(call, self->field, &audio));
    if (fl->draw_uniform(call) >= self->p || !audio.length)
        return FL_OK;
    double ratio = draw_decibels(call, self->snr, self->snr_count);
    float *out = allocate_like(call, self->field, &audio, audio.steps);
    for (int64_t channel = 0; out && channel < audio.outer; channel++, out += audio.steps) {
        fl->draw_normals(call, out, (size_t)audio.length);
        mix(audio.data + channel * audio.steps, out, audio.length, ratio, out);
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
            FL_PARAMETER(noising, p, NUMBER, .high = 1),
            {0},
        },
    .state_bytes = sizeof(noising),
    .defaults = &(noising){"audio", .p = 1},
    .open = open_noising,
    .describe = describe,
    .run = run,
};
