/* Where decoders put their samples. It keeps those of one window, and mixes them down.
 *
 * A frame is one sample of each channel, and a position counts frames from the recording's start.
 */
#ifndef MEDIA_AUDIO_BASE_SINK_H
#define MEDIA_AUDIO_BASE_SINK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct audio_sink {
    float *out;
    size_t stride; /* from one channel of `out` to the next, in samples */
    int32_t channels;
    bool mixes;
    const uint8_t *rows; /* in which each channel goes, or NULL for its own */
    int64_t first;       /* the position of out[0] */
    /* It takes frames in order, from `next` up to `end`, and drops all others. So the window is
     * whole, with no gap, exactly when `next` has reached `end`. */
    int64_t next, end;
} audio_sink;

static inline bool audio_sink_is_full(const audio_sink *sink) {
    return sink->next >= sink->end;
}

void audio_put_planes(audio_sink *sink, int64_t position, int64_t frames,
                      const float *const *planes);
void audio_put_interleaved(audio_sink *sink, int64_t position, int64_t frames, const float *data);
/* Planes of signed integers of so many bits. */
void audio_put_integers(audio_sink *sink, int64_t position, int64_t frames,
                        const int32_t *const *planes, int32_t bits);

#endif
