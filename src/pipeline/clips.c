#include "pipeline/clips.h"

#include "data/clip_type.h"
#include "pipeline/alignment.h"

#include <string.h>

static int64_t frames_of(const fl_value *clip) {
    return clip->shape[clip->ndim - FL_CLIP_DIMS];
}

/* A sequence of frames that is too long fails here, as a size that overflows. */
static fl_status place_result(fl_clip *clip, const fl_value *frame_type, fl_error *err) {
    clip->result = fl_clip_type(&clip->given, frame_type);
    clip->result.data = clip;
    FL_TRY(fl_value_check(&clip->result, clip->name, err));
    fl_arena *arena = clip->sample->arena;
    const char *name = clip->first ? clip->first->final_name : NULL;
    FL_TRY(fl_place_result(clip->place, name, &clip->result, &clip->out, err));
    if (!clip->out.data)
        clip->out.data = fl_arena_alloc(arena, clip->result.size_bytes, 1);
    clip->result.data = clip->out.data;
    return clip->out.data ? FL_OK : fl_fail_memory(err);
}

static fl_view new_view(fl_clip *clip) {
    fl_arena_reset(&clip->scratch);
    return (fl_view){.arena = &clip->scratch, .env = *clip->env, .sample = clip->sample};
}

static fl_status adjust(fl_clip *clip, int64_t index, fl_view *view, fl_error *err) {
    if (!clip->done_count)
        FL_TRY(fl_check_left_behind(clip->plan, clip->first, clip->sample, view, err));
    fl_ticket ticket = *clip->ticket;
    uint64_t number = (uint64_t)(index / frames_of(&clip->given));
    if (number)
        ticket.random_key = fl_hash_add(fl_hash_text(ticket.random_key, "clip"), number);
    return fl_adjust_frame(clip->plan, clip->first, &ticket, view, err);
}

static fl_status add_frame(fl_clip *clip, int64_t index, fl_view *view, fl_error *err) {
    if (clip->first)
        FL_TRY(adjust(clip, index, view, err));
    fl_value type = fl_view_type(view);
    if (!clip->done_count)
        FL_TRY(place_result(clip, &type, err));
    fl_value expected = fl_frame_type(&clip->result);
    if (!fl_value_same_type(&type, &expected))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "the clips of '%s' end as %s and as %s; end with an operation that gives "
                       "one size",
                       clip->name, fl_type_name(&expected).text, fl_type_name(&type).text);
    uint8_t *out = (uint8_t *)clip->out.data + (size_t)index * type.size_bytes;
    FL_TRY(fl_view_finish(view, out, clip->out.is_large, &type, err));
    if (!clip->done_count++)
        fl_arena_reserve(clip->sample->arena, clip->scratch.held_bytes);
    return FL_OK;
}

static fl_status start(fl_clip *clip, const fl_plan_op *first, fl_value given, fl_error *err) {
    clip->first = first;
    clip->fused_count = first ? first->fused_count : 0;
    clip->given = given;
    clip->count = frames_of(&given) * (given.ndim > FL_CLIP_DIMS ? given.shape[0] : 1);
    for (size_t i = 0; i < clip->fused_count; i++)
        FL_TRY(fl_name_failure(
            first[i].op, fl_op_check_takes_clip(first[i].op, &first[i].roles, &given, err), err));
    return clip->count ? FL_OK : fl_fail(err, FL_ERR_CORRUPT, "'%s' has no frames", clip->name);
}

void fl_clip_finish(fl_clip *clip) {
    if (clip->name)
        *fl_sample_find(clip->sample, clip->name) =
            (fl_field){clip->name, clip->result, .is_kept = clip->out.is_kept};
}

void fl_clip_free(fl_clip *clip) {
    fl_arena_free(&clip->scratch);
}

/* ---- From an array ---- */

