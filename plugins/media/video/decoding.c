#include "video/decoding.h"

#include "common/ffmpeg_io.h"
#include "video/decoder.h"
#include "video/picture.h"

/* For the memory limit: about ten frames are references, or wait their turn. */
#define HELD_BYTES_PER_PIXEL 20

typedef enum packet_fate {
    FATE_SKIPPED,
    FATE_UNCHECKED, /* it lacks a reference, and is sent only to keep the decoder's state right */
    FATE_SENT,
    FATE_AWAITED, /* sent, and its frame has yet to come out */
} packet_fate;

typedef struct planned_packet {
    video_bytes bytes;
    packet_facts facts;
    packet_fate fate;
} planned_packet;

typedef struct decoding {
    const video_file *video;
    const video_index *index;
    const video_runs *runs;
    color_kernel *kernel;
    const char *into;
    video_decoder *decoder;
    int32_t width, height; /* of the frames that were put */

    packet_run run;
    planned_packet *packets; /* of the run */
    bool may_skip;
    int32_t last_frame, last_put;
} decoding;

static planned_packet *planned(const decoding *self, uint32_t number) {
    return &self->packets[number - self->run.first];
}

/* ---- Frames ---- */

static fl_status check_pixels(const video_file *video, int32_t width, int32_t height) {
    if ((int64_t)width * height <= video->max_pixels)
        return FL_OK;
    return fl->fail(video->call, FL_ERR_LIMIT,
                    "the frames have %d x %d pixels, which is more than max_pixels=%" PRId64, width,
                    height, video->max_pixels);
}

/* With no error, the cause is a missing reference. */
static fl_status fail_at(const decoding *self, uint32_t packet, int error) {
    char what[64] = "a hidden frame is damaged";
    if (self->index->packets[packet].frame >= 0)
        snprintf(what, sizeof what, "frame %d is damaged", self->index->packets[packet].frame);
    return error ? ffmpeg_fail(self->video->call, error, what)
                 : fl->fail(self->video->call, FL_ERR_CORRUPT,
                            "%s: it refers to a frame that is missing", what);
}

static fl_status put(decoding *self, const AVFrame *frame, const wanted_frame *wanted) {
    fl_plugin_call *call = self->video->call;
    TRY(check_pixels(self->video, frame->width, frame->height));
    size_t count = self->runs->wanted_count;
    if (self->video->sets_clip_length &&
        (int64_t)count * frame->width * frame->height * 3 > self->video->max_bytes)
        return fl->fail(call, FL_ERR_LIMIT,
                        "%zu frames of %d x %d pixels are more than max_bytes=%" PRId64, count,
                        frame->width, frame->height, self->video->max_bytes);
    if (self->width && (frame->width != self->width || frame->height != self->height))
        return fl->fail(call, FL_ERR_UNSUPPORTED,
                        "the video's size changes within the sample, from %d x %d to %d x %d",
                        self->width, self->height, frame->width, frame->height);
    self->width = frame->width;
    self->height = frame->height;
    video_picture picture;
    TRY(video_picture_of(call, &self->index->header, frame, self->kernel, &picture));
    const wanted_frame *end = self->runs->wanted + count;
    for (const wanted_frame *each = wanted; each < end && each->packet == wanted->packet; each++)
        TRY(fl->put_frame(call, self->into, each->place, (int64_t)count, &picture.shown));
    return FL_OK;
}

static fl_status take_frame(decoding *self, const AVFrame *frame, bool is_damaged) {
    bool is_ours = frame->pts >= self->run.first && frame->pts <= self->run.last;
    uint32_t packet = is_ours ? (uint32_t)frame->pts : self->run.first;
    packet_fate *fate = &planned(self, packet)->fate;
    if (is_ours && *fate == FATE_UNCHECKED)
        return FL_OK;
    if (is_damaged)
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
    const wanted_frame *wanted = video_runs_find(self->runs, packet);
    if (!wanted || number <= self->last_put)
        return FL_OK;
    self->last_put = number;
    return put(self, frame, wanted);
}

/* Takes the frames that are ready after a packet, whose sending gave `error`. */
static fl_status take_frames(decoding *self, uint32_t number, int error) {
    bool is_damaged = false;
    while (error >= 0 && (error = video_decoder_receive(self->decoder, &is_damaged)) >= 0) {
        fl_status status = take_frame(self, self->decoder->frame, is_damaged);
        av_frame_unref(self->decoder->frame);
        TRY(status);
    }
    if (error == AVERROR(EAGAIN) || error == AVERROR_EOF ||
        planned(self, number)->fate == FATE_UNCHECKED)
        return FL_OK;
    return fail_at(self, number, error);
}

/* ---- Runs ---- */

