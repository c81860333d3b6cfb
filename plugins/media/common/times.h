/* Times that a sample's own fields give, as in a manifest of utterances or of actions. */
#ifndef MEDIA_COMMON_TIMES_H
#define MEDIA_COMMON_TIMES_H

#include "common/api.h"

/* Times are rounded, and programs disagree about where a recording ends. So a segment may end this
 * much after its recording. */
#define MEDIA_OVERSHOOT_SECONDS 0.5

/* Any may be NULL. */
typedef struct media_time_fields {
    const char *start, *end, *duration;
} media_time_fields;

/* In seconds. The end is infinite if none is given. */
typedef struct media_times {
    double start, end;
} media_times;

fl_status media_describe_times(const media_time_fields *fields, fl_plugin_call *call);
/* A null, an empty text, NaN, and an end or a duration of -1 all mean that there is none. A start
 * may be a list, such as a clip's times, whose first counts. */
fl_status media_get_times(const media_time_fields *fields, fl_plugin_call *call, media_times *out);

/* An element of an array. False for anything but integers, float32 and float64. */
bool media_number_at(const fl_value *value, size_t index, double *out);

#endif
