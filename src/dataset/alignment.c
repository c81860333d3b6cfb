#include "dataset/alignment.h"

#include "ops/decode.h"
#include "ops/likeness.h"

#include <string.h>

/* The name that a field has after the steps from `step` up to `end`, or NULL if they drop it. It is
 * taken to outlast a step of the caller's. */
static const char *follow(const fl_step *step, const fl_step *end, const char *name) {
    for (; name && step < end; step++) {
        if (step->op->type->only_moves_fields)
            name = fl_op_follow(step->op, name);
        else if (fl_op_decodes(step->op, name))
            name = step->op->field;
    }
    return name;
}

static bool is_same_name(const char *name, const char *other) {
    return name && strcmp(name, other) == 0;
}

static bool moves_with(const fl_op *op, const char *name) {
    return strcmp(op->field, name) == 0 || fl_names_find(&op->together, name) >= 0;
}

/* Whether together() had `step` move the field that is called `name` at `end`. */
static bool moved_with(const fl_step *step, const fl_step *end, const char *name) {
    for (size_t i = 0; i < step->op->together.count; i++)
        if (is_same_name(follow(step + 1, end, step->op->together.at[i]), name))
            return true;
    return false;
}

/* A view of views() has its own draws by design. */
static bool is_independent(const fl_plan *plan, const fl_step *end, const fl_roles *roles,
                           const char *name) {
    for (const fl_step *step = plan->steps; step < end; step++)
        if (step->op->type->makes_view &&
            is_same_name(follow(step + 1, end, step->op->field), name))
            return true;
    return fl_roles_is_independent(roles, name);
}

static bool has_function(const fl_step *step, const fl_step *end) {
    while (step < end && step->op->type != &fl_op_function)
        step++;
    return step < end;
}

/* Whether `added` parts its image from `other`, which the earlier `step` moved. */
static bool parts_images(const fl_step *step, const fl_step *end, const char *other,
                         const fl_op *added) {
    const fl_op *earlier = step->op;
    bool was_together = moved_with(step, end, added->field);
    if (!moves_with(added, other))
        return (earlier->is_random && added->is_random) ||
               (was_together && added->geometry != FL_GEOMETRY_SCALES);
    /* They move together now, but one has moved alone. A function may have copied it since. */
    return !was_together && earlier->is_random && earlier->geometry != FL_GEOMETRY_SCALES &&
           !has_function(step, end);
}

fl_status fl_check_alignment(const fl_plan *base, const fl_op *added, fl_error *err) {
    const fl_step *end = base->steps + base->step_count;
    const fl_roles *roles = &base->schema.roles;
    if (!added->geometry || is_independent(base, end, roles, added->field))
        return FL_OK;
    bool is_alone = added->is_random && !added->together.count;
    if (fl_roles_find(roles, added->field) && (is_alone || added->together.count))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s: '%s' moves with '%s' already, and a step of its own would part them",
                       added->name, added->field, roles->image);
    if (added->together.count && fl_likeness_of_name(added->field) == FL_LIKE_MASK)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "together: '%s' seems to hold labels, which would be blended as colours "
                       "are. Mark it with ops.annotate(mask=) or ops.decode_mask(), and it moves "
                       "with its image. If it holds levels, rename it",
                       added->field);
    if (added->blends_pixels &&
        (fl_roles_find(roles, added->field) || fl_likeness_of_name(added->field) == FL_LIKE_MASK))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s: '%s' seems to hold labels, which would be blended as colours are; pass "
                       "interpolation='nearest'. If it holds levels, rename it",
                       added->name, added->field);
    for (const fl_step *step = base->steps; step < end; step++) {
        const char *other = step->op->geometry ? follow(step + 1, end, step->op->field) : NULL;
        if (!other || strcmp(other, added->field) == 0 || is_independent(base, end, roles, other) ||
            !parts_images(step, end, other, added))
            continue;
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s on '%s' and %s on '%s' would move them differently. Put the steps for "
                       "two images in ops.together(), or mark a mask with ops.annotate(mask=). If "
                       "they are unrelated, put ops.annotate(independent='%s') first",
                       step->op->name, other, added->name, added->field, added->field);
    }
    return FL_OK;
}

static bool may_be_image(const fl_value *value) {
    return value->kind == FL_KIND_BYTES || (value->kind == FL_KIND_ARRAY && value->ndim == 3);
}

bool fl_may_leave_behind(const fl_schema *schema) {
    size_t images = 0;
    for (const fl_field_spec *spec = schema->fields; spec < schema->fields + schema->count;
         spec++) {
        if (spec->is_loose ? fl_likeness_of_name(spec->name)
                           : fl_likeness_of_field(spec->name, &spec->type))
            return true;
        images += may_be_image(&spec->type);
    }
    return images > 1 || schema->is_open || schema->is_irregular;
}

