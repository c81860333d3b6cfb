#include "video/decoder.h"

#include "common/ffmpeg_io.h"
#include "video/picture.h"

#include <libavutil/opt.h>
#include <string.h>

/* Frames that a decoder holds, for the memory limit: references, and those that wait their turn. */
#define HELD_FRAMES 10

/* A thread keeps its decoder for the next video that would open the very same one. */
typedef struct decoder {
    AVCodecContext *context;
    AVPacket *packet;
    AVFrame *frame;
    video_codec codec;
    video_setup setup;
    uint8_t *setup_data;
    bool is_spent; /* it has learnt something that a flush does not undo */
} decoder;

typedef enum packet_fate {
    FATE_SKIPPED,
    FATE_UNCHECKED, /* it lacks a reference, and is sent only to keep the decoder's lists right */
    FATE_SENT,
    FATE_AWAITED, /* sent, and its frame has yet to come out */
} packet_fate;

typedef struct planned_packet {
    video_bytes bytes;
    packet_fate fate;
} planned_packet;

typedef struct decoding {
    const video_file *video;
    const video_index *index;
    const video_runs *runs;
    color_kernel *kernel;
    const char *into;
    decoder *decoder;
    int32_t width, height; /* of the first frame that was put */

    packet_run run;
    planned_packet *packets; /* of the run */
    video_syntax syntax;
    int32_t last_frame;
} decoding;

/* ---- The thread's decoder ---- */

static void close_decoder(decoder *self) {
    avcodec_free_context(&self->context);
    av_packet_free(&self->packet);
    av_frame_free(&self->frame);
    av_freep(&self->setup_data);
}

void video_release_decoder(void *thread_state) {
    ffmpeg_quiet_begin();
    if (thread_state)
        close_decoder(thread_state);
    ffmpeg_quiet_end();
    av_free(thread_state);
}

static video_bytes all_of(const decoder *self) {
    return (video_bytes){self->setup_data, self->setup.extradata_bytes + self->setup.header_bytes};
}

static bool can_reuse(const decoder *self, const video_index *index, const video_setup *setup) {
    return self->context && !self->is_spent &&
           !memcmp(&self->codec, &index->header.codec, sizeof self->codec) &&
           self->setup.extradata_bytes == setup->extradata_bytes &&
           self->setup.header_bytes == setup->header_bytes &&
           !memcmp(self->setup_data, index->setup_data + setup->offset, all_of(self).size);
}

static fl_status open_decoder(decoder *self, const video_file *video, const video_index *index,
                              const video_setup *setup) {
    const video_codec *codec = &index->header.codec;
    /* MPEG-4's decoder guesses at the encoder's faults from all that it has seen. */
    *self = (decoder){.packet = av_packet_alloc(),
                      .frame = av_frame_alloc(),
                      .codec = *codec,
                      .setup = *setup,
                      .is_spent = codec->id == AV_CODEC_ID_MPEG4};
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
    /* FFmpeg counts the padding of a frame's rows too. */
    context->max_pixels = FFMIN(2 * video->max_pixels + (1 << 16), INT_MAX);
    /* By default, it leaves out a crop on the left, and x86 approximates the motion of MPEG-4. */
    context->flags |= AV_CODEC_FLAG_UNALIGNED | AV_CODEC_FLAG_BITEXACT;
    if (codec->x264_build)
        av_opt_set_int(context->priv_data, "x264_build", codec->x264_build, 0);
    int error = avcodec_open2(context, NULL, NULL);
    return error < 0 ? ffmpeg_fail(video->call, error, "the video's header is damaged") : FL_OK;
}

/* ---- Frames ---- */

static fl_status check_pixels(const video_file *video, int32_t width, int32_t height) {
    if ((int64_t)width * height <= video->max_pixels)
        return FL_OK;
    return fl->fail(video->call, FL_ERR_LIMIT,
                    "the frames have %d x %d pixels, which is more than max_pixels=%" PRId64, width,
                    height, video->max_pixels);
}

static fl_status fail_at(const decoding *self, uint32_t packet, int error) {
    char what[64] = "a hidden frame is damaged";
    if (self->index->packets[packet].frame >= 0)
        snprintf(what, sizeof what, "frame %d is damaged", self->index->packets[packet].frame);
    return ffmpeg_fail(self->video->call, error, what);
}

