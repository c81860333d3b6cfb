/* The operation: which span of a recording a sample gets, at which rate, and in which fields. */
#include "audio/decode_audio.h"

#include "audio/reader.h"
#include "common/times.h"

#include <FLAC/format.h>
#include <libavcodec/avcodec.h>
#include <math.h>
#include <mpg123.h>
#include <opus.h>
#include <sndfile.h>
#include <soxr.h>
#include <stdio.h>
#include <vorbis/codec.h>

enum {
    START_RANDOM,
    START_FIRST,
    START_CENTER
};

typedef struct decoding {
    const char *field, *into;
    int64_t sample_rate, max_samples;
    bool mono, keep;
    double seconds;
    int start;
    double start_seconds; /* or negative, for `start` */
    const char *start_field, *end_field, *duration_field;

    media_time_fields times;
    const char *length_field, *rate_field;
} decoding;

/* cache() keeps results under these, since lossy decoders and soxr differ between versions. */
static void identify_libraries(fl_plugin_call *call) {
    const char *versions[] = {FLAC__VERSION_STRING, vorbis_version_string(), sf_version_string(),
                              opus_get_version_string(), soxr_version()};
    for (size_t i = 0; i < sizeof versions / sizeof *versions; i++)
        fl->identify(call, versions[i], strlen(versions[i]));
    unsigned numbers[] = {avcodec_version(), MPG123_API_VERSION};
    fl->identify(call, numbers, sizeof numbers);
}

static const char *joined(fl_plugin_call *call, const char *field, const char *suffix) {
    size_t size_bytes = strlen(field) + strlen(suffix) + 1;
    char *name = fl->scratch(call, size_bytes);
    if (name)
        snprintf(name, size_bytes, "%s%s", field, suffix);
    return name;
}

static fl_status open_op(void *state, fl_plugin_call *call) {
    decoding *op = state;
    if (op->end_field && op->duration_field)
        return fl->fail(call, FL_ERR_ARGUMENT, "give end_field or duration_field, not both");
    if (op->keep && strcmp(op->field, op->into) == 0)
        return fl->fail(call, FL_ERR_ARGUMENT,
                        "to keep the file, give into another name than field");
    if (op->seconds && op->sample_rate && op->seconds * (double)op->sample_rate < 0.5)
        return fl->fail(call, FL_ERR_ARGUMENT, "seconds=%g is less than one sample", op->seconds);
    op->times = (media_time_fields){op->start_field, op->end_field, op->duration_field};
    op->length_field = joined(call, op->into, "_length");
    /* A sample may have two recordings, at two rates. */
    op->rate_field =
        strcmp(op->into, "audio") == 0 ? "sample_rate" : joined(call, op->into, "_sample_rate");
    if (!op->length_field || !op->rate_field)
        return FL_ERR_MEMORY;
    if (!op->seconds || op->start != START_RANDOM || op->start_seconds >= 0)
        fl->set_not_random(call);
    identify_libraries(call);
    return FL_OK;
}

static int64_t crop_frames(const decoding *op, int64_t rate) {
    return GREATER(llround(op->seconds * (double)rate), 1);
}

static fl_value audio_type(const decoding *op, int64_t channels, int64_t frames) {
    return op->mono ? *FL_ARRAY_TYPE(FL_FLOAT32, frames)
                    : *FL_ARRAY_TYPE(FL_FLOAT32, channels, frames);
}

/* Later operations would take a source's own "audio_length" for the start of padding. */
static void remove_inputs(const decoding *op, fl_plugin_call *call) {
    if (!op->seconds)
        fl->remove(call, op->length_field);
    if (!op->keep && strcmp(op->field, op->into) != 0)
        fl->remove(call, op->field);
}

