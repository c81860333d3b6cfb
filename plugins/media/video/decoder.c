#include "video/decoder.h"

#include "common/ffmpeg_io.h"

#include <libavutil/opt.h>
#include <libavutil/pixdesc.h>
#include <string.h>

/* ---- Buffers ---- */

/* HEVC's decoder does not notice a slice that is missing or ends early, and leaves there what the
 * buffer held before. So each block of the smallest size that a slice can have is stamped, clear of
 * the edges that the loop filter changes. A stamp that is still there has not been decoded. */
#define STAMP_SPACING 16
#define STAMP_MARGIN 4
static const uint8_t stamp[8] = {0x03, 0xfd, 0x59, 0xa6, 0xfe, 0x01, 0x9c, 0x47};

static bool visit_stamps(const AVFrame *frame, bool writes) {
    const AVPixFmtDescriptor *format = av_pix_fmt_desc_get(frame->format);
    ptrdiff_t sample_bytes = format->comp[0].depth > 8 ? 2 : 1;
    ptrdiff_t end =
        FFMIN(frame->width * sample_bytes, frame->linesize[0] - (ptrdiff_t)sizeof stamp + 1);
    bool has_stamp = false;
    for (ptrdiff_t y = STAMP_MARGIN; y < frame->height; y += STAMP_SPACING) {
        uint8_t *row = frame->data[0] + y * frame->linesize[0];
        for (ptrdiff_t x = STAMP_MARGIN * sample_bytes; x < end;
             x += STAMP_SPACING * sample_bytes) {
            if (writes)
                memcpy(row + x, stamp, sizeof stamp);
            else
                has_stamp |= !memcmp(row + x, stamp, sizeof stamp);
        }
    }
    return has_stamp;
}

static int get_buffer(AVCodecContext *context, AVFrame *frame, int flags) {
    video_decoder *self = context->opaque;
    self->spare_buffers--;
    int error = avcodec_default_get_buffer2(context, frame, flags);
    if (error >= 0 && context->codec_id == AV_CODEC_ID_HEVC)
        visit_stamps(frame, true);
    return error;
}

bool video_decoder_has_made_up(const video_decoder *self) {
    return self->spare_buffers < 0;
}

/* ---- Opening ---- */

fl_status video_decoder_of_thread(fl_plugin_call *call, video_decoder **out) {
    void **state = fl->thread_state(call);
    if (!state || (!*state && !(*state = av_mallocz(sizeof **out))))
        return ffmpeg_fail_memory(call);
    *out = *state;
    return FL_OK;
}

void video_decoder_close(video_decoder *self) {
    avcodec_free_context(&self->context);
    av_packet_free(&self->packet);
    av_frame_free(&self->frame);
    av_freep(&self->setup_data);
}

void video_decoder_release(void *thread_state) {
    ffmpeg_quiet_begin();
    if (thread_state)
        video_decoder_close(thread_state);
    ffmpeg_quiet_end();
    av_free(thread_state);
}

static video_bytes all_of(const video_decoder *self) {
    return (video_bytes){self->setup_data, self->setup.extradata_bytes + self->setup.header_bytes};
}

static bool can_reuse(const video_decoder *self, const video_index *index,
                      const video_setup *setup) {
    return self->context && !self->is_spent &&
           !memcmp(&self->codec, &index->header.codec, sizeof self->codec) &&
           self->setup.extradata_bytes == setup->extradata_bytes &&
           self->setup.header_bytes == setup->header_bytes &&
           !memcmp(self->setup_data, index->setup_data + setup->offset, all_of(self).size);
}

