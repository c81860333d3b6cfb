/* The operation: its arguments and fields. */
#include "video/decode_video.h"

#include "video/decoder.h"
#include "video/decoding.h"
#include "video/sampling.h"

#include <float.h>
#include <inttypes.h>
#include <libavcodec/avcodec.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define MAX_SAMPLE_FRAMES (1 << 20)
#define NAME_BYTES 256

typedef struct video_op {
    const char *field, *into;
    bool keep, with_times;
    int64_t frames, stride, clips; /* 0 frames are as many as fit; 0 clips have no dimension */
    double fps;
    int start, if_short;
    const char *time_field;
    const double *offsets;
    size_t offset_count;
    double tolerance;
    const char *start_field, *end_field, *duration_field;
    int64_t stream, max_pixels, max_frames, max_bytes;

    color_kernel *kernel;
    char indices_field[NAME_BYTES], times_field[NAME_BYTES], pad_field[NAME_BYTES];
} video_op;

/* The frames of one sample, in scratch memory. */
typedef struct choice {
    int64_t length; /* of each clip */
    size_t count;
    int64_t *frames;
    bool *is_pad;
} choice;

static bool takes_times(const video_op *op) {
    return op->time_field || op->offset_count;
}

static media_time_fields segment_fields(const video_op *op) {
    return (media_time_fields){op->start_field, op->end_field, op->duration_field};
}

/* ---- Arguments and types ---- */

static const char *find_conflict(const video_op *op) {
    bool has_step = op->fps || op->stride > 1;
    if (op->fps && op->stride > 1)
        return "give stride or fps, not both";
    if (op->end_field && op->duration_field)
        return "give end_field or duration_field, not both";
    if (takes_times(op) && (has_step || op->clips || op->start != START_RANDOM || op->if_short))
        return "time_field and offsets choose the frames, so stride, fps, start, clips and "
               "if_short do not apply";
    if (!takes_times(op) && isfinite(op->tolerance))
        return "tolerance needs time_field or offsets";
    if (op->start == START_UNIFORM && has_step)
        return "start='uniform' spreads the frames over the video, so stride and fps do not apply";
    if (!op->frames && (op->clips || op->start == START_UNIFORM))
        return "clips and start='uniform' need a number of frames";
    if (op->keep && !strcmp(op->field, op->into))
        return "to keep the file, give into another name than field";
    return NULL;
}

static void name_field(const video_op *op, const char *name, char out[NAME_BYTES]) {
    bool is_plain = !strcmp(op->into, "video");
    snprintf(out, NAME_BYTES, "%s%s%s", is_plain ? "" : op->into, is_plain ? "" : "_", name);
}

static fl_status open_op(void *state, fl_plugin_call *call) {
    video_op *op = state;
    const char *conflict = find_conflict(op);
    if (conflict)
        return fl->fail(call, FL_ERR_ARGUMENT, "%s", conflict);
    op->start = op->frames ? op->start : START_FIRST;
    if (takes_times(op) || op->start != START_RANDOM)
        fl->set_not_random(call);
    unsigned version = avcodec_version();
    fl->identify(call, &version, sizeof version);
    op->kernel = color_best_kernel();
    name_field(op, "frame_indices", op->indices_field);
    name_field(op, "frame_times", op->times_field);
    name_field(op, "frame_is_pad", op->pad_field);
    return FL_OK;
}

static fl_value type_per_frame(const video_op *op, fl_dtype dtype, int64_t length) {
    return op->clips ? *FL_ARRAY_TYPE(dtype, op->clips, length) : *FL_ARRAY_TYPE(dtype, length);
}

static fl_status describe(const void *state, fl_plugin_call *call) {
    const video_op *op = state;
    media_time_fields fields = segment_fields(op);
    TRY(media_describe_times(&fields, call));
    int64_t length = op->frames ? op->frames : FL_FREE_DIM;
    if (op->time_field) {
        fl_value times;
        TRY(fl->get(call, op->time_field, NULL, &times));
        length = times.kind != FL_KIND_ARRAY ? FL_FREE_DIM : times.ndim ? times.shape[0] : 1;
    }
    length = op->offset_count ? (int64_t)op->offset_count : length ? length : FL_FREE_DIM;
    TRY(fl->take_file(call, op->field));
    if (!op->keep)
        fl->remove(call, op->field);
    TRY(fl->declare_clip(call, op->into, op->clips, length));

    const char *names[] = {op->indices_field, op->with_times ? op->times_field : NULL,
                           op->offset_count ? op->pad_field : NULL};
    const fl_dtype dtypes[] = {FL_INT64, FL_FLOAT64, FL_BOOL};
    for (size_t i = 0; i < 3; i++) {
        fl_value type = type_per_frame(op, dtypes[i], length);
        if (names[i])
            TRY(fl->declare(call, names[i], &type, !op->frames && !takes_times(op)));
    }
    return FL_OK;
}

