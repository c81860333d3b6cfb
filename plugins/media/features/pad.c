/* Padding a batch's waveforms or features along their time axis, with masks and lengths. */
#include "features/fields.h"
#include "features/ops.h"

#include <inttypes.h>
#include <string.h>

typedef struct padding {
    const char *const *fields; /* none stands for those of usual_fields that are there */
    size_t field_count;
    double value;
    int64_t multiple, length, time_axis;
} padding;

typedef fl_status field_visitor(const padding *self, fl_plugin_call *call, const char *field);

static fl_status visit_fields(const padding *self, fl_plugin_call *call, field_visitor *visit) {
    size_t visited = 0;
    for (; visited < self->field_count; visited++)
        TRY(visit(self, call, self->fields[visited]));
    /* The first are Whisper's features, which its model takes at their full size. */
    for (const char *const *field = usual_fields + 1; !self->field_count && *field; field++) {
        if (!has_field(call, *field))
            continue;
        TRY(visit(self, call, *field));
        visited++;
    }
    return visited ? FL_OK
                   : fl->fail(call, FL_ERR_ARGUMENT,
                              "there is no 'audio', 'spectrogram' or 'fbank'; name what to pad "
                              "with fields=. Whisper's features need no padding");
}

static fl_status open_padding(void *state, fl_plugin_call *call) {
    const padding *self = state;
    if (self->length % self->multiple)
        return fl->fail(call, FL_ERR_ARGUMENT, "length %" PRId64 " is no multiple of %" PRId64,
                        self->length, self->multiple);
    return FL_OK;
}

static fl_status check_names_are_free(fl_plugin_call *call, const char *field) {
    const field_name added[] = {name_with(field, "mask"), name_with(field, "lengths")};
    for (int i = 0; i < 2; i++)
        if (has_field(call, added[i].text))
            return fl->fail(call, FL_ERR_ARGUMENT,
                            "it adds '%s', but that is there already; rename or drop it",
                            added[i].text);
    return FL_OK;
}

static fl_status describe_field(const padding *self, fl_plugin_call *call, const char *field) {
    sequence item;
    TRY(describe_sequence(call, field, self->time_axis, &item));
    fl->remove(call, name_with(field, "length").text);
    if (!item.type.ndim)
        return FL_OK;
    int64_t width = self->length ? self->length : FL_FREE_DIM;
    item.type.shape[item.axis] = width;
    TRY(fl->declare(call, field, &item.type, false));
    TRY(fl->declare(call, name_with(field, "mask").text, FL_ARRAY_TYPE(FL_BOOL, width), false));
    return fl->declare(call, name_with(field, "lengths").text, FL_SCALAR_TYPE(FL_INT64), false);
}

static fl_status describe(const void *state, fl_plugin_call *call) {
    return visit_fields(state, call, describe_field);
}

/* `first` is the rate of the batch's first sample, once that has been seen. */
static fl_status check_rate(fl_plugin_call *call, const char *field, int64_t *first) {
    int64_t rate;
    TRY(get_own_sample_rate(call, field, &rate));
    if (*first && rate != *first)
        return fl->fail(call, FL_ERR_MISMATCH,
                        "the batch has '%s' at %" PRId64 " and at %" PRId64
                        " samples a second; choose one rate with decode_audio(sample_rate=)",
                        field, *first, rate);
    *first = rate;
    return FL_OK;
}

static fl_status get_items(const padding *self, fl_plugin_call *call, const char *field,
                           int64_t count, sequence *items) {
    int64_t rate = 0;
    for (int64_t i = 0; i < count && fl->seek(call, i); i++) {
        const sequence *item = &items[i];
        TRY(check_rate(call, field, &rate));
        TRY(get_sequence(call, field, self->time_axis, &items[i]));
        if (item->type.ndim != items->type.ndim || item->outer != items->outer ||
            item->inner != items->inner)
            return fl->fail(call, FL_ERR_MISMATCH,
                            "'%s' differs between the batch's samples 0 and %" PRId64
                            " in more than axis %d; give all the same channels, or name the axis "
                            "of time with time_axis=",
                            field, i, items->axis);
        if (self->length && item->length > self->length)
            return fl->fail(call, FL_ERR_MISMATCH,
                            "'%s' has %" PRId64 " steps in the batch's sample %" PRId64
                            ", and length is %" PRId64
                            "; use filter_duration() or decode_audio(seconds=) first",
                            field, item->length, i, self->length);
    }
    return FL_OK;
}

static void write_item(const sequence *item, int64_t width, float value, float *out) {
    int64_t used = item->length * item->inner, all = width * item->inner;
    for (int64_t row = 0; row < item->outer; row++, out += all) {
        memcpy(out, item->data + row * item->steps * item->inner, (size_t)used * sizeof *out);
        for (int64_t i = used; i < all; i++)
            out[i] = value;
    }
}

static fl_status pad_field(const padding *self, fl_plugin_call *call, const char *field) {
    TRY(check_names_are_free(call, field));
    int64_t count = 1, width = self->length;
    while (fl->seek(call, count))
        count++;
    sequence *items = fl->scratch(call, (size_t)count * sizeof *items);
    if (!items)
        return FL_ERR_MEMORY;
    TRY(get_items(self, call, field, count, items));
    for (int64_t i = 0; i < count; i++)
        width = items[i].length > width ? items[i].length : width;
    width = (width + self->multiple - 1) / self->multiple * self->multiple;

    fl->remove(call, name_with(field, "length").text);
    float *padded = allocate_like(call, field, items, width);
    uint8_t *mask =
        fl->allocate(call, name_with(field, "mask").text, FL_ARRAY_TYPE(FL_BOOL, width));
    int64_t *lengths =
        fl->allocate(call, name_with(field, "lengths").text, FL_SCALAR_TYPE(FL_INT64));
    for (int64_t i = 0; padded && mask && lengths && i < count; i++, mask += width) {
        write_item(&items[i], width, (float)self->value,
                   padded + i * items->outer * width * items->inner);
        lengths[i] = items[i].length;
        memset(mask, 1, (size_t)lengths[i]);
        memset(mask + lengths[i], 0, (size_t)(width - lengths[i]));
    }
    return FL_OK;
}

static fl_status run(const void *state, fl_plugin_call *call) {
    return visit_fields(state, call, pad_field);
}

const fl_plugin_type pad_audio_type = {
    .size = sizeof(fl_plugin_type),
    .name = "pad_audio",
    .traits = FL_TRAIT_BATCHES | FL_TRAIT_KEEPS_GEOMETRY,
    .parameters =
        (const fl_parameter[]){
            FL_PARAMETER(padding, fields, TEXTS),
            FL_PARAMETER(padding, value, NUMBER),
            FL_PARAMETER(padding, multiple, INTEGER, .low = 1, .high = INT32_MAX),
            FL_PARAMETER(padding, length, INTEGER, .low = 1, .high = INT32_MAX),
            FL_PARAMETER(padding, time_axis, INTEGER, .low = -2, .high = 1),
            {0},
        },
    .state_bytes = sizeof(padding),
    .defaults = &(padding){.multiple = 1, .time_axis = USUAL_TIME_AXIS},
    .open = open_padding,
    .describe = describe,
    .run = run,
};
