#include "audio/base/sink.h"

/* The part of a block that the sink takes. */
typedef struct part {
    size_t skip, count;
    float *out;
} part;

static bool take(audio_sink *sink, int64_t position, int64_t frames, part *out) {
    int64_t end = position + frames < sink->end ? position + frames : sink->end;
    if (position > sink->next || end <= sink->next)
        return false;
    *out = (part){(size_t)(sink->next - position), (size_t)(end - sink->next),
                  sink->out + (sink->next - sink->first)};
    sink->next = end;
    return true;
}

static size_t row_of(const audio_sink *sink, size_t channel) {
    return sink->mixes ? 0 : sink->rows ? sink->rows[channel] : channel;
}

/* Stores one channel, whose sample i is VALUE. A mix is the sum in order, over the count. */
#define PUT_CHANNEL(sink, taken, channel, VALUE)                                                   \
    do {                                                                                           \
        float *restrict to = (taken).out + row_of(sink, channel) * (sink)->stride;                 \
        float divisor = (float)(sink)->channels;                                                   \
        if (!(sink)->mixes || !(channel))                                                          \
            for (size_t i = 0; i < (taken).count; i++)                                             \
                to[i] = (VALUE);                                                                   \
        else if ((channel) + 1 < (size_t)(sink)->channels)                                         \
            for (size_t i = 0; i < (taken).count; i++)                                             \
                to[i] += (VALUE);                                                                  \
        else                                                                                       \
            for (size_t i = 0; i < (taken).count; i++)                                             \
                to[i] = (to[i] + (VALUE)) / divisor;                                               \
    } while (0)

void audio_put_planes(audio_sink *sink, int64_t position, int64_t frames,
                      const float *const *planes) {
    part taken;
    if (!take(sink, position, frames, &taken))
        return;
    for (size_t channel = 0; channel < (size_t)sink->channels; channel++) {
        const float *from = planes[channel] + taken.skip;
        PUT_CHANNEL(sink, taken, channel, from[i]);
    }
}

void audio_put_interleaved(audio_sink *sink, int64_t position, int64_t frames, const float *data) {
    part taken;
    if (!take(sink, position, frames, &taken))
        return;
    size_t channels = (size_t)sink->channels;
    for (size_t channel = 0; channel < channels; channel++) {
        const float *from = data + taken.skip * channels + channel;
        if (channels == 1) /* the compiler vectorises a constant step */
            PUT_CHANNEL(sink, taken, channel, from[i]);
        else if (channels == 2)
            PUT_CHANNEL(sink, taken, channel, from[2 * i]);
        else
            PUT_CHANNEL(sink, taken, channel, from[channels * i]);
    }
}

void audio_put_integers(audio_sink *sink, int64_t position, int64_t frames,
                        const int32_t *const *planes, int32_t bits) {
    part taken;
    if (!take(sink, position, frames, &taken))
        return;
    float scale = 1 / (float)((int64_t)1 << (bits - 1));
    for (size_t channel = 0; channel < (size_t)sink->channels; channel++) {
        const int32_t *from = planes[channel] + taken.skip;
        PUT_CHANNEL(sink, taken, channel, (float)from[i] * scale);
    }
}