static fl_status add_frames(fl_clip *clip, fl_value pixels, fl_error *err) {
    fl_value frame = fl_frame_type(&pixels);
    for (int64_t i = 0; i < clip->count; i++) {
        fl_view view = new_view(clip);
        frame.data = (const uint8_t *)pixels.data + (size_t)i * frame.size_bytes;
        FL_TRY(fl_name_failure(clip->first->op, fl_view_of_pixels(&view, &frame, clip->name, err),
                               err));
        FL_TRY(add_frame(clip, i, &view, err));
    }
    return FL_OK;
}

fl_status fl_run_on_clip(fl_clip *clip, fl_value pixels, fl_error *err) {
    fl_meter_enter(clip->env->meter, FL_STAGE_TRANSFORM);
    clip->name = clip->entry->op->field;
    FL_TRY(start(clip, clip->entry, pixels, err));
    fl_status status = add_frames(clip, pixels, err);
    if (status == FL_OK)
        fl_clip_finish(clip);
    fl_clip_free(clip);
    return status;
}

/* ---- From a plug-in ---- */

static fl_status fail_plugin(const char *name, const char *fault, fl_error *err) {
    return fl_fail(err, FL_ERR_ARGUMENT, "the plug-in %s, in '%s'", fault, name);
}

static const fl_plan_op *fused_with(const fl_clip *clip) {
    const fl_plan_op *next = clip->entry + 1;
    return next < clip->plan->ops + clip->plan->op_count && next->op->type->adjust &&
                   strcmp(next->op->field, clip->name) == 0
               ? next
               : NULL;
}

static fl_status start_frames(fl_clip *clip, const char *name, int64_t count, const fl_frame *frame,
                              fl_error *err) {
    const fl_field_spec *spec = fl_schema_find(clip->entry->results, name);
    if (!spec || !spec->is_declared || !fl_is_clip(&spec->type))
        return fail_plugin(name, "puts a frame of no clip that it has declared", err);
    fl_value given = spec->type;
    int64_t clips = given.ndim > FL_CLIP_DIMS ? given.shape[0] : 1;
    if (count < 1 || clips < 1 || count % clips)
        return fail_plugin(name, "gives a count of frames that its clips cannot share", err);
    if (!(clip->is_done = fl_arena_alloc(clip->sample->arena, (size_t)count, sizeof(bool))))
        return fl_fail_memory(err);
    memset(clip->is_done, 0, (size_t)count * sizeof(bool));
    const int64_t shape[] = {clips, count / clips, frame->height, frame->width, 3};
    given = fl_array_value(FL_UINT8, given.ndim, shape + FL_COUNT(shape) - given.ndim, NULL);
    clip->name = spec->name;
    return start(clip, fused_with(clip), given, err);
}

fl_status fl_clip_put_frame(fl_clip *clip, const char *name, int64_t index, int64_t count,
                            const fl_frame *frame, fl_error *err) {
    if (frame->width < 1 || frame->height < 1)
        return fail_plugin(name, "puts a frame with no pixels", err);
    if (!clip->name)
        FL_TRY(start_frames(clip, name, count, frame, err));
    fl_value first = fl_frame_type(&clip->given);
    if (strcmp(name, clip->name) != 0 || count != clip->count || index < 0 || index >= count ||
        clip->is_done[index] || frame->height != first.shape[0] || frame->width != first.shape[1])
        return fail_plugin(name, "puts a frame twice, or one that does not fit the others", err);
    clip->is_done[index] = true;
    fl_stage stage = fl_meter_stage(clip->env->meter);
    fl_view view = new_view(clip);
    FL_TRY(fl_view_of_frame(&view, frame, err));
    FL_TRY(add_frame(clip, index, &view, err));
    fl_meter_enter(clip->env->meter, stage);
    return FL_OK;
}

fl_status fl_clip_stand_in(fl_clip *clip, fl_error *err) {
    if (!clip->name)
        return FL_OK;
    return clip->done_count < clip->count
               ? fail_plugin(clip->name, "leaves out a frame", err)
               : fl_sample_put(clip->sample, clip->name, clip->given, err);
}
