/* Vorbis. libvorbis counts the packets, and decodes several channels. FFmpeg is more than twice as
 * fast, but version 5.1 gives a wrong second channel for some valid files, so it gets only mono.
 *
 * Code books take as long to build as a second or two to decode, and a corpus has only a few
 * different ones, so a thread keeps its last. */
#include "audio/codecs/codec.h"

#include <stdlib.h>
#include <vorbis/codec.h>

typedef struct vorbis {
    vorbis_info info;
    vorbis_dsp_state dsp;
    vorbis_block block;
    bool can_decode;
    long last_block_frames; /* for count() */
    int64_t packets;
    audio_setup setup;
    const uint8_t *extra;
    audio_decoder mono; /* started at the first packet that is decoded */
    size_t identity_bytes, books_bytes;
    uint8_t headers[]; /* those two */
} vorbis;

static void release(void *object) {
    vorbis *self = object;
    if (self->can_decode) {
        vorbis_block_clear(&self->block);
        vorbis_dsp_clear(&self->dsp);
    }
    vorbis_info_clear(&self->info);
    free(self);
}

static ogg_packet packet_of(audio_bytes bytes, int64_t number) {
    return (ogg_packet){.packet = (unsigned char *)bytes.data,
                        .bytes = (long)bytes.size,
                        .b_o_s = !number,
                        .granulepos = -1,
                        .packetno = number};
}

/* The form is a 2, the sizes of the identity and the comments as sums of bytes, and all three. */
static bool split_headers(audio_bytes extra, audio_bytes *identity, audio_bytes *books) {
    size_t sizes[2] = {0}, at = 1;
    for (int i = 0; i < 2; i++)
        for (bool has_more = true; has_more && at < extra.size; has_more = extra.data[at++] == 255)
            sizes[i] += extra.data[at];
    if (at + sizes[0] + sizes[1] >= extra.size || extra.data[0] != 2)
        return false;
    *identity = (audio_bytes){extra.data + at, sizes[0]};
    *books = audio_bytes_from(extra, at + sizes[0] + sizes[1]);
    return true;
}

static bool read_headers(vorbis *self, audio_bytes identity, audio_bytes books) {
    static const char no_comments[] = "\3vorbis\0\0\0\0\0\0\0\0\1";
    audio_bytes headers[] = {
        identity, {(const uint8_t *)no_comments, sizeof no_comments - 1}, books};
    vorbis_comment comments;
    vorbis_comment_init(&comments);
    vorbis_info_init(&self->info);
    bool is_good = HAS_TEXT(identity, 0, "\1vorbis") && HAS_TEXT(books, 0, "\5vorbis");
    for (int i = 0; is_good && i < 3; i++) {
        ogg_packet packet = packet_of(headers[i], i);
        is_good = !vorbis_synthesis_headerin(&self->info, &comments, &packet);
    }
    vorbis_comment_clear(&comments);
    return is_good && self->info.rate <= INT32_MAX;
}

static bool has_headers(const vorbis *self, audio_bytes identity, audio_bytes books) {
    return self && self->identity_bytes == identity.size && self->books_bytes == books.size &&
           !memcmp(self->headers, identity.data, identity.size) &&
           !memcmp(self->headers + identity.size, books.data, books.size);
}

static fl_status fail_header(audio_decoder *decoder) {
    audio_keep(&decoder->objects->slots[AUDIO_SLOT_VORBIS], NULL, NULL);
    return fl->fail(decoder->call, FL_ERR_CORRUPT, "the Vorbis header is damaged");
}

static fl_status start(audio_decoder *decoder, const audio_setup *setup, const uint8_t *extra) {
    audio_kept *slot = &decoder->objects->slots[AUDIO_SLOT_VORBIS];
    audio_bytes identity, books;
    if (!split_headers((audio_bytes){extra, setup->extra_bytes}, &identity, &books))
        return fail_header(decoder);
    vorbis *self = slot->object;
    if (!has_headers(self, identity, books)) {
        audio_keep(slot, self = calloc(1, sizeof *self + identity.size + books.size), release);
        if (!self)
            return audio_fail_memory(decoder->call);
        memcpy(self->headers, identity.data, self->identity_bytes = identity.size);
        memcpy(self->headers + identity.size, books.data, self->books_bytes = books.size);
        if (!read_headers(self, identity, books))
            return fail_header(decoder);
    }
    if (self->can_decode)
        vorbis_synthesis_restart(&self->dsp);
    self->last_block_frames = 0;
    self->packets = 3;
    self->setup = *setup;
    self->extra = extra;
    self->mono = (audio_decoder){0};
    decoder->state = self;
    decoder->rate = (int32_t)self->info.rate;
    decoder->channels = self->info.channels;
    return FL_OK;
}

/* A packet completes the frames from the middle of the block before to the middle of its own. So
 * the first gives none, and nor does an empty one. */
static int64_t count(audio_decoder *decoder, audio_bytes bytes) {
    vorbis *self = decoder->state;
    if (!bytes.size)
        return 0;
    ogg_packet packet = packet_of(bytes, self->packets);
    long before = self->last_block_frames;
    self->last_block_frames = vorbis_packet_blocksize(&self->info, &packet);
    if (self->last_block_frames <= 0)
        return -1;
    return before ? (before + self->last_block_frames) / 4 : 0;
}

static fl_status decode_mono(audio_decoder *decoder, audio_bytes bytes, int64_t *position,
                             audio_sink *sink) {
    vorbis *self = decoder->state;
    if (!self->mono.state) {
        self->mono = *decoder;
        TRY(audio_ffmpeg_codec.start(&self->mono, &self->setup, self->extra));
    }
    return audio_ffmpeg_codec.decode(&self->mono, bytes, position, sink);
}

static fl_status decode(audio_decoder *decoder, audio_bytes bytes, int64_t *position,
                        audio_sink *sink) {
    vorbis *self = decoder->state;
    if (!bytes.size)
        return FL_OK;
    if (self->info.channels == 1)
        return decode_mono(decoder, bytes, position, sink);
    if (!self->can_decode) {
        if (vorbis_synthesis_init(&self->dsp, &self->info))
            return fail_header(decoder);
        vorbis_block_init(&self->dsp, &self->block);
        self->can_decode = true;
    }
    ogg_packet packet = packet_of(bytes, self->packets++);
    if (vorbis_synthesis(&self->block, &packet) ||
        vorbis_synthesis_blockin(&self->dsp, &self->block))
        return audio_fail_packet(decoder, *position);
    float **planes = NULL;
    int frames = vorbis_synthesis_pcmout(&self->dsp, &planes);
    audio_put_planes(sink, *position, frames, (const float *const *)planes);
    vorbis_synthesis_read(&self->dsp, frames);
    *position += frames;
    return FL_OK;
}

const audio_codec audio_vorbis_codec = {start, count, decode};
