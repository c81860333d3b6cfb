/* SpecAugment's masks, drawn as torchaudio draws them, over the frames before the padding. */
#include "augment/ops.h"
#include "features/fields.h"

#include <string.h>

typedef struct masking {
    const char *field; /* NULL stands for the one of usual_fields that is there */
    int64_t n_time_masks, time_mask_param, n_freq_masks, freq_mask_param, time_axis;
    double p;
    bool zero_masking;
} masking;

typedef struct span {
    int64_t start, end;
} span;

/* A matrix, and the part of it that is no padding. */
typedef struct matrix {
    float *data;
    int64_t row_size;
    span real[2];
} matrix;

/* In `describe`, a field that is not known yet counts as being there. */
static size_t find_fields(const masking *self, fl_plugin_call *call, const char *found[3]) {
    size_t count = 0;
    if (self->field)
        found[count++] = self->field;
    for (const char *const *field = usual_fields; !self->field && field[1]; field++)
        if (has_field(call, *field))
            found[count++] = *field;
    return count;
}

static fl_status fail_no_choice(fl_plugin_call *call) {
    return fl->fail(call, FL_ERR_ARGUMENT,
                    "it needs exactly one of 'input_features', 'spectrogram' and 'fbank'; make "
                    "the features first, or name them with field=");
}

static fl_status fail_vector(fl_plugin_call *call, const char *field) {
    return fl->fail(call, FL_ERR_ARGUMENT,
                    "'%s' is a vector; masks are for features, so make those first", field);
}

static fl_status describe(const void *state, fl_plugin_call *call) {
    const masking *self = state;
    const char *fields[3];
    size_t count = find_fields(self, call, fields);
    for (size_t i = 0; i < count; i++) {
        sequence features;
        TRY(describe_sequence(call, fields[i], self->time_axis, &features));
        if (features.type.ndim == 1)
            return fail_vector(call, fields[i]);
    }
    return count ? FL_OK : fail_no_choice(call);
}

static float mean_of(const matrix *of) {
    enum {
        PARTS = 8
    }; /* so that the additions overlap */
    double parts[PARTS] = {0}, sum = 0;
    int64_t rows = of->real[0].end, columns = of->real[1].end;
    for (int64_t row = 0; row < rows; row++) {
        const float *values = of->data + row * of->row_size;
        int64_t i = 0;
        for (; i + PARTS <= columns; i += PARTS)
            for (int part = 0; part < PARTS; part++)
                parts[part] += values[i + part];
        for (; i < columns; i++)
            sum += values[i];
    }
    for (int part = 0; part < PARTS; part++)
        sum += parts[part];
    return rows && columns ? (float)(sum / (double)(rows * columns)) : 0;
}

/* The width is below `limit`, and below the share `p` of the axis. */
static span draw_span(fl_plugin_call *call, int64_t size, int64_t limit, double p) {
    int64_t share = (int64_t)((double)size * p);
    double width = fl->draw_uniform(call) * (double)(limit < share ? limit : share);
    int64_t start = (int64_t)(fl->draw_uniform(call) * ((double)size - width));
    return (span){start, start + (int64_t)width};
}

static void mask(const matrix *in, int axis, span along, float value) {
    span rows = axis ? in->real[0] : along, columns = axis ? along : in->real[1];
    for (int64_t row = rows.start; row < rows.end; row++)
        for (int64_t i = columns.start; i < columns.end; i++)
            in->data[row * in->row_size + i] = value;
}

static fl_status run(const void *state, fl_plugin_call *call) {
    const masking *self = state;
    const char *fields[3];
    if (find_fields(self, call, fields) != 1)
        return fail_no_choice(call);
    sequence features;
    TRY(get_sequence(call, fields[0], self->time_axis, &features));
    if (features.type.ndim != 2)
        return fail_vector(call, fields[0]);
    matrix out = {allocate_like(call, fields[0], &features, features.steps),
                  .row_size = features.type.shape[1]};
    if (!out.data)
        return FL_ERR_MEMORY;
    memcpy(out.data, features.data, features.type.size_bytes);
    int time = features.axis, frequency = !time;
    int64_t bands = features.type.shape[frequency];
    out.real[time].end = features.length;
    out.real[frequency].end = bands;
    float value = self->zero_masking ? 0 : mean_of(&out);
    for (int64_t i = 0; i < self->n_time_masks; i++)
        mask(&out, time, draw_span(call, features.length, self->time_mask_param, self->p), value);
    for (int64_t i = 0; i < self->n_freq_masks; i++)
        mask(&out, frequency, draw_span(call, bands, self->freq_mask_param, self->p), value);
    return FL_OK;
}

const fl_plugin_type spec_augment_type = {
    .size = sizeof(fl_plugin_type),
    .name = "spec_augment",
    .traits = FL_TRAIT_RANDOM | FL_TRAIT_KEEPS_GEOMETRY,
    .parameters =
        (const fl_parameter[]){
            FL_PARAMETER(masking, field, FIELD),
            FL_PARAMETER(masking, n_time_masks, INTEGER, .high = 10000, .is_required = true),
            FL_PARAMETER(masking, time_mask_param, INTEGER, .high = INT32_MAX, .is_required = true),
            FL_PARAMETER(masking, n_freq_masks, INTEGER, .high = 10000, .is_required = true),
            FL_PARAMETER(masking, freq_mask_param, INTEGER, .high = INT32_MAX, .is_required = true),
            FL_PARAMETER(masking, p, NUMBER, .high = 1),
            FL_PARAMETER(masking, zero_masking, FLAG),
            FL_PARAMETER(masking, time_axis, INTEGER, .low = -2, .high = 1),
            {0},
        },
    .state_bytes = sizeof(masking),
    .defaults = &(masking){.time_axis = USUAL_TIME_AXIS, .p = 1},
    .describe = describe,
    .run = run,
};
