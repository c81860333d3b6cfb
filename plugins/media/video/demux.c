/* Lists a stream's packets. MP4 has a table of them; other files are read to their end. */
#include "common/ffmpeg_io.h"
#include "video/scan.h"
#include "video/start.h"

#include <libavutil/intreadwrite.h>
#include <math.h>
#include <string.h>

/* Keeps the sums and differences of times within int64_t. */
#define MAX_TICKS ((int64_t)1 << 60)
/* A Matroska block's own header, with the sizes of frames that are laced into it. */
#define MAX_BLOCK_HEADER_BYTES 1024

/* ---- The stream ---- */

static bool is_video(const AVStream *stream) {
    return stream->codecpar->codec_type == AVMEDIA_TYPE_VIDEO &&
           !(stream->disposition & (AV_DISPOSITION_ATTACHED_PIC | AV_DISPOSITION_TIMED_THUMBNAILS));
}

static int64_t merit_of(const AVStream *stream) {
    return (int64_t)video_codec_is_known(stream->codecpar->codec_id) << 62 |
           (int64_t) !!(stream->disposition & AV_DISPOSITION_DEFAULT) << 61 |
           FFMIN(llabs((int64_t)stream->codecpar->width * stream->codecpar->height), MAX_TICKS);
}

static AVStream *choose_stream(const AVFormatContext *format, int64_t number) {
    AVStream *chosen = NULL;
    int64_t count = 0;
    for (unsigned i = 0; i < format->nb_streams; i++) {
        AVStream *each = format->streams[i];
        if (is_video(each) &&
            (count++ == number || (number < 0 && (!chosen || merit_of(each) > merit_of(chosen)))))
            chosen = each;
    }
    return chosen;
}

static const int32_t *display_matrix(const AVStream *stream) {
#if LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(60, 30, 100)
    const AVPacketSideData *found =
        av_packet_side_data_get(stream->codecpar->coded_side_data,
                                stream->codecpar->nb_coded_side_data, AV_PKT_DATA_DISPLAYMATRIX);
    const void *data = found ? found->data : NULL;
    size_t size_bytes = found ? found->size : 0;
#else
    size_t size_bytes = 0;
    const void *data = av_stream_get_side_data(stream, AV_PKT_DATA_DISPLAYMATRIX, &size_bytes);
#endif
    return size_bytes >= 9 * sizeof(int32_t) ? data : NULL;
}

/* The matrix takes (x, y) to (m[0] x + m[3] y, m[1] x + m[4] y). */
static int32_t orientation_of(const int32_t *m) {
    if (!m)
        return 0;
    if (llabs(m[1]) > llabs(m[0]))
        return VIDEO_TRANSPOSE | (m[3] < 0 ? VIDEO_FLIP_X : 0) | (m[1] < 0 ? VIDEO_FLIP_Y : 0);
    return (m[0] < 0 ? VIDEO_FLIP_X : 0) | (m[4] < 0 ? VIDEO_FLIP_Y : 0);
}

static fl_status add_extradata(packet_list *list, const uint8_t *data, size_t size_bytes) {
    if (list->extradata_count == MAX_EXTRADATA)
        return fl->fail(list->video->call, FL_ERR_LIMIT,
                        "the video changes its codec's parameters %d times or more", MAX_EXTRADATA);
    uint8_t *copy = fl->scratch(list->video->call, size_bytes + 1);
    if (!copy)
        return FL_ERR_MEMORY;
    if (size_bytes)
        memcpy(copy, data, size_bytes);
    list->extradata[list->extradata_count++] = (video_bytes){copy, size_bytes};
    return FL_OK;
}

static fl_status describe_stream(packet_list *list, const AVStream *stream) {
    const AVCodecParameters *codec = stream->codecpar;
    if (!video_codec_is_known(codec->codec_id))
        return fl->fail(list->video->call, FL_ERR_UNSUPPORTED,
                        "the video's codec is %s, which is not supported; convert it to H.264, "
                        "HEVC, VP9 or AV1",
                        codec->codec_id ? avcodec_get_name(codec->codec_id) : "unknown");
    list->header = (video_header){
        .tick_seconds = av_q2d(stream->time_base),
        .codec = {(int32_t)codec->codec_id, codec->codec_tag, codec->width, codec->height, 0},
        .orientation = orientation_of(display_matrix(stream)),
        .color_space = (int32_t)codec->color_space,
        .color_range = (int32_t)codec->color_range,
    };
    return add_extradata(list, codec->extradata, (size_t)codec->extradata_size);
}