static fl_status open_decoder(video_decoder *self, const video_file *video,
                              const video_index *index, const video_setup *setup) {
    const video_codec *codec = &index->header.codec;
    /* MPEG-4's decoder guesses at the encoder's faults from all that it has seen. */
    *self = (video_decoder){.packet = av_packet_alloc(),
                            .frame = av_frame_alloc(),
                            .codec = *codec,
                            .setup = *setup,
                            .is_spent = codec->id == AV_CODEC_ID_MPEG4,
                            .syntax = video_syntax_at(index, setup->first_packet)};
    self->setup_data = av_malloc(all_of(self).size + 1);
    if (!self->packet || !self->frame || !self->setup_data)
        return ffmpeg_fail_memory(video->call);
    memcpy(self->setup_data, index->setup_data + setup->offset, all_of(self).size);
    TRY(ffmpeg_new_decoder(video->call, (enum AVCodecID)codec->id, &self->context));
    AVCodecContext *context = self->context;
    TRY(ffmpeg_set_extradata(video->call, context, self->setup_data, setup->extradata_bytes));
    context->codec_tag = codec->tag;
    context->width = codec->width;
    context->height = codec->height;
    context->max_pixels = video_padded_pixels(video);
    /* By default, x86 approximates the motion of MPEG-4. */
    context->flags |= AV_CODEC_FLAG_BITEXACT;
    context->apply_cropping = 0;
    context->opaque = self;
    context->get_buffer2 = get_buffer;
    if (codec->x264_build)
        av_opt_set_int(context->priv_data, "x264_build", codec->x264_build, 0);
    int error = avcodec_open2(context, NULL, NULL);
    return error < 0 ? ffmpeg_fail(video->call, error, "the video's header is damaged") : FL_OK;
}

fl_status video_decoder_start(video_decoder *self, const video_file *video,
                              const video_index *index, uint32_t packet, video_bytes bytes,
                              const packet_facts *facts) {
    const video_setup *setup = video_setup_of(index, packet);
    /* A used decoder would keep what new headers leave unsaid, such as the colours. */
    if (!can_reuse(self, index, setup) ||
        video_has_new_headers(&self->syntax, bytes, all_of(self))) {
        video_decoder_close(self);
        TRY(open_decoder(self, video, index, setup));
    }
    AVCodecContext *context = self->context;
    self->is_starting = true;
    self->takes_two_buffers = false;
    /* After an open key frame, H.264 drops references that the decoder has never had, which that
     * takes for an error. It is slow to trust the frames too. Their flags still show damage. */
    bool is_h264 = self->syntax.codec == AV_CODEC_ID_H264, is_open = is_h264 && !facts->is_closed;
    context->err_recognition = is_open ? 0 : AV_EF_EXPLODE;
    context->flags2 = is_open && facts->is_entry ? AV_CODEC_FLAG2_SHOW_ALL : 0;
    if (is_h264) /* or it may guess too low, and drop frames */
        context->has_b_frames = index->header.delay;
    ffmpeg_forget_message();
    return FL_OK;
}

/* ---- Decoding ---- */

/* A picture takes one buffer, or two. Any other is for a frame that the decoder
 * makes up, as it has to at an open key frame. */
static int buffers_for(video_decoder *self, const packet_facts *facts) {
    self->takes_two_buffers |= facts->takes_two_buffers;
    self->is_spent |= facts->takes_two_buffers;
    bool is_watched =
        self->syntax.codec == AV_CODEC_ID_H264 || self->syntax.codec == AV_CODEC_ID_HEVC;
    return !is_watched || self->is_starting ? INT_MAX : 1 + self->takes_two_buffers;
}

int video_decoder_send(video_decoder *self, video_bytes bytes, const packet_facts *facts,
                       uint32_t number) {
    AVPacket *packet = self->packet;
    size_t header_bytes = self->is_starting ? self->setup.header_bytes : 0;
    self->spare_buffers = buffers_for(self, facts);
    self->is_starting = false;
    self->is_spent = self->is_spent || video_has_new_headers(&self->syntax, bytes, all_of(self));
    int error = av_new_packet(packet, (int)(header_bytes + bytes.size));
    if (error < 0)
        return error;
    memcpy(packet->data, self->setup_data + self->setup.extradata_bytes, header_bytes);
    size_t kept = video_copy_essentials(&self->syntax, bytes, packet->data + header_bytes);
    av_shrink_packet(packet, (int)(header_bytes + kept));
    packet->pts = number;
    error = kept ? avcodec_send_packet(self->context, packet) : 0;
    av_packet_unref(packet);
    return error;
}

int video_decoder_receive(video_decoder *self, bool *is_damaged) {
    AVFrame *frame = self->frame;
    int error = avcodec_receive_frame(self->context, frame);
    if (error < 0)
        return error;
    bool is_trusted = self->context->flags2 & AV_CODEC_FLAG2_SHOW_ALL;
    *is_damaged = frame->decode_error_flags ||
                  (frame->flags & AV_FRAME_FLAG_CORRUPT && !is_trusted) ||
                  (self->syntax.codec == AV_CODEC_ID_HEVC && visit_stamps(frame, false));
    return av_frame_apply_cropping(frame, AV_FRAME_CROP_UNALIGNED);
}
