/* MP3, with libmpg123. It is fed one packet at a time, and so never has to search or guess. */
#include "audio/codecs/codec.h"
#include "audio/codecs/mpeg_frames.h"

#include <mpg123.h>
#include <pthread.h>

static void release(void *handle) {
    mpg123_delete(handle);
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
        audio_keep(slot, new_handle(), release);
    mpg123_handle *handle = decoder->state = slot->object;
    if (!handle)
        return audio_fail_memory(decoder->call);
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

static const float *decode_packet(mpg123_handle *handle, const uint8_t *data,
                                  const mpeg_header *header) {
    unsigned char *samples = NULL;
    size_t size_bytes = 0;
    int result = mpg123_feed(handle, data, header->size_bytes);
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
