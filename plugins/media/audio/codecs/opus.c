/* Opus, with libopus. Its header is "OpusHead", a version, the channels, the delay at 48 kHz, the
 * rate of the encoder's input, a gain, and how streams map to channels. */
#include "audio/codecs/codec.h"

#include <opus.h>
#include <opus_multistream.h>
#include <stdlib.h>

#define FULL_RATE 48000
#define LONGEST_PACKET_FRAMES 5760
#define HEADER_BYTES 19
/* Both layers predict from the past. CELT's prediction fades, and SILK's lasts while a voice does.
 */
#define CELT_WARM_UP_MS 800
#define SILK_WARM_UP_MS 2500

/* It has one of the two decoders. The general one can decode a single stream too, but some builds
 * of it ask the CPU what it can do at every packet, which is very slow in a virtual machine. */
typedef struct opus {
    OpusDecoder *single;
    OpusMSDecoder *general;
    float samples[];
} opus;

static void release(void *object) {
    opus *self = object;
    opus_decoder_destroy(self->single);
    opus_multistream_decoder_destroy(self->general);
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

static int make_decoder(opus *self, int32_t rate, audio_bytes header) {
    int channels = header.data[9], error = OPUS_BAD_ARG;
    opus_int32 gain = (int16_t)little_endian(header.data + 16, 2);
    const uint8_t *table = header.data + HEADER_BYTES;
    if (!header.data[18]) {
        self->single = opus_decoder_create(rate, channels, &error);
        return self->single ? opus_decoder_ctl(self->single, OPUS_SET_GAIN(gain)) : error;
    }
    if (header.size >= HEADER_BYTES + 2 + (size_t)channels)
        self->general =
            opus_multistream_decoder_create(rate, channels, table[0], table[1], table + 2, &error);
    return self->general ? opus_multistream_decoder_ctl(self->general, OPUS_SET_GAIN(gain)) : error;
}

static fl_status fail_header(const audio_decoder *decoder) {
    return fl->fail(decoder->call, FL_ERR_CORRUPT, "the Opus header is damaged");
}

/* A setup with a rate, as a video's has, is decoded at the full rate, as in FFmpeg. */
static fl_status start(audio_decoder *decoder, const audio_setup *setup, const uint8_t *extra) {
    audio_bytes header = {extra, setup->extra_bytes};
    if (header.size < HEADER_BYTES)
        return fail_header(decoder);
    if (extra[18] == 3)
        return fl->fail(decoder->call, FL_ERR_UNSUPPORTED,
                        "Opus with a matrix of ambisonic channels is not supported");
    decoder->channels = extra[9];
    decoder->rate = setup->rate ? FULL_RATE : rate_for(little_endian(extra + 12, 4));
    decoder->delay_frames = (int32_t)little_endian(extra + 10, 2) / (FULL_RATE / decoder->rate);
    decoder->warm_up_frames = decoder->rate / 1000 * CELT_WARM_UP_MS;

    opus *self = malloc(sizeof *self + sizeof(float) * LONGEST_PACKET_FRAMES * extra[9]);
    if (!self)
        return audio_fail_memory(decoder->call);
    *self = (opus){0};
    audio_keep(&decoder->objects->slots[AUDIO_SLOT_OPUS], decoder->state = self, release);
    int error = make_decoder(self, decoder->rate, header);
    if (error == OPUS_ALLOC_FAIL)
        return audio_fail_memory(decoder->call);
    return error == OPUS_OK ? FL_OK : fail_header(decoder);
}

static int64_t count(audio_decoder *decoder, audio_bytes packet) {
    if (packet.size > INT32_MAX)
        return -1;
    if (packet.size && packet.data[0] < 0x80)
        decoder->warm_up_frames = decoder->rate / 1000 * SILK_WARM_UP_MS;
    return opus_packet_get_nb_samples(packet.data, (opus_int32)packet.size, decoder->rate);
}

static fl_status decode(audio_decoder *decoder, audio_bytes packet, int64_t *position,
                        audio_sink *sink) {
    opus *self = decoder->state;
    int frames = (int)count(decoder, packet), size = (int)packet.size;
    if (frames > 0 && self->single)
        frames = opus_decode_float(self->single, packet.data, size, self->samples, frames, 0);
    else if (frames > 0)
        frames = opus_multistream_decode_float(self->general, packet.data, size, self->samples,
                                               frames, 0);
    if (frames <= 0)
        return audio_fail_packet(decoder, *position);
    audio_put_interleaved(sink, *position, frames, self->samples);
    *position += frames;
    return FL_OK;
}

const audio_codec audio_opus_codec = {start, count, decode};
