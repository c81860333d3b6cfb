/* Corrects a container's list of packets by their bytes: which show a frame, where decoding can
 * start, and in what order frames are shown where the container does not say.
 *
 * Of an MP4 file only the first packets are read, unless they show that its table misleads. */
#include "common/ffmpeg_io.h"
#include "video/scan.h"

#include <string.h>

/* An encoder that makes B-frames has nearly always made one by then. */
#define PACKETS_TO_SHOW_REORDERING 48
#define LARGEST_UNCODED_BYTES 12
#define H264_BASELINE_PROFILE 66

typedef struct inspection {
    const packet_list *given;
    packet_list made;
    video_syntax syntax;
    int32_t extradata;
    video_bytes known; /* the current setup's headers, or else its extradata */
    bool derives_order;
    int64_t period;     /* orders count from each closed key frame, or MPEG-4 reference */
    size_t packed;      /* the packet that waits for its placeholder's time, or 0 */
    bool has_surprised; /* a packet is not one frame */
    bool has_found_order;

    AVCodecParserContext *parser;
    AVCodecContext *context;
    uint8_t *padded;
    unsigned padded_bytes;
} inspection;

/* ---- The order of frames ---- */

static void close_parser(inspection *self) {
    av_parser_close(self->parser);
    self->parser = NULL;
    avcodec_free_context(&self->context);
}

static fl_status take_extradata(inspection *self, int32_t number) {
    enum AVCodecID codec = (enum AVCodecID)self->given->header.codec.id;
    video_bytes extradata = self->known = self->given->extradata[self->extradata = number];
    self->syntax = video_syntax_of(codec, extradata);
    close_parser(self);
    if (codec != AV_CODEC_ID_H264 && (codec != AV_CODEC_ID_HEVC || !self->derives_order))
        return FL_OK;
    fl_plugin_call *call = self->given->video->call;
    TRY(ffmpeg_new_decoder(call, codec, &self->context));
    TRY(ffmpeg_set_extradata(call, self->context, extradata.data, extradata.size));
    if (!(self->parser = av_parser_init((int)codec)))
        return fl->fail(call, FL_ERR_UNSUPPORTED, "this FFmpeg has no parser of %s",
                        avcodec_get_name(codec));
    self->parser->flags |= PARSER_FLAG_COMPLETE_FRAMES;
    return FL_OK;
}

static fl_status parse_picture(inspection *self, video_bytes bytes, const packet_facts *facts) {
    fl_plugin_call *call = self->given->video->call;
    av_fast_padded_malloc(&self->padded, &self->padded_bytes, bytes.size);
    if (!self->padded)
        return ffmpeg_fail_memory(call);
    memcpy(self->padded, bytes.data, bytes.size);
    uint8_t *frame;
    int frame_bytes;
    av_parser_parse2(self->parser, self->context, &frame, &frame_bytes, self->padded,
                     (int)bytes.size, AV_NOPTS_VALUE, AV_NOPTS_VALUE, 0);
    if (self->syntax.codec == AV_CODEC_ID_H264 && facts->pictures == 1 &&
        (self->parser->picture_structure == AV_PICTURE_STRUCTURE_TOP_FIELD ||
         self->parser->picture_structure == AV_PICTURE_STRUCTURE_BOTTOM_FIELD))
        return fl->fail(call, FL_ERR_UNSUPPORTED,
                        "the video is interlaced, with a packet for each field; deinterlace it");
    return FL_OK;
}

/* MPEG-4 needs no parser: a reference is shown after the B-frames that follow it. */
static int64_t derive_order(inspection *self, const packet_facts *facts) {
    if (!self->parser) {
        self->period += !facts->is_disposable;
        return (self->period << 32) +
               (facts->is_disposable ? (int64_t)self->made.count : INT32_MAX);
    }
    self->period += facts->is_closed;
    return (self->period << 32) + self->parser->output_picture_number;
}

/* ---- One packet ---- */

/* A later key frame need not repeat the headers that this one brings, so the index keeps them. */
static fl_status note_headers(inspection *self, video_bytes bytes, listed_packet *packet) {
    bool is_first = !self->made.count || packet->starts_setup;
    if (!is_first && !(packet->flags & PACKET_KEY))
        return FL_OK;
    if (!video_has_new_headers(&self->syntax, bytes, self->known))
        return FL_OK;
    av_fast_padded_malloc(&self->padded, &self->padded_bytes, bytes.size);
    if (!self->padded)
        return ffmpeg_fail_memory(self->given->video->call);
    size_t header_bytes = video_copy_headers(&self->syntax, bytes, self->padded);
    uint8_t *kept = fl->scratch(self->given->video->call, header_bytes);
    if (!kept)
        return FL_ERR_MEMORY;
    memcpy(kept, self->padded, header_bytes);
    self->known = packet->headers = (video_bytes){kept, header_bytes};
    packet->starts_setup = true;
    return FL_OK;
}