/* ---- Packets ---- */

static fl_status fail_cut_short(const video_file *video) {
    return fl->fail(video->call, FL_ERR_CORRUPT,
                    "the file lacks its last frames; is it damaged, or was the copy cut short?");
}

static bool file_has(const video_file *video, uint64_t offset, const uint8_t *data, size_t size) {
    uint8_t part[4096];
    for (size_t done = 0, step = 32; done < size; done += step, step = sizeof part) {
        step = FFMIN(step, size - done);
        if (ffmpeg_copy_bytes(video->call, video->field, &video->file, offset + done, part, step) <
                step ||
            memcmp(part, data + done, step) != 0)
            return false;
    }
    return true;
}

static bool find_packet(const packet_list *list, const AVPacket *packet, uint32_t prefix_bytes,
                        video_packet *out) {
    if ((uint32_t)packet->size < prefix_bytes || packet->pos < 0)
        return false;
    const video_packet *last = list->count ? &list->packets[list->count - 1].place : NULL;
    uint64_t from = FFMAX((uint64_t)packet->pos, last ? last->offset + last->size_bytes : 0);
    out->size_bytes = (uint32_t)packet->size - prefix_bytes;
    for (out->offset = from; out->offset < from + MAX_BLOCK_HEADER_BYTES; out->offset++)
        if (file_has(list->video, out->offset, packet->data + prefix_bytes, out->size_bytes))
            return true;
    return false;
}

/* Matroska gives the place of the block, and may have stripped bytes that all packets share. */
static fl_status locate(packet_list *list, const AVPacket *packet, video_packet *out) {
    video_header *header = &list->header;
    while (!find_packet(list, packet, header->prefix_bytes, out)) {
        if (list->count || (int)header->prefix_bytes == FFMIN(packet->size, VIDEO_MAX_PREFIX_BYTES))
            return fl->fail(list->video->call, FL_ERR_UNSUPPORTED,
                            "the container has compressed the video's packets; remux it");
        header->prefix[header->prefix_bytes] = packet->data[header->prefix_bytes];
        header->prefix_bytes++;
    }
    return FL_OK;
}

/* Matroska's demuxer gives no time that is negative, as are those that lead a first key frame. */
static int64_t time_of(const packet_list *list, const AVPacket *packet, bool is_matroska) {
    int64_t time = packet->pts != AV_NOPTS_VALUE ? packet->pts : packet->dts;
    if (time != AV_NOPTS_VALUE || !list->count)
        return time != AV_NOPTS_VALUE ? time : 0;
    const listed_packet *last = &list->packets[list->count - 1];
    bool is_own_block = is_matroska && (uint64_t)packet->pos > last->place.offset;
    return is_own_block && list->has_first_time && (list->count == 1 || last->time < 0)
               ? -1
               : last->time + 1;
}

static fl_status add_packet(packet_list *list, const AVPacket *packet, bool is_matroska) {
    const video_file *video = list->video;
    if (av_packet_get_side_data(packet, AV_PKT_DATA_ENCRYPTION_INFO, NULL))
        return fl->fail(video->call, FL_ERR_UNSUPPORTED, "the video is encrypted");
    size_t size_bytes = 0;
    const uint8_t *fresh = av_packet_get_side_data(packet, AV_PKT_DATA_NEW_EXTRADATA, &size_bytes);
    if (fresh)
        TRY(add_extradata(list, fresh, size_bytes));
    if (!packet->size)
        return FL_OK;

    int64_t time = time_of(list, packet, is_matroska);
    if (time < -MAX_TICKS || time > MAX_TICKS)
        return fl->fail(video->call, FL_ERR_CORRUPT, "a frame's time is out of range");
    listed_packet listed = {
        .place = {(uint64_t)packet->pos, (uint32_t)packet->size, -1},
        .time = time,
        .order = time,
        .extradata = list->extradata_count - 1,
        .flags = packet->flags & AV_PKT_FLAG_KEY ? PACKET_KEY : 0,
        .is_shown = !(packet->flags & AV_PKT_FLAG_DISCARD),
    };
    if (is_matroska)
        TRY(locate(list, packet, &listed.place));
    if (listed.place.offset > video->file.size_bytes ||
        listed.place.size_bytes > video->file.size_bytes - listed.place.offset)
        return fail_cut_short(video);
    list->has_first_time |= !list->count && packet->pts != AV_NOPTS_VALUE;
    if (listed.is_shown && time >= list->latest_time) {
        list->latest_time = time;
        list->stated_end = time + av_clip64(packet->duration, 0, MAX_TICKS);
    }
    return packet_list_add(list, &listed);
}

