#include "audio/segment.h"

#include "audio/base/file.h"

#include <math.h>

/* Times are rounded, and programs disagree about the padding of lossy files. */
#define OVERSHOOT_SECONDS 0.5

static bool is_null(const fl_value *value) {
    return value->kind == FL_KIND_NULL || (value->kind == FL_KIND_TEXT && !value->size_bytes);
}

#define NUMBER_CASE(dtype, type)                                                                   \
    case dtype: {                                                                                  \
        type number;                                                                               \
        memcpy(&number, value->data, sizeof number);                                               \
        *out = (double)number;                                                                     \
        return true;                                                                               \
    }

static bool to_number(const fl_value *value, double *out) {
    if (value->kind != FL_KIND_ARRAY || value->ndim)
        return false;
    switch (value->dtype) {
        NUMBER_CASE(FL_UINT8, uint8_t)
        NUMBER_CASE(FL_INT8, int8_t)
        NUMBER_CASE(FL_UINT16, uint16_t)
        NUMBER_CASE(FL_INT16, int16_t)
        NUMBER_CASE(FL_UINT32, uint32_t)
        NUMBER_CASE(FL_INT32, int32_t)
        NUMBER_CASE(FL_UINT64, uint64_t)
        NUMBER_CASE(FL_INT64, int64_t)
        NUMBER_CASE(FL_FLOAT32, float)
        NUMBER_CASE(FL_FLOAT64, double)
    default:
        return false;
    }
}

fl_status audio_describe_times(const audio_time_fields *fields, fl_plugin_call *call) {
    const char *names[] = {fields->start, fields->end, fields->duration};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (names[i])
            TRY(fl->get(call, names[i], NULL, &(fl_value){0}));
    return FL_OK;
}

/* Gives NaN if there is no such time. */
static fl_status get_seconds(fl_plugin_call *call, const char *name, double *out) {
    fl_value value;
    *out = NAN;
    if (!name)
        return FL_OK;
    TRY(fl->get(call, name, NULL, &value));
    if (!is_null(&value) && !to_number(&value, out))
        return fl->fail(call, FL_ERR_ARGUMENT, "the field \"%s\" must be a number of seconds",
                        name);
    return FL_OK;
}

fl_status audio_get_times(const audio_time_fields *fields, double skip_seconds,
                          fl_plugin_call *call, audio_times *out) {
    double start, end, duration;
    TRY(get_seconds(call, fields->start, &start));
    TRY(get_seconds(call, fields->end, &end));
    TRY(get_seconds(call, fields->duration, &duration));
    start = isnan(start) ? 0 : start;
    if (!isnan(duration) && duration != -1)
        end = start + duration;
    else if (isnan(end) || end == -1)
        end = INFINITY;
    *out = (audio_times){start + skip_seconds, end};
    if (start < 0 || !(out->start < end))
        return fl->fail(call, FL_ERR_CORRUPT, "there is no audio from %g s to %g s", out->start,
                        end);
    return FL_OK;
}

fl_status audio_segment(fl_plugin_call *call, audio_times times, int64_t rate, int64_t frames,
                        audio_span *out) {
    double seconds = (double)frames / (double)rate;
    if (times.start >= seconds)
        return fl->fail(call, FL_ERR_CORRUPT, "the start is at %g s, but the recording lasts %g s",
                        times.start, seconds);
    if (isfinite(times.end) && times.end > seconds + OVERSHOOT_SECONDS)
        return fl->fail(call, FL_ERR_CORRUPT, "the end is at %g s, but the recording lasts %g s",
                        times.end, seconds);
    int64_t first = LESSER(llround(times.start * (double)rate), frames - 1);
    int64_t end = times.end < seconds ? llround(times.end * (double)rate) : frames;
    *out = (audio_span){first, GREATER(end - first, 1)};
    return FL_OK;
}
