#include "sources/records/datum.h"

#include "base/cpu.h"
#include "sources/records/protobuf.h"

#include <inttypes.h>
#include <string.h>

enum {
    CHANNELS = 1,
    HEIGHT = 2,
    WIDTH = 3,
    DATA = 4, /* planes of pixels, or a file */
    LABEL = 5,
    FLOAT_DATA = 6,
    ENCODED = 7
};

static bool holds_floats(const fl_wire_field *field) {
    return field->number == FLOAT_DATA && field->bytes.size % sizeof(float) == 0 &&
           (field->type == FL_WIRE_FIXED32 || field->type == FL_WIRE_BYTES);
}

static fl_status check_size(const fl_datum *datum, size_t count, fl_error *err) {
    int64_t expected;
    if (datum->channels > 0 && datum->height > 0 && datum->width > 0 &&
        !__builtin_mul_overflow(datum->channels, datum->height * datum->width, &expected) &&
        (uint64_t)expected == count)
        return FL_OK;
    return fl_fail(err, FL_ERR_CORRUPT,
                   "the Datum has %zu values for %" PRId64 " channels of %" PRId64 " by %" PRId64,
                   count, datum->channels, datum->height, datum->width);
}

fl_status fl_datum_read(fl_bytes message, fl_datum *out, fl_error *err) {
    *out = (fl_datum){.message = message};
    int32_t integers[ENCODED + 1] = {0};
    size_t float_count = 0;
    for (fl_wire_field field; message.size;) {
        if (!fl_wire_take_field(&message, &field))
            return fl_fail(err, FL_ERR_CORRUPT, "the value is not a Caffe Datum, or is damaged");
        if (field.number > ENCODED)
            out->has_other_fields = true;
        else if (field.number == DATA && field.type == FL_WIRE_BYTES)
            out->data = field.bytes;
        else if (holds_floats(&field))
            float_count += field.bytes.size / sizeof(float);
        else if (field.number != DATA && field.number != FLOAT_DATA && field.type == FL_WIRE_VARINT)
            integers[field.number] = (int32_t)field.integer;
        else
            return fl_fail(err, FL_ERR_CORRUPT,
                           "the value is not a Caffe Datum: field %" PRIu64 " has another type",
                           field.number);
    }
    out->channels = integers[CHANNELS];
    out->height = integers[HEIGHT];
    out->width = integers[WIDTH];
    out->label = integers[LABEL];
    if (integers[ENCODED] && out->data.size) {
        out->content = FL_DATUM_ENCODED;
        return FL_OK;
    }
    /* As in Caffe, the floats count only where there are no bytes. */
    out->content = out->data.size ? FL_DATUM_PIXELS : FL_DATUM_FLOATS;
    return check_size(out, out->data.size ? out->data.size : float_count, err);
}

const char *fl_datum_field_name(const fl_datum *datum) {
    return datum->content == FL_DATUM_FLOATS ? "data" : "image";
}

fl_value fl_datum_type(const fl_datum *datum) {
    int64_t shape[] = {FL_FREE_DIM, FL_FREE_DIM, FL_FREE_DIM};
    if (datum->content == FL_DATUM_ENCODED)
        return fl_bytes_value(FL_KIND_BYTES, NULL, 0);
    if (datum->content == FL_DATUM_FLOATS)
        return fl_array_value(FL_FLOAT32, 3, shape, NULL);
    shape[2] = datum->channels;
    return fl_array_value(FL_UINT8, 3, shape, NULL);
}

/* Compilers vectorise this wherever they may shuffle bytes. */
__attribute__((always_inline)) static inline void interleave(const uint8_t *restrict first,
                                                             const uint8_t *restrict second,
                                                             const uint8_t *restrict third,
                                                             size_t count, uint8_t *restrict into) {
    for (size_t i = 0; i < count; i++) {
        into[3 * i] = first[i];
        into[3 * i + 1] = second[i];
        into[3 * i + 2] = third[i];
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void interleave_avx2(const uint8_t *const planes[3],
                                                            size_t count, uint8_t *into) {
    interleave(planes[0], planes[1], planes[2], count, into);
}
#endif

static void interleave_three(const uint8_t *const planes[3], size_t count, uint8_t *into) {
#ifdef __x86_64__
    if (fl_isa_has_avx2(fl_isa_active())) {
        interleave_avx2(planes, count, into);
        return;
    }
#endif
    interleave(planes[0], planes[1], planes[2], count, into);
}

static fl_value read_pixels(const fl_datum *datum, bool reverses_channels, fl_arena *arena) {
    size_t channels = (size_t)datum->channels, count = datum->data.size / channels;
    const uint8_t *planes = datum->data.data;
    const int64_t shape[] = {datum->height, datum->width, datum->channels};
    if (channels == 1)
        return fl_array_value(FL_UINT8, 3, shape, planes);
    uint8_t *pixels = fl_arena_alloc(arena, count, channels);
    if (pixels && channels == 3) {
        size_t first = reverses_channels ? 2 * count : 0;
        interleave_three(
            (const uint8_t *const[]){planes + first, planes + count, planes + 2 * count - first},
            count, pixels);
    } else if (pixels) {
        for (size_t channel = 0; channel < channels; channel++)
            for (size_t i = 0; i < count; i++)
                pixels[i * channels + channel] = planes[channel * count + i];
    }
    return fl_array_value(FL_UINT8, 3, shape, pixels);
}

static fl_value read_floats(const fl_datum *datum, fl_arena *arena) {
    const int64_t shape[] = {datum->channels, datum->height, datum->width};
    fl_value value = fl_array_value(FL_FLOAT32, 3, shape, NULL);
    uint8_t *end = fl_arena_alloc(arena, value.size_bytes, 1);
    value.data = end;
    fl_bytes rest = datum->message;
    for (fl_wire_field field; end && fl_wire_take_field(&rest, &field);) {
        if (holds_floats(&field)) {
            memcpy(end, field.bytes.data, field.bytes.size);
            end += field.bytes.size;
        }
    }
    return value;
}

fl_status fl_datum_append(const fl_datum *datum, bool reverses_channels, fl_sample *sample,
                          fl_error *err) {
    fl_value content = fl_bytes_value(FL_KIND_BYTES, datum->data.data, datum->data.size);
    if (datum->content == FL_DATUM_PIXELS)
        content = read_pixels(datum, reverses_channels, sample->arena);
    else if (datum->content == FL_DATUM_FLOATS)
        content = read_floats(datum, sample->arena);
    const void *label = fl_arena_copy(sample->arena, &datum->label, sizeof datum->label);
    if (!content.data || !label)
        return fl_fail_memory(err);
    FL_TRY(fl_sample_append(sample, fl_datum_field_name(datum), content, err));
    return fl_sample_append(sample, "label", fl_array_value(FL_INT64, 0, NULL, label), err);
}