static fl_status describe(const void *state, fl_plugin_call *call) {
    const decoding *op = state;
    TRY(fl->take_file(call, op->field));
    TRY(media_describe_times(&op->times, call));
    remove_inputs(op, call);
    bool is_fixed = op->seconds && op->sample_rate;
    fl_value type =
        audio_type(op, FL_FREE_DIM, is_fixed ? crop_frames(op, op->sample_rate) : FL_FREE_DIM);
    TRY(fl->declare(call, op->into, &type, !op->seconds));
    TRY(fl->declare(call, op->rate_field, FL_SCALAR_TYPE(FL_INT64), false));
    return op->seconds ? fl->declare(call, op->length_field, FL_SCALAR_TYPE(FL_INT64), false)
                       : FL_OK;
}

/* Times halfway between two samples all go up, however they were rounded, so that segments of one
 * duration have one length. */
static int64_t nearest_frame(double seconds, double rate) {
    return llround(seconds * rate + 1e-5);
}

/* Opens the sample's file, and finds the span that its times name. */
static fl_status open_segment(const decoding *op, fl_plugin_call *call, media_times times,
                              audio_purpose purpose, audio_thread_objects *objects,
                              audio_reader *reader, audio_span *out) {
    TRY(audio_reader_open(reader, call, op->field, op->sample_rate, purpose, objects));
    double rate = (double)reader->rates.to, seconds = (double)reader->frames / rate;
    if (times.start >= seconds)
        return fl->fail(call, FL_ERR_CORRUPT, "the start is at %g s, but the recording lasts %g s",
                        times.start, seconds);
    if (isfinite(times.end) && times.end > seconds + MEDIA_OVERSHOOT_SECONDS)
        return fl->fail(call, FL_ERR_CORRUPT, "the end is at %g s, but the recording lasts %g s",
                        times.end, seconds);
    int64_t first = LESSER(nearest_frame(times.start, rate), reader->frames - 1);
    int64_t end = times.end < seconds ? nearest_frame(times.end, rate) : reader->frames;
    *out = (audio_span){first, GREATER(end - first, 1)};
    return FL_OK;
}

/* A start that is a number moves the segment's. */
static fl_status apply_start(const decoding *op, fl_plugin_call *call, media_times *times) {
    if (op->start_seconds >= times->end - times->start)
        return fl->fail(call, FL_ERR_CORRUPT, "the start is at %g s, but the segment lasts %g s",
                        op->start_seconds, times->end - times->start);
    times->start += GREATER(op->start_seconds, 0);
    return FL_OK;
}

static audio_span crop(const decoding *op, fl_plugin_call *call, int64_t rate, audio_span segment) {
    int64_t frames = crop_frames(op, rate), spare = segment.count - frames;
    if (!op->seconds || spare <= 0)
        return segment;
    if (op->start_seconds < 0 && op->start == START_RANDOM)
        segment.first += (int64_t)fl->draw_below(call, (uint64_t)spare + 1);
    else if (op->start_seconds < 0 && op->start == START_CENTER)
        segment.first += spare / 2;
    return (audio_span){segment.first, frames};
}

/* Makes the audio of `wanted`, padded with zeros to `length`. */
static fl_status make_audio(const decoding *op, fl_plugin_call *call, audio_reader *reader,
                            audio_span wanted, int64_t length) {
    int32_t channels = op->mono ? 1 : reader->recording.channels;
    audio_span decoded = audio_resampling_input(reader->rates, reader->recording.frames, wanted);
    int64_t samples = GREATER(decoded.count, length) * channels;
    if (samples > op->max_samples)
        return fl->fail(call, FL_ERR_LIMIT,
                        "the audio has %lld samples, and max_samples is %lld; crop it with "
                        "seconds=, or raise the limit",
                        (long long)samples, (long long)op->max_samples);
    TRY(audio_reader_fetch(reader, wanted));

    fl_value type = audio_type(op, channels, length);
    audio_rows out = {fl->allocate(call, op->into, &type), (size_t)length, wanted};
    if (!out.data)
        return FL_ERR_MEMORY;
    for (int32_t channel = 0; channel < channels; channel++)
        memset(out.data + channel * length + wanted.count, 0,
               (size_t)(length - wanted.count) * sizeof(float));
    return audio_reader_decode(reader, op->mono, out);
}

