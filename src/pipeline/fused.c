/* Takes a sample through a run of image operations that share one view. */
#include "data/clip_type.h"
#include "ops/image/decode.h"
#include "pipeline/alignment.h"
#include "pipeline/clips.h"
#include "pipeline/partners.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static fl_status check_stated_size(const fl_plan_op *first, const fl_sample *sample,
                                   const fl_image *image, fl_error *err) {
    const fl_stated_size *size = sample->stated_size;
    if (!size || (image->width == size->width && image->height == size->height) ||
        !fl_op_decodes(first->op, first->roles.image))
        return FL_OK;
    bool is_turned = image->width == size->height && image->height == size->width;
    char id[32] = "it";
    if (size->image_id >= 0)
        snprintf(id, sizeof id, "image %" PRId64, size->image_id);
    return fl_fail(err, FL_ERR_CORRUPT, "it is %d x %d pixels, but %s has %d x %d for %s%s",
                   image->width, image->height, size->file, size->width, size->height, id,
                   is_turned ? "; apply_exif_orientation may be set the wrong way" : "");
}

static fl_status open_view(const fl_plan_op *first, fl_sample *sample, fl_view *view,
                           fl_error *err) {
    const fl_op *op = first->op;
    if (op->type->open) {
        view->is_upright = first->roles.is_upright && fl_op_decodes(op, first->roles.image);
        FL_TRY(op->type->open(op, sample, view, err));
        FL_TRY(check_stated_size(first, sample, &view->image, err));
        if (first->fused_count == 1 || view->image.dtype == FL_UINT8)
            return FL_OK;
        return fl_fail(
            err, FL_ERR_UNSUPPORTED,
            "%s takes 8-bit images, and this one is %s; a depth map takes decode_depth()",
            first[1].op->name, fl_dtype_name(view->image.dtype));
    }
    fl_meter_enter(view->env.meter, FL_STAGE_TRANSFORM);
    const fl_value *pixels = fl_sample_get(sample, op->field);
    return fl_name_failure(op,
                           pixels ? fl_view_of_pixels(view, pixels, op->field, err)
                                  : fl_sample_fail_missing(sample, op->field, err),
                           err);
}

/* Whether the view's field is the image that the fields with roles describe. If that is gone, this
 * may well be it under another name, and a move then fails. */
static bool is_annotated(const fl_plan_op *first, const fl_sample *sample) {
    const fl_roles *roles = &first->roles;
    return roles->count && !fl_roles_find(roles, first->op->field) &&
           (strcmp(first->op->field, roles->image) == 0 || !fl_sample_find(sample, roles->image));
}

/* Such a map takes its size from the view's, even if nothing moves. */
static bool has_depth_map(const fl_plan_op *first) {
    bool has = false;
    for (size_t i = 0; i < first->roles.count; i++)
        has |= first->roles.fields[i].stride != 0;
    return has && strcmp(first->op->field, first->roles.image) == 0;
}

fl_status fl_place_result(const fl_place *place, const char *name, const fl_value *type,
                          fl_result_place *out, fl_error *err) {
    const fl_target *target = name ? fl_find_target(place->targets, place->count, name) : NULL;
    *out = (fl_result_place){0};
    if (target && fl_value_same_type(type, &target->spec->type)) {
        out->data = target->rows + (size_t)place->index * type->size_bytes;
        out->is_large = target->is_large;
        return FL_OK;
    }
    if (!name || !place->keep)
        return FL_OK;
    fl_stacks *stacks = place->stacks;
    void *row = stacks ? fl_stacks_row(stacks, name, type->size_bytes, place->index) : NULL;
    out->is_kept = true;
    out->is_large = row && type->size_bytes * (size_t)stacks->rows >= FL_LARGE_BUFFER_BYTES;
    out->data = row ? row : fl_arena_alloc(place->keep, type->size_bytes, 1);
    return out->data ? FL_OK : fl_fail_memory(err);
}

static void start_placement(fl_view *view) {
    view->placement = (fl_placement){view->image.width, view->image.height, 0, 0,
                                     view->image.width, view->image.height};
}

static fl_status adjust_all(const fl_plan *plan, const fl_plan_op *first, size_t count,
                            const fl_ticket *ticket, fl_view *view, fl_error *err) {
    for (const fl_plan_op *entry = first; entry < first + count; entry++) {
        const fl_op *op = entry->op;
        if (op->together.count)
            FL_TRY(fl_check_shared_size(entry, view->sample, view, err));
        if (!op->type->adjust)
            continue;
        if (op->type->count_partners)
            FL_TRY(fl_name_failure(op, fl_open_partners(plan, ticket, view, err), err));
        fl_rng rng = {fl_hash_add(ticket->random_key, entry->key), 0};
        fl_meter_enter(view->env.meter, FL_STAGE_TRANSFORM);
        fl_status status = fl_op_adjust(op, view, &rng, err);
        /* An operation may have had to decode the image, which is then not its own failure. */
        FL_TRY(fl_meter_stage(view->env.meter) == FL_STAGE_DECODE
                   ? status
                   : fl_name_failure(op, status, err));
    }
    return FL_OK;
}

fl_status fl_adjust_frame(const fl_plan *plan, const fl_plan_op *first, const fl_ticket *ticket,
                          fl_view *view, fl_error *err) {
    start_placement(view);
    return adjust_all(plan, first, first->fused_count, ticket, view, err);
}

fl_status fl_open_fused(const fl_plan *plan, const fl_plan_op *first, size_t count,
                        const fl_ticket *ticket, fl_view *view, fl_annotations *annotations,
                        fl_error *err) {
    fl_sample *sample = view->sample;
    FL_TRY(open_view(first, sample, view, err));
    start_placement(view);
    FL_TRY(fl_check_left_behind(plan, first, sample, view, err));
    if (is_annotated(first, sample)) {
        /* Decoding moves an image to the view's field, and shows whether its masks fit. */
        bool is_same = fl_op_decodes(first->op, first->roles.image);
        *annotations = (fl_annotations){.roles = &first->roles,
                                        .sample = sample,
                                        .image = is_same ? first->roles.image : first->op->field};
        view->annotations = annotations;
        if (is_same || has_depth_map(first))
            FL_TRY(fl_annotations_open(annotations, view->image.width, view->image.height, err));
    }
    return adjust_all(plan, first, count, ticket, view, err);
}

fl_status fl_run_fused(const fl_plan *plan, const fl_plan_op *first, const fl_ticket *ticket,
                       fl_sample *sample, const fl_place *place, const fl_op_env *env,
                       fl_error *err) {
    const fl_value *given = first->op->type->open ? NULL : fl_sample_get(sample, first->op->field);
    if (given && fl_is_clip(given))
        return fl_run_on_clip(&(fl_clip){plan, first, ticket, place, env, .sample = sample}, *given,
                              err);
    fl_view view = {.arena = sample->arena, .env = *env, .sample = sample};
    fl_annotations annotations;
    FL_TRY(fl_open_fused(plan, first, first->fused_count, ticket, &view, &annotations, err));
    fl_value result = fl_view_type(&view);
    fl_result_place out;
    FL_TRY(fl_place_result(place, first->final_name, &result, &out, err));
    FL_TRY(fl_view_finish(&view, out.data, out.is_large, &result, err));
    FL_TRY(fl_sample_put(sample, first->op->field, result, err));
    fl_sample_find(sample, first->op->field)->is_kept = out.is_kept;
    if (!view.annotations)
        return FL_OK;
    fl_meter_enter(env->meter, FL_STAGE_TRANSFORM);
    return fl_annotations_finish(&annotations, out.data ? place->keep : NULL, err);
}
