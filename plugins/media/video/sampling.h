/* Which frames a sample takes. Saved states depend on the draws, so those can never change. */
#ifndef MEDIA_VIDEO_SAMPLING_H
#define MEDIA_VIDEO_SAMPLING_H

#include "common/times.h"
#include "video/index.h"

enum {
    START_RANDOM,
    START_FIRST,
    START_CENTER,
    START_UNIFORM
};
enum {
    SHORT_REPEAT,
    SHORT_LOOP,
    SHORT_ERROR
};

/* The frames from `first` up to `end`, which are those shown between two times. */
typedef struct video_segment {
    const video_index *index;
    int64_t first, end;
    double start_seconds, end_seconds;
} video_segment;

typedef struct clip_rule {
    int64_t frames; /* 0 for as many as fit */
    int64_t clips;  /* at least 1 */
    int64_t stride;
    double fps; /* or 0 */
    int start, if_short;
} clip_rule;

/* A time to look a frame up by, from the segment's start. */
typedef struct frame_query {
    double seconds, offset_seconds;
    double tolerance_seconds; /* may be infinite */
} frame_query;

double video_frame_seconds(const video_index *index, int64_t frame);

fl_status video_segment_of(fl_plugin_call *call, const video_index *index, media_times times,
                           video_segment *out);

/* How many frames a clip has. It may be too many. */
double video_clip_length(const video_segment *segment, const clip_rule *rule);
/* Gives `length` frames for each clip. */
fl_status video_sample_clips(fl_plugin_call *call, const video_segment *segment,
                             const clip_rule *rule, int64_t length, int64_t *out);

/* The nearest frame. An offset that leaves the segment gives its first or last one, as padding. */
fl_status video_frame_near(fl_plugin_call *call, const video_segment *segment,
                           const frame_query *query, int64_t *frame, bool *is_pad);

#endif
