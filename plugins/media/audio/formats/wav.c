/* WAV and RF64. After "RIFF", a size and "WAVE" come chunks: a name, a 32-bit size, and data that
 * is padded to an even length. "fmt " describes the samples, and "data" has them, interleaved. */
#include "audio/formats/recording.h"

enum {
    TAG_PCM = 1,
    TAG_FLOAT = 3,
    TAG_MP2 = 0x50,
    TAG_MP3 = 0x55,
    TAG_EXTENSIBLE = 0xFFFE
};

#define BLOCK_SAMPLES 4096

typedef struct wav {
    uint32_t tag, bits, frame_bytes;
    uint64_t long_data_bytes; /* RF64's */
    uint64_t data_offset, data_bytes;
    audio_bytes fetched;
} wav;

static void to_floats(const wav *file, const uint8_t *restrict from, size_t count,
                      float *restrict to) {
    if (file->tag == TAG_FLOAT && file->bits == 32) {
        memcpy(to, from, count * sizeof *to);
    } else if (file->tag == TAG_FLOAT) {
        for (size_t i = 0; i < count; i++) {
            double value;
            memcpy(&value, from + 8 * i, sizeof value);
            to[i] = (float)value;
        }
    } else if (file->bits == 8) {
        for (size_t i = 0; i < count; i++)
            to[i] = (float)(from[i] - 128) * 0x1p-7F;
    } else if (file->bits == 16) {
        for (size_t i = 0; i < count; i++) {
            int16_t value;
            memcpy(&value, from + 2 * i, sizeof value);
            to[i] = (float)value * 0x1p-15F;
        }
    } else {
        /* Each load ends with its sample. At 24 bits it starts in the one before, or the header. */
        size_t step = file->bits / 8;
        int32_t mask = step == 3 ? ~0xFF : ~0;
        for (size_t i = 0; i < count; i++) {
            int32_t value;
            memcpy(&value, from + step * (i + 1) - sizeof value, sizeof value);
            to[i] = (float)(value & mask) * 0x1p-31F;
        }
    }
}

static fl_status fetch(audio_recording *recording, audio_span span) {
    wav *file = recording->state;
    uint64_t offset = file->data_offset + (uint64_t)span.first * file->frame_bytes;
    /* With the byte before, for to_floats(). */
    TRY(audio_read(&recording->file, offset - 1, (uint64_t)span.count * file->frame_bytes + 1,
                   &file->fetched));
    file->fetched = audio_bytes_from(file->fetched, 1);
    return FL_OK;
}

static fl_status decode(audio_recording *recording, audio_sink *sink) {
    const wav *file = recording->state;
    float block[BLOCK_SAMPLES];
    while (!audio_sink_is_full(sink)) {
        int64_t frames = LESSER(BLOCK_SAMPLES / recording->channels, sink->end - sink->next);
        to_floats(file, file->fetched.data + (sink->next - sink->first) * file->frame_bytes,
                  (size_t)(frames * recording->channels), block);
        audio_put_interleaved(sink, sink->next, frames, block);
    }
    return FL_OK;
}

static void parse_format(audio_recording *recording, wav *file, audio_bytes chunk) {
    file->tag = (uint32_t)little_endian(chunk.data, 2);
    recording->channels = (int32_t)little_endian(chunk.data + 2, 2);
    recording->rate = (int32_t)little_endian(chunk.data + 4, 4);
    file->frame_bytes = (uint32_t)little_endian(chunk.data + 12, 2);
    file->bits = ((uint32_t)little_endian(chunk.data + 14, 2) + 7) / 8 * 8;
    if (file->tag == TAG_EXTENSIBLE && chunk.size >= 26)
        file->tag = (uint32_t)little_endian(chunk.data + 24, 2);
}

static bool is_chunk_name(const uint8_t *name) {
    for (int i = 0; i < 4; i++)
        if (name[i] < ' ' || name[i] > '~')
            return false;
    return true;
}

/* A program that writes to a pipe, or is killed, leaves a size that it could not fill in. `next` is
 * what follows that size. */
