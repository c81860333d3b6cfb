/* Takes each frame of a clip through a run of fused image operations, with the same draws. Of
 * several clips in one field, each has its own. */
#ifndef FL_PIPELINE_CLIPS_H
#define FL_PIPELINE_CLIPS_H

#include "pipeline/plan.h"

/* A clip in the making. The caller sets the first six members, and zeroes the rest. */
typedef struct fl_clip {
    const fl_plan *plan;
    const fl_plan_op *entry; /* the plug-in's operation, or the first that is fused */
    const fl_ticket *ticket;
    const fl_place *place;
    const fl_op_env *env;
    fl_sample *sample;

    const char *name;        /* NULL until the first frame */
    const fl_plan_op *first; /* of the fused operations, or NULL */
    size_t fused_count;
    fl_value given, result;
    fl_result_place out;
    int64_t count, done_count;
    bool *is_done;
    fl_arena scratch; /* of one frame */
} fl_clip;

/* Runs `entry` and the operations that are fused with it on their field, which holds `pixels`. */
fl_status fl_run_on_clip(fl_clip *clip, fl_value pixels, fl_error *err);

/* For a plug-in's operation, these in turn. The operations that follow it are fused with the clip,
 * if they work on that. */
fl_status fl_clip_put_frame(fl_clip *clip, const char *name, int64_t index, int64_t count,
                            const fl_frame *frame, fl_error *err);
/* Adds the field, if there is a clip, with the type that the plug-in gave, so that its results can
 * be checked. */
fl_status fl_clip_stand_in(fl_clip *clip, fl_error *err);
/* Gives the field its true value. */
void fl_clip_finish(fl_clip *clip);
void fl_clip_free(fl_clip *clip);

#endif
