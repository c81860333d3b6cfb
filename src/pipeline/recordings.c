#include "pipeline/recordings.h"

#include <string.h>

static bool draws_a_part(const fl_plan_op *entry) {
    return entry->op->type->measure && entry->op->is_random && entry->results->taken_file[0];
}

static bool is_independent(const fl_plan_op *entry) {
    return fl_roles_is_independent(&entry->roles, entry->results->taken_file);
}

static bool are_unrelated(const fl_plan_op *a, const fl_plan_op *b) {
    return is_independent(a) || is_independent(b);
}

static bool is_of_kind(const fl_plan_op *entry, const fl_plan_op *decoder) {
    return entry->op->type == decoder->op->type && draws_a_part(entry);
}

static bool may_have_kept(const fl_schema *results, const char *name) {
    const fl_field_spec *spec = fl_schema_find(results, name);
    return spec ? !spec->is_declared : results->is_open;
}

/* Whether `later` takes the file that `earlier` took. An open schema need not list a file that was
 * kept, so there it counts as kept unless something may have put another in its place. */
static bool take_one_file(const fl_plan_op *earlier, const fl_plan_op *later) {
    const char *name = earlier->results->taken_file;
    bool is_listed = fl_schema_find(earlier->results, name);
    for (const fl_plan_op *entry = earlier; name && entry < later; entry++) {
        const fl_op *op = entry->op;
        if ((entry->results && !may_have_kept(entry->results, name)) ||
            (op->type->reads_files && strcmp(op->field, name) == 0) ||
            (!is_listed && (op->type == &fl_op_function || op->type->only_moves_fields)))
            return false;
        if (op->type->only_moves_fields)
            name = fl_op_follow(op, name);
    }
    return name && strcmp(name, later->results->taken_file) == 0;
}

static uint64_t count_earlier_crops(const fl_plan *plan, const fl_plan_op *decoder) {
    uint64_t count = 0;
    for (const fl_plan_op *entry = plan->ops; entry < decoder; entry++)
        count += is_of_kind(entry, decoder) && !are_unrelated(entry, decoder) &&
                 take_one_file(entry, decoder);
    return count;
}

static bool is_key_used(const fl_plan *plan, const fl_plan_op *last, uint64_t key) {
    for (const fl_plan_op *entry = plan->ops; entry < last; entry++)
        if (is_of_kind(entry, last) && entry->key == key)
            return true;
    return false;
}

/* The n-th crop of a file shares its key with the n-th crop of any related file, and with no other.
 */
static uint64_t choose_key(const fl_plan *plan, const fl_plan_op *last) {
    uint64_t crops = count_earlier_crops(plan, last), occurrence = crops;
    for (const fl_plan_op *entry = plan->ops; entry < last; entry++) {
        if (!is_of_kind(entry, last))
            continue;
        if (are_unrelated(entry, last))
            occurrence++;
        else if (count_earlier_crops(plan, entry) == crops)
            return entry->key;
    }
    uint64_t kind = fl_hash_text(0, last->op->name);
    while (is_key_used(plan, last, fl_hash_add(kind, occurrence)))
        occurrence++;
    return fl_hash_add(kind, occurrence);
}

fl_status fl_align_recordings(fl_plan *plan, fl_error *err) {
    fl_plan_op *last = &plan->ops[plan->op_count - 1];
    if (!draws_a_part(last))
        return FL_OK;
    for (const fl_plan_op *entry = plan->ops; entry < last; entry++)
        if (draws_a_part(entry) && !is_of_kind(entry, last) && !are_unrelated(entry, last))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "%s and %s would each draw their own part of the recording. For a "
                           "clip's sound, put decode_video(with_times=True) first, and then "
                           "decode_audio(start_field=\"frame_times\", start=\"first\"). If they "
                           "are unrelated, put ops.annotate(independent=\"%s\") before this",
                           entry->op->name, last->op->name, last->results->taken_file);
    last->key = choose_key(plan, last);
    return FL_OK;
}