static bool is_placeholder(uint64_t stated, uint64_t left_bytes, uint64_t file_bytes,
                           audio_bytes next) {
    if (!stated) /* unless there are no samples indeed, and tags follow */
        return next.size < 8 || !is_chunk_name(next.data) ||
               little_endian(next.data + 4, 4) > left_bytes - 8;
    if (stated <= left_bytes)
        return stated == UINT32_MAX;
    return (stated >= 0x7FFE0000 && stated <= 0x80000000) ||
           (stated >= 0xFFFF0000 && stated <= UINT32_MAX) || stated >= INT64_MAX ||
           stated == file_bytes || stated == file_bytes - 8;
}

static fl_status place_data(const audio_recording *recording, wav *file, audio_bytes head) {
    uint64_t stated = little_endian(head.data + 4, 4);
    uint64_t left_bytes = recording->end - file->data_offset;
    if (stated == UINT32_MAX && file->long_data_bytes)
        stated = file->long_data_bytes;
    if (is_placeholder(stated, left_bytes, recording->end - recording->start,
                       audio_bytes_from(head, 8)))
        stated = left_bytes;
    if (stated > left_bytes)
        return fl->fail(recording->file.call, FL_ERR_CORRUPT,
                        "the file has %llu of its %llu bytes of samples; was the copy cut short?",
                        (unsigned long long)left_bytes, (unsigned long long)stated);
    /* Past 4 GiB, some programs let the size wrap around. */
    file->data_bytes = stated + ((left_bytes - stated) >> 32 << 32);
    return FL_OK;
}

static fl_status read_chunks(audio_recording *recording, wav *file) {
    audio_bytes head;
    for (uint64_t at = recording->start + 12; !file->data_offset || !file->tag;) {
        TRY(audio_peek(&recording->file, at, 8 + 26, &head));
        if (head.size < 8)
            return audio_fail_cut_short(recording->file.call);
        if (!is_chunk_name(head.data))
            return fl->fail(recording->file.call, FL_ERR_CORRUPT, "the WAV header is damaged");
        uint64_t size_bytes = little_endian(head.data + 4, 4);
        audio_bytes chunk = {head.data + 8, LESSER(head.size - 8, size_bytes)};
        if (HAS_TEXT(head, 0, "fmt ") && chunk.size >= 16) {
            parse_format(recording, file, chunk);
        } else if (HAS_TEXT(head, 0, "ds64") && chunk.size >= 16) {
            file->long_data_bytes = little_endian(chunk.data + 8, 8);
        } else if (HAS_TEXT(head, 0, "data")) {
            file->data_offset = at + 8;
            TRY(place_data(recording, file, head));
            size_bytes = file->data_bytes;
        }
        at += 8 + size_bytes;
        if (size_bytes % 2 && (!file->data_offset || !file->tag)) {
            TRY(audio_peek(&recording->file, at, 1, &head));
            at += head.size && (head.data[0] <= ' '); /* some programs leave the padding out */
        }
    }
    return FL_OK;
}

static bool is_plain(const audio_recording *recording, const wav *file) {
    bool is_known = file->tag == TAG_PCM
                        ? file->bits >= 8 && file->bits <= 32
                        : file->tag == TAG_FLOAT && (file->bits == 32 || file->bits == 64);
    return is_known && file->frame_bytes &&
           file->frame_bytes == (uint32_t)recording->channels * file->bits / 8;
}

fl_status audio_open_wav(audio_recording *recording) {
    wav *file = fl->scratch(recording->file.call, sizeof *file);
    if (!file)
        return FL_ERR_MEMORY;
    *file = (wav){0};
    TRY(read_chunks(recording, file));
    if (file->tag == TAG_MP2 || file->tag == TAG_MP3) {
        recording->start = file->data_offset;
        recording->end = file->data_offset + file->data_bytes;
        return audio_open_mpeg(recording);
    }
    if (!is_plain(recording, file))
        return audio_open_wav_with_sndfile(recording, file->data_offset, file->data_bytes);
    recording->frames = (int64_t)(file->data_bytes / file->frame_bytes);
    recording->fetch = fetch;
    recording->decode = decode;
    recording->state = file;
    return FL_OK;
}
