#include "video/index.h"

#include "common/ffmpeg_io.h"
#include "video/scan.h"

#include <string.h>

#define RECORD_VERSION 2
/* Sound between two packets costs less to read than a second request. */
#define JOINED_GAP_BYTES ((uint64_t)128 << 10)

_Static_assert(sizeof(video_header) == 80, "a record has no padding, and its arrays are aligned");

size_t video_index_bytes(const video_header *header) {
    return sizeof *header + header->packet_count * (sizeof(video_packet) + 1) +
           header->frame_count * (sizeof(int64_t) + sizeof(uint32_t)) +
           header->setup_count * sizeof(video_setup) + header->setup_bytes;
}

video_index video_index_at(void *record) {
    video_header *header = record;
    video_index index = {.header = *header, .packets = (video_packet *)(header + 1)};
    index.times = (int64_t *)(index.packets + header->packet_count);
    index.frame_packets = (uint32_t *)(index.times + header->frame_count);
    index.setups = (video_setup *)(index.frame_packets + header->frame_count);
    index.flags = (uint8_t *)(index.setups + header->setup_count);
    index.setup_data = index.flags + header->packet_count;
    return index;
}

static bool header_is_valid(const video_header *header) {
    return header->frame_count && header->frame_count <= header->packet_count &&
           header->packet_count <= INT32_MAX && header->setup_count &&
           header->setup_bytes <= INT32_MAX / 2 && header->tick_seconds > 0 &&
           header->tick_seconds <= INT32_MAX &&
           video_codec_is_known((enum AVCodecID)header->codec.id) && header->delay >= 0 &&
           header->delay <= VIDEO_MAX_DELAY && header->prefix_bytes <= VIDEO_MAX_PREFIX_BYTES;
}

static bool arrays_are_valid(const video_index *index, uint64_t file_bytes) {
    const video_header *header = &index->header;
    bool is_valid = index->flags[0] == (PACKET_KEY | PACKET_VERIFIED) && !index->times[0] &&
                    !index->setups[0].first_packet &&
                    index->times[header->frame_count - 1] <= header->duration_ticks;
    for (uint32_t i = 0; i < header->packet_count; i++) {
        const video_packet *packet = &index->packets[i];
        is_valid &= packet->offset <= file_bytes && packet->size_bytes <= INT32_MAX / 2 &&
                    packet->size_bytes <= file_bytes - packet->offset &&
                    (packet->frame < 0 || ((uint32_t)packet->frame < header->frame_count &&
                                           index->frame_packets[packet->frame] == i));
    }
    for (uint32_t i = 0; i < header->frame_count; i++)
        is_valid &= index->frame_packets[i] < header->packet_count &&
                    index->packets[index->frame_packets[i]].frame == (int32_t)i &&
                    (!i || index->times[i - 1] <= index->times[i]);
    for (const video_setup *each = index->setups; each < index->setups + header->setup_count;
         each++)
        is_valid &= (uint64_t)each->offset + each->extradata_bytes + each->header_bytes <=
                    header->setup_bytes;
    return is_valid;
}

bool video_index_parse(void *record, size_t size_bytes, uint64_t file_bytes, video_index *out) {
    if (size_bytes < sizeof(video_header) || !header_is_valid(record) ||
        video_index_bytes(record) != size_bytes)
        return false;
    *out = video_index_at(record);
    return arrays_are_valid(out, file_bytes);
}

static bool parse_stored(const video_file *video, fl_value record, video_index *out) {
    void *aligned = (void *)record.data;
    if ((uintptr_t)aligned % 8 && (aligned = fl->scratch(video->call, record.size_bytes)))
        memcpy(aligned, record.data, record.size_bytes);
    return aligned && video_index_parse(aligned, record.size_bytes, video->file.size_bytes, out);
}

fl_status video_index_load(const video_file *video, video_index *out) {
    /* With the limits, so that a file is refused whether or not it has a record. */
    uint64_t key[] = {0,
                      0,
                      RECORD_VERSION,
                      avformat_version(),
                      (uint64_t)video->stream,
                      (uint64_t)video->max_pixels,
                      (uint64_t)video->max_frames,
                      (uint64_t)video->max_bytes};
    fl->file_key(video->call, video->field, key);
    fl_value record;
    if (fl->get_record(video->call, key, sizeof key, &record) && parse_stored(video, record, out))
        return FL_OK;
    void *made = NULL;
    TRY(video_scan(video, &made));
    if (!video_index_parse(made, video_index_bytes(made), video->file.size_bytes, out))
        return fl->fail(video->call, FL_ERR_CORRUPT, "the file's table of frames is damaged");
    fl->put_record(video->call, key, sizeof key, made, video_index_bytes(made));
    return FL_OK;
}

const video_setup *video_setup_of(const video_index *index, uint32_t packet) {
    const video_setup *setup = &index->setups[index->header.setup_count - 1];
    while (setup->first_packet > packet)
        setup--;
    return setup;
}

video_syntax video_syntax_at(const video_index *index, uint32_t packet) {
    const video_setup *setup = video_setup_of(index, packet);
    return video_syntax_of(
        (enum AVCodecID)index->header.codec.id,
        (video_bytes){index->setup_data + setup->offset, setup->extradata_bytes});
}

/* ---- The bytes of packets ---- */

fl_status video_packet_bytes(const video_file *video, const video_header *header,
                             const video_packet *packet, video_bytes *out) {
    *out = (video_bytes){.size = header->prefix_bytes + packet->size_bytes};
    if (!header->prefix_bytes)
        out->data = ffmpeg_find_bytes(video->call, video->field, &video->file, packet->offset,
                                      packet->size_bytes);
    if (out->data)
        return FL_OK;
    uint8_t *joined = fl->scratch(video->call, out->size + 1);
    if (!joined)
        return FL_ERR_MEMORY;
    memcpy(joined, header->prefix, header->prefix_bytes);
    out->data = joined;
    if (ffmpeg_copy_bytes(video->call, video->field, &video->file, packet->offset,
                          joined + header->prefix_bytes, packet->size_bytes) < packet->size_bytes)
        return fl->fail(video->call, FL_ERR_CHANGED, "the file has become shorter");
    return FL_OK;
}

static fl_status request_joined(packet_reads *reads) {
    const video_file *video = reads->video;
    uint64_t size_bytes = reads->end - reads->start;
    if ((reads->total_bytes += size_bytes) > (uint64_t)video->max_bytes)
        return fl->fail(video->call, FL_ERR_LIMIT,
                        "the sample needs more than max_bytes=%" PRId64 " of the file",
                        video->max_bytes);
    size_t present_bytes =
        ffmpeg_copy_bytes(video->call, video->field, &video->file, reads->start, NULL, size_bytes);
    reads->is_pending |= present_bytes < size_bytes;
    return ffmpeg_request_bytes(video->call, video->field, reads->start + present_bytes,
                                size_bytes - present_bytes);
}

fl_status packet_reads_add(packet_reads *reads, const video_packet *packet) {
    if (reads->start == reads->end || packet->offset < reads->start ||
        packet->offset > reads->end + JOINED_GAP_BYTES) {
        TRY(request_joined(reads));
        reads->start = reads->end = packet->offset;
    }
    reads->end = FFMAX(reads->end, packet->offset + packet->size_bytes);
    return FL_OK;
}

fl_status packet_reads_end(packet_reads *reads) {
    TRY(request_joined(reads));
    return reads->is_pending ? FL_PENDING : FL_OK;
}
