/* What libsndfile reads for us: AIFF, AU, Wave64, NIST SPHERE, and WAV with A-law, ADPCM and such.
 *
 * It cannot wait for bytes. A read of any that are missing fails, and they are asked for. */
#include "audio/formats/recording.h"

#include <sndfile.h>
#include <stdio.h>
#include <stdlib.h>

#define BLOCK_SAMPLES 4096
#define HEADER_BYTES 1024

typedef struct reader {
    const audio_recording *recording;
    uint64_t size_offset; /* of a WAV file's size of its samples, which is shown as `size`; or 0 */
    uint32_t size;
    SF_INFO info;
    sf_count_t position;
    fl_status status; /* of the first read that failed */
} reader;

static sf_count_t get_length(void *user) {
    const audio_recording *recording = ((reader *)user)->recording;
    return (sf_count_t)(recording->end - recording->start);
}

static sf_count_t tell(void *user) {
    return ((reader *)user)->position;
}

static sf_count_t seek(sf_count_t offset, int whence, void *user) {
    reader *self = user;
    sf_count_t base = whence == SEEK_CUR   ? self->position
                      : whence == SEEK_END ? get_length(user)
                                           : 0;
    if (__builtin_add_overflow(base, offset, &offset) || offset < 0)
        return -1;
    return self->position = offset;
}

static sf_count_t read_bytes(void *out, sf_count_t count, void *user) {
    reader *self = user;
    uint64_t at = self->recording->start + (uint64_t)self->position;
    audio_bytes bytes;
    if (self->status == FL_OK && count > 0)
        self->status = audio_peek(&self->recording->file, at, (uint64_t)count, &bytes);
    if (self->status != FL_OK || count <= 0) {
        self->position = get_length(user); /* which ends libsndfile's walk of the chunks */
        return 0;
    }
    memcpy(out, bytes.data, bytes.size);
    for (uint64_t i = 0; self->size_offset && i < sizeof self->size; i++)
        if (self->size_offset + i >= at && self->size_offset + i - at < bytes.size)
            ((uint8_t *)out)[self->size_offset + i - at] = (uint8_t)(self->size >> 8 * i);
    self->position += (sf_count_t)bytes.size;
    return (sf_count_t)bytes.size;
}

static fl_status open_file(reader *self, SNDFILE **out) {
    SF_VIRTUAL_IO io = {get_length, seek, read_bytes, NULL, tell};
    self->position = 0;
    self->info = (SF_INFO){0};
    *out = sf_open_virtual(&io, SFM_READ, &self->info, self);
    if (*out && self->status == FL_OK)
        return FL_OK;
    if (*out)
        sf_close(*out);
    TRY(self->status);
    /* libsndfile has the cause only in a variable that all threads share. */
    return fl->fail(self->recording->file.call, FL_ERR_CORRUPT,
                    "the header is damaged, or the samples' encoding is not supported (such as "
                    "shorten in a SPHERE file)");
}

/* Of one sample, or 0 if they are coded in blocks. */
static uint64_t sample_bytes(const SF_INFO *info) {
    switch (info->format & SF_FORMAT_SUBMASK) {
    case SF_FORMAT_PCM_S8:
    case SF_FORMAT_PCM_U8:
    case SF_FORMAT_ULAW:
    case SF_FORMAT_ALAW:
        return 1;
    case SF_FORMAT_PCM_16:
        return 2;
    case SF_FORMAT_PCM_24:
        return 3;
    case SF_FORMAT_PCM_32:
    case SF_FORMAT_FLOAT:
        return 4;
    case SF_FORMAT_DOUBLE:
        return 8;
    default:
        return 0;
    }
}

static fl_status fetch(audio_recording *recording, audio_span span) {
    reader *self = recording->state;
    audio_bytes bytes;
    uint64_t frame_bytes = sample_bytes(&self->info) * (uint64_t)recording->channels;
    if (!frame_bytes)
        return audio_read(&recording->file, 0, recording->end, &bytes);
    /* Opening has left the position at the first sample. */
    uint64_t offset = (uint64_t)self->position + (uint64_t)span.first * frame_bytes;
    return audio_read(&recording->file, recording->start + offset,
                      (uint64_t)span.count * frame_bytes, &bytes);
}

static fl_status decode(audio_recording *recording, audio_sink *sink) {
    reader *self = recording->state;
    SNDFILE *file;
    TRY(open_file(self, &file));
    float block[BLOCK_SAMPLES];
    /* A block's decoder may carry state, so it starts at the beginning. */
    int64_t position = sample_bytes(&self->info) ? sf_seek(file, sink->first, SEEK_SET) : 0;
    for (int64_t frames = 1; position >= 0 && frames > 0 && !audio_sink_is_full(sink);
         position += frames) {
        frames = LESSER(BLOCK_SAMPLES / recording->channels, sink->end - position);
        frames = sf_readf_float(file, block, frames);
        audio_put_interleaved(sink, position, frames, block);
    }
    sf_close(file);
    return self->status;
}

static fl_status open_recording(audio_recording *recording, reader wanted) {
    reader *self = fl->scratch(recording->file.call, sizeof *self);
    if (!self)
        return FL_ERR_MEMORY;
    *self = wanted;
    SNDFILE *file;
    TRY(open_file(self, &file));
    if (sample_bytes(&self->info))
        sf_seek(file, 0, SEEK_SET);
    sf_close(file);
    recording->rate = self->info.samplerate;
    recording->channels = self->info.channels;
    recording->frames = self->info.frames;
    recording->fetch = fetch;
    recording->decode = decode;
    recording->state = self;
    return self->status;
}

fl_status audio_open_wav_with_sndfile(audio_recording *recording, uint64_t data_offset,
                                      uint64_t data_bytes) {
    return open_recording(recording, (reader){.recording = recording,
                                              .size_offset = data_offset - 4,
                                              .size = (uint32_t)LESSER(data_bytes, UINT32_MAX)});
}

/* The size that the header gives the file, or 0 if it was written to a pipe. */
static uint64_t stated_bytes(audio_bytes head) {
    if (head.size < 24 || HAS_TEXT(head, 0, "NIST"))
        return 0;
    if (HAS_TEXT(head, 0, "riff")) {
        uint64_t size_bytes = little_endian(head.data + 16, 8);
        return size_bytes < INT64_MAX ? size_bytes : 0;
    }
    bool is_au = HAS_TEXT(head, 0, ".snd");
    uint64_t size_bytes = big_endian(head.data + (is_au ? 8 : 4), 4);
    if (size_bytes >= 0x7F000000)
        return 0;
    return size_bytes + (is_au ? big_endian(head.data + 4, 4) : 7); /* less a byte of padding */
}

static int64_t stated_sphere_frames(audio_bytes head) {
    static const char name[] = "\nsample_count -i ";
    char text[HEADER_BYTES + 1] = {0};
    memcpy(text, head.data, head.size);
    const char *found = HAS_TEXT(head, 0, "NIST") ? strstr(text, name) : NULL;
    return found ? strtoll(found + sizeof name - 1, NULL, 10) : 0;
}

/* libsndfile takes a file that was cut short for a shorter recording, so that is checked here. */
fl_status audio_open_with_sndfile(audio_recording *recording) {
    audio_bytes head;
    TRY(audio_peek(&recording->file, recording->start, HEADER_BYTES, &head));
    if (stated_bytes(head) > recording->end - recording->start)
        return audio_fail_cut_short(recording->file.call);
    TRY(open_recording(recording, (reader){.recording = recording}));
    if (stated_sphere_frames(head) > recording->frames)
        return audio_fail_cut_short(recording->file.call);
    return FL_OK;
}