/* The demuxer has read the header of each fragment, and takes one that is not whole for the end. */
static bool fragment_is_cut_short(const video_file *video) {
    uint8_t head[16];
    bool has_fragments = false;
    for (uint64_t at = 0, size_bytes;; at += size_bytes) {
        size_t read =
            ffmpeg_copy_bytes(video->call, video->field, &video->file, at, head, sizeof head);
        if (read < 8)
            return false;
        size_bytes = AV_RB32(head) == 1 && read == sizeof head ? AV_RB64(head + 8) : AV_RB32(head);
        has_fragments |= !memcmp(head + 4, "moof", 4);
        if (!size_bytes && !memcmp(head + 4, "mdat", 4)) /* it runs to the end */
            return false;
        if (size_bytes < 8 || size_bytes > video->file.size_bytes - at)
            return has_fragments;
    }
}

static fl_status list_from_table(packet_list *list, ffmpeg_input *input, AVStream *stream,
                                 AVPacket *packet) {
    uint64_t file_bytes = input->file.size_bytes;
    for (int next = 0;; next++) {
        /* Past the table's end, the demuxer may yet find another fragment. */
        const AVIndexEntry *entry = avformat_index_get_entry(stream, next);
        if (entry && (entry->pos < 0 || (uint64_t)entry->pos + (uint64_t)entry->size > file_bytes))
            return fail_cut_short(list->video);
        fl_status status = entry ? ffmpeg_skip_packet(input, stream, entry, packet)
                                 : ffmpeg_read_packet(input, stream, packet);
        if (status == FL_END && entry)
            return fl->fail(list->video->call, FL_ERR_UNSUPPORTED,
                            "the movie's frames are in another file, which is never opened");
        if (status == FL_END)
            return fragment_is_cut_short(list->video) ? fail_cut_short(list->video) : FL_OK;
        TRY(status);
        TRY(add_packet(list, packet, false));
    }
}

static size_t count_indexed(AVStream *stream) {
    size_t count = 0;
    const AVIndexEntry *entry;
    for (int i = 0; (entry = avformat_index_get_entry(stream, i)); i++)
        count += entry->size > 0;
    return count;
}

/* A file that was written to a pipe states no size. */
static bool riff_is_cut_short(const video_file *video) {
    for (uint64_t at = 0; at < video->file.size_bytes; at += at & 1) {
        uint8_t head[8] = {0};
        ffmpeg_copy_bytes(video->call, video->field, &video->file, at, head, sizeof head);
        if (memcmp(head, "RIFF", 4) != 0 || AV_RL32(head + 4) == UINT32_MAX)
            return false;
        at += sizeof head + (uint64_t)AV_RL32(head + 4);
        if (at > video->file.size_bytes)
            return true;
    }
    return false;
}

/* After an error in the header, the demuxer may have searched on past the first frames. */
static bool has_lost_start(const packet_list *list, const AVStream *stream, bool is_avi) {
    return list->count && (is_avi ? list->packets[list->count - 1].time + 1 < stream->nb_frames
                                  : list->packets[0].time > 0);
}

/* The demuxers pass over damage, and so over frames. Matroska's says so, and AVI has an index. */
static fl_status list_by_reading(packet_list *list, ffmpeg_input *input, AVStream *stream,
                                 AVPacket *packet) {
    const video_file *video = list->video;
    if (video->file.size_bytes > (uint64_t)video->max_bytes)
        return fl->fail(video->call, FL_ERR_LIMIT,
                        "a Matroska or AVI file is read whole once, and this one is larger than "
                        "max_bytes=%" PRId64 "; raise that, or remux it to MP4",
                        video->max_bytes);
    bool is_avi = !strcmp(input->format->iformat->name, "avi");
    size_t indexed = is_avi ? count_indexed(stream) : 0;
    input->wants_all = list->is_all_read = true;
    fl_status status;
    while ((status = ffmpeg_read_packet(input, stream, packet)) == FL_OK)
        TRY(add_packet(list, packet, !is_avi));
    if (status != FL_END)
        return status;
    if (is_avi && riff_is_cut_short(video))
        return fail_cut_short(video);
    if ((is_avi ? list->count < indexed : ffmpeg_has_message()) ||
        (input->has_flawed_header && has_lost_start(list, stream, is_avi)))
        return ffmpeg_fail(video->call, AVERROR_INVALIDDATA, "the file is damaged or cut short");
    return FL_OK;
}

