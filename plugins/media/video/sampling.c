#include "video/sampling.h"

#include <inttypes.h>
#include <math.h>

double video_frame_seconds(const video_index *index, int64_t frame) {
    const video_header *header = &index->header;
    int64_t ticks = frame < header->frame_count ? index->times[frame] : header->duration_ticks;
    return (double)ticks * header->tick_seconds;
}

static double mean_gap_seconds(const video_index *index) {
    return video_frame_seconds(index, index->header.frame_count) / index->header.frame_count;
}

/* Times this close are the same. Matroska rounds them to milliseconds, and remuxing keeps that. */
static double slack_seconds(const video_index *index) {
    return fmin(1e-3, mean_gap_seconds(index) / 4);
}

/* The first frame of [low, high) that starts after a time; or `high`. */
static int64_t first_after(const video_index *index, int64_t low, int64_t high, double seconds) {
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (video_frame_seconds(index, middle) > seconds)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* The first one, for an earlier time. */
static int64_t shown_at(const video_segment *segment, double seconds) {
    return first_after(segment->index, segment->first + 1, segment->end, seconds) - 1;
}

fl_status video_segment_of(fl_plugin_call *call, const video_index *index, media_times times,
                           video_segment *out) {
    int64_t count = index->header.frame_count;
    double slack = slack_seconds(index), duration = video_frame_seconds(index, count);
    if (times.start > 0 && times.start >= duration - slack)
        return fl->fail(call, FL_ERR_CORRUPT, "the start is at %g s, but the video lasts %g s",
                        times.start, duration);
    if (isfinite(times.end) && times.end > duration + MEDIA_OVERSHOOT_SECONDS)
        return fl->fail(call, FL_ERR_CORRUPT, "the end is at %g s, but the video lasts %g s",
                        times.end, duration);
    *out = (video_segment){index, 0, count, times.start, fmin(times.end, duration)};
    if (times.start > 0)
        out->first = shown_at(out, times.start + slack);
    out->end = first_after(index, out->first + 1, count, times.end - slack);
    return FL_OK;
}

/* ---- Clips ---- */

/* The first frame may have been on screen for long when the segment starts. */
static double start_of(const video_segment *segment, int64_t frame) {
    return fmax(video_frame_seconds(segment->index, frame), segment->start_seconds);
}

static double length_seconds(const video_segment *segment) {
    return segment->end_seconds - start_of(segment, segment->first);
}

double video_clip_length(const video_segment *segment, const clip_rule *rule) {
    if (rule->frames)
        return (double)rule->frames;
    if (!rule->fps)
        return ceil((double)(segment->end - segment->first) / (double)rule->stride);
    return fmax(1, ceil((length_seconds(segment) - 2 * slack_seconds(segment->index)) * rule->fps));
}

/* How many frames a whole clip can start at. */
static int64_t count_starts(const video_segment *segment, const clip_rule *rule, int64_t length) {
    if (!rule->fps) {
        int64_t starts = segment->end - segment->first - (length - 1) * rule->stride;
        return starts > 0 ? starts : 0;
    }
    double latest =
        segment->end_seconds - (double)(length - 1) / rule->fps - 2 * slack_seconds(segment->index);
    if (latest < start_of(segment, segment->first))
        return length == 1;
    return first_after(segment->index, segment->first, segment->end, latest) - segment->first;
}

/* The frame that is so many of a clip's steps after another. */
static int64_t step_from(const video_segment *segment, const clip_rule *rule, int64_t start,
                         int64_t steps) {
    bool loops = rule->if_short == SHORT_LOOP;
    if (!rule->fps) {
        int64_t count = segment->end - segment->first;
        int64_t at = start - segment->first + steps * rule->stride;
        return segment->first + (loops ? at % count : at < count ? at : count - 1);
    }
    double origin = start_of(segment, segment->first);
    double seconds = start_of(segment, start) - origin + (double)steps / rule->fps +
                     slack_seconds(segment->index);
    if (loops && length_seconds(segment) > 0)
        seconds = fmod(seconds, length_seconds(segment));
    return shown_at(segment, origin + seconds);
}

static fl_status fail_short(fl_plugin_call *call, const video_segment *segment) {
    return fl->fail(call, FL_ERR_CORRUPT,
                    "there are %" PRId64 " frames in %g s, which is too short for the clip",
                    segment->end - segment->first, length_seconds(segment));
}

/* From the first frame to the last, rounded to the nearest. */
static void spread(const video_segment *segment, int64_t count, int64_t *out) {
    int64_t last = segment->end - segment->first - 1;
    for (int64_t i = 0; i < count; i++)
        out[i] = segment->first +
                 (count > 1 ? (2 * i * last + count - 1) / (2 * (count - 1)) : last / 2);
}

fl_status video_sample_clips(fl_plugin_call *call, const video_segment *segment,
                             const clip_rule *rule, int64_t length, int64_t *out) {
    /* Clips that follow each other are cut from one long one. */
    bool is_one = rule->start == START_FIRST || rule->start == START_UNIFORM;
    int64_t clips = is_one ? 1 : rule->clips;
    length *= is_one ? rule->clips : 1;
    int64_t starts = count_starts(segment, rule, length);
    if (!starts && rule->if_short == SHORT_ERROR)
        return fail_short(call, segment);
    if (rule->start == START_UNIFORM) {
        spread(segment, length, out);
        return FL_OK;
    }
    for (int64_t clip = 0; clip < clips; clip++) {
        int64_t start = segment->first;
        if (starts && rule->start == START_RANDOM)
            start += (int64_t)fl->draw_below(call, (uint64_t)starts);
        else if (starts && rule->start == START_CENTER)
            start += (starts - 1) * (2 * clip + 1) / (2 * clips);
        for (int64_t i = 0; i < length; i++)
            *out++ = step_from(segment, rule, start, i);
    }
    return FL_OK;
}

/* ---- Given times ---- */

fl_status video_frame_near(fl_plugin_call *call, const video_segment *segment,
                           const frame_query *query, int64_t *frame, bool *is_pad) {
    const video_index *index = segment->index;
    double slack = slack_seconds(index), length = segment->end_seconds - segment->start_seconds;
    if (!(query->seconds >= -slack && query->seconds <= length + slack))
        return fl->fail(call, FL_ERR_CORRUPT, "the time %g s is outside the video, which has %g s",
                        query->seconds, length);
    double seconds = segment->start_seconds + query->seconds + query->offset_seconds;
    *frame = shown_at(segment, seconds);
    double distance = fabs(seconds - video_frame_seconds(index, *frame));
    if (*frame + 1 < segment->end && video_frame_seconds(index, *frame + 1) - seconds < distance)
        distance = video_frame_seconds(index, ++*frame) - seconds;
    *is_pad = query->offset_seconds != 0 &&
              (seconds < segment->start_seconds - slack || seconds > segment->end_seconds - slack);
    if (!*is_pad && distance > query->tolerance_seconds)
        return fl->fail(
            call, FL_ERR_CORRUPT,
            "the nearest frame to %.6g s is %.3g s away, which is more than the tolerance", seconds,
            distance);
    return FL_OK;
}
