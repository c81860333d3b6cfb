#include "engine/plan.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool continues_view(const fl_op *previous, const fl_op *op) {
    return op->type->adjust && !previous->type->ends_view &&
           strcmp(op->field, previous->field) == 0;
}

static void fuse(fl_plan *plan) {
    fl_step *steps = plan->steps;
    size_t count = plan->step_count;
    while (plan->early_count < count && steps[plan->early_count].op->type->only_moves_fields)
        plan->early_count++;

    for (size_t first = 0, end; first < count; first = end) {
        end = first + 1;
        if (steps[first].op->type->apply)
            continue;
        while (end < count && continues_view(steps[end - 1].op, steps[end].op))
            end++;
        const char *name = steps[first].op->field;
        for (size_t later = end; name && later < count; later++)
            name = fl_op_follow(steps[later].op, name);
        steps[first].fused_count = end - first;
        steps[first].final_name = name;
    }
}

static void append_step(fl_plan *plan, fl_op *op) {
    uint64_t occurrence = 0;
    for (size_t i = 0; i < plan->step_count; i++)
        occurrence += strcmp(plan->steps[i].op->name, op->name) == 0;
    fl_ref(&op->refs);
    plan->steps[plan->step_count++] =
        (fl_step){.op = op, .key = fl_hash_add(fl_hash_text(0, op->name), occurrence)};
}

fl_status fl_plan_of_table(fl_plan *plan, fl_table *table, fl_error *err) {
    return fl_plan_extend(plan, &(fl_plan){.table = table, .schema = table->schema}, NULL, err);
}

fl_status fl_plan_extend(fl_plan *plan, const fl_plan *base, fl_op *added, fl_error *err) {
    plan->table = base->table;
    fl_ref(&plan->table->refs);
    plan->first_id = base->first_id;
    FL_TRY(fl_schema_copy(&plan->schema, &base->schema, err));
    plan->steps = fl_alloc(base->step_count + 1, sizeof *plan->steps);
    if (!plan->steps)
        return fl_fail_memory(err);
    for (size_t i = 0; i < base->step_count; i++)
        append_step(plan, base->steps[i].op);
    if (added) {
        FL_TRY(fl_op_check(added, &plan->schema, err));
        append_step(plan, added);
    }
    fuse(plan);
    return FL_OK;
}

void fl_plan_free(fl_plan *plan) {
    for (size_t i = 0; i < plan->step_count; i++)
        fl_op_release(plan->steps[i].op);
    fl_free(plan->steps);
    fl_schema_free(&plan->schema);
    fl_table_release(plan->table);
}

fl_status fl_plan_load(const fl_plan *plan, int64_t id, fl_sample *sample, fl_error *err) {
    *sample = (fl_sample){.arena = sample->arena, .id = id};
    FL_TRY(plan->table->ops->load(plan->table, id - plan->first_id, sample, err));
    for (size_t i = 0; i < plan->early_count; i++)
        FL_TRY(plan->steps[i].op->type->apply(plan->steps[i].op, sample, NULL, err));
    return FL_OK;
}

static fl_status name_failure(const fl_op *op, fl_status status, fl_error *err) {
    if (status != FL_OK)
        fl_error_prefix(err, "%s: ", op->name);
    return status;
}

static fl_status open_view(const fl_step *first, fl_sample *sample, fl_view *view, fl_error *err) {
    const fl_op *op = first->op;
    if (op->type->open) {
        FL_TRY(op->type->open(op, sample, view, err));
        if (first->fused_count == 1 || view->image.dtype == FL_UINT8)
            return FL_OK;
        return fl_fail(err, FL_ERR_UNSUPPORTED, "%s takes 8-bit images, and this one is %s",
                       first[1].op->name, fl_dtype_name(view->image.dtype));
    }
    fl_meter_enter(view->tools.meter, FL_STAGE_TRANSFORM);
    const fl_value *pixels = fl_sample_get(sample, op->field);
    return name_failure(op,
                        pixels ? fl_view_of_pixels(view, pixels, op->field, err)
                               : fl_sample_fail_missing(sample, op->field, err),
                        err);
}

const fl_target *fl_find_target(const fl_target *targets, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(targets[i].spec->name, name) == 0)
            return &targets[i];
    return NULL;
}

/* The target that a view can be written straight into, or NULL. */
static const fl_target *target_of_view(const fl_place *place, const char *name,
                                       const fl_view *view) {
    const fl_target *target = name ? fl_find_target(place->targets, place->count, name) : NULL;
    if (!target)
        return NULL;
    fl_value type = fl_view_type(view);
    return fl_value_same_type(&type, &target->spec->type) ? target : NULL;
}

static fl_status run_fused(const fl_step *first, const fl_ticket *ticket, fl_sample *sample,
                           const fl_place *place, const fl_tools *tools, fl_error *err) {
    fl_view view = {.arena = sample->arena, .tools = *tools};
    FL_TRY(open_view(first, sample, &view, err));
    for (const fl_step *step = first; step < first + first->fused_count; step++) {
        const fl_op *op = step->op;
        if (!op->type->adjust)
            continue;
        fl_rng rng = {fl_hash_add(ticket->random_key, step->key), 0};
        fl_meter_enter(tools->meter, FL_STAGE_TRANSFORM);
        fl_status status = op->type->adjust(op, &view, &rng, err);
        /* A step may have had to decode the image, which is then not its own failure. */
        FL_TRY(fl_meter_stage(tools->meter) == FL_STAGE_DECODE ? status
                                                               : name_failure(op, status, err));
    }
    const fl_target *target = target_of_view(place, first->final_name, &view);
    void *out = target ? target->rows + (size_t)place->index * target->spec->type.size_bytes : NULL;
    fl_value result;
    FL_TRY(fl_view_finish(&view, out, target && target->is_large, &result, err));
    return fl_sample_put(sample, first->op->field, result, err);
}

fl_status fl_plan_run(const fl_plan *plan, const fl_ticket *ticket, fl_sample *sample,
                      const fl_place *place, const fl_tools *tools, fl_error *err) {
    for (size_t i = plan->early_count; i < plan->step_count;) {
        const fl_step *step = &plan->steps[i];
        if (step->fused_count) {
            FL_TRY(run_fused(step, ticket, sample, place, tools, err));
            i += step->fused_count;
            continue;
        }
        const fl_op *op = step->op;
        fl_op_call call = {
            {ticket->epoch, ticket->position, fl_hash_add(ticket->random_key, step->key)}, tools};
        FL_TRY(name_failure(op, op->type->apply(op, sample, &call, err), err));
        i++;
    }
    return FL_OK;
}

void fl_blame(fl_error *err, const fl_ticket *ticket, int64_t id, const char *key, fl_stage stage) {
    if (!err)
        return;
    err->has_sample = true;
    err->id = id;
    err->epoch = ticket->epoch;
    err->position = ticket->position;
    snprintf(err->stage, sizeof err->stage, "%s", fl_stage_name(stage));
    snprintf(err->key, sizeof err->key, "%s", key ? key : "");
    fl_error_prefix(err, "sample %" PRId64 "%s%s%s, stage %s: ", id, key ? " (" : "", err->key,
                    key ? ")" : "", err->stage);
}
