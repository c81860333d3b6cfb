/* Numbers the frames as a decoder that starts at the file's start would give them. */
#include "video/scan.h"

#include "common/ffmpeg_io.h"
#include "common/times.h"

#include <stdlib.h>
#include <string.h>

/* How far back the search for frames that are shown later goes. */
#define REORDERING_WINDOW 32

fl_status packet_list_add(packet_list *list, const listed_packet *packet) {
    const video_file *video = list->video;
    if (list->count == (size_t)video->max_frames)
        return fl->fail(video->call, FL_ERR_LIMIT,
                        "the video has more than max_frames=%" PRId64 " frames", video->max_frames);
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 512;
        fl->reserve(video->call, (capacity - list->capacity) * sizeof *packet);
        listed_packet *grown = av_realloc_array(list->packets, capacity, sizeof *packet);
        if (!grown)
            return ffmpeg_fail_memory(video->call);
        list->packets = grown;
        list->capacity = capacity;
    }
    list->packets[list->count++] = *packet;
    return FL_OK;
}

int packet_list_delay(const packet_list *list) {
    int delay = 0;
    int64_t latest = INT64_MIN;
    for (size_t i = 0; i < list->count; i++) {
        const listed_packet *packet = &list->packets[i];
        if (!packet->is_shown)
            continue;
        int waiting = 0;
        for (size_t back = 1; packet->order < latest && back <= FFMIN(i, REORDERING_WINDOW); back++)
            waiting += (packet - back)->is_shown && (packet - back)->order > packet->order;
        delay = FFMAX(delay, waiting);
        latest = FFMAX(latest, packet->order);
    }
    return delay;
}

/* Those that lead the first key frame lack their references, and no decoder shows them. */
static void mark_leading(packet_list *list) {
    const listed_packet *first = list->packets, *key = first;
    bool is_hevc = list->header.codec.id == AV_CODEC_ID_HEVC;
    int64_t latest = INT64_MIN;
    for (listed_packet *each = list->packets; each < list->packets + list->count; each++) {
        /* A table may call every frame a key, but none is shown before an earlier one. */
        if (each->flags == PACKET_KEY && each->order < latest)
            each->flags = 0;
        latest = each->is_shown ? FFMAX(latest, each->order) : INT64_MIN;
        key = each->flags & PACKET_KEY ? each : key;
        bool is_decodable = is_hevc ? each->is_decodable_leading : key->is_closed;
        if (each->order >= key->order || is_decodable)
            continue;
        each->flags |= PACKET_LEADING;
        each->is_shown &= key != first;
    }
}

typedef struct ranked {
    int64_t key;
    uint32_t packet;
} ranked;

static bool precedes(const ranked *a, const ranked *b) {
    return a->key != b->key ? a->key < b->key : a->packet < b->packet;
}

static int compare_ranked(const void *a, const void *b) {
    return precedes(a, b) ? -1 : precedes(b, a);
}

/* Frames are all but in order, so insertion is quick. It gives way if they are not. */
static void sort_ranked(ranked *frames, size_t count) {
    for (size_t i = 1; i < count; i++) {
        if (i > REORDERING_WINDOW && precedes(&frames[i], &frames[i - REORDERING_WINDOW])) {
            qsort(frames, count, sizeof *frames, compare_ranked);
            return;
        }
        for (ranked *at = &frames[i]; at > frames && precedes(at, at - 1); at--)
            FFSWAP(ranked, at[0], at[-1]);
    }
}

/* The last frame lasts as long as the one before, unless that is far from what the container
 * states, as in a recording of a screen that stands still. Nor does it repeat a pause. */
static int64_t last_duration(const packet_list *list, const ranked *by_time, size_t count) {
    const ranked *last = &by_time[count - 1];
    int64_t stated = FFMAX(list->stated_end - last->key, 0);
    if (count == 1)
        return stated;
    int64_t gap = last->key - last[-1].key;
    if (!stated)
        stated = count > 2 ? FFMIN(gap, last[-1].key - last[-2].key) : gap;
    double apart_seconds = (double)llabs(stated - gap) * list->header.tick_seconds;
    return apart_seconds > MEDIA_OVERSHOOT_SECONDS ? stated : gap;
}

