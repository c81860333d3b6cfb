/* What the first bytes of a packet's units say about it. Nothing is decoded.
 *
 * A *unit* is a NAL unit of H.264 or HEVC, or what follows a start code in MPEG-4. *Headers* are
 * the units that later pictures depend on, such as parameter sets. */
#ifndef MEDIA_VIDEO_BITSTREAM_H
#define MEDIA_VIDEO_BITSTREAM_H

#include <libavcodec/codec_id.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct video_bytes {
    const uint8_t *data;
    size_t size;
} video_bytes;

typedef struct video_syntax {
    enum AVCodecID codec;
    int length_bytes; /* of the length before each unit; 0 where start codes part them */
    int time_bits;    /* of MPEG-4's vop_time_increment; 0 while that is not known */
} video_syntax;

/* A packet that cannot be parsed has one picture and no other property, so its decoder judges it.
 */
typedef struct packet_facts {
    int pictures;              /* that are shown */
    bool is_entry;             /* decoding can start here */
    bool is_closed;            /* and no later picture refers to an earlier one */
    bool is_disposable;        /* no picture of its layer refers to it */
    int layer;                 /* HEVC's temporal id */
    bool is_decodable_leading; /* HEVC's RADL: shown before its key frame, but needs no earlier one
                                */
    bool takes_two_buffers;    /* for film grain, or for an HEVC layer such as alpha */
    bool is_not_coded;         /* an MPEG-4 picture that only states a time */
    size_t second_offset;      /* where MPEG-4 has packed a B-frame behind the picture; or 0 */
    int x264_build;            /* the encoder's version, whose faults decoders mimic; or 0 */
} packet_facts;

bool video_codec_is_known(enum AVCodecID codec);
/* Whether its frames may be stored in another order than they are shown in. */
bool video_codec_reorders(enum AVCodecID codec);
video_syntax video_syntax_of(enum AVCodecID codec, video_bytes extradata);

/* Updates the syntax from the packet's headers. */
packet_facts video_inspect(video_syntax *syntax, video_bytes packet);

/* These copy some of a packet's units to `out`, which has room for all, and return their size. */
size_t video_copy_headers(const video_syntax *syntax, video_bytes packet, uint8_t *out);
/* Leaves out timing and user data. No pixel depends on those, and cameras often get them wrong. */
size_t video_copy_essentials(const video_syntax *syntax, video_bytes packet, uint8_t *out);

/* Whether the packet has a header that is not a part of `known`. */
bool video_has_new_headers(const video_syntax *syntax, video_bytes packet, video_bytes known);

#endif
