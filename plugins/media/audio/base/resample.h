/* Resampling of a part of a recording, with soxr at its high quality. */
#ifndef MEDIA_AUDIO_BASE_RESAMPLE_H
#define MEDIA_AUDIO_BASE_RESAMPLE_H

#include "audio/base/thread_objects.h"
#include "common/api.h"

/* The most by which two rates may differ, as a factor. */
#define AUDIO_MAX_RATE_RATIO 256

typedef struct audio_span {
    int64_t first, count;
} audio_span;

typedef struct audio_rates {
    int64_t from, to;
} audio_rates;

/* Rows of samples, `stride` apart, that hold a span of each channel. */
typedef struct audio_rows {
    float *data;
    size_t stride;
    audio_span span;
} audio_rows;

/* How many frames a whole recording has after resampling. */
int64_t audio_resampled_frames(audio_rates rates, int64_t frames);
/* The span of a recording of `frames` frames on which `wanted`, at the new rate, depends. */
audio_span audio_resampling_input(audio_rates rates, int64_t frames, audio_span wanted);
/* Fills `out` from `in`, whose span audio_resampling_input() gave. */
fl_status audio_resample(fl_plugin_call *call, audio_thread_objects *objects, audio_rates rates,
                         int32_t channels, audio_rows in, audio_rows out);

#endif