/* Whether the field reaches a function or the batch without having followed `op`. It can follow one
 * that draws nothing by a step of its own, as when an image and its mask are resized alike. */
static bool stays(const fl_plan *plan, const fl_step *first, const char *name, const fl_op *op) {
    for (const fl_step *step = plan->steps; !op->is_random && step < first; step++)
        if (step->op->geometry >= op->geometry &&
            is_same_name(follow(step + 1, first, step->op->field), name))
            return false;
    const fl_step *end = plan->steps + plan->step_count;
    for (const fl_step *step = first; name && step < end; step++) {
        if (step->op->type == &fl_op_function)
            break;
        if (!op->is_random && step->op->geometry >= op->geometry &&
            strcmp(step->op->field, name) == 0)
            return false;
        name = follow(step, step + 1, name);
    }
    return name != NULL;
}

/* Whether some step, before or after `first`, decodes the field that has this name there. */
static bool is_decoded(const fl_plan *plan, const fl_step *first, const char *name) {
    for (const fl_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->op->type != &fl_op_decode_image)
            continue;
        const char *later = follow(first, step, name);
        if (step < first ? is_same_name(follow(step + 1, first, step->op->field), name)
                         : later && fl_op_decodes(step->op, later))
            return true;
    }
    return false;
}

static bool has_size(const fl_value *value, const fl_view *view) {
    for (int32_t i = 0; value->kind == FL_KIND_ARRAY && i + 1 < value->ndim; i++)
        if (value->shape[i] == view->window.height && value->shape[i + 1] == view->window.width)
            return true;
    return false;
}

/* What a field seems to be to the image that `step` moves. */
static fl_likeness find_likeness(const fl_plan *plan, const fl_step *step, const fl_field *field,
                                 const fl_view *view) {
    const fl_op *op = step->op;
    fl_likeness likeness = fl_likeness_of_field(field->name, &field->value);
    if (likeness > FL_LIKE_TARGET)
        return likeness;
    /* A second image may well keep its size, as in super-resolution. */
    if (!op->is_random || op->geometry == FL_GEOMETRY_SCALES ||
        (!likeness && !may_be_image(&field->value)))
        return FL_LIKE_NOTHING;
    bool is_image_of_mask = strcmp(field->name, "image") == 0 && fl_likeness_of_name(op->field);
    if ((likeness || is_image_of_mask) && has_size(&field->value, view))
        return FL_LIKE_TARGET;
    return is_decoded(plan, step, field->name) &&
                   !is_independent(plan, step, &step->roles, op->field)
               ? FL_LIKE_TARGET
               : FL_LIKE_NOTHING;
}

fl_status fl_check_left_behind(const fl_plan *plan, const fl_step *first, const fl_sample *sample,
                               const fl_view *view, fl_error *err) {
    for (const fl_step *step = first; step < first + first->fused_count; step++) {
        const fl_op *op = step->op;
        if (!step->may_leave_behind || fl_roles_is_independent(&step->roles, op->field))
            continue;
        for (const fl_field *field = sample->fields; field < sample->fields + sample->count;
             field++) {
            if (moves_with(op, field->name) || fl_roles_find(&step->roles, field->name))
                continue;
            fl_likeness likeness = find_likeness(plan, step, field, view);
            if (likeness && !is_independent(plan, first, &step->roles, field->name) &&
                stays(plan, first, field->name, op))
                return fl_name_failure(
                    op, fl_fail_left_behind(field->name, likeness, op->field, err), err);
        }
    }
    return FL_OK;
}

struct fl_shared_size {
    struct fl_shared_size *next;
    uint64_t key; /* of the step */
    int32_t width, height;
};

fl_status fl_check_shared_size(const fl_step *step, fl_sample *sample, const fl_view *view,
                               fl_error *err) {
    const fl_op *op = step->op;
    if (op->geometry != FL_GEOMETRY_CUTS)
        return FL_OK;
    struct fl_shared_size *size = sample->shared_sizes;
    while (size && size->key != step->key)
        size = size->next;
    if (!size) {
        if (!(size = fl_arena_alloc(sample->arena, 1, sizeof *size)))
            return fl_fail_memory(err);
        *size = (struct fl_shared_size){sample->shared_sizes, step->key, view->window.width,
                                        view->window.height};
        sample->shared_sizes = size;
    }
    if (size->width == view->window.width && size->height == view->window.height)
        return FL_OK;
    return fl_fail(err, FL_ERR_CORRUPT,
                   "%s: '%s' is %d x %d pixels, but '%s' is %d x %d, so they would not stay "
                   "together; resize both to one size first",
                   op->name, op->field, view->window.width, view->window.height, op->together.at[0],
                   size->width, size->height);
}
