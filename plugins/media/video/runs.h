/* Which packets to read and decode for some frames. */
#ifndef MEDIA_VIDEO_RUNS_H
#define MEDIA_VIDEO_RUNS_H

#include "video/index.h"

/* A frame, by its packet, and its place in the result. */
typedef struct wanted_frame {
    uint32_t packet, place;
} wanted_frame;

/* Packets that are decoded in one go, from a key frame to the last one that is wanted. */
typedef struct packet_run {
    uint32_t first, last;
} packet_run;

/* In scratch memory, and sorted by packet. */
typedef struct video_runs {
    wanted_frame *wanted;
    size_t wanted_count;
    packet_run *runs;
    size_t count;
} video_runs;

/* FL_PENDING until all their packets have been read. */
fl_status video_runs_plan(const video_file *video, const video_index *index, const int64_t *frames,
                          size_t count, video_runs *out);

/* The first of the wanted frames that are in a packet, or NULL. */
const wanted_frame *video_runs_find(const video_runs *runs, uint32_t packet);

#endif