/* The times are sorted on their own, since a container may have them in the order of decoding. */
static fl_status number_frames(const packet_list *list, video_index *index) {
    size_t count = index->header.frame_count;
    ranked *by_order = fl->scratch(list->video->call, 2 * count * sizeof(ranked));
    if (!by_order)
        return FL_ERR_MEMORY;
    ranked *by_time = by_order + count;
    for (uint32_t i = 0, frame = 0; i < list->count; i++) {
        const listed_packet *packet = &list->packets[i];
        index->packets[i] = packet->place;
        index->flags[i] = packet->flags;
        if (packet->is_shown) {
            by_order[frame] = (ranked){packet->order, i};
            by_time[frame++] = (ranked){packet->time, i};
        }
    }
    sort_ranked(by_order, count);
    sort_ranked(by_time, count);
    for (size_t frame = 0; frame < count; frame++) {
        index->frame_packets[frame] = by_order[frame].packet;
        index->packets[by_order[frame].packet].frame = (int32_t)frame;
        index->times[frame] = by_time[frame].key - by_time[0].key;
    }
    index->header.duration_ticks = index->times[count - 1] + last_duration(list, by_time, count);
    return FL_OK;
}

static void copy_setups(const packet_list *list, video_index *index) {
    video_setup *setup = index->setups;
    for (uint32_t i = 0, offset = 0; i < list->count; i++) {
        const listed_packet *packet = &list->packets[i];
        if (!packet->starts_setup)
            continue;
        video_bytes extradata = list->extradata[packet->extradata], headers = packet->headers;
        *setup++ = (video_setup){i, offset, (uint32_t)extradata.size, (uint32_t)headers.size};
        memcpy(index->setup_data + offset, extradata.data, extradata.size);
        if (headers.size)
            memcpy(index->setup_data + offset + extradata.size, headers.data, headers.size);
        offset += (uint32_t)(extradata.size + headers.size);
    }
}

static fl_status count_parts(packet_list *list) {
    video_header *header = &list->header;
    size_t setup_bytes = 0;
    for (listed_packet *each = list->packets; each < list->packets + list->count; each++) {
        each->starts_setup |= each == list->packets;
        header->frame_count += each->is_shown;
        header->setup_count += each->starts_setup;
        if (each->starts_setup)
            setup_bytes += list->extradata[each->extradata].size + each->headers.size;
    }
    if (setup_bytes > (size_t)FFMIN(list->video->max_bytes, INT32_MAX / 2))
        return fl->fail(list->video->call, FL_ERR_LIMIT, "the video's headers are too large");
    header->setup_bytes = (uint32_t)setup_bytes;
    header->packet_count = (uint32_t)list->count;
    /* Frames that an edit list hides are held back too. */
    int delay = packet_list_delay(list) + (header->frame_count < header->packet_count ? 2 : 0);
    header->delay = FFMIN(delay, VIDEO_MAX_DELAY);
    return FL_OK;
}

static fl_status make_record(packet_list *list, void **record) {
    fl_plugin_call *call = list->video->call;
    TRY(video_demux(list));
    if (list->count)
        TRY(video_inspect_list(list));
    if (list->count) {
        mark_leading(list);
        TRY(count_parts(list));
    }
    if (!list->header.frame_count)
        return fl->fail(call, FL_ERR_CORRUPT, "the video has no frame that can be decoded");
    video_header *header = *record = fl->scratch(call, video_index_bytes(&list->header));
    if (!header)
        return FL_ERR_MEMORY;
    *header = list->header;
    video_index index = video_index_at(header);
    TRY(number_frames(list, &index));
    copy_setups(list, &index);
    *header = index.header;
    return FL_OK;
}

fl_status video_scan(const video_file *video, void **record) {
    packet_list list = {.video = video};
    fl_status status = make_record(&list, record);
    av_free(list.packets);
    return status;
}
