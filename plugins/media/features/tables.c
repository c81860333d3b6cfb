#include "features/tables.h"

#include <math.h>

/* In floats, with the roundings of PyTorch's windows, which show in bands 80 dB below the peak. */
static float window_at(window_shape shape, int32_t i) {
    float angle = (float)i * (float)(2 * M_PI / shape.period);
    float cosine = (float)cos((double)angle), hann = 0.5F - 0.5F * cosine;
    switch (shape.kind) {
    case WINDOW_HANN:
        return hann;
    case WINDOW_HAMMING:
        return 0.54F - 0.46F * cosine;
    case WINDOW_BLACKMAN:
        return (float)(shape.blackman_coefficient - 0.5 * cosine +
                       (0.5 - shape.blackman_coefficient) * cos(2.0 * angle));
    case WINDOW_POVEY:
        return (float)pow((double)hann, 0.85);
    default:
        return 1;
    }
}

float *make_window(fl_plugin_call *call, mel_plan *plan, window_shape shape) {
    float *window = fl->scratch(call, (size_t)plan->frame_samples * sizeof *window);
    int32_t first = (plan->frame_samples - shape.samples) / 2;
    for (int32_t i = 0; window && i < plan->frame_samples; i++)
        window[i] = i >= first && i < first + shape.samples ? window_at(shape, i - first) : 0;
    plan->window = window;
    return window;
}

/* Slaney's scale has 15 even steps up to 1 kHz, and then 27 for each factor of 6.4. A constant
 * factor makes no difference to the triangles, so HTK's has none here. */
static double mels_of(mel_scale scale, double hz) {
    if (scale != MEL_SLANEY)
        return log1p(hz / 700);
    return hz < 1000 ? hz * 15 / 1000 : 15 + log(hz / 1000) * 27 / log(6.4);
}

static double hz_of(mel_scale scale, double mels) {
    if (scale != MEL_SLANEY)
        return 700 * expm1(mels);
    return mels < 15 ? mels * 1000 / 15 : 1000 * exp((mels - 15) * log(6.4) / 27);
}

/* Writes the band's weights to `weights`. */
static mel_band make_band(const mel_plan *plan, mel_triangles triangles, int32_t index,
                          float *weights) {
    mel_scale scale = triangles.scale;
    double low = mels_of(scale, triangles.low_hz), high = mels_of(scale, triangles.high_hz);
    double mels[3], hz[3];
    for (int i = 0; i < 3; i++) {
        mels[i] = low + (high - low) * (index + i) / (plan->band_count + 1);
        hz[i] = hz_of(scale, mels[i]);
    }
    const double *corners = scale == MEL_KALDI ? mels : hz;
    double height = triangles.has_unit_area ? 2 / (hz[2] - hz[0]) : 1;
    int32_t last_bin = plan->fft_size / 2;
    mel_band band = {(int32_t)fmin(hz[0] / triangles.bin_hz, last_bin) + 1, 0, weights};
    for (int32_t bin = band.first_bin; bin <= last_bin && bin * triangles.bin_hz < hz[2]; bin++) {
        double at = bin * triangles.bin_hz;
        at = scale == MEL_KALDI ? mels_of(scale, at) : at;
        double rising = (at - corners[0]) / (corners[1] - corners[0]);
        double falling = (corners[2] - at) / (corners[2] - corners[1]);
        weights[band.bins++] = (float)(height * fmax(fmin(rising, falling), 0));
    }
    return band;
}

fl_status make_bands(fl_plugin_call *call, mel_plan *plan, mel_triangles triangles) {
    size_t size = (size_t)plan->fft_size, count = (size_t)plan->band_count;
    fft_root *roots = fl->scratch(call, size * sizeof *roots);
    mel_band *bands = fl->scratch(call, count * sizeof *bands);
    /* A bin lies in two triangles, or by a rounding at a corner, in three. */
    float *weights = fl->scratch(call, (size + 2 + count) * sizeof *weights);
    if (!roots || !bands || !weights)
        return FL_ERR_MEMORY;
    for (size_t k = 0; k < size; k++) {
        double angle = -2 * M_PI * (double)k / (double)size;
        roots[k] = (fft_root){(float)cos(angle), (float)sin(angle)};
    }
    for (int32_t i = 0; i < plan->band_count; weights += bands[i++].bins)
        bands[i] = make_band(plan, triangles, i, weights);
    plan->roots = roots;
    plan->bands = bands;
    return FL_OK;
}
