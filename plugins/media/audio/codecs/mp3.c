/* MP3, with libmpg123. It is fed one packet at a time, and so never has to search or guess. */
#include "audio/codecs/codec.h"
#include "audio/codecs/mpeg_frames.h"

#include <mpg123.h>
#include <pthread.h>
#include <stdlib.h>

#define LONGEST_LAYER_3_BYTES 1441

typedef struct mp3 {
    mpg123_handle *handle;
    uint64_t reservoir_bytes; /* of audio in the packets so far */
    uint8_t silenced[LONGEST_LAYER_3_BYTES];
} mp3;

static void release(void *object) {
    mp3 *self = object;
    mpg123_delete(self->handle);
    free(self);
}

static void initialise(void) {
    (void)mpg123_init(); /* needed before version 1.27 */
}

static mpg123_handle *new_handle(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise);
    mpg123_handle *handle = mpg123_new(NULL, NULL);
    long flags = MPG123_QUIET | MPG123_NO_RESYNC | MPG123_IGNORE_INFOFRAME | MPG123_NO_READAHEAD;
    if (handle && mpg123_param(handle, MPG123_FLAGS, flags, 0) == MPG123_OK)
        return handle;
    mpg123_delete(handle);
    return NULL;
}

static fl_status start(audio_decoder *decoder, const audio_setup *setup, const uint8_t *extra) {
    (void)extra;
    audio_kept *slot = &decoder->objects->slots[AUDIO_SLOT_MP3];
    if (!slot->object)
        audio_keep(slot, calloc(1, sizeof(mp3)), release);
    mp3 *self = decoder->state = slot->object;
    if (!self || (!self->handle && !(self->handle = new_handle())))
        return audio_fail_memory(decoder->call);
    mpg123_handle *handle = self->handle;
    self->reservoir_bytes = 0;
    decoder->rate = setup->rate;
    decoder->channels = setup->channels;
    if (mpg123_format_none(handle) != MPG123_OK ||
        mpg123_format(handle, setup->rate, setup->channels == 1 ? MPG123_MONO : MPG123_STEREO,
                      MPG123_ENC_FLOAT_32) != MPG123_OK ||
        mpg123_open_feed(handle) != MPG123_OK)
        return fl->fail(decoder->call, FL_ERR_UNSUPPORTED, "libmpg123 cannot decode this: %s",
                        mpg123_strerror(handle));
    return FL_OK;
}

/* A packet's bits may start in those before it. Where they were not fed, libmpg123 may give up on
 * the packet, and its sums then round differently ever after. So it gets a silent one instead,
 * which keeps the bytes for those that follow. */
static const uint8_t *without_missing_bits(mp3 *self, const uint8_t *data,
                                           const mpeg_header *header) {
    size_t side_offset = data[1] & 1 ? 4 : 6, side_bytes = header->data_offset - 4;
    if (header->layer != 3 || header->size_bytes < side_offset + side_bytes)
        return data;
    int shift = header->frames == 1152 ? 7 : 8; /* the side information starts with how far back */
    uint64_t there_bytes = self->reservoir_bytes;
    self->reservoir_bytes += header->size_bytes - side_offset - side_bytes;
    if (big_endian(data + side_offset, 2) >> shift <= there_bytes)
        return data;
    uint8_t *side = (uint8_t *)memcpy(self->silenced, data, header->size_bytes) + side_offset;
    memset(side, 0, side_bytes);
    side[0] = (uint8_t)(there_bytes << shift >> 8);
    side[1] = (uint8_t)(there_bytes << shift);
    return self->silenced;
}

static const float *decode_packet(mp3 *self, const uint8_t *data, const mpeg_header *header) {
    mpg123_handle *handle = self->handle;
    unsigned char *samples = NULL;
    size_t size_bytes = 0;
    int result = mpg123_feed(handle, without_missing_bits(self, data, header), header->size_bytes);
    if (result == MPG123_OK)
        result = mpg123_decode_frame(handle, NULL, &samples, &size_bytes);
    if (result == MPG123_NEW_FORMAT)
        result = mpg123_decode_frame(handle, NULL, &samples, &size_bytes);
    bool is_whole = size_bytes == (size_t)(header->frames * header->channels) * sizeof(float);
    return result == MPG123_OK && is_whole ? (const float *)(const void *)samples : NULL;
}

static fl_status decode(audio_decoder *decoder, audio_bytes run, int64_t *position,
                        audio_sink *sink) {
    while ((run = mpeg_skip_tags(run)).size) {
        mpeg_header header;
        const float *samples = NULL;
        if (mpeg_parse_header(run, &header) && header.size_bytes <= run.size &&
            header.channels == decoder->channels)
            samples = decode_packet(decoder->state, run.data, &header);
        if (!samples)
            return audio_fail_packet(decoder, *position);
        audio_put_interleaved(sink, *position, header.frames, samples);
        *position += header.frames;
        run = audio_bytes_from(run, header.size_bytes);
    }
    return FL_OK;
}

const audio_codec audio_mp3_codec = {.start = start, .decode = decode};