static fl_status put(decoding *self, const AVFrame *frame, uint32_t packet) {
    fl_plugin_call *call = self->video->call;
    const video_runs *runs = self->runs;
    size_t next = video_runs_find(runs, packet);
    if (next == runs->wanted_count || runs->wanted[next].packet != packet)
        return FL_OK;
    TRY(check_pixels(self->video, frame->width, frame->height));
    if (self->width && (frame->width != self->width || frame->height != self->height))
        return fl->fail(call, FL_ERR_UNSUPPORTED,
                        "the video's size changes within the sample, from %d x %d to %d x %d",
                        self->width, self->height, frame->width, frame->height);
    self->width = frame->width;
    self->height = frame->height;
    video_picture picture;
    TRY(video_picture_of(call, &self->index->header, frame, self->kernel, &picture));
    for (; next < runs->wanted_count && runs->wanted[next].packet == packet; next++)
        TRY(fl->put_frame(call, self->into, runs->wanted[next].place, (int64_t)runs->wanted_count,
                          &picture.shown));
    return FL_OK;
}

/* A frame has its packet's number for a time. */
static fl_status take_frame(decoding *self, const AVFrame *frame) {
    bool is_ours = frame->pts >= self->run.first && frame->pts <= self->run.last;
    uint32_t packet = is_ours ? (uint32_t)frame->pts : self->run.first;
    packet_fate *fate = &self->packets[packet - self->run.first].fate;
    if (is_ours && *fate == FATE_UNCHECKED)
        return FL_OK;
    bool is_trusted = self->decoder->context->flags2 & AV_CODEC_FLAG2_SHOW_ALL;
    if (frame->decode_error_flags || (frame->flags & AV_FRAME_FLAG_CORRUPT && !is_trusted))
        return fail_at(self, packet, AVERROR_INVALIDDATA);
    int32_t number = self->index->packets[packet].frame;
    if (is_ours && number < 0)
        return FL_OK;
    if (!is_ours || *fate != FATE_AWAITED || number <= self->last_frame)
        return fl->fail(self->video->call, FL_ERR_CORRUPT,
                        "near frame %d, the video's frames are not in the order of their times",
                        FFMAX(number, self->last_frame));
    *fate = FATE_SENT;
    self->last_frame = number;
    return put(self, frame, packet);
}

/* Sends a packet, or with NULL the end, and takes the frames that come out. */
static fl_status send(decoding *self, const AVPacket *packet, uint32_t number) {
    AVCodecContext *context = self->decoder->context;
    AVFrame *frame = self->decoder->frame;
    int error = avcodec_send_packet(context, packet);
    while (error >= 0 && (error = avcodec_receive_frame(context, frame)) >= 0) {
        fl_status status = take_frame(self, frame);
        av_frame_unref(frame);
        TRY(status);
    }
    if (error == AVERROR(EAGAIN) || error == AVERROR_EOF ||
        self->packets[number - self->run.first].fate == FATE_UNCHECKED)
        return FL_OK;
    return fail_at(self, number, error);
}

/* ---- Runs ---- */

static fl_status send_packet(decoding *self, uint32_t number) {
    decoder *own = self->decoder;
    video_bytes bytes = self->packets[number - self->run.first].bytes;
    size_t header_bytes = number == self->run.first ? own->setup.header_bytes : 0;
    own->is_spent = own->is_spent || video_has_new_headers(&self->syntax, bytes, all_of(own));
    if (av_new_packet(own->packet, (int)(header_bytes + bytes.size)) < 0)
        return ffmpeg_fail_memory(self->video->call);
    memcpy(own->packet->data, own->setup_data + own->setup.extradata_bytes, header_bytes);
    size_t kept = video_copy_essentials(&self->syntax, bytes, own->packet->data + header_bytes);
    av_shrink_packet(own->packet, (int)(header_bytes + kept));
    own->packet->pts = number;
    fl_status status = kept ? send(self, own->packet, number) : FL_OK;
    av_packet_unref(own->packet);
    return status;
}

