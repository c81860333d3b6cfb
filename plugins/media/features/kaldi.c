/* Kaldi's filter banks, with the arguments of torchaudio.compliance.kaldi.fbank. */
#include "features/extractor.h"
#include "features/ops.h"

#include <float.h>
#include <math.h>

typedef struct kaldi {
    extractor base;
    int64_t num_mel_bins;
    double frame_length, frame_shift; /* in milliseconds */
    double low_freq, high_freq, dither, preemphasis_coefficient, blackman_coeff, energy_floor;
    double scale;
    bool remove_dc_offset, round_to_power_of_two, snip_edges, subtract_mean;
    bool use_energy, raw_energy, htk_compat, use_log_fbank, use_power;
    int window_type;
} kaldi;

static fl_status plan_frames(kaldi *self, fl_plugin_call *call) {
    extractor *base = &self->base;
    double rate = (double)rate_of(base);
    int32_t samples = (int32_t)(rate * self->frame_length * 0.001), size = 2;
    base->hop = (int64_t)(rate * self->frame_shift * 0.001);
    if (samples < 2 || samples > MAX_FFT_SIZE || base->hop < 1)
        return fl->fail(call, FL_ERR_ARGUMENT,
                        "frame_length is %d samples and frame_shift is %d; a frame needs 2 to %d, "
                        "and a shift at least 1. Both are in milliseconds",
                        samples, (int)base->hop, MAX_FFT_SIZE);
    while (size < samples)
        size *= 2;
    base->first_start = self->snip_edges ? 0 : base->hop / 2 - samples / 2;
    base->plan.frame_samples = samples;
    base->plan.fft_size = self->round_to_power_of_two ? size : samples;
    return FL_OK;
}

static fl_status open_kaldi(void *state, fl_plugin_call *call) {
    kaldi *self = state;
    extractor *base = &self->base;
    double rate = (double)rate_of(base);
    double high_hz = self->high_freq > 0 ? self->high_freq : rate / 2 + self->high_freq;
    if (high_hz - self->low_freq < 1 || high_hz > rate / 2)
        return fl->fail(call, FL_ERR_ARGUMENT,
                        "the bands from %g to %g Hz do not fit in the %g Hz that the audio has",
                        self->low_freq, high_hz, rate / 2);
    if (self->dither == 0)
        fl->set_not_random(call);
    base->kernel = choose_mel_kernel();
    base->dither = (float)self->dither;
    base->has_energy_first = self->use_energy && !self->htk_compat;
    mel_plan *plan = &base->plan;
    energy_kind energy = self->raw_energy ? RAW_ENERGY : WINDOWED_ENERGY;
    *plan = (mel_plan){.removes_mean = self->remove_dc_offset,
                       .preemphasis = (float)self->preemphasis_coefficient,
                       .takes_magnitude = !self->use_power,
                       .band_count = (int32_t)self->num_mel_bins,
                       .floor = FLT_EPSILON,
                       .log_scale = self->use_log_fbank,
                       .energy = self->use_energy ? energy : NO_ENERGY,
                       .energy_floor = fmaxf((float)self->energy_floor, FLT_EPSILON)};
    TRY(plan_frames(self, call));
    window_shape shape = {(window_kind)self->window_type, plan->frame_samples,
                          plan->frame_samples - 1, self->blackman_coeff};
    if (!make_window(call, plan, shape))
        return FL_ERR_MEMORY;
    return make_bands(
        call, plan,
        (mel_triangles){MEL_KALDI, self->low_freq, high_hz, .bin_hz = rate / plan->fft_size});
}

static fl_status describe(const void *state, fl_plugin_call *call) {
    return describe_features(state, call, FL_FREE_DIM);
}

static int64_t count_frames(const kaldi *self, int64_t samples) {
    int64_t hop = self->base.hop, spare = samples - self->base.plan.frame_samples;
    if (!self->snip_edges)
        return (samples + hop / 2) / hop;
    return spare >= 0 ? 1 + spare / hop : 0;
}

static fl_status scale_audio(fl_plugin_call *call, float scale, sequence *audio) {
    float *scaled = fl->scratch(call, (size_t)audio->length * sizeof *scaled);
    if (!scaled)
        return FL_ERR_MEMORY;
    for (int64_t i = 0; i < audio->length; i++)
        scaled[i] = audio->data[i] * scale;
    audio->data = scaled;
    return FL_OK;
}

static void fill_padding(const extractor *base, const features *made) {
    int64_t columns = rows_of(base), energy_column = base->has_energy_first ? 0 : columns - 1;
    for (int64_t i = made->computed * columns; i < made->frames * columns; i++)
        made->data[i] = made->silence;
    float energy = (float)log((double)base->plan.energy_floor);
    for (int64_t i = made->computed; base->plan.energy != NO_ENERGY && i < made->frames; i++)
        made->data[i * columns + energy_column] = energy;
}

