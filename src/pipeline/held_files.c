#include "pipeline/held_files.h"

#include <string.h>

static bool takes_a_file(const fl_plan_op *entry) {
    return entry->results && entry->results->taken_file[0];
}

/* Of the field that has this name before the operation `first`. */
static bool is_taken(const fl_plan *plan, size_t first, const char *name) {
    for (const fl_plan_op *entry = plan->ops + first; name && entry < plan->ops + plan->op_count;
         entry++) {
        const fl_op_type *type = entry->op->type;
        if (!takes_a_file(entry)) {
            name =
                type->load_cached || type == &fl_op_filter ? NULL : fl_op_follow(entry->op, name);
            continue;
        }
        const fl_field_spec *after = fl_schema_find(entry->results, name);
        if (!after || after->is_declared)
            return strcmp(entry->results->taken_file, name) == 0;
    }
    return false;
}

fl_status fl_find_taken_files(fl_plan *plan, fl_error *err) {
    bool has_taker = false;
    for (size_t i = 0; i < plan->op_count; i++) {
        fl_plan_op *entry = &plan->ops[i];
        entry->holds_file = entry->op->type->reads_files && is_taken(plan, i + 1, entry->op->field);
        has_taker |= takes_a_file(entry);
    }
    if (!has_taker)
        return FL_OK;
    const fl_schema *source = &plan->table->schema;
    if (!(plan->taken_fields = fl_alloc(source->count, sizeof *plan->taken_fields)))
        return fl_fail_memory(err);
    for (size_t i = 0; i < source->count; i++)
        plan->taken_fields[i] = is_taken(plan, 0, source->fields[i].name);
    return FL_OK;
}

void fl_hold_files(const fl_plan *plan, fl_sample *sample) {
    /* The extents of other sources are not yet their fields. */
    if (plan->table->ops->unpack || plan->table->depth)
        return;
    for (fl_field *field = sample->fields; field < sample->fields + sample->count; field++)
        if (field->extent.uri && !field->is_optional &&
            is_taken(plan, plan->early_count, field->name))
            fl_field_hold(field);
}

bool fl_release_files(const fl_plan *plan, fl_sample *sample) {
    bool has_released = false;
    for (fl_field *field = sample->fields; field < sample->fields + sample->count; field++) {
        if (field->extent.uri && field->name[0] != FL_PENDING_MARK[0] &&
            !is_taken(plan, sample->done_ops, field->name)) {
            field->fetching = FL_FETCH_BYTES;
            has_released = true;
        }
    }
    return has_released;
}