static fl_status add_picture(inspection *self, listed_packet packet, video_bytes bytes,
                             const packet_facts *facts) {
    packet_list *made = &self->made;
    /* The container is believed about the first key frame, as there is none to fall back on. */
    bool is_key = facts->is_entry || ((!made->count || packet.starts_setup) && packet.flags);
    if (self->parser && (self->derives_order || made->count < PACKETS_TO_SHOW_REORDERING))
        TRY(parse_picture(self, bytes, facts));
    if (!made->count && !is_key)
        return FL_OK;
    if (!made->header.codec.x264_build)
        made->header.codec.x264_build = facts->x264_build;
    packet.flags = is_key ? PACKET_KEY | PACKET_VERIFIED : 0;
    packet.is_shown &= facts->pictures > 0;
    packet.is_closed = facts->is_closed;
    packet.is_decodable_leading = facts->is_decodable_leading;
    packet.order = self->derives_order ? derive_order(self, facts) : packet.order;
    TRY(note_headers(self, bytes, &packet));
    return packet_list_add(made, &packet);
}

/* DivX packs a B-frame behind its later reference, and leaves a placeholder where that one is due.
 * The index has the two as packets of their own, and no placeholder. */
static fl_status add_packed(inspection *self, listed_packet packet, video_bytes bytes,
                            const packet_facts *facts) {
    size_t offset = facts->second_offset;
    if (self->given->header.prefix_bytes > offset || !self->derives_order)
        return fl->fail(self->given->video->call, FL_ERR_CORRUPT, "a packet has several frames");
    listed_packet second = packet;
    packet.place.size_bytes = (uint32_t)offset - self->given->header.prefix_bytes;
    TRY(add_picture(self, packet, (video_bytes){bytes.data, offset}, facts));

    second.place.offset += offset;
    second.place.size_bytes -= (uint32_t)offset;
    second.time++;
    second.flags = second.starts_setup = false;
    bytes = (video_bytes){bytes.data + offset, bytes.size - offset};
    packet_facts second_facts = video_inspect(&self->syntax, bytes);
    self->packed = self->made.count;
    return add_picture(self, second, bytes, &second_facts);
}

static fl_status inspect_packet(inspection *self, listed_packet packet) {
    const packet_list *given = self->given;
    if ((packet.starts_setup = packet.extradata != self->extradata))
        TRY(take_extradata(self, packet.extradata));
    video_bytes bytes;
    TRY(video_packet_bytes(given->video, &given->header, &packet.place, &bytes));
    packet_facts facts = video_inspect(&self->syntax, bytes);
    self->has_surprised |= !facts.pictures || facts.second_offset;
    if (facts.pictures > 1 && self->syntax.codec == AV_CODEC_ID_VP9)
        return fl->fail(given->video->call, FL_ERR_UNSUPPORTED,
                        "the video shows several frames of one packet, which is not supported");
    if (facts.second_offset)
        return add_packed(self, packet, bytes, &facts);
    if (facts.is_not_coded && self->packed) {
        self->made.packets[self->packed].time = packet.time;
        self->packed = 0;
        return FL_OK;
    }
    if (!facts.pictures && bytes.size <= 1)
        return FL_OK;
    return add_picture(self, packet, bytes, &facts);
}

/* ---- The list ---- */

static fl_status inspect_first(inspection *self, size_t count) {
    const packet_list *given = self->given;
    packet_reads reads = {.video = given->video};
    for (size_t i = 0; i < count && !given->is_all_read; i++)
        TRY(packet_reads_add(&reads, &given->packets[i].place));
    TRY(packet_reads_end(&reads));
    self->made.count = self->packed = 0;
    self->extradata = -1;
    for (size_t i = 0; i < count; i++)
        TRY(inspect_packet(self, given->packets[i]));
    /* Without its placeholder, a decoder never comes to the last B-frame. */
    if (self->packed)
        self->made.packets[self->made.count - 1].is_shown = false;
    int delay = packet_list_delay(&self->made);
    self->has_found_order = self->derives_order && delay > 0 && delay <= VIDEO_MAX_DELAY;
    return FL_OK;
}

