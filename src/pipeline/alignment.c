#include "pipeline/alignment.h"

#include "ops/image/decode.h"
#include "ops/role_guess.h"
#include "pipeline/derived_table.h"

#include <inttypes.h>
#include <string.h>

/* The name that a field has after the operations from `entry` up to `end`, or NULL if they drop it.
 * It is taken to outlast a function of the caller's. */
static const char *follow(const fl_plan_op *entry, const fl_plan_op *end, const char *name) {
    for (; name && entry < end; entry++) {
        if (entry->op->type->only_moves_fields)
            name = fl_op_follow(entry->op, name);
        else if (fl_op_decodes(entry->op, name))
            name = entry->op->field;
    }
    return name;
}

static bool is_same_name(const char *name, const char *other) {
    return name && strcmp(name, other) == 0;
}

static bool moves_with(const fl_op *op, const char *name) {
    return strcmp(op->field, name) == 0 || fl_names_find(&op->together, name) >= 0;
}

/* Whether together() had `entry` move the field that is called `name` at `end`. */
static bool moved_with(const fl_plan_op *entry, const fl_plan_op *end, const char *name) {
    for (size_t i = 0; i < entry->op->together.count; i++)
        if (is_same_name(follow(entry + 1, end, entry->op->together.at[i]), name))
            return true;
    return false;
}

/* A view of views() has its own draws by design. */
static bool is_independent(const fl_plan *plan, const fl_plan_op *end, const fl_roles *roles,
                           const char *name) {
    for (const fl_plan_op *entry = plan->ops; entry < end; entry++)
        if (entry->op->type->makes_view &&
            is_same_name(follow(entry + 1, end, entry->op->field), name))
            return true;
    return fl_roles_is_independent(roles, name);
}

static bool has_function(const fl_plan_op *entry, const fl_plan_op *end) {
    while (entry < end && entry->op->type != &fl_op_function)
        entry++;
    return entry < end;
}

/* Whether `added` misaligns its image with `other`, which the earlier `entry` moved. */
static bool misaligns_images(const fl_plan_op *entry, const fl_plan_op *end, const char *other,
                             const fl_op *added) {
    const fl_op *earlier = entry->op;
    bool was_together = moved_with(entry, end, added->field);
    if (!moves_with(added, other))
        return (earlier->is_random && added->is_random) ||
               (was_together && added->geometry != FL_GEOMETRY_SCALES);
    /* They move together now, but one has moved alone. A function may have copied it since. */
    return !was_together && earlier->is_random && earlier->geometry != FL_GEOMETRY_SCALES &&
           !has_function(entry, end);
}

/* The operation, or one that it holds, that moves pixels in a way that a placement misses. */
static const fl_op *find_warp(const fl_op *op) {
    const fl_op *found = NULL;
    for (size_t i = 0; !found && i < op->held_count; i++)
        found = find_warp(op->held[i]);
    return op->type->geometry && op->type->effect != FL_EFFECT_REFRAMES ? op : found;
}

/* A placement is true only if its view has made all the moves of the image. */
static fl_status check_placement(const fl_plan *base, const fl_op *added, fl_error *err) {
    bool reads = added->type->reads_placement, is_in_view = true;
    const fl_plan_op *end = base->ops + base->op_count;
    for (const fl_plan_op *entry = end; (reads || added->geometry) && entry-- > base->ops;) {
        const fl_op *op = entry->op;
        is_in_view &= op->type->adjust && strcmp(op->field, added->field) == 0;
        bool matters = reads ? op->geometry != FL_GEOMETRY_NONE : op->type->reads_placement;
        if (!matters || !is_same_name(follow(entry + 1, end, op->field), added->field))
            continue;
        if (!reads)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "%s would make the fields of %s untrue; put it first", added->name,
                           op->name);
        if (find_warp(op))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "%s: after %s, the image is no crop of its original", added->name,
                           find_warp(op)->name);
        if (!is_in_view)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "%s cannot tell what %s did, as other work comes between them; put that "
                           "before the first resize, crop or flip",
                           added->name, op->name);
    }
    return FL_OK;
}

/* The plan that runs before this one, where its source is made of another's samples; or NULL. */
static const fl_plan *inner_plan(const fl_plan *plan) {
    return fl_as_derived(plan->table) ? &fl_as_derived(plan->table)->inner : NULL;
}