/* Goes backwards, as a disposable picture of HEVC may still serve a higher layer. */
static fl_status plan_packets(decoding *self) {
    const video_index *index = self->index;
    packet_run run = self->run;
    uint32_t next_key = run.first + 1;
    while (next_key <= run.last && !(index->flags[next_key] & PACKET_KEY))
        next_key++;
    int top_layer = 0;
    for (uint32_t number = run.last + 1; number-- > run.first;) {
        planned_packet *packet = &self->packets[number - run.first];
        TRY(video_packet_bytes(self->video, &index->header, &index->packets[number],
                               &packet->bytes));
        video_syntax syntax = self->syntax;
        packet_facts facts = video_inspect(&syntax, packet->bytes);
        size_t found = video_runs_find(self->runs, number);
        bool is_wanted =
            found < self->runs->wanted_count && self->runs->wanted[found].packet == number;
        bool is_h264 = syntax.codec == AV_CODEC_ID_H264;
        bool brings_headers = syntax.codec != AV_CODEC_ID_MPEG4 &&
                              video_has_new_headers(&syntax, packet->bytes, (video_bytes){0});
        bool is_needless = facts.is_disposable && facts.layer >= top_layer && !brings_headers;
        if (is_wanted || number == run.first)
            packet->fate = index->packets[number].frame < 0 ? FATE_SENT : FATE_AWAITED;
        else if (number < next_key && index->flags[number] & PACKET_LEADING)
            packet->fate =
                brings_headers || (is_h264 && !is_needless) ? FATE_UNCHECKED : FATE_SKIPPED;
        else if (is_needless || (!facts.pictures && is_h264 && !brings_headers))
            packet->fate = FATE_SKIPPED;
        else
            packet->fate = index->packets[number].frame < 0 ? FATE_SENT : FATE_AWAITED;
        if (packet->fate != FATE_SKIPPED)
            top_layer = FFMAX(top_layer, facts.layer);
    }
    return FL_OK;
}

static void prepare_context(const decoding *self, AVCodecContext *context) {
    context->err_recognition = AV_EF_EXPLODE;
    if (self->syntax.codec != AV_CODEC_ID_H264)
        return;
    context->has_b_frames =
        self->index->header.delay; /* or it may guess too low, and drop frames */
    /* After an open key frame, the stream drops references that the decoder has never had, which
     * that takes for an error. It is slow to trust the frames too. Their flags still show damage.
     */
    video_syntax syntax = self->syntax;
    packet_facts key = video_inspect(&syntax, self->packets[0].bytes);
    if (!key.is_closed)
        context->err_recognition = 0;
    context->flags2 = key.is_entry && !key.is_closed ? AV_CODEC_FLAG2_SHOW_ALL : 0;
}

static fl_status decode_run(decoding *self) {
    const video_index *index = self->index;
    packet_run run = self->run;
    self->syntax = video_syntax_at(index, run.first);
    self->last_frame = -1;
    TRY(plan_packets(self));

    const video_setup *setup = video_setup_of(index, run.first);
    if (!can_reuse(self->decoder, index, setup)) {
        close_decoder(self->decoder);
        TRY(open_decoder(self->decoder, self->video, index, setup));
    }
    AVCodecContext *context = self->decoder->context;
    prepare_context(self, context);
    ffmpeg_forget_message();
    for (uint32_t number = run.first; number <= run.last; number++)
        if (self->packets[number - run.first].fate != FATE_SKIPPED)
            TRY(send_packet(self, number));
    TRY(send(self, NULL, run.last));
    avcodec_flush_buffers(context);
    for (uint32_t number = run.first; number <= run.last; number++)
        if (self->packets[number - run.first].fate == FATE_AWAITED)
            return fail_at(self, number, AVERROR_INVALIDDATA);
    return FL_OK;
}

fl_status video_decode(const video_file *video, const video_index *index, const video_runs *runs,
                       color_kernel *kernel, const char *into) {
    const video_codec *codec = &index->header.codec;
    TRY(check_pixels(video, codec->width, codec->height));
    fl->reserve(video->call,
                (size_t)llabs((int64_t)codec->width * codec->height) * 2 * HELD_FRAMES);
    size_t longest = 0;
    for (size_t i = 0; i < runs->count; i++)
        longest = FFMAX(longest, runs->runs[i].last - runs->runs[i].first + 1);
    planned_packet *packets = fl->scratch(video->call, longest * sizeof *packets);
    void **state = fl->thread_state(video->call);
    if (!packets || !state)
        return FL_ERR_MEMORY;
    if (!*state && !(*state = av_mallocz(sizeof(decoder))))
        return ffmpeg_fail_memory(video->call);

    decoding self = {video, index, runs, kernel, into, .decoder = *state, .packets = packets};
    fl_status status = FL_OK;
    ffmpeg_quiet_begin();
    for (size_t i = 0; i < runs->count && status == FL_OK; i++) {
        self.run = runs->runs[i];
        status = decode_run(&self);
    }
    if (status != FL_OK)
        close_decoder(self.decoder);
    ffmpeg_quiet_end();
    return status;
}
