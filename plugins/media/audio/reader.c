#include "audio/reader.h"

#include <stdlib.h>

audio_thread_objects *audio_thread_state(fl_plugin_call *call) {
    void **objects = fl->thread_state(call);
    if (objects && !*objects && !(*objects = calloc(1, sizeof(audio_thread_objects))))
        audio_fail_memory(call);
    return objects ? *objects : NULL;
}

void audio_release_thread_state(void *objects) {
    audio_release_objects(objects);
    free(objects);
}

fl_status audio_reader_open(audio_reader *out, fl_plugin_call *call, const char *field,
                            int64_t rate, audio_purpose purpose, audio_thread_objects *objects) {
    audio_recording *recording = &out->recording;
    *recording = (audio_recording){.purpose = purpose, .objects = objects};
    TRY(audio_open_file(call, field, &recording->file));
    TRY(audio_open(recording));
    audio_rates rates = out->rates = (audio_rates){recording->rate, rate ? rate : recording->rate};
    if (GREATER(rates.from, rates.to) > AUDIO_MAX_RATE_RATIO * LESSER(rates.from, rates.to))
        return fl->fail(call, FL_ERR_LIMIT, "the file's rate of %d Hz is too far from %lld Hz",
                        recording->rate, (long long)rate);
    out->frames = GREATER(audio_resampled_frames(rates, recording->frames), 1);
    return FL_OK;
}

fl_status audio_reader_fetch(audio_reader *reader, audio_span span) {
    reader->fetched = audio_resampling_input(reader->rates, reader->recording.frames, span);
    return reader->recording.fetch(&reader->recording, reader->fetched);
}

static fl_status decode_rows(audio_recording *recording, bool mixes, audio_rows out) {
    audio_sink sink = {.out = out.data,
                       .stride = out.stride,
                       .channels = recording->channels,
                       .mixes = mixes,
                       .first = out.span.first,
                       .next = out.span.first,
                       .end = out.span.first + out.span.count};
    TRY(recording->decode(recording, &sink));
    if (!audio_sink_is_full(&sink))
        return fl->fail(recording->file.call, FL_ERR_CORRUPT,
                        "the file is damaged or cut short at %.2f s",
                        (double)sink.next / recording->rate);
    return FL_OK;
}

static fl_status scratch_rows(fl_plugin_call *call, int32_t channels, audio_span span,
                              audio_rows *out) {
    size_t count = (size_t)span.count;
    *out = (audio_rows){fl->scratch(call, (size_t)channels * count * sizeof(float)), count, span};
    return out->data ? FL_OK : FL_ERR_MEMORY;
}

fl_status audio_reader_decode(audio_reader *reader, bool mixes, audio_rows out) {
    audio_recording *recording = &reader->recording;
    if (reader->rates.from == reader->rates.to)
        return decode_rows(recording, mixes, out);
    int32_t channels = mixes ? 1 : recording->channels;
    audio_rows in;
    TRY(scratch_rows(recording->file.call, channels, reader->fetched, &in));
    TRY(decode_rows(recording, mixes, in));
    return audio_resample(recording->file.call, recording->objects, reader->rates, channels, in,
                          out);
}

fl_status audio_read_excerpt(fl_plugin_call *call, const char *field, int64_t rate, int64_t count,
                             audio_rows *out) {
    audio_thread_objects *objects = audio_thread_state(call);
    if (!objects)
        return FL_ERR_MEMORY;
    audio_reader reader;
    TRY(audio_reader_open(&reader, call, field, rate, AUDIO_FOR_PART, objects));
    audio_span span = {0, LESSER(GREATER(count, 1), reader.frames)};
    span.first = (int64_t)fl->draw_below(call, (uint64_t)(reader.frames - span.count) + 1);
    TRY(audio_reader_fetch(&reader, span));
    TRY(scratch_rows(call, 1, span, out));
    return audio_reader_decode(&reader, true, *out);
}
