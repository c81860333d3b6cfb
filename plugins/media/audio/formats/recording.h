/* A recording in any format: its shape, and any span of its samples.
 *
 * Each of the three steps may give FL_PENDING, and the next round then starts with the first. */
#ifndef MEDIA_AUDIO_FORMATS_RECORDING_H
#define MEDIA_AUDIO_FORMATS_RECORDING_H

#include "audio/base/file.h"
#include "audio/base/resample.h"
#include "audio/base/sink.h"
#include "audio/base/thread_objects.h"

#define AUDIO_MAX_CHANNELS 1024
#define AUDIO_MAX_RATE 1536000

typedef enum audio_purpose {
    AUDIO_FOR_WHOLE,
    AUDIO_FOR_PART,
    AUDIO_FOR_LENGTH, /* only audio_open() is called */
} audio_purpose;

typedef struct audio_recording audio_recording;
struct audio_recording {
    /* The caller sets these. The purpose decides what is read and cached, and never a sample. */
    audio_file file;
    audio_purpose purpose;
    audio_thread_objects *objects;

    /* Where the audio's format starts, after any tags, and where it ends. */
    uint64_t start, end;

    /* A format's opener sets the rest. */
    int32_t rate, channels;
    int64_t frames;
    /* Asks for the bytes that a span needs. */
    fl_status (*fetch)(audio_recording *recording, audio_span span);
    /* Fills the sink, which is for the span that was fetched. */
    fl_status (*decode)(audio_recording *recording, audio_sink *sink);
    void *state; /* in scratch memory */
};

/* Tells the format by the file's bytes, and learns its rate, channels and frames. */
fl_status audio_open(audio_recording *recording);

/* The openers. */
fl_status audio_open_wav(audio_recording *recording);
fl_status audio_open_with_sndfile(audio_recording *recording);
/* The same for a WAV file, whose samples are known to lie there whatever its header says. */
fl_status audio_open_wav_with_sndfile(audio_recording *recording, uint64_t data_offset,
                                      uint64_t data_bytes);
fl_status audio_open_flac(audio_recording *recording);
fl_status audio_open_ogg(audio_recording *recording);
fl_status audio_open_mpeg(audio_recording *recording);
fl_status audio_open_container(audio_recording *recording);

/* For formats that have no positions in them, or none to rely on. It gives the index that the cache
 * has, or else has `build` make one, which may read the whole file. `is_valid` checks a record. */
fl_status audio_index(audio_recording *recording,
                      fl_status (*build)(audio_recording *recording, audio_buffer *out),
                      bool (*is_valid)(audio_bytes index), bool is_quick, audio_bytes *out);

#endif