static packet_fate choose_fate(const decoding *self, const video_syntax *syntax, uint32_t number,
                               bool leads_the_start, int top_layer) {
    const planned_packet *packet = planned(self, number);
    packet_fate sent = self->index->packets[number].frame < 0 ? FATE_SENT : FATE_AWAITED;
    if (number == self->run.first || video_runs_find(self->runs, number))
        return sent;
    bool is_h264 = syntax->codec == AV_CODEC_ID_H264;
    bool brings_headers = syntax->codec != AV_CODEC_ID_MPEG4 &&
                          video_has_new_headers(syntax, packet->bytes, (video_bytes){0});
    bool is_needless = (packet->facts.is_disposable && packet->facts.layer >= top_layer) ||
                       (is_h264 && !packet->facts.pictures);
    if (leads_the_start)
        return brings_headers || (is_h264 && !is_needless) ? FATE_UNCHECKED : FATE_SKIPPED;
    return is_needless && !brings_headers && self->may_skip ? FATE_SKIPPED : sent;
}

/* Goes backwards, as a disposable picture of HEVC may still serve a higher layer. */
static fl_status plan_packets(decoding *self) {
    const video_index *index = self->index;
    packet_run run = self->run;
    uint32_t next_key = run.first + 1;
    while (next_key <= run.last && !(index->flags[next_key] & PACKET_KEY))
        next_key++;
    video_syntax syntax = video_syntax_at(index, run.first);
    int top_layer = 0;
    for (uint32_t number = run.last + 1; number-- > run.first;) {
        planned_packet *packet = planned(self, number);
        TRY(video_packet_bytes(self->video, &index->header, &index->packets[number],
                               &packet->bytes));
        packet->facts = video_inspect(&syntax, packet->bytes);
        bool leads_the_start = number < next_key && index->flags[number] & PACKET_LEADING;
        packet->fate = choose_fate(self, &syntax, number, leads_the_start, top_layer);
        if (packet->fate != FATE_SKIPPED)
            top_layer = FFMAX(top_layer, packet->facts.layer);
    }
    return FL_OK;
}

/* Gives FL_END if it has missed a picture that it skipped. */
static fl_status decode_run(decoding *self) {
    video_decoder *decoder = self->decoder;
    packet_run run = self->run;
    self->last_frame = -1;
    TRY(plan_packets(self));
    TRY(video_decoder_start(decoder, self->video, self->index, run.first, self->packets->bytes,
                            &self->packets->facts));
    /* A file that was cut at an open key frame may lack those that lead it, which leaves a gap. */
    bool may_have_gap = !run.first && !self->packets->facts.is_closed;
    for (uint32_t number = run.first; number <= run.last; number++) {
        const planned_packet *packet = planned(self, number);
        if (packet->fate == FATE_SKIPPED)
            continue;
        int error = video_decoder_send(decoder, packet->bytes, &packet->facts, number);
        if (packet->fate != FATE_UNCHECKED && !may_have_gap && video_decoder_has_made_up(decoder))
            return self->may_skip ? FL_END : fail_at(self, number, 0);
        may_have_gap &= number == run.first || packet->fate == FATE_UNCHECKED;
        TRY(take_frames(self, number, error));
    }
    TRY(take_frames(self, run.last, avcodec_send_packet(decoder->context, NULL)));
    avcodec_flush_buffers(decoder->context);
    for (uint32_t number = run.first; number <= run.last; number++)
        if (planned(self, number)->fate == FATE_AWAITED)
            return fail_at(self, number, AVERROR_INVALIDDATA);
    return FL_OK;
}

/* A picture of HEVC may list others that it does not use. Only decoding them all tells that from
 * damage. */
static fl_status decode_runs(decoding *self) {
    for (size_t i = 0; i < self->runs->count; i++) {
        self->run = self->runs->runs[i];
        self->last_put = -1;
        fl_status status;
        while ((status = decode_run(self)) == FL_END) {
            video_decoder_close(self->decoder);
            self->may_skip = false;
        }
        TRY(status);
    }
    return FL_OK;
}

fl_status video_decode(const video_file *video, const video_index *index, const video_runs *runs,
                       color_kernel *kernel, const char *into) {
    const video_codec *codec = &index->header.codec;
    TRY(check_pixels(video, codec->width, codec->height));
    fl->reserve(video->call,
                (size_t)FFMAX((int64_t)codec->width * codec->height, 0) * HELD_BYTES_PER_PIXEL);
    size_t longest = 0;
    for (size_t i = 0; i < runs->count; i++)
        longest = FFMAX(longest, runs->runs[i].last - runs->runs[i].first + 1);
    decoding self = {video, index, runs, kernel, into, .may_skip = true};
    if (!(self.packets = fl->scratch(video->call, longest * sizeof *self.packets)))
        return FL_ERR_MEMORY;
    TRY(video_decoder_of_thread(video->call, &self.decoder));
    ffmpeg_quiet_begin();
    fl_status status = decode_runs(&self);
    if (status != FL_OK)
        video_decoder_close(self.decoder);
    ffmpeg_quiet_end();
    return status;
}