/* How many packets tell whether a table can be believed, and what leads the first key frame. */
static size_t count_to_inspect(const inspection *self) {
    const packet_list *list = self->given;
    size_t first = 0;
    while (first + 1 < list->count && !(list->packets[first].flags & PACKET_KEY))
        first++;
    size_t count = first + (self->derives_order ? PACKETS_TO_SHOW_REORDERING : 1);
    while (count < list->count && list->packets[count].order < list->packets[first].order)
        count++;
    for (size_t i = 0; i < list->count && list->header.codec.id == AV_CODEC_ID_MPEG4; i++)
        if (list->packets[i].place.size_bytes <= LARGEST_UNCODED_BYTES)
            return list->count;
    bool hides_frames = list->header.codec.id == AV_CODEC_ID_VP8;
    return list->is_all_read || hides_frames ? list->count : FFMIN(count, list->count);
}

/* Whether the stream's own headers allow for reordering, which H.264's decoder tells only once it
 * has had a picture. The Baseline profile has no B-frames. */
static fl_status ask_decoder(inspection *self, bool *may_reorder) {
    const video_file *video = self->given->video;
    AVCodecContext *context = self->context;
    bool is_h264 = self->syntax.codec == AV_CODEC_ID_H264;
    if (!context || (is_h264 && (context->profile & 0xff) == H264_BASELINE_PROFILE))
        return FL_OK;
    context->max_pixels = video_padded_pixels(video);
    context->skip_loop_filter = AVDISCARD_ALL;
    video_bytes bytes;
    TRY(video_packet_bytes(video, &self->given->header, &self->made.packets[0].place, &bytes));
    AVPacket *packet = av_packet_alloc();
    if (!packet)
        return ffmpeg_fail_memory(video->call);
    packet->data = (uint8_t *)bytes.data; /* it is copied */
    packet->size = (int)bytes.size;
    if (avcodec_open2(context, NULL, NULL) >= 0 && (is_h264 || !self->syntax.length_bytes))
        avcodec_send_packet(context, packet);
    av_packet_free(&packet);
    *may_reorder = context->has_b_frames > 0;
    return FL_OK;
}

/* Where parts were joined that overlap in time, a key frame is due before an earlier frame. */
static bool times_go_back(const packet_list *list) {
    int64_t latest = INT64_MIN;
    for (const listed_packet *each = list->packets; each < list->packets + list->count; each++) {
        if (each->is_shown && each->flags && each->time < latest && !each[-1].flags)
            return true;
        latest = each->is_shown ? FFMAX(latest, each->time) : INT64_MIN;
    }
    return false;
}

static fl_status inspect_list(inspection *self) {
    const packet_list *given = self->given;
    enum AVCodecID codec = (enum AVCodecID)given->header.codec.id;
    int delay = packet_list_delay(given);
    bool is_joined = video_codec_reorders(codec) && times_go_back(given);
    self->derives_order = codec == AV_CODEC_ID_MPEG4 || is_joined ||
                          (video_codec_reorders(codec) && (!delay || delay > VIDEO_MAX_DELAY));
    size_t count = is_joined ? given->count : count_to_inspect(self);
    TRY(inspect_first(self, count));
    bool times_give_order = delay > 0 && delay <= VIDEO_MAX_DELAY;
    bool may_mislead =
        self->has_surprised || !self->made.count || (self->has_found_order && !times_give_order);
    if (count < given->count && !may_mislead && self->derives_order)
        TRY(ask_decoder(self, &may_mislead));
    if (count < given->count && may_mislead)
        TRY(inspect_first(self, count = given->count));

    packet_list *made = &self->made;
    for (size_t i = count; i < given->count; i++) {
        listed_packet packet = given->packets[i];
        if ((packet.starts_setup = packet.extradata != given->packets[i - 1].extradata))
            packet.flags = PACKET_KEY | PACKET_VERIFIED;
        TRY(packet_list_add(made, &packet));
    }
    if (self->has_found_order && count == given->count)
        return FL_OK;
    times_give_order &= video_codec_reorders(codec);
    for (size_t i = 0; i < made->count; i++)
        made->packets[i].order = times_give_order ? made->packets[i].time : (int64_t)i;
    return FL_OK;
}

fl_status video_inspect_list(packet_list *list) {
    inspection self = {.given = list, .made = *list};
    self.made.packets = NULL;
    self.made.count = self.made.capacity = 0;
    ffmpeg_quiet_begin();
    fl_status status = inspect_list(&self);
    close_parser(&self);
    ffmpeg_quiet_end();
    av_free(self.padded);
    av_free(list->packets);
    *list = self.made;
    return status;
}