/* ---- Choosing frames ---- */

static fl_status start_choice(const video_op *op, fl_plugin_call *call, double length,
                              choice *out) {
    double count = length * (double)(op->clips ? op->clips : 1);
    if (count > MAX_SAMPLE_FRAMES)
        return fl->fail(call, FL_ERR_LIMIT, "a sample cannot have more than %d frames",
                        MAX_SAMPLE_FRAMES);
    *out =
        (choice){(int64_t)length, (size_t)count, fl->scratch(call, (size_t)count * sizeof(int64_t)),
                 fl->scratch(call, (size_t)count)};
    return out->frames && out->is_pad ? FL_OK : FL_ERR_MEMORY;
}

static fl_status choose_clips(const video_op *op, fl_plugin_call *call,
                              const video_segment *segment, choice *out) {
    clip_rule rule = {op->frames,  op->clips ? op->clips : 1, op->stride, op->fps, op->start,
                      op->if_short};
    TRY(start_choice(op, call, video_clip_length(segment, &rule), out));
    return video_sample_clips(call, segment, &rule, out->length, out->frames);
}

static fl_status fail_time_field(const video_op *op, fl_plugin_call *call) {
    return fl->fail(call, FL_ERR_ARGUMENT, "the field '%s' must be a number of seconds%s",
                    op->time_field, op->offset_count ? "" : ", or a list of them");
}

static fl_status choose_by_times(const video_op *op, fl_plugin_call *call,
                                 const video_segment *segment, choice *out) {
    fl_value times = {.dtype = FL_FLOAT64, .data = &(double){0}};
    if (op->time_field)
        TRY(fl->get(call, op->time_field, NULL, &times));
    if (times.kind == FL_KIND_NULL || (times.kind == FL_KIND_LIST && !times.size_bytes) ||
        (times.ndim == 1 && !times.shape[0]))
        return fl->fail(call, FL_ERR_CORRUPT, "the field '%s' has no time", op->time_field);
    if (times.ndim > 1 || (times.ndim && op->offset_count && times.shape[0] != 1))
        return fail_time_field(op, call);
    size_t count = op->offset_count ? op->offset_count : times.ndim ? (size_t)times.shape[0] : 1;
    TRY(start_choice(op, call, (double)count, out));
    for (size_t i = 0; i < count; i++) {
        frame_query query = {.offset_seconds = op->offset_count ? op->offsets[i] : 0};
        if (!media_number_at(&times, op->offset_count ? 0 : i, &query.seconds))
            return fail_time_field(op, call);
        double precision = times.dtype == FL_FLOAT32 ? FLT_EPSILON * query.seconds : 0;
        query.tolerance_seconds = op->tolerance + precision + 1e-9;
        TRY(video_frame_near(call, segment, &query, &out->frames[i], &out->is_pad[i]));
    }
    return FL_OK;
}

/* ---- Running ---- */

static fl_status open_segment(const video_op *op, fl_plugin_call *call, video_file *video,
                              video_index *index, video_segment *out) {
    media_time_fields fields = segment_fields(op);
    media_times times;
    TRY(media_get_times(&fields, call, &times));
    *video = (video_file){
        call,           op->field,      FL_PLUGIN_FILE_INIT, op->stream,
        op->max_pixels, op->max_frames, op->max_bytes,       !op->frames && !takes_times(op)};
    TRY(fl->open_file(call, op->field, &video->file));
    TRY(video_index_load(video, index));
    return video_segment_of(call, index, times, out);
}