/* An inner plan is shared, so its maps cannot follow an orientation that is chosen after it. */
static fl_status check_inner_maps(const fl_plan *base, const fl_op *added, fl_error *err) {
    if (!fl_op_decodes(added, base->schema.roles.image) ||
        !fl_decode_options_of(added).apply_exif_orientation)
        return FL_OK;
    for (const fl_plan *plan = inner_plan(base); plan; plan = inner_plan(plan))
        for (const fl_plan_op *entry = plan->ops; entry < plan->ops + plan->op_count; entry++)
            if (entry->op->type->decodes_map && entry->orientation == FL_ORIENTATION_IGNORED)
                return fl_fail(err, FL_ERR_ARGUMENT,
                               "decode_image: '%s' would miss its EXIF orientation; put %s() and "
                               "decode_image() on one side of %s()",
                               entry->op->field, entry->op->name, base->table->ops->name);
    return FL_OK;
}

fl_status fl_check_alignment(const fl_plan *base, const fl_op *added, fl_error *err) {
    const fl_plan_op *end = base->ops + base->op_count;
    const fl_roles *roles = &base->schema.roles;
    FL_TRY(check_placement(base, added, err));
    FL_TRY(check_inner_maps(base, added, err));
    if (!added->geometry || is_independent(base, end, roles, added->field))
        return FL_OK;
    bool is_alone = added->is_random && !added->together.count;
    if (fl_roles_find(roles, added->field) && (is_alone || added->together.count))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s: '%s' moves with '%s' already, and an operation of its own would part "
                       "them",
                       added->name, added->field, roles->image);
    if (added->together.count && fl_guess_by_name(added->field) == FL_GUESS_MASK)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "together: '%s' seems to hold labels, which would be blended as colours "
                       "are. Mark it with ops.annotate(mask=) or ops.decode_mask(), and it moves "
                       "with its image. If it holds levels, rename it",
                       added->field);
    if (added->blends_pixels &&
        (fl_roles_find(roles, added->field) || fl_guess_by_name(added->field) == FL_GUESS_MASK))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s: '%s' seems to hold labels, which would be blended as colours are; pass "
                       "interpolation='nearest'. If it holds levels, rename it",
                       added->name, added->field);
    for (const fl_plan_op *entry = base->ops; entry < end; entry++) {
        const char *other = entry->op->geometry ? follow(entry + 1, end, entry->op->field) : NULL;
        if (!other || strcmp(other, added->field) == 0 || is_independent(base, end, roles, other) ||
            !misaligns_images(entry, end, other, added))
            continue;
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s on '%s' and %s on '%s' would move them differently. Put operations on "
                       "two images in ops.together(), or mark a mask with ops.annotate(mask=). If "
                       "they are unrelated, put ops.annotate(independent='%s') first",
                       entry->op->name, other, added->name, added->field, added->field);
    }
    return FL_OK;
}

/* Another field of `schema` that is a decoded image, or that together() has treated as it has
 * `name`; or NULL. */
static const char *find_twin(const fl_plan *plan, const fl_schema *schema, const char *name) {
    const fl_plan_op *end = plan->ops + plan->op_count;
    for (const fl_plan_op *entry = plan->ops; entry < end; entry++) {
        const char *other = follow(entry + 1, end, entry->op->field);
        if (!other || strcmp(other, name) == 0)
            continue;
        const fl_field_spec *spec = fl_schema_find(schema, other);
        /* A function may have renamed an image that it was given. */
        bool is_image = entry->op->type == &fl_op_decode_image && spec && !spec->is_loose;
        if ((is_image || (moved_with(entry, end, name) && (schema->is_open || spec))) &&
            !fl_roles_is_independent(&schema->roles, other))
            return other;
    }
    return inner_plan(plan) ? find_twin(inner_plan(plan), schema, name) : NULL;
}

fl_status fl_check_mixing(const fl_plan *plan, const fl_op *added, fl_error *err) {
    for (size_t i = 0; i < added->held_count; i++)
        FL_TRY(fl_check_mixing(plan, added->held[i], err));
    if (!added->type->mixes_samples || fl_roles_is_independent(&plan->schema.roles, added->field))
        return FL_OK;
    const char *other = find_twin(plan, &plan->schema, added->field);
    return other ? fl_fail(err, FL_ERR_ARGUMENT,
                           "%s: '%s' goes together with '%s', and would no longer match it; drop "
                           "it with keep(), or mark it with ops.annotate(independent='%s')",
                           added->name, other, added->field, other)
                 : FL_OK;
}

bool fl_turns_image(const fl_plan_op *entry) {
    return entry->op->type == &fl_op_decode_image &&
           (fl_decode_options_of(entry->op).apply_exif_orientation ||
            (entry->roles.is_upright && fl_op_decodes(entry->op, entry->roles.image)));
}

