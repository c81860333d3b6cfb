/* The packet index: all that is needed to read and decode any frame without the container.
 *
 * Its record is a video_header, the arrays of a video_index in their order, and the bytes that
 * the setups point into. */
#ifndef MEDIA_VIDEO_INDEX_H
#define MEDIA_VIDEO_INDEX_H

#include "common/api.h"
#include "video/bitstream.h"

#define VIDEO_MAX_PREFIX_BYTES 8
#define VIDEO_MAX_DELAY 15

/* An open file, and what to take of it. */
typedef struct video_file {
    fl_plugin_call *call;
    const char *field;
    fl_plugin_file file;
    int64_t stream; /* among its video streams, or -1 for the best */
    int64_t max_pixels, max_frames, max_bytes;
    bool sets_clip_length; /* so max_bytes bounds the frames' pixels too */
} video_file;

/* The limit to give a decoder, which counts the padding of a frame's rows too. */
static inline int64_t video_padded_pixels(const video_file *video) {
    return video->max_pixels < 1 << 29 ? 2 * video->max_pixels + (1 << 16) : INT32_MAX;
}

/* How the stored picture is turned for showing: transposed first, and then flipped. */
enum {
    VIDEO_TRANSPOSE = 1,
    VIDEO_FLIP_X = 2,
    VIDEO_FLIP_Y = 4
};

/* What a decoder is opened with. */
typedef struct video_codec {
    int32_t id;
    uint32_t tag;
    int32_t width, height; /* as the container states them */
    int32_t x264_build;
} video_codec;

typedef struct video_header {
    double tick_seconds;
    int64_t duration_ticks;
    uint32_t packet_count, frame_count, setup_count, setup_bytes;
    video_codec codec;
    int32_t orientation;
    int32_t color_space, color_range; /* the container's, for frames that state none */
    int32_t delay;                    /* how many frames a decoder must hold back */
    uint32_t prefix_bytes;            /* that Matroska has stripped from each packet */
    uint8_t prefix[VIDEO_MAX_PREFIX_BYTES];
} video_header;

enum {
    PACKET_KEY = 1,      /* decoding may start here, if its bytes agree */
    PACKET_VERIFIED = 2, /* they need not be asked */
    PACKET_LEADING = 4,  /* it follows a key frame, but needs the one before that */
};

/* In the order of decoding. */
typedef struct video_packet {
    uint64_t offset;
    uint32_t size_bytes; /* in the file */
    int32_t frame;       /* that it shows, or -1 */
} video_packet;

/* The extradata and, right after it, the headers in force from a packet on. */
typedef struct video_setup {
    uint32_t first_packet, offset, extradata_bytes, header_bytes;
} video_setup;

typedef struct video_index {
    video_header header;
    video_packet *packets;
    int64_t *times;          /* of each frame, in ticks after the first; ascending */
    uint32_t *frame_packets; /* of each frame */
    video_setup *setups;
    uint8_t *flags; /* of each packet. The first is a verified key */
    uint8_t *setup_data;
} video_index;

/* Takes it from the cache, or makes it and puts it there. It lasts for the call. */
fl_status video_index_load(const video_file *video, video_index *out);

size_t video_index_bytes(const video_header *header);
/* Points the arrays into a record, which is aligned to 8 bytes and starts with its header. */
video_index video_index_at(void *record);
/* False if it is not an index of a file of that size. */
bool video_index_parse(void *record, size_t size_bytes, uint64_t file_bytes, video_index *out);

const video_setup *video_setup_of(const video_index *index, uint32_t packet);
video_syntax video_syntax_at(const video_index *index, uint32_t packet);

/* A packet's bytes, which have been read. They last for the call. */
fl_status video_packet_bytes(const video_file *video, const video_header *header,
                             const video_packet *packet, video_bytes *out);

/* Reads of packets, in which near neighbours are joined. Start with zeros but for `video`. */
typedef struct packet_reads {
    const video_file *video;
    uint64_t start, end, total_bytes;
    bool is_pending;
} packet_reads;

fl_status packet_reads_add(packet_reads *reads, const video_packet *packet);
/* FL_PENDING if any packet has yet to be read. */
fl_status packet_reads_end(packet_reads *reads);

#endif
