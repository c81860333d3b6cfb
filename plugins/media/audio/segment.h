/* The part of a recording that a sample's own fields name, as in a manifest of utterances. */
#ifndef MEDIA_AUDIO_SEGMENT_H
#define MEDIA_AUDIO_SEGMENT_H

#include "audio/base/resample.h"

/* Any may be NULL. */
typedef struct audio_time_fields {
    const char *start, *end, *duration;
} audio_time_fields;

/* In seconds. The end is infinite if none is given. */
typedef struct audio_times {
    double start, end;
} audio_times;

fl_status audio_describe_times(const audio_time_fields *fields, fl_plugin_call *call);
/* The sample's times, less the first `skip_seconds`. */
fl_status audio_get_times(const audio_time_fields *fields, double skip_seconds,
                          fl_plugin_call *call, audio_times *out);
/* Those times in a recording of so many frames. The span is never empty. */
fl_status audio_segment(fl_plugin_call *call, audio_times times, int64_t rate, int64_t frames,
                        audio_span *out);

#endif
