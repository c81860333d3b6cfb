#include "features/fields.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define VECTOR FL_ARRAY_TYPE(FL_FLOAT32, FL_FREE_DIM)
#define MATRIX FL_ARRAY_TYPE(FL_FLOAT32, FL_FREE_DIM, FL_FREE_DIM)

const char *const usual_fields[] = {"input_features", "spectrogram", "fbank", "audio", NULL};

field_name name_with(const char *field, const char *suffix) {
    field_name name;
    snprintf(name.text, sizeof name.text, "%s_%s", field, suffix);
    return name;
}

bool has_field(fl_plugin_call *call, const char *field) {
    return fl->get(call, field, NULL, &(fl_value){0}) == FL_OK;
}

/* Leaves *out alone if there is no such field. */
static fl_status get_integer(fl_plugin_call *call, const char *field, int64_t *out) {
    fl_value value;
    if (fl->get(call, field, NULL, &value) != FL_OK)
        return FL_OK;
    int32_t narrow;
    bool is_scalar = value.kind == FL_KIND_ARRAY && !value.ndim;
    if (is_scalar && value.dtype == FL_INT32) {
        memcpy(&narrow, value.data, sizeof narrow);
        *out = narrow;
    } else if (is_scalar && value.dtype == FL_INT64) {
        memcpy(out, value.data, sizeof *out);
    } else {
        return fl->fail(call, FL_ERR_ARGUMENT, "'%s' must be one int64 or int32", field);
    }
    return *out >= 0 ? FL_OK : fl->fail(call, FL_ERR_CORRUPT, "'%s' is %" PRId64, field, *out);
}

static fl_status set_axes(fl_plugin_call *call, const char *field, int64_t time_axis,
                          sequence *out) {
    int ndim = out->type.ndim;
    if (time_axis == USUAL_TIME_AXIS)
        time_axis = strcmp(field, "fbank") == 0 ? 0 : -1;
    out->axis = (int)(time_axis < 0 ? time_axis + ndim : time_axis);
    if (out->axis < 0 || out->axis >= ndim)
        return fl->fail(call, FL_ERR_ARGUMENT, "'%s' is a vector, and has no axis %" PRId64, field,
                        time_axis);
    out->outer = out->axis ? out->type.shape[0] : 1;
    out->length = out->steps = out->type.shape[out->axis];
    out->inner = out->axis + 1 < ndim ? out->type.shape[1] : 1;
    return FL_OK;
}

fl_status describe_sequence(fl_plugin_call *call, const char *field, int64_t time_axis,
                            sequence *out) {
    *out = (sequence){.steps = FL_FREE_DIM};
    fl_value as_vector, as_matrix;
    bool is_matrix = fl->get(call, field, MATRIX, &as_matrix) == FL_OK;
    fl_status status = fl->get(call, field, VECTOR, &as_vector);
    if (is_matrix == (status == FL_OK)) /* only a type that is unknown fits both */
        return status;
    out->type = is_matrix ? as_matrix : as_vector;
    TRY(set_axes(call, field, time_axis, out));
    fl_value length; /* one that is unknown has the type of bytes */
    out->has_length = fl->get(call, name_with(field, "length").text, NULL, &length) == FL_OK &&
                      length.kind == FL_KIND_ARRAY;
    if (out->steps != FL_FREE_DIM && out->outer * out->inner == FL_FREE_DIM &&
        time_axis == USUAL_TIME_AXIS)
        return fl->fail(call, FL_ERR_ARGUMENT,
                        "it is axis %d of '%s' whose size varies; name the axis of time with "
                        "time_axis=",
                        !out->axis, field);
    return FL_OK;
}

static bool is_silent_from(const sequence *audio, int64_t first) {
    int has_sound = 0;
    for (int64_t channel = 0; channel < audio->outer; channel++)
        for (int64_t i = first; i < audio->steps; i++)
            has_sound |= audio->data[channel * audio->steps + i] != 0;
    return !has_sound;
}

/* Padded audio that was renamed without its length would have its padding taken for sound. */
static fl_status check_length_is_not_left(fl_plugin_call *call, const char *field,
                                          const sequence *audio) {
    fl_value left;
    int64_t length;
    if (audio->has_length || audio->inner != 1 || has_field(call, "audio") ||
        fl->get(call, "audio_length", FL_SCALAR_TYPE(FL_INT64), &left) != FL_OK)
        return FL_OK;
    memcpy(&length, left.data, sizeof length);
    if (length <= 0 || length >= audio->steps || !is_silent_from(audio, length))
        return FL_OK;
    return fl->fail(call, FL_ERR_ARGUMENT,
                    "'%s' is padded, but its length is in 'audio_length'; rename that to "
                    "'%s_length'",
                    field, field);
}