/* With B-frames, an MP4 file's packets have no durations. Its track has, unless in fragments. */
static void end_with_track(packet_list *list, const AVStream *stream) {
    if (list->stated_end > list->latest_time || stream->nb_frames < (int64_t)list->count)
        return;
    int64_t start = list->latest_time;
    for (size_t i = 0; i < list->count; i++)
        start = list->packets[i].is_shown ? FFMIN(start, list->packets[i].time) : start;
    list->stated_end = start + av_clip64(stream->duration, 0, MAX_TICKS);
}

static fl_status list_packets(packet_list *list, ffmpeg_input *input) {
    const video_file *video = list->video;
    AVStream *stream = choose_stream(input->format, video->stream);
    if (!stream && video->stream > 0)
        return fl->fail(video->call, FL_ERR_CORRUPT, "the file has no video stream %" PRId64,
                        video->stream);
    if (!stream)
        return fl->fail(video->call, FL_ERR_CORRUPT, "the file has no video stream");
    TRY(describe_stream(list, stream));
    ffmpeg_select_stream(input, stream);
    input->format->flags |= AVFMT_FLAG_NOPARSE | AVFMT_FLAG_NOFILLIN;
    AVPacket *packet = av_packet_alloc();
    if (!packet)
        return ffmpeg_fail_memory(video->call);
    bool has_table = !strncmp(input->format->iformat->name, "mov", 3);
    list->stated_end = list->latest_time = -MAX_TICKS;
    fl_status status = has_table ? list_from_table(list, input, stream, packet)
                                 : list_by_reading(list, input, stream, packet);
    av_packet_free(&packet);
    if (has_table)
        end_with_track(list, stream);
    return status;
}

fl_status video_demux(packet_list *list) {
    const video_file *video = list->video;
    ffmpeg_input input;
    fl_status status = ffmpeg_open(&input, video->call, video->field, &video->file);
    if (status == FL_OK)
        status = list_packets(list, &input);
    return ffmpeg_close(&input, status);
}

/* ---- The start ---- */

/* It is the first key frame's, or if an edit list hides that, the earliest of those that follow. */
static double read_start(AVFormatContext *format, const AVStream *stream, AVPacket *packet) {
    int64_t key = INT64_MAX, start = INT64_MAX;
    for (int shown = 0; shown <= VIDEO_MAX_DELAY && av_read_frame(format, packet) >= 0;) {
        int64_t time = packet->pts != AV_NOPTS_VALUE ? packet->pts : packet->dts;
        int flags = packet->flags;
        bool is_frame = packet->stream_index == stream->index && time != AV_NOPTS_VALUE;
        av_packet_unref(packet);
        if (is_frame && key == INT64_MAX && flags & AV_PKT_FLAG_KEY)
            key = time;
        if (!is_frame || time < key || flags & AV_PKT_FLAG_DISCARD)
            continue;
        shown++;
        if ((start = FFMIN(start, time)) == key)
            break;
    }
    return start < INT64_MAX ? (double)start * av_q2d(stream->time_base) : NAN;
}

fl_status video_find_start(const ffmpeg_input *opened, double *seconds) {
    *seconds = NAN;
    if (!choose_stream(opened->format, -1))
        return FL_OK;
    ffmpeg_input input;
    fl_status status = ffmpeg_open(&input, opened->call, opened->field, &opened->file);
    const AVStream *stream = status == FL_OK ? choose_stream(input.format, -1) : NULL;
    AVPacket *packet = stream ? av_packet_alloc() : NULL;
    if (packet) {
        ffmpeg_select_stream(&input, stream);
        input.format->flags |= AVFMT_FLAG_NOPARSE | AVFMT_FLAG_NOFILLIN;
        *seconds = read_start(input.format, stream, packet);
    } else if (stream) {
        status = ffmpeg_fail_memory(opened->call);
    }
    av_packet_free(&packet);
    return ffmpeg_close(&input, status);
}
