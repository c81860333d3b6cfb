/* The tables of a plan. They are made in `open`, and last until `close`. */
#ifndef MEDIA_FEATURES_TABLES_H
#define MEDIA_FEATURES_TABLES_H

#include "common/api.h"
#include "features/kernel.h"

#define MAX_FFT_SIZE 32768
#define MAX_BANDS 4096

typedef enum window_kind {
    WINDOW_HANN,
    WINDOW_HAMMING,
    WINDOW_BLACKMAN,
    WINDOW_RECTANGULAR,
    WINDOW_POVEY,
} window_kind;

typedef struct window_shape {
    window_kind kind;
    int32_t samples, period;
    double blackman_coefficient;
} window_shape;

/* Gives the plan a window of its frame_samples, with the shape in the middle. NULL fails the call.
 */
float *make_window(fl_plugin_call *call, mel_plan *plan, window_shape shape);

typedef enum mel_scale {
    MEL_HTK,
    MEL_SLANEY,
    MEL_KALDI, /* HTK's, with triangles that are straight in mels, and not in hertz */
} mel_scale;

typedef struct mel_triangles {
    mel_scale scale;
    double low_hz, high_hz, bin_hz;
    bool has_unit_area;
} mel_triangles;

/* Gives the plan its roots and its bands, by its fft_size and band_count. */
fl_status make_bands(fl_plugin_call *call, mel_plan *plan, mel_triangles triangles);

#endif
