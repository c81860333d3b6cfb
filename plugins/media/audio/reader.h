/* Any span of the recording in a sample's field, at any rate, for the operations that decode.
 *
 * Spans count frames at that rate, so each is a slice of the whole at that rate. Any function here
 * may give FL_PENDING, and the next round then starts again with audio_reader_open(). */
#ifndef MEDIA_AUDIO_READER_H
#define MEDIA_AUDIO_READER_H

#include "audio/formats/recording.h"

typedef struct audio_reader {
    audio_recording recording;
    audio_rates rates;
    int64_t frames; /* at least one */
    audio_span fetched;
} audio_reader;

/* In `run`: the thread's objects, or NULL after a failure. The operation's type must have
 * audio_release_thread_state() as its `release_thread_state`. */
audio_thread_objects *audio_thread_state(fl_plugin_call *call);
void audio_release_thread_state(void *objects);

/* The field is one that `open_file` takes. A rate of 0 keeps the file's. */
fl_status audio_reader_open(audio_reader *out, fl_plugin_call *call, const char *field,
                            int64_t rate, audio_purpose purpose, audio_thread_objects *objects);
/* Reads what a span needs, which must lie within the recording. */
fl_status audio_reader_fetch(audio_reader *reader, audio_span span);
/* Then fills in that span: one row if it `mixes`, and else one for each channel. */
fl_status audio_reader_decode(audio_reader *reader, bool mixes, audio_rows out);

/* All of that for `count` mono samples from a drawn start, or all of a shorter recording. They are
 * in scratch memory, and `out->span.count` tells how many there are. It uses one draw. */
fl_status audio_read_excerpt(fl_plugin_call *call, const char *field, int64_t rate, int64_t count,
                             audio_rows *out);

#endif
