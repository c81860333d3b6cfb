/* Decoders of packets, whatever file those came from. */
#ifndef MEDIA_AUDIO_CODECS_CODEC_H
#define MEDIA_AUDIO_CODECS_CODEC_H

#include "audio/base/file.h"
#include "audio/base/sink.h"
#include "audio/base/thread_objects.h"

#include <libavcodec/codec_id.h>

/* What the file says of a track, which a decoder may overrule. Indexes store it. */
typedef struct audio_setup {
    int32_t codec; /* an AVCodecID */
    int32_t rate, channels, block_bytes, bits;
    uint32_t extra_bytes; /* of the codec's own header, in FFmpeg's form */
} audio_setup;

typedef struct audio_decoder audio_decoder;

typedef struct audio_codec {
    fl_status (*start)(audio_decoder *decoder, const audio_setup *setup, const uint8_t *extra);
    /* How many frames the next packet adds, with no decoding; or negative if it is damaged. It is
     * NULL where only decoding can tell. */
    int64_t (*count)(audio_decoder *decoder, audio_bytes packet);
    /* Puts the packet's frames at `position`, and advances that. */
    fl_status (*decode)(audio_decoder *decoder, audio_bytes packet, int64_t *position,
                        audio_sink *sink);
} audio_codec;

/* Its library's objects are the thread's, so it needs no release, and only one is in use at once.
 */
struct audio_decoder {
    fl_plugin_call *call;
    audio_thread_objects *objects;
    const audio_codec *codec;
    void *state;
    /* Of its output. With FFmpeg's codecs they are 0 until a packet is decoded, unless you set
     * them. A packet with others is an error. */
    int32_t rate, channels;
    int32_t delay_frames; /* that the codec's header says to drop at the start */
    /* For Opus: how much a fresh decoder must see to forget its start, by the packets counted. */
    int32_t warm_up_frames;
};

extern const audio_codec audio_mp3_codec, audio_vorbis_codec, audio_opus_codec, audio_ffmpeg_codec;

/* As `codec` of a setup: runs of whole MP3 packets, with their headers and any tags between. */
#define AUDIO_CODEC_MP3_RUNS (-1)

/* Makes a decoder that has seen no packet. */
fl_status audio_start_decoder(audio_decoder *out, fl_plugin_call *call,
                              audio_thread_objects *objects, const audio_setup *setup,
                              const uint8_t *extra);

fl_status audio_fail_packet(const audio_decoder *decoder, int64_t position);
fl_status audio_fail_shape_change(fl_plugin_call *call);

#endif