fl_status get_sequence(fl_plugin_call *call, const char *field, int64_t time_axis, sequence *out) {
    *out = (sequence){0};
    TRY(fl->get(call, field, NULL, &out->type));
    TRY(fl->get(call, field, out->type.ndim == 2 ? MATRIX : VECTOR, &out->type));
    TRY(set_axes(call, field, time_axis, out));
    const void *data = out->type.data;
    if ((uintptr_t)data % sizeof(float)) { /* as it lies in a file */
        void *copy = fl->scratch(call, out->type.size_bytes);
        if (!copy)
            return FL_ERR_MEMORY;
        data = memcpy(copy, data, out->type.size_bytes);
    }
    static const float nothing;
    out->data = data ? data : &nothing;

    int64_t length = -1;
    TRY(get_integer(call, name_with(field, "length").text, &length));
    if (length > out->steps)
        return fl->fail(call, FL_ERR_ARGUMENT,
                        "'%s_length' is %" PRId64 ", but axis %d of '%s' has %" PRId64
                        " steps; correct the length, or drop it",
                        field, length, out->axis, field, out->steps);
    out->has_length = length >= 0;
    out->length = out->has_length ? length : out->steps;
    return check_length_is_not_left(call, field, out);
}

fl_status get_waveform(fl_plugin_call *call, const char *field, sequence *out) {
    TRY(get_sequence(call, field, -1, out));
    if (out->outer > out->steps && out->steps && out->outer > 8)
        return fl->fail(call, FL_ERR_ARGUMENT,
                        "'%s' has %" PRId64 " channels of %" PRId64
                        " samples; transpose it to [channels, samples]",
                        field, out->outer, out->steps);
    if (!is_silent_from(out, out->length))
        return fl->fail(call, FL_ERR_ARGUMENT,
                        "'%s' has sound after the %" PRId64
                        " samples that '%s_length' states; correct the length, or drop it",
                        field, out->length, field);
    return FL_OK;
}

float *allocate_like(fl_plugin_call *call, const char *field, const sequence *like, int64_t steps) {
    fl_value type = like->type;
    type.shape[like->axis] = steps;
    return fl->allocate(call, field, &type);
}

fl_status declare_length(fl_plugin_call *call, const char *field) {
    return fl->declare(call, name_with(field, "length").text, FL_SCALAR_TYPE(FL_INT64), false);
}

fl_status set_length(fl_plugin_call *call, const char *field, int64_t length) {
    return fl->set(call, name_with(field, "length").text, FL_SCALAR_TYPE(FL_INT64), &length);
}

static fl_status fail_no_rate(fl_plugin_call *call) {
    return fl->fail(call, FL_ERR_ARGUMENT,
                    "no field 'sample_rate' tells the audio's rate; state it, as in "
                    "sample_rate=16000");
}

fl_status describe_sample_rate(fl_plugin_call *call, const char *field, int64_t stated) {
    bool is_told =
        has_field(call, name_with(field, "sample_rate").text) || has_field(call, "sample_rate");
    return stated || is_told ? FL_OK : fail_no_rate(call);
}

fl_status get_own_sample_rate(fl_plugin_call *call, const char *field, int64_t *out) {
    *out = 0;
    if (strcmp(field, "audio") == 0)
        return get_integer(call, "sample_rate", out);
    return get_integer(call, name_with(field, "sample_rate").text, out);
}

fl_status get_sample_rate(fl_plugin_call *call, const char *field, int64_t stated, int64_t *out) {
    TRY(get_own_sample_rate(call, field, out));
    if (!*out) {
        *out = stated;
        TRY(get_integer(call, "sample_rate", out));
    }
    if (stated && *out != stated)
        return fl->fail(call, FL_ERR_ARGUMENT,
                        "the audio has %" PRId64 " samples a second, and not %" PRId64
                        "; resample it with decode_audio(sample_rate=%" PRId64 ")",
                        *out, stated, stated);
    return *out ? FL_OK : fail_no_rate(call);
}
