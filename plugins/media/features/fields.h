/* The fields that hold audio and its features, and the true length of one that is padded. */
#ifndef MEDIA_FEATURES_FIELDS_H
#define MEDIA_FEATURES_FIELDS_H

#include "common/api.h"

/* A field that goes with another, as "audio_length" does. Feedline refuses one that is too long. */
typedef struct field_name {
    char text[256];
} field_name;
field_name name_with(const char *field, const char *suffix);

/* A float32 array of one or two dimensions, seen as [outer, steps, inner] with time in the middle.
 */
typedef struct sequence {
    fl_value type;
    const float *data;
    int axis;
    int64_t outer, steps, inner;
    int64_t length;  /* the steps before the padding */
    bool has_length; /* FIELD_length has stated it */
} sequence;

/* Stands for the last axis, or for the first in the field "fbank". */
#define USUAL_TIME_AXIS 2
/* The fields that the operations give by default, up to NULL: Whisper's, the other features, and
 * then "audio". */
extern const char *const usual_fields[];

bool has_field(fl_plugin_call *call, const char *field);
/* In `describe`: the type alone, whose `ndim` is 0 if it is not known yet. It refuses a time axis
 * of a fixed size beside an axis that varies. */
fl_status describe_sequence(fl_plugin_call *call, const char *field, int64_t time_axis,
                            sequence *out);
fl_status get_sequence(fl_plugin_call *call, const char *field, int64_t time_axis, sequence *out);
/* The same for [samples] or [channels, samples], whose padding must be zeros. */
fl_status get_waveform(fl_plugin_call *call, const char *field, sequence *out);
/* Replaces the field by one of `steps` steps, which is yours to fill in. NULL fails the call. */
float *allocate_like(fl_plugin_call *call, const char *field, const sequence *like, int64_t steps);

fl_status declare_length(fl_plugin_call *call, const char *field);
fl_status set_length(fl_plugin_call *call, const char *field, int64_t length);

/* FIELD_sample_rate or else "sample_rate", or `stated` without those. They must agree with it. */
fl_status describe_sample_rate(fl_plugin_call *call, const char *field, int64_t stated);
fl_status get_sample_rate(fl_plugin_call *call, const char *field, int64_t stated, int64_t *out);
/* The rate that decode_audio() would have given this very field, or 0. */
fl_status get_own_sample_rate(fl_plugin_call *call, const char *field, int64_t *out);

#endif