static fl_status set_fields(const video_op *op, fl_plugin_call *call, const video_index *index,
                            const choice *chosen) {
    if (!op->keep && strcmp(op->field, op->into) != 0)
        fl->remove(call, op->field);
    fl_value type = type_per_frame(op, FL_INT64, chosen->length);
    TRY(fl->set(call, op->indices_field, &type, chosen->frames));
    type.dtype = FL_BOOL;
    if (op->offset_count)
        TRY(fl->set(call, op->pad_field, &type, chosen->is_pad));
    type.dtype = FL_FLOAT64;
    double *seconds = op->with_times ? fl->allocate(call, op->times_field, &type) : NULL;
    for (size_t i = 0; seconds && i < chosen->count; i++)
        seconds[i] = video_frame_seconds(index, chosen->frames[i]);
    return FL_OK;
}

static fl_status run(const void *state, fl_plugin_call *call) {
    const video_op *op = state;
    video_file video;
    video_index index;
    video_segment segment;
    TRY(open_segment(op, call, &video, &index, &segment));
    choice chosen = {0};
    TRY(takes_times(op) ? choose_by_times(op, call, &segment, &chosen)
                        : choose_clips(op, call, &segment, &chosen));
    video_runs runs;
    TRY(video_runs_plan(&video, &index, chosen.frames, chosen.count, &runs));
    TRY(video_decode(&video, &index, &runs, op->kernel, op->into));
    return set_fields(op, call, &index, &chosen);
}

/* The length of what the clips are taken from. */
static fl_status measure(const void *state, fl_plugin_call *call, double *seconds) {
    video_file video;
    video_index index;
    video_segment segment;
    TRY(open_segment(state, call, &video, &index, &segment));
    /* In whole nanoseconds, or 32.2 - 2.2 would pass a limit of 30. */
    *seconds = round((segment.end_seconds - segment.start_seconds) * 1e9) / 1e9;
    return FL_OK;
}

const fl_plugin_type decode_video_type = {
    .size = sizeof(fl_plugin_type),
    .name = "decode_video",
    .traits = FL_TRAIT_RANDOM | FL_TRAIT_CACHEABLE,
    .parameters =
        (const fl_parameter[]){
            FL_PARAMETER(video_op, field, FIELD),
            FL_PARAMETER(video_op, frames, INTEGER, .low = 0, .high = MAX_SAMPLE_FRAMES),
            FL_PARAMETER(video_op, stride, INTEGER, .low = 1, .high = 1e9),
            FL_PARAMETER(video_op, fps, NUMBER, .low = 1e-6, .high = 1e6),
            FL_PARAMETER(video_op, start, CHOICE,
                         .choices =
                             (const char *const[]){"random", "first", "center", "uniform", NULL}),
            FL_PARAMETER(video_op, clips, INTEGER, .low = 1, .high = MAX_SAMPLE_FRAMES),
            FL_PARAMETER(video_op, if_short, CHOICE,
                         .choices = (const char *const[]){"repeat", "loop", "error", NULL}),
            FL_PARAMETER(video_op, time_field, FIELD),
            FL_PARAMETER(video_op, offsets, NUMBERS, .low = -1e9, .high = 1e9),
            FL_PARAMETER(video_op, tolerance, NUMBER, .low = 0, .high = 1e9),
            FL_PARAMETER(video_op, start_field, FIELD),
            FL_PARAMETER(video_op, end_field, FIELD),
            FL_PARAMETER(video_op, duration_field, FIELD),
            FL_PARAMETER(video_op, stream, INTEGER, .low = 0, .high = 1e6),
            FL_PARAMETER(video_op, with_times, FLAG),
            FL_PARAMETER(video_op, into, FIELD),
            FL_PARAMETER(video_op, keep, FLAG),
            FL_PARAMETER(video_op, max_pixels, INTEGER, .low = 1, .high = 1 << 30),
            FL_PARAMETER(video_op, max_frames, INTEGER, .low = 1, .high = 1e9),
            FL_PARAMETER(video_op, max_bytes, INTEGER, .low = 1, .high = 1e15),
            {0}},
    .state_bytes = sizeof(video_op),
    .defaults = &(const video_op){.field = "data",
                                  .into = "video",
                                  .frames = 16,
                                  .stride = 1,
                                  .tolerance = INFINITY,
                                  .stream = -1,
                                  .max_pixels = 1 << 26,
                                  .max_frames = 1 << 22,
                                  .max_bytes = (int64_t)1 << 32},
    .open = open_op,
    .describe = describe,
    .run = run,
    .release_thread_state = video_decoder_release,
    .measure = measure,
};
