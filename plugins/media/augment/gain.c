/* A change of volume. */
#include "augment/decibels.h"
#include "augment/ops.h"
#include "features/fields.h"

typedef struct gain {
    const char *field;
    const double *gain_db;
    size_t gain_count;
    double p;
    bool clamp;
} gain;

static fl_status open_gain(void *state, fl_plugin_call *call) {
    const gain *self = state;
    return check_decibels(call, "gain_db", self->gain_db, self->gain_count);
}

static fl_status describe(const void *state, fl_plugin_call *call) {
    return describe_sequence(call, ((const gain *)state)->field, -1, &(sequence){0});
}

static fl_status run(const void *state, fl_plugin_call *call) {
    const gain *self = state;
    sequence audio;
    TRY(get_waveform(call, self->field, &audio));
    if (fl->draw_uniform(call) >= self->p)
        return FL_OK;
    float factor = (float)draw_decibels(call, self->gain_db, self->gain_count);
    float most = self->clamp ? 1 : INFINITY;
    float *out = allocate_like(call, self->field, &audio, audio.steps);
    for (int64_t i = 0; out && i < audio.outer * audio.steps; i++) {
        float sample = audio.data[i] * factor;
        sample = sample > most ? most : sample;
        out[i] = sample < -most ? -most : sample;
    }
    return FL_OK;
}

const fl_plugin_type gain_type = {
    .size = sizeof(fl_plugin_type),
    .name = "gain",
    .traits = FL_TRAIT_RANDOM | FL_TRAIT_KEEPS_GEOMETRY,
    .parameters =
        (const fl_parameter[]){
            FL_PARAMETER(gain, field, FIELD),
            FL_PARAMETER(gain, gain_db, NUMBERS, -MAX_DECIBELS, MAX_DECIBELS, .is_required = true),
            FL_PARAMETER(gain, p, NUMBER, .high = 1),
            FL_PARAMETER(gain, clamp, FLAG),
            {0},
        },
    .state_bytes = sizeof(gain),
    .defaults = &(gain){"audio", .p = 1},
    .open = open_gain,
    .describe = describe,
    .run = run,
};
