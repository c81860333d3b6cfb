/* A thread's decoder. It is kept for the next video that would open the very same one.
 *
 * FFmpeg's decoders are made for playback, and cover up some damage without a word. This one is
 * watched for that. All functions but the last need ffmpeg_quiet_begin(). */
#ifndef MEDIA_VIDEO_DECODER_H
#define MEDIA_VIDEO_DECODER_H

#include "video/index.h"

#include <libavcodec/avcodec.h>

typedef struct video_decoder {
    AVCodecContext *context;
    AVPacket *packet;
    AVFrame *frame;
    video_codec codec;
    video_setup setup;
    uint8_t *setup_data;
    bool is_spent; /* it has learnt something that a flush does not undo */

    video_syntax syntax;
    bool is_starting;
    bool takes_two_buffers;
    int spare_buffers; /* that the packet may yet take */
} video_decoder;

fl_status video_decoder_of_thread(fl_plugin_call *call, video_decoder **out);
/* Readies it for the key frame in a packet. */
fl_status video_decoder_start(video_decoder *self, const video_file *video,
                              const video_index *index, uint32_t packet, video_bytes bytes,
                              const packet_facts *facts);

/* These give an AVERROR. A frame comes out as `frame`, with its packet's number as its pts. */
int video_decoder_send(video_decoder *self, video_bytes bytes, const packet_facts *facts,
                       uint32_t number);
int video_decoder_receive(video_decoder *self, bool *is_damaged);
/* Whether the last packet refers to a frame that the decoder has not had, and so has made up. */
bool video_decoder_has_made_up(const video_decoder *self);

/* After a failure, its state is unknown. */
void video_decoder_close(video_decoder *self);
void video_decoder_release(void *thread_state);

#endif