/* Whether the image that is called `name` at `end` has been decoded upright by then. */
static bool was_turned(const fl_plan *plan, const fl_plan_op *end, const char *name) {
    for (const fl_plan_op *entry = plan->ops; entry < end; entry++)
        if (fl_turns_image(entry) && is_same_name(follow(entry + 1, end, entry->op->field), name))
            return true;
    const fl_plan *inner = inner_plan(plan);
    return inner && was_turned(inner, inner->ops + inner->op_count, name);
}

static fl_map_orientation orient_map(const fl_plan *plan, const fl_plan_op *map) {
    const fl_plan_op *end = plan->ops + plan->op_count;
    const fl_roles *roles = map + 1 < end ? &map[1].roles : &plan->schema.roles;
    if (roles->is_upright || was_turned(plan, map, roles->image))
        return FL_ORIENTATION_APPLIED;
    bool is_cached = false;
    for (const fl_plan_op *entry = map + 1; entry < end; entry++) {
        is_cached |= entry->op->type->load_cached != NULL;
        if (fl_turns_image(entry) &&
            is_same_name(follow(map + 1, entry + 1, roles->image), entry->op->field))
            return is_cached ? FL_ORIENTATION_REFUSED : FL_ORIENTATION_APPLIED;
    }
    return FL_ORIENTATION_IGNORED;
}

void fl_orient_maps(fl_plan *plan) {
    for (fl_plan_op *entry = plan->ops; entry < plan->ops + plan->op_count; entry++)
        if (entry->op->type->decodes_map)
            entry->orientation = orient_map(plan, entry);
}

static bool may_be_image(const fl_value *value) {
    return value->kind == FL_KIND_BYTES || (value->kind == FL_KIND_ARRAY && value->ndim == 3);
}

static bool is_corner(const char *name, const char *corner) {
    return (name[0] | 0x20) == corner[0] && strcmp(name + 1, corner + 1) == 0;
}

/* "x1" alone may be any feature, but with the other three it is a side of a box. */
static bool has_all_corners(const fl_sample *sample) {
    static const char *const corners[] = {"x1", "y1", "x2", "y2"};
    size_t count = 0;
    for (size_t i = 0; i < sample->count; i++)
        for (size_t k = 0; k < FL_COUNT(corners); k++)
            count += is_corner(sample->fields[i].name, corners[k]);
    return count == FL_COUNT(corners);
}

bool fl_may_leave_behind(const fl_schema *schema) {
    size_t images = 0;
    for (const fl_field_spec *spec = schema->fields; spec < schema->fields + schema->count;
         spec++) {
        const fl_value *type = &spec->type;
        bool is_unknown = spec->is_loose || type->kind == FL_KIND_TEXT;
        if (type->kind == FL_KIND_JSON || type->kind == FL_KIND_OPAQUE || fl_is_nested(type) ||
            is_corner(spec->name, "x1") ||
            (is_unknown ? fl_guess_by_name(spec->name) : fl_guess_by_field(spec->name, type)))
            return true;
        images += spec->is_loose || may_be_image(type) || type->ndim > 1;
    }
    return images > 1 || schema->is_open || schema->is_irregular;
}

/* Whether the field reaches a function or the batch without having followed `op`. It can follow one
 * that draws nothing by one of its own, as when an image and its mask are resized alike. */
static bool stays(const fl_plan *plan, const fl_plan_op *first, const char *name, const fl_op *op) {
    for (const fl_plan_op *entry = plan->ops; !op->is_random && entry < first; entry++)
        if (entry->op->geometry >= op->geometry &&
            is_same_name(follow(entry + 1, first, entry->op->field), name))
            return false;
    const fl_plan_op *end = plan->ops + plan->op_count;
    for (const fl_plan_op *entry = first; name && entry < end; entry++) {
        if (entry->op->type == &fl_op_function)
            break;
        if (!op->is_random && entry->op->geometry >= op->geometry &&
            strcmp(entry->op->field, name) == 0)
            return false;
        name = follow(entry, entry + 1, name);
    }
    return name != NULL;
}

/* Whether some operation, before or after `first`, decodes the field that has this name there. */
static bool is_decoded(const fl_plan *plan, const fl_plan_op *first, const char *name) {
    for (const fl_plan_op *entry = plan->ops; entry < plan->ops + plan->op_count; entry++) {
        if (entry->op->type != &fl_op_decode_image)
            continue;
        const char *later = follow(first, entry, name);
        if (entry < first ? is_same_name(follow(entry + 1, first, entry->op->field), name)
                          : later && fl_op_decodes(entry->op, later))
            return true;
    }
    return false;
}