static fl_status run(const void *state, fl_plugin_call *call) {
    const decoding *op = state;
    audio_thread_objects *objects = audio_thread_state(call);
    if (!objects)
        return FL_ERR_MEMORY;
    media_times times;
    TRY(media_get_times(&op->times, call, &times));
    TRY(apply_start(op, call, &times));
    bool is_part = op->seconds || times.start > 0 || isfinite(times.end);
    audio_reader reader;
    audio_span wanted = {0};
    TRY(open_segment(op, call, times, is_part ? AUDIO_FOR_PART : AUDIO_FOR_WHOLE, objects, &reader,
                     &wanted));
    int64_t rate = reader.rates.to;
    wanted = crop(op, call, rate, wanted);
    TRY(make_audio(op, call, &reader, wanted, op->seconds ? crop_frames(op, rate) : wanted.count));
    remove_inputs(op, call);
    TRY(fl->set(call, op->rate_field, FL_SCALAR_TYPE(FL_INT64), &rate));
    return op->seconds ? fl->set(call, op->length_field, FL_SCALAR_TYPE(FL_INT64), &wanted.count)
                       : FL_OK;
}

static fl_status measure_file(const decoding *op, fl_plugin_call *call, media_times times,
                              double *seconds) {
    audio_thread_objects objects = {0};
    audio_reader reader;
    audio_span segment = {0};
    fl_status status = open_segment(op, call, times, AUDIO_FOR_LENGTH, &objects, &reader, &segment);
    audio_release_objects(&objects);
    if (status == FL_OK)
        *seconds = (double)segment.count / (double)reader.rates.to;
    return status;
}

/* The length before any crop. Where the fields give the end, the file is not opened. */
static fl_status measure(const void *state, fl_plugin_call *call, double *seconds) {
    const decoding *op = state;
    media_times times;
    TRY(media_get_times(&op->times, call, &times));
    *seconds = round((times.end - times.start) * 1e9) / 1e9; /* or 32.2 - 2.2 would pass 30 */
    return isfinite(times.end) ? FL_OK : measure_file(op, call, times, seconds);
}

const fl_plugin_type decode_audio_type = {
    .size = sizeof(fl_plugin_type),
    .name = "decode_audio",
    .traits = FL_TRAIT_RANDOM | FL_TRAIT_CACHEABLE | FL_TRAIT_KEEPS_GEOMETRY,
    .parameters =
        (const fl_parameter[]){
            FL_PARAMETER(decoding, field, FIELD),
            FL_PARAMETER(decoding, sample_rate, INTEGER, .low = 1, .high = AUDIO_MAX_RATE),
            FL_PARAMETER(decoding, mono, FLAG),
            FL_PARAMETER(decoding, seconds, NUMBER, .low = 1e-6, .high = 1e6),
            FL_PARAMETER(decoding, start, CHOICE,
                         .choices = (const char *const[]){"random", "first", "center", NULL}),
            FL_PARAMETER(decoding, start_seconds, NUMBER, .low = 0, .high = 1e9),
            FL_PARAMETER(decoding, into, FIELD),
            FL_PARAMETER(decoding, keep, FLAG),
            FL_PARAMETER(decoding, start_field, FIELD),
            FL_PARAMETER(decoding, end_field, FIELD),
            FL_PARAMETER(decoding, duration_field, FIELD),
            FL_PARAMETER(decoding, max_samples, INTEGER, .low = 1, .high = 1e12),
            {0}},
    .state_bytes = sizeof(decoding),
    .defaults = &(const decoding){.field = "data",
                                  .into = "audio",
                                  .max_samples = 1 << 28,
                                  .mono = true,
                                  .start_seconds = -1},
    .open = open_op,
    .describe = describe,
    .run = run,
    .release_thread_state = audio_release_thread_state,
    .measure = measure,
};
