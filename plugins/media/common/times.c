#include "common/times.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define NUMBER_CASE(dtype, type)                                                                   \
    case dtype: {                                                                                  \
        type number;                                                                               \
        memcpy(&number, (const char *)value->data + index * sizeof number, sizeof number);         \
        *out = (double)number;                                                                     \
        return true;                                                                               \
    }

bool media_number_at(const fl_value *value, size_t index, double *out) {
    if (value->kind != FL_KIND_ARRAY)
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

fl_status media_describe_times(const media_time_fields *fields, fl_plugin_call *call) {
    const char *names[] = {fields->start, fields->end, fields->duration};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (names[i])
            TRY(fl->get(call, names[i], NULL, &(fl_value){0}));
    return FL_OK;
}

/* A key of JSON Lines is JSON if some lines lack it, as those of whole files lack "offset". */
static bool parse_json_seconds(const fl_value *value, double *out) {
    char text[64] = "", *end = text;
    if (value->size_bytes < sizeof text)
        memcpy(text, value->data, value->size_bytes);
    if (strcmp(text, "null") == 0)
        return true;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (plain) {
        *out = strtod_l(text, &end, plain);
        freelocale(plain);
    }
    return end > text && !*end;
}

/* Gives NaN if there is no such time. */
static fl_status get_seconds(fl_plugin_call *call, const char *name, double *out) {
    fl_value value;
    *out = NAN;
    if (!name)
        return FL_OK;
    TRY(fl->get(call, name, NULL, &value));
    if (value.kind == FL_KIND_NULL || (value.kind == FL_KIND_TEXT && !value.size_bytes))
        return FL_OK;
    if (value.kind == FL_KIND_JSON && parse_json_seconds(&value, out))
        return FL_OK;
    if (value.kind == FL_KIND_TEXT || value.kind == FL_KIND_JSON)
        return fl->fail(call, FL_ERR_ARGUMENT,
                        "the field '%s' must be a number of seconds, not the text '%.*s'", name,
                        value.size_bytes < 40 ? (int)value.size_bytes : 40,
                        (const char *)value.data);
    if (value.ndim || !media_number_at(&value, 0, out))
        return fl->fail(call, FL_ERR_ARGUMENT, "the field '%s' must be a number of seconds", name);
    return FL_OK;
}

static fl_status get_start(fl_plugin_call *call, const char *name, double *out) {
    fl_value value = {0};
    if (name)
        TRY(fl->get(call, name, NULL, &value));
    bool is_list = value.ndim == 1 && value.shape[0] && media_number_at(&value, 0, out);
    return is_list ? FL_OK : get_seconds(call, name, out);
}

fl_status media_get_times(const media_time_fields *fields, fl_plugin_call *call, media_times *out) {
    double duration;
    TRY(get_start(call, fields->start, &out->start));
    TRY(get_seconds(call, fields->end, &out->end));
    TRY(get_seconds(call, fields->duration, &duration));
    out->start = isnan(out->start) ? 0 : out->start;
    if (!isnan(duration) && duration != -1)
        out->end = out->start + duration;
    else if (isnan(out->end) || out->end == -1)
        out->end = INFINITY;
    if (out->start < 0 || !(out->start < out->end))
        return fl->fail(call, FL_ERR_CORRUPT, "a segment cannot run from %g s to %g s", out->start,
                        out->end);
    return FL_OK;
}
