/* The first visit to a file, which makes its index. demux.c lists the packets as the container has
 * them, inspect.c corrects that list by their bytes, and scan.c numbers the frames. */
#ifndef MEDIA_VIDEO_SCAN_H
#define MEDIA_VIDEO_SCAN_H

#include "video/index.h"

typedef struct listed_packet {
    video_packet place;
    int64_t time;      /* in ticks */
    int64_t order;     /* frames are shown by this */
    int32_t extradata; /* which of the list's */
    uint8_t flags;
    bool is_shown;
    bool is_closed, is_decodable_leading; /* as in packet_facts */
    bool starts_setup;
    video_bytes headers; /* of the setup that it starts */
} listed_packet;

#define MAX_EXTRADATA 256

/* All that it points to is scratch memory, but for `packets`, which are from av_malloc(). */
typedef struct packet_list {
    const video_file *video;
    video_header header; /* without its counts */
    listed_packet *packets;
    size_t count, capacity;
    video_bytes extradata[MAX_EXTRADATA];
    int32_t extradata_count;
    int64_t stated_end; /* of the last frame, in ticks. Often it is wrong, or that frame's start */
    int64_t latest_time;
    bool has_first_time;
    bool is_all_read; /* else only the container's table was */
} packet_list;

/* Gives the record in scratch memory. */
fl_status video_scan(const video_file *video, void **record);

fl_status packet_list_add(packet_list *list, const listed_packet *packet);
/* How many frames must be held back to show them by `order`. More than VIDEO_MAX_DELAY means any
 * such number. */
int packet_list_delay(const packet_list *list);

fl_status video_demux(packet_list *list);
fl_status video_inspect_list(packet_list *list);

#endif
