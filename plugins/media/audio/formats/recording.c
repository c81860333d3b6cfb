#include "audio/formats/recording.h"

#include "audio/codecs/mpeg_frames.h"

/* A file of up to this size is read at once, unless only its length is wanted. */
#define SMALL_FILE_BYTES ((uint64_t)64 << 10)
#define MAGIC_BYTES 16
#define MAX_FRAMES ((int64_t)1 << 44)

typedef fl_status (*opener)(audio_recording *recording);

static opener opener_of(audio_bytes head) {
    if ((HAS_TEXT(head, 0, "RIFF") || HAS_TEXT(head, 0, "RF64") || HAS_TEXT(head, 0, "BW64")) &&
        HAS_TEXT(head, 8, "WAVE"))
        return audio_open_wav;
    if (HAS_TEXT(head, 0, "fLaC"))
        return audio_open_flac;
    if (HAS_TEXT(head, 0, "OggS"))
        return audio_open_ogg;
    if (HAS_TEXT(head, 0, "NIST_1A") || HAS_TEXT(head, 0, ".snd") || HAS_TEXT(head, 0, "riff") ||
        HAS_TEXT(head, 0, "RIFX") || (HAS_TEXT(head, 0, "FORM") && HAS_TEXT(head, 8, "AIF")))
        return audio_open_with_sndfile;
    if (HAS_TEXT(head, 4, "ftyp") || HAS_TEXT(head, 4, "moov") || HAS_TEXT(head, 4, "mdat") ||
        HAS_TEXT(head, 4, "wide") || HAS_TEXT(head, 4, "free") || HAS_TEXT(head, 0, "RIFF") ||
        HAS_TEXT(head, 0, "\x1a\x45\xdf\xa3"))
        return audio_open_container;
    return audio_open_mpeg; /* which has no mark at the start */
}

/* Taggers put ID3 before files of every format. */
static fl_status skip_tags(audio_recording *recording, audio_bytes *head) {
    for (;;) {
        TRY(audio_peek(&recording->file, recording->start, MAGIC_BYTES, head));
        size_t tag_bytes = id3v2_bytes(*head);
        if (!tag_bytes)
            return head->size == MAGIC_BYTES ? FL_OK : audio_fail_cut_short(recording->file.call);
        recording->start += tag_bytes;
    }
}

static fl_status check_shape(const audio_recording *recording) {
    fl_plugin_call *call = recording->file.call;
    if (recording->frames <= 0)
        return fl->fail(call, FL_ERR_CORRUPT, "the recording has no samples");
    if (recording->rate < 1 || recording->rate > AUDIO_MAX_RATE || recording->channels < 1 ||
        recording->channels > AUDIO_MAX_CHANNELS || recording->frames > MAX_FRAMES)
        return fl->fail(call, FL_ERR_CORRUPT,
                        "the header is damaged: it states %d channels of %lld samples at %d Hz",
                        recording->channels, (long long)recording->frames, recording->rate);
    return FL_OK;
}

fl_status audio_open(audio_recording *recording) {
    audio_bytes head;
    recording->start = 0;
    recording->end = recording->file.opened.size_bytes;
    if (!recording->end)
        return fl->fail(recording->file.call, FL_ERR_CORRUPT, "the file is empty");
    if (recording->end <= SMALL_FILE_BYTES && recording->purpose != AUDIO_FOR_LENGTH)
        TRY(audio_read(&recording->file, 0, recording->end, &head));
    TRY(skip_tags(recording, &head));
    TRY(opener_of(head)(recording));
    return check_shape(recording);
}

fl_status audio_index(audio_recording *recording,
                      fl_status (*build)(audio_recording *recording, audio_buffer *out),
                      bool (*is_valid)(audio_bytes index), bool is_quick, audio_bytes *out) {
    /* A quick index is not worth a record where all the bytes are read anyway. */
    bool is_cached =
        !is_quick || (recording->purpose != AUDIO_FOR_WHOLE && recording->end > SMALL_FILE_BYTES);
    if (is_cached && audio_load_index(&recording->file, out) && is_valid(*out))
        return FL_OK;
    audio_buffer built = {0};
    TRY(build(recording, &built));
    *out = (audio_bytes){built.data, built.size};
    if (is_cached)
        audio_store_index(&recording->file, *out);
    return FL_OK;
}
