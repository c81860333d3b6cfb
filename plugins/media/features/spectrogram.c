/* torchaudio's MelSpectrogram, and its logarithm. */
#include "features/extractor.h"
#include "features/ops.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum {
    NO_LOG,
    NATURAL_LOG,
    COMMON_LOG,
    DECIBELS
};
enum {
    NOT_NORMALIZED,
    BY_WINDOW,
    BY_FRAME_LENGTH
};

typedef struct spectrogram {
    extractor base;
    int64_t n_fft, win_length, hop_length, n_mels;
    double f_min, f_max, power, mel_floor, log_offset, top_db;
    bool center;
    int window, normalized, pad_mode, norm, mel_scale, log_mel;
} spectrogram;

static fl_status check_arguments(const spectrogram *self, fl_plugin_call *call) {
    if (self->win_length > self->n_fft)
        return fl->fail(call, FL_ERR_ARGUMENT, "win_length %" PRId64 " is above n_fft %" PRId64,
                        self->win_length, self->n_fft);
    if (self->f_max - self->f_min < 1)
        return fl->fail(call, FL_ERR_ARGUMENT, "f_min %g must be below f_max %g", self->f_min,
                        self->f_max);
    if (self->power != 1 && self->power != 2)
        return fl->fail(call, FL_ERR_ARGUMENT, "power must be 1 or 2, not %g", self->power);
    if (self->top_db >= 0 && self->log_mel != DECIBELS)
        return fl->fail(call, FL_ERR_ARGUMENT, "top_db needs log_mel='dB'");
    return FL_OK;
}

static void normalize(const spectrogram *self, float *window) {
    double squares = self->normalized == BY_FRAME_LENGTH ? (double)self->n_fft : 0;
    for (int64_t i = 0; self->normalized == BY_WINDOW && i < self->n_fft; i++)
        squares += (double)window[i] * window[i];
    for (int64_t i = 0; squares > 0 && i < self->n_fft; i++)
        window[i] = (float)(window[i] / sqrt(squares));
}

static fl_status open_spectrogram(void *state, fl_plugin_call *call) {
    spectrogram *self = state;
    extractor *base = &self->base;
    /* As torchaudio places them, which rounds down both halves. */
    int64_t top_hz = rate_of(base) / 2, top_bin = self->n_fft / 2;
    self->win_length = self->win_length ? self->win_length : self->n_fft;
    self->f_max = self->f_max ? self->f_max : (double)top_hz;
    TRY(check_arguments(self, call));

    base->kernel = choose_mel_kernel();
    base->hop = self->hop_length ? self->hop_length : self->win_length / 2;
    base->first_start = self->center ? -(self->n_fft / 2) : 0;
    base->edges = (edge_rule)self->pad_mode;
    const double log_scales[] = {0, 1, M_LOG10E, M_LOG10E * 20 / self->power};
    base->plan = (mel_plan){.frame_samples = (int32_t)self->n_fft,
                            .fft_size = (int32_t)self->n_fft,
                            .takes_magnitude = self->power == 1,
                            .band_count = (int32_t)self->n_mels,
                            .offset = (float)self->log_offset,
                            .floor = (float)self->mel_floor,
                            .log_scale = (float)log_scales[self->log_mel]};
    int32_t samples = (int32_t)self->win_length;
    float *window = make_window(call, &base->plan,
                                (window_shape){(window_kind)self->window, samples, samples, 0.42});
    if (!window)
        return FL_ERR_MEMORY;
    normalize(self, window);
    return make_bands(call, &base->plan,
                      (mel_triangles){(mel_scale)self->mel_scale, self->f_min, self->f_max,
                                      (double)top_hz / (double)top_bin, self->norm});
}

static fl_status describe(const void *state, fl_plugin_call *call) {
    return describe_features(state, call, FL_FREE_DIM);
}

static int64_t count_frames(const spectrogram *self, int64_t samples) {
    int64_t spare = samples - 2 * self->base.first_start - self->n_fft;
    return samples && spare >= 0 ? 1 + spare / self->base.hop : 0;
}

static fl_status run(const void *state, fl_plugin_call *call) {
    const spectrogram *self = state;
    sequence audio;
    TRY(get_mono(&self->base, call, &audio));
    features made = {count_frames(self, audio.steps), .length = count_frames(self, audio.length)};
    TRY(extract(&self->base, call, &audio, &made));
    finish_bands(&self->base, &made, self->top_db < 0 ? -FLT_MAX : made.peak - (float)self->top_db,
                 0);
    return FL_OK;
}

#define CHOICE_OF(member, ...)                                                                     \
    FL_PARAMETER(spectrogram, member, CHOICE, .choices = (const char *const[]){__VA_ARGS__, NULL})

const fl_plugin_type mel_spectrogram_type = {
    .size = sizeof(fl_plugin_type),
    .name = "mel_spectrogram",
    .traits = FL_TRAIT_CACHEABLE | FL_TRAIT_KEEPS_GEOMETRY,
    .parameters =
        (const fl_parameter[]){
            EXTRACTOR_PARAMETERS,
            FL_PARAMETER(spectrogram, n_fft, INTEGER, .low = 2, .high = MAX_FFT_SIZE),
            FL_PARAMETER(spectrogram, win_length, INTEGER, .low = 2, .high = MAX_FFT_SIZE),
            FL_PARAMETER(spectrogram, hop_length, INTEGER, .low = 1, .high = INT32_MAX),
            FL_PARAMETER(spectrogram, n_mels, INTEGER, .low = 1, .high = MAX_BANDS),
            FL_PARAMETER(spectrogram, f_min, NUMBER, .high = MAX_FEATURE_SAMPLE_RATE),
            FL_PARAMETER(spectrogram, f_max, NUMBER, .low = 1, .high = MAX_FEATURE_SAMPLE_RATE),
            FL_PARAMETER(spectrogram, power, NUMBER),
            FL_PARAMETER(spectrogram, mel_floor, NUMBER, .low = 1e-37, .high = 1e30),
            FL_PARAMETER(spectrogram, log_offset, NUMBER, .high = 1e30),
            FL_PARAMETER(spectrogram, top_db, NUMBER, .high = 1000),
            FL_PARAMETER(spectrogram, center, FLAG),
            CHOICE_OF(window, "hann", "hamming", "blackman", "rectangular"),
            CHOICE_OF(normalized, "none", "window", "frame_length"),
            CHOICE_OF(pad_mode, "reflect", "constant", "replicate"),
            CHOICE_OF(norm, "none", "slaney"),
            CHOICE_OF(mel_scale, "htk", "slaney"),
            CHOICE_OF(log_mel, "none", "log", "log10", "dB"),
            {0},
        },
    .state_bytes = sizeof(spectrogram),
    .defaults = &(spectrogram){{"audio", .into = "spectrogram"},
                               .n_fft = 400,
                               .n_mels = 128,
                               .power = 2,
                               .mel_floor = 1e-10,
                               .top_db = -1,
                               .center = true},
    .open = open_spectrogram,
    .describe = describe,
    .run = run,
};
