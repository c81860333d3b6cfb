/* What the operations that make features share: their fields, and cutting audio into frames. */
#ifndef MEDIA_FEATURES_EXTRACTOR_H
#define MEDIA_FEATURES_EXTRACTOR_H

#include "features/fields.h"
#include "features/tables.h"

#define USUAL_SAMPLE_RATE 16000
#define MAX_FEATURE_SAMPLE_RATE 768000

/* What lies beyond the ends of a b c d. */
typedef enum edge_rule {
    EDGE_REFLECT,   /* c b | a b c d | c b */
    EDGE_ZEROS,     /* 0 0 | a b c d | 0 0 */
    EDGE_REPEAT,    /* a a | a b c d | d d */
    EDGE_SYMMETRIC, /* b a | a b c d | d c */
} edge_rule;

/* An operation's state starts with this. */
typedef struct extractor {
    const char *field, *into;
    bool keep;
    int64_t sample_rate; /* as it was stated, or 0 */

    mel_plan plan;
    mel_kernel *kernel;
    int64_t first_start, hop; /* of the frames; the first may start before the audio */
    edge_rule edges;
    float dither;
    bool has_time_first;
    bool has_energy_first;
} extractor;

#define EXTRACTOR_PARAMETERS                                                                       \
    FL_PARAMETER(extractor, field, FIELD), FL_PARAMETER(extractor, into, FIELD),                   \
        FL_PARAMETER(extractor, keep, FLAG),                                                       \
        FL_PARAMETER(extractor, sample_rate, INTEGER, .low = 2, .high = MAX_FEATURE_SAMPLE_RATE)

static inline int64_t rate_of(const extractor *self) {
    return self->sample_rate ? self->sample_rate : USUAL_SAMPLE_RATE;
}

static inline int64_t rows_of(const extractor *self) {
    return self->plan.band_count + (self->plan.energy != NO_ENERGY);
}

/* `frames` may be FL_FREE_DIM. The features are then ragged, unless the audio has one size. */
fl_status describe_features(const extractor *self, fl_plugin_call *call, int64_t frames);
/* One channel, at the rate that the plan was made for. */
fl_status get_mono(const extractor *self, fl_plugin_call *call, sequence *out);

typedef struct features {
    int64_t frames;
    int64_t length; /* those that the audio would have without its padding */
    /* Results: */
    float *data;
    int64_t computed; /* the frames after these hold only padding, and are not written yet */
    float silence;    /* a band's value in such a frame */
    float peak;       /* the highest value of all */
} features;

/* Puts the features in place of the audio, of which only the first `length` samples are read. */
fl_status extract(const extractor *self, fl_plugin_call *call, const sequence *audio,
                  features *out);
/* Completes [bands, frames] as max(x, floor) + shift. */
void finish_bands(const extractor *self, const features *made, float floor, float shift);

#endif
