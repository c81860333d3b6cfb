/* Opus, with libopus. Its header is "OpusHead", a version, the channels, the delay at 48 kHz, the
 * rate of the encoder's input, a gain, and how streams map to channels. */
#include "audio/codecs/codec.h"

#include <opus_multistream.h>
#include <stdlib.h>

#define FULL_RATE 48000
#define LONGEST_PACKET_FRAMES 5760
#define HEADER_BYTES 19

typedef struct opus {
    OpusMSDecoder *library;
    float samples[];
} opus;

static void release(void *object) {
    opus *self = object;
    opus_multistream_decoder_destroy(self->library);
    free(self);
}

/* The lowest rate that Opus decodes at and that loses nothing of the input, as in libsndfile. */
static int32_t rate_for(uint64_t input_rate) {
    static const int32_t rates[] = {8000, 12000, 16000, 24000};
    for (size_t i = 0; input_rate && i < sizeof rates / sizeof *rates; i++)
        if (input_rate <= (uint64_t)rates[i])
            return rates[i];
    return FULL_RATE;
}

static OpusMSDecoder *new_library(const audio_decoder *decoder, audio_bytes header, int *error) {
    int channels = decoder->channels;
    const uint8_t *table = header.data + HEADER_BYTES;
    *error = OPUS_BAD_ARG;
    if (!header.data[18] && channels <= 2)
        return opus_multistream_decoder_create(decoder->rate, channels, 1, channels - 1,
                                               (const uint8_t[]){0, 1}, error);
    if (!header.data[18] || header.size < HEADER_BYTES + 2 + (size_t)channels)
        return NULL;
    return opus_multistream_decoder_create(decoder->rate, channels, table[0], table[1], table + 2,
                                           error);
}

/* A setup with a rate, as a video's has, is decoded at the full rate, as in FFmpeg. */
static fl_status start(audio_decoder *decoder, const audio_setup *setup, const uint8_t *extra) {
    audio_bytes header = {extra, setup->extra_bytes};
    if (header.size < HEADER_BYTES || !extra[9])
        return fl->fail(decoder->call, FL_ERR_CORRUPT, "the Opus header is damaged");
    if (extra[18] == 3)
        return fl->fail(decoder->call, FL_ERR_UNSUPPORTED,
                        "Opus with a matrix of ambisonic channels is not supported");
    decoder->channels = extra[9];
    decoder->rate = setup->rate ? FULL_RATE : rate_for(little_endian(extra + 12, 4));
    decoder->delay_frames = (int32_t)little_endian(extra + 10, 2) / (FULL_RATE / decoder->rate);

    int error = OPUS_ALLOC_FAIL;
    opus *self = malloc(sizeof *self + sizeof(float) * LONGEST_PACKET_FRAMES * extra[9]);
    if (!self || !(self->library = new_library(decoder, header, &error))) {
        free(self);
        return error == OPUS_ALLOC_FAIL
                   ? audio_fail_memory(decoder->call)
                   : fl->fail(decoder->call, FL_ERR_CORRUPT, "the Opus header is damaged");
    }
    audio_keep(&decoder->objects->slots[AUDIO_SLOT_OPUS], decoder->state = self, release);
    opus_int32 gain = (int16_t)little_endian(extra + 16, 2);
    opus_multistream_decoder_ctl(self->library, OPUS_SET_GAIN(gain));
    return FL_OK;
}

static int64_t count(audio_decoder *decoder, audio_bytes packet) {
    if (packet.size > INT32_MAX)
        return -1;
    return opus_packet_get_nb_samples(packet.data, (opus_int32)packet.size, decoder->rate);
}

static fl_status decode(audio_decoder *decoder, audio_bytes packet, int64_t *position,
                        audio_sink *sink) {
    opus *self = decoder->state;
    int64_t frames = count(decoder, packet);
    if (frames <= 0 ||
        opus_multistream_decode_float(self->library, packet.data, (opus_int32)packet.size,
                                      self->samples, (int)frames, 0) != frames)
        return audio_fail_packet(decoder, *position);
    audio_put_interleaved(sink, *position, frames, self->samples);
    *position += frames;
    return FL_OK;
}

const audio_codec audio_opus_codec = {start, count, decode};
