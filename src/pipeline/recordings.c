#include "pipeline/recordings.h"

#include <string.h>

static bool draws_a_part(const fl_plan_op *entry) {
    return entry->op->type->measure && entry->op->is_random && entry->results->taken_file[0];
}

static bool is_independent(const fl_plan_op *entry) {
    return fl_roles_is_independent(&entry->roles, entry->results->taken_file);
}

/* Whether the file that `earlier` took is still in the field that `last` takes. */
static bool take_one_file(const fl_plan_op *earlier, const fl_plan_op *last) {
    const char *name = last->results->taken_file;
    for (const fl_plan_op *entry = earlier + 1; entry < last; entry++)
        if (entry->op->type->reads_files && strcmp(entry->op->field, name) == 0)
            return false;
    return strcmp(earlier->results->taken_file, name) == 0 &&
           fl_schema_find(earlier->results, name);
}

fl_status fl_align_recordings(fl_plan *plan, fl_error *err) {
    fl_plan_op *last = &plan->ops[plan->op_count - 1];
    if (!draws_a_part(last))
        return FL_OK;
    uint64_t occurrence = 0;
    for (const fl_plan_op *entry = plan->ops; entry < last; entry++) {
        if (!draws_a_part(entry))
            continue;
        bool are_unrelated = is_independent(entry) || is_independent(last);
        if (entry->op->type == last->op->type)
            occurrence += are_unrelated || take_one_file(entry, last);
        else if (!are_unrelated)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "%s and %s would each draw their own part of the recording. For a "
                           "clip's sound, put decode_video(with_times=True) first, and then "
                           "decode_audio(start_field=\"frame_times\", start=\"first\"). If they "
                           "are unrelated, put ops.annotate(independent=\"%s\") before this",
                           entry->op->name, last->op->name, last->results->taken_file);
    }
    last->key = fl_hash_add(fl_hash_text(0, last->op->name), occurrence);
    return FL_OK;
}
