/* Whisper's input: the log-mel spectrogram of 30 seconds. */
#include "features/extractor.h"
#include "features/ops.h"

#include <inttypes.h>
#include <math.h>

enum {
    RATE = 16000,
    FFT_SIZE = 400,
    HOP = 160
};

typedef struct whisper {
    extractor base;
    int64_t n_mels, chunk_length;
    bool truncation, return_attention_mask;
} whisper;

static int64_t frames_of(const whisper *self) {
    return self->chunk_length * RATE / HOP;
}

static fl_status open_whisper(void *state, fl_plugin_call *call) {
    whisper *self = state;
    if (rate_of(&self->base) != RATE)
        return fl->fail(call, FL_ERR_ARGUMENT,
                        "Whisper takes %d samples a second, and not %" PRId64
                        "; resample the audio with decode_audio(sample_rate=%d)",
                        RATE, self->base.sample_rate, RATE);
    mel_plan *plan = &self->base.plan;
    *plan = (mel_plan){.frame_samples = FFT_SIZE,
                       .fft_size = FFT_SIZE,
                       .band_count = (int32_t)self->n_mels,
                       .floor = 1e-10F,
                       .log_scale = (float)(M_LOG10E / 4)};
    self->base.kernel = choose_mel_kernel();
    if (!make_window(call, plan, (window_shape){WINDOW_HANN, FFT_SIZE, .period = FFT_SIZE}))
        return FL_ERR_MEMORY;
    return make_bands(call, plan,
                      (mel_triangles){MEL_SLANEY, 0, RATE / 2.0, (double)RATE / FFT_SIZE, true});
}

static fl_status describe(const void *state, fl_plugin_call *call) {
    const whisper *self = state;
    TRY(describe_features(&self->base, call, frames_of(self)));
    if (!self->return_attention_mask)
        return FL_OK;
    return fl->declare(call, "attention_mask", FL_ARRAY_TYPE(FL_INT32, frames_of(self)), false);
}

static fl_status run(const void *state, fl_plugin_call *call) {
    const whisper *self = state;
    sequence audio;
    TRY(get_mono(&self->base, call, &audio));
    audio.steps = self->chunk_length * RATE;
    if (audio.length > audio.steps && !self->truncation)
        return fl->fail(call, FL_ERR_LIMIT,
                        "the audio lasts %g seconds, and Whisper takes %" PRId64
                        "; leave such recordings out with filter_duration(), or cut their ends "
                        "with truncation=True",
                        (double)audio.length / RATE, self->chunk_length);
    audio.length = audio.length < audio.steps ? audio.length : audio.steps;
    features made = {.frames = frames_of(self), .length = (audio.length + HOP - 1) / HOP};
    TRY(extract(&self->base, call, &audio, &made));
    /* (max(x, peak - 8) + 4) / 4, of which the plan has done the division. */
    finish_bands(&self->base, &made, made.peak - 2, 1);
    if (!self->return_attention_mask)
        return FL_OK;
    int32_t *mask = fl->allocate(call, "attention_mask", FL_ARRAY_TYPE(FL_INT32, made.frames));
    for (int64_t i = 0; mask && i < made.frames; i++)
        mask[i] = i < made.length;
    return FL_OK;
}

const fl_plugin_type whisper_features_type = {
    .size = sizeof(fl_plugin_type),
    .name = "whisper_features",
    .traits = FL_TRAIT_CACHEABLE | FL_TRAIT_KEEPS_GEOMETRY,
    .parameters =
        (const fl_parameter[]){
            EXTRACTOR_PARAMETERS,
            FL_PARAMETER(whisper, n_mels, INTEGER, .low = 1, .high = MAX_BANDS),
            FL_PARAMETER(whisper, chunk_length, INTEGER, .low = 1, .high = 3600),
            FL_PARAMETER(whisper, truncation, FLAG),
            FL_PARAMETER(whisper, return_attention_mask, FLAG),
            {0},
        },
    .state_bytes = sizeof(whisper),
    .defaults = &(whisper){{"audio", "input_features", .first_start = -FFT_SIZE / 2, .hop = HOP},
                           .n_mels = 80,
                           .chunk_length = 30},
    .open = open_whisper,
    .describe = describe,
    .run = run,
};