/* The means are those of the frames before the padding. */
static fl_status subtract_means(fl_plugin_call *call, int64_t columns, const features *made) {
    double *means = fl->scratch(call, (size_t)columns * sizeof *means);
    if (!means)
        return FL_ERR_MEMORY;
    for (int64_t i = 0; i < columns; i++)
        means[i] = 0;
    double share = made->length ? 1 / (double)made->length : 0;
    for (int64_t frame = 0; frame < made->length; frame++)
        for (int64_t i = 0; i < columns; i++)
            means[i] += made->data[frame * columns + i] * share;
    for (int64_t frame = 0; frame < made->frames; frame++)
        for (int64_t i = 0; i < columns; i++)
            made->data[frame * columns + i] -= (float)means[i];
    return FL_OK;
}

static fl_status run(const void *state, fl_plugin_call *call) {
    const kaldi *self = state;
    sequence audio;
    TRY(get_mono(&self->base, call, &audio));
    if (self->scale != 1)
        TRY(scale_audio(call, (float)self->scale, &audio));
    features made = {count_frames(self, audio.steps), .length = count_frames(self, audio.length)};
    TRY(extract(&self->base, call, &audio, &made));
    fill_padding(&self->base, &made);
    return self->subtract_mean ? subtract_means(call, rows_of(&self->base), &made) : FL_OK;
}

static const char *const windows[] = {"hanning",     "hamming", "blackman",
                                      "rectangular", "povey",   NULL};

const fl_plugin_type kaldi_fbank_type = {
    .size = sizeof(fl_plugin_type),
    .name = "kaldi_fbank",
    .traits = FL_TRAIT_RANDOM | FL_TRAIT_CACHEABLE | FL_TRAIT_KEEPS_GEOMETRY,
    .parameters =
        (const fl_parameter[]){
            EXTRACTOR_PARAMETERS,
            FL_PARAMETER(kaldi, num_mel_bins, INTEGER, .low = 1, .high = MAX_BANDS),
            FL_PARAMETER(kaldi, frame_length, NUMBER, .high = 1e5),
            FL_PARAMETER(kaldi, frame_shift, NUMBER, .high = 1e5),
            FL_PARAMETER(kaldi, low_freq, NUMBER, .high = MAX_FEATURE_SAMPLE_RATE),
            FL_PARAMETER(kaldi, high_freq, NUMBER, .low = -1e6, .high = 1e6),
            FL_PARAMETER(kaldi, dither, NUMBER, .high = 1e6),
            FL_PARAMETER(kaldi, preemphasis_coefficient, NUMBER, .high = 1),
            FL_PARAMETER(kaldi, blackman_coeff, NUMBER, .high = 1),
            FL_PARAMETER(kaldi, energy_floor, NUMBER, .high = 1e30),
            FL_PARAMETER(kaldi, scale, NUMBER, .low = 1e-10, .high = 1e10),
            FL_PARAMETER(kaldi, remove_dc_offset, FLAG),
            FL_PARAMETER(kaldi, round_to_power_of_two, FLAG),
            FL_PARAMETER(kaldi, snip_edges, FLAG),
            FL_PARAMETER(kaldi, subtract_mean, FLAG),
            FL_PARAMETER(kaldi, use_energy, FLAG),
            FL_PARAMETER(kaldi, raw_energy, FLAG),
            FL_PARAMETER(kaldi, htk_compat, FLAG),
            FL_PARAMETER(kaldi, use_log_fbank, FLAG),
            FL_PARAMETER(kaldi, use_power, FLAG),
            FL_PARAMETER(kaldi, window_type, CHOICE, .choices = windows),
            {0},
        },
    .state_bytes = sizeof(kaldi),
    .defaults = &(kaldi){{"audio", "fbank", .edges = EDGE_SYMMETRIC, .has_time_first = true},
                         .num_mel_bins = 23,
                         .frame_length = 25,
                         .frame_shift = 10,
                         .low_freq = 20,
                         .preemphasis_coefficient = 0.97,
                         .blackman_coeff = 0.42,
                         .energy_floor = 1,
                         .scale = 1,
                         .remove_dc_offset = true,
                         .round_to_power_of_two = true,
                         .snip_edges = true,
                         .raw_energy = true,
                         .use_log_fbank = true,
                         .use_power = true,
                         .window_type = WINDOW_POVEY},
    .open = open_kaldi,
    .describe = describe,
    .run = run,
};