/* It may have any size, but a camera's matrix is smaller. */
static bool may_be_depth_map(const fl_field *field) {
    const fl_value *value = &field->value;
    bool is_map = value->kind == FL_KIND_ARRAY && value->ndim > 1 && value->shape[1] > 4;
    return (is_map || value->kind == FL_KIND_BYTES) && strcasestr(field->name, "depth");
}

/* What a field seems to be to the image that `entry` moves. */
static fl_status find_suspect(const fl_plan *plan, const fl_plan_op *entry, const fl_sample *sample,
                              const fl_field *field, const fl_view *view, fl_suspect *out,
                              fl_error *err) {
    const fl_op *op = entry->op;
    /* A second image may well keep its size, as in super-resolution. */
    bool displaces = op->geometry != FL_GEOMETRY_SCALES;
    bool is_view = is_independent(plan, entry, &entry->roles, op->field);
    const fl_suspect_size size = {view->window.width, view->window.height, is_view};
    FL_TRY(fl_find_suspect(field->name, &field->value, displaces ? &size : NULL, sample->arena, out,
                           err));
    if (out->guess)
        return FL_OK;
    if (is_corner(field->name, "x1") && has_all_corners(sample))
        out->guess = FL_GUESS_POINTS;
    else if (displaces && may_be_depth_map(field))
        out->guess = FL_GUESS_TARGET;
    else if (displaces && !is_view && may_be_image(&field->value) &&
             (op->is_random || fl_guess_by_name(field->name)) &&
             is_decoded(plan, entry, field->name))
        out->guess = FL_GUESS_TARGET;
    return FL_OK;
}

fl_status fl_check_left_behind(const fl_plan *plan, const fl_plan_op *first,
                               const fl_sample *sample, const fl_view *view, fl_error *err) {
    for (const fl_plan_op *entry = first; entry < first + first->fused_count; entry++) {
        const fl_op *op = entry->op;
        if (!entry->may_leave_behind || fl_roles_is_independent(&entry->roles, op->field))
            continue;
        for (const fl_field *field = sample->fields; field < sample->fields + sample->count;
             field++) {
            if (moves_with(op, field->name) || fl_roles_find(&entry->roles, field->name))
                continue;
            if (is_independent(plan, first, &entry->roles, field->name) ||
                !stays(plan, first, field->name, op))
                continue;
            fl_suspect suspect;
            FL_TRY(find_suspect(plan, entry, sample, field, view, &suspect, err));
            if (suspect.guess)
                return fl_name_failure(
                    op, fl_fail_left_behind(field->name, &suspect, op->field, err), err);
        }
    }
    return FL_OK;
}

struct fl_shared_size {
    struct fl_shared_size *next;
    uint64_t key; /* of the operation */
    int32_t width, height, scale;
};

fl_status fl_check_shared_size(const fl_plan_op *entry, fl_sample *sample, const fl_view *view,
                               fl_error *err) {
    const fl_op *op = entry->op;
    if (op->geometry != FL_GEOMETRY_CUTS && !op->scale)
        return FL_OK;
    int32_t width = view->window.width, height = view->window.height, scale = FL_MAX(op->scale, 1);
    struct fl_shared_size *size = sample->shared_sizes;
    while (size && size->key != entry->key)
        size = size->next;
    if (!size) {
        if (width % scale || height % scale)
            return fl_fail(
                err, FL_ERR_CORRUPT,
                "together: '%s' is %d x %d pixels, which its scale of %d does not divide",
                op->field, width, height, scale);
        if (!(size = fl_arena_alloc(sample->arena, 1, sizeof *size)))
            return fl_fail_memory(err);
        *size = (struct fl_shared_size){sample->shared_sizes, entry->key, width, height, scale};
        sample->shared_sizes = size;
    }
    int64_t fit_width = (int64_t)size->width / size->scale * scale;
    int64_t fit_height = (int64_t)size->height / size->scale * scale;
    if (width == fit_width && height == fit_height)
        return FL_OK;
    if (op->scale)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "together: '%s' is %d x %d pixels, but '%s' is %d x %d, so by the scales it "
                       "must be %" PRId64 " x %" PRId64,
                       op->field, width, height, op->together.at[0], size->width, size->height,
                       fit_width, fit_height);
    return fl_fail(err, FL_ERR_CORRUPT,
                   "%s: '%s' is %d x %d pixels, but '%s' is %d x %d, so they would not stay "
                   "together; give together() their scales=, or resize both to one size first",
                   op->name, op->field, width, height, op->together.at[0], size->width,
                   size->height);
}
