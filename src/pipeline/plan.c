#include "pipeline/plan.h"

#include "base/printable.h"
#include "ops/text/token_fields.h"
#include "pipeline/alignment.h"
#include "pipeline/clips.h"
#include "pipeline/derived_table.h"
#include "pipeline/held_files.h"
#include "pipeline/partners.h"
#include "pipeline/plugin_results.h"
#include "pipeline/recordings.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool continues_view(const fl_op *previous, const fl_op *op) {
    return op->type->adjust && (!previous->type->ends_view || op->follows_format) &&
           strcmp(op->field, previous->field) == 0;
}

static bool runs_early(const fl_op *op) {
    return op->type->only_moves_fields || op->type->needs_no_bytes;
}

/* A plug-in's `apply` may change any field, and so the names of the files that follow. */
static bool plans_reads(const fl_plan *plan, size_t index) {
    const fl_op *op = plan->ops[index].op;
    return op->type->plan_reads &&
           !(op->type->reads_files && index && plan->ops[index - 1].op->instance);
}

static void fuse(fl_plan *plan) {
    fl_plan_op *ops = plan->ops;
    size_t count = plan->op_count;
    bool has_fields = !plan->table->ops->unpack && !plan->table->ops->stream;
    while (has_fields && plan->early_count < count && runs_early(ops[plan->early_count].op))
        plan->early_count++;
    plan->planning_count = plan->early_count;
    while (has_fields && plan->planning_count < count && plans_reads(plan, plan->planning_count))
        plan->planning_count++;

    for (size_t i = 0; i < count; i++)
        plan->partnered = ops[i].op->type->count_partners ? &ops[i] : plan->partnered;

    for (size_t first = 0, end; first < count; first = end) {
        end = first + 1;
        if (ops[first].op->type->apply)
            continue;
        while (end < count && continues_view(ops[end - 1].op, ops[end].op))
            end++;
        const char *name = ops[first].op->field;
        for (size_t later = end; name && later < count; later++)
            name = fl_op_follow(ops[later].op, name);
        ops[first].fused_count = end - first;
        ops[first].final_name = name;
    }
}

static fl_status find_unused_fields(fl_plan *plan, fl_error *err) {
    const fl_schema *source = &plan->table->schema;
    size_t count = 0; /* of the first operations, which look at no value */
    bool has_tokens = false;
    for (; count < plan->op_count; count++) {
        const fl_op *op = plan->ops[count].op;
        if (!op->type->only_moves_fields && !fl_op_stored_tokens(op))
            break;
        has_tokens |= !op->type->only_moves_fields;
    }
    if (!count)
        return FL_OK;
    if (!(plan->unused_fields = fl_alloc(source->count, sizeof *plan->unused_fields)))
        return fl_fail_memory(err);
    plan->skips_source = has_tokens && count == plan->op_count && !source->is_open;
    for (size_t i = 0; i < source->count; i++) {
        const char *name = source->fields[i].name;
        for (size_t k = 0; name && k < count; k++)
            name = fl_op_follow(plan->ops[k].op, name);
        plan->unused_fields[i] = !name;
        plan->skips_source &= !name;
    }
    return FL_OK;
}

void fl_append_op(fl_plan_op *ops, size_t *count, fl_op *op) {
    uint64_t occurrence = 0;
    for (size_t i = 0; i < *count; i++)
        occurrence += !ops[i].op->leader && strcmp(ops[i].op->name, op->name) == 0;
    uint64_t key = fl_hash_add(fl_hash_text(0, op->name), occurrence);
    for (size_t i = 0; i < *count; i++)
        key = ops[i].op == op->leader ? ops[i].key : key;
    fl_ref(&op->refs);
    ops[(*count)++] = (fl_plan_op){.op = op, .key = key};
}

static void forget_results(fl_plan_op *entry) {
    if (entry->results)
        fl_schema_free(entry->results);
    fl_free(entry->results);
}

void fl_plan_op_free(fl_plan_op *entry) {
    forget_results(entry);
    fl_op_release(entry->op);
}

fl_status fl_expect_results(fl_plan_op *entry, const fl_schema *schema, fl_error *err) {
    if (!entry->op->instance)
        return FL_OK;
    forget_results(entry);
    entry->results = fl_alloc_zeroed(1, sizeof *entry->results);
    return entry->results ? fl_schema_copy(entry->results, schema, err) : fl_fail_memory(err);
}

fl_status fl_run_batch_op(const fl_plan_op *entry, fl_batch_call *call, fl_error *err) {
    fl_status status = entry->op->type->apply_batch(entry->op, call, err);
    if (status == FL_OK && entry->results)
        status = fl_check_plugin_batch(entry->results, call->batch, err);
    return fl_name_failure(entry->op, status, err);
}

static void append_op(fl_plan *plan, fl_op *op) {
    plan->has_cache |= op->type->load_cached != NULL;
    fl_append_op(plan->ops, &plan->op_count, op);
    if (op->type == &fl_op_filter)
        plan->filtering_count = plan->op_count;
}

fl_status fl_plan_extend(fl_plan *plan, const fl_plan *base, fl_op *added, fl_error *err) {
    plan->table = base->table;
    fl_ref(&plan->table->refs);
    plan->first_id = base->first_id;
    FL_TRY(fl_schema_copy(&plan->schema, &base->schema, err));
    plan->ops = fl_alloc(base->op_count + 1, sizeof *plan->ops);
    if (!plan->ops)
        return fl_fail_memory(err);
    plan->has_cache = base->has_cache;
    plan->filtering_count = base->filtering_count;
    for (size_t i = 0; i < base->op_count; i++) {
        plan->ops[plan->op_count++] = base->ops[i];
        plan->ops[i].results = NULL;
        fl_ref(&plan->ops[i].op->refs);
        FL_TRY(fl_expect_results(&plan->ops[i], base->ops[i].results, err));
    }
    if (added) {
        FL_TRY(fl_op_check(added, &plan->schema, err));
        FL_TRY(fl_check_alignment(base, added, err));
        append_op(plan, added);
        FL_TRY(fl_expect_results(&plan->ops[base->op_count], &plan->schema, err));
        plan->ops[base->op_count].may_leave_behind =
            added->geometry && fl_may_leave_behind(&base->schema);
        plan->ops[base->op_count].roles = base->schema.roles;
        FL_TRY(fl_align_recordings(plan, err));
        plan->schema.roles.is_image_edited |= added->type->adjust != NULL;
        plan->schema.roles.is_image_displaced |= added->geometry && added->is_random;
    }
    fuse(plan);
    fl_orient_maps(plan);
    FL_TRY(fl_find_taken_files(plan, err));
    return find_unused_fields(plan, err);
}

void fl_plan_free(fl_plan *plan) {
    for (size_t i = 0; i < plan->op_count; i++)
        fl_plan_op_free(&plan->ops[i]);
    fl_free(plan->ops);
    fl_free(plan->unused_fields);
    fl_free(plan->taken_fields);
    fl_schema_free(&plan->schema);
    fl_table_release(plan->table);
}

const char *fl_plan_first_random(const fl_plan *plan) {
    if (plan->table->is_random)
        return plan->table->ops->name;
    for (size_t i = 0; i < plan->op_count; i++)
        if (plan->ops[i].op->is_random)
            return plan->ops[i].op->name;
    return NULL;
}

fl_status fl_refuse_random_source(const fl_plan *plan, const char *call, fl_error *err) {
    const fl_table *table = plan->table;
    if (!table->random_remedy)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT, "%s would keep one random draw of %s for every epoch; %s",
                   call, table->ops->name, table->random_remedy);
}

/* NULL unless the table's fields all have their places, and no operation comes between. */
static void *const *find_places(const fl_plan *plan, const fl_place *place, fl_arena *arena) {
    const fl_schema *schema = &plan->table->schema;
    if (plan->op_count || place->count != schema->count)
        return NULL;
    void **places = fl_arena_alloc(arena, schema->count, sizeof *places);
    for (size_t i = 0; places && i < schema->count; i++) {
        const fl_target *target = &place->targets[i];
        if (strcmp(target->spec->name, schema->fields[i].name) != 0)
            return NULL;
        places[i] = target->rows + (size_t)place->index * target->spec->type.size_bytes;
    }
    return places;
}

static fl_status load_nulls(const fl_schema *schema, fl_sample *sample, fl_error *err) {
    sample->is_unpacked = true;
    for (size_t i = 0; i < schema->count; i++)
        FL_TRY(fl_sample_append(sample, schema->fields[i].name, (fl_value){.kind = FL_KIND_NULL},
                                err));
    return FL_OK;
}

static fl_status load(const fl_plan *plan, int64_t id, const fl_ticket *ticket,
                      const fl_place *place, fl_sample *sample, fl_error *err) {
    *sample = (fl_sample){.arena = sample->arena,
                          .id = id,
                          .is_irregular = plan->table->schema.is_irregular,
                          .is_sequential = ticket->is_sequential,
                          .unused_fields = plan->unused_fields,
                          .taken_fields = plan->taken_fields,
                          .random_key = ticket->random_key};
    if (plan->table->ops->stream)
        return FL_OK;
    for (size_t done = plan->op_count; plan->has_cache && done > 0; done--) {
        const fl_op *op = plan->ops[done - 1].op;
        if (op->type->load_cached && op->type->load_cached(op, id - plan->first_id, sample)) {
            sample->done_ops = done;
            sample->done_depth = plan->table->depth;
            sample->is_unpacked = true;
            return FL_OK;
        }
    }
    if (plan->table->depth)
        return fl_as_derived(plan->table)->start(plan, ticket, sample, err);
    if (place && plan->table->is_mapped)
        sample->places = find_places(plan, place, sample->arena);
    FL_TRY(plan->skips_source
               ? load_nulls(&plan->table->schema, sample, err)
               : plan->table->ops->load(plan->table, id - plan->first_id, sample, err));
    for (const fl_plan_op *entry = plan->ops; entry < plan->ops + plan->early_count; entry++)
        FL_TRY(
            fl_name_failure(entry->op, entry->op->type->apply(entry->op, sample, NULL, err), err));
    return FL_OK;
}

fl_status fl_plan_load(const fl_plan *plan, int64_t id, fl_sample *sample, fl_error *err) {
    return load(plan, id, &(fl_ticket){0}, NULL, sample, err);
}

static fl_op_call call_of(const fl_plan_op *entry, const fl_ticket *ticket, int64_t row,
                          const fl_op_env *env) {
    return (fl_op_call){
        {ticket->epoch, ticket->position, fl_hash_add(ticket->random_key, entry->key)},
        env,
        row,
        ticket->record && ticket->record->needs_filters,
        entry->orientation,
        .holds_file = entry->holds_file,
        .roles = &entry->roles};
}

static fl_status note_extents(fl_sample *sample, const fl_sample *of, fl_error *err) {
    for (const fl_field *field = of->fields; field < of->fields + of->count; field++)
        if (field->extent.uri && !field->extent.revision.tag)
            FL_TRY(fl_sample_add_later_file(sample, fl_hash_text(0, field->extent.uri), err));
    return FL_OK;
}

/* cache() makes its keys from `load` alone, and must know what else is about to be read. */
static fl_status note_later_files(const fl_plan *plan, fl_sample *sample, fl_error *err) {
    if (!plan->has_cache)
        return FL_OK;
    for (const fl_chunk_use *use = sample->chunks; use; use = use->next) {
        fl_sample stored = {.arena = sample->arena};
        if (!use->is_ready && !use->key.type->plan_may_wait)
            FL_TRY(use->key.type->plan(use->key.owner, use->key.number, &stored, err));
        FL_TRY(note_extents(sample, &stored, err));
    }
    return note_extents(sample, sample, err);
}

fl_status fl_plan_start(const fl_plan *plan, int64_t id, const fl_ticket *ticket,
                        const fl_place *place, fl_sample *sample, fl_error *err) {
    FL_TRY(load(plan, id, ticket, place, sample, err));
    for (size_t i = FL_MAX(plan->early_count, sample->done_ops); i < plan->planning_count; i++) {
        const fl_op *op = plan->ops[i].op;
        fl_op_call call = call_of(&plan->ops[i], ticket, id - plan->first_id, NULL);
        fl_status status = op->type->plan_reads(op, sample, &call, err);
        if (status == FL_END)
            break;
        FL_TRY(fl_name_failure(op, status, err));
        FL_TRY(note_later_files(plan, sample, err));
    }
    if (plan->taken_fields)
        fl_hold_files(plan, sample);
    return plan->partnered ? fl_start_partners(plan, ticket, sample, err) : FL_OK;
}

fl_status fl_name_failure(const fl_op *op, fl_status status, fl_error *err) {
    bool is_private = op->type->name[0] == '_' && op->name[0] == '_';
    if (status > FL_PENDING && !is_private)
        fl_error_prefix(err, "%s: ", op->name);
    return status;
}

const fl_target *fl_find_target(const fl_target *targets, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(targets[i].spec->name, name) == 0)
            return &targets[i];
    return NULL;
}

/* Passes on the status of a source or an operation, which may have asked for another round. */
static fl_status count_round(const fl_plan *plan, fl_sample *sample, fl_status status,
                             fl_error *err) {
    if (status == FL_PENDING)
        FL_TRY(note_later_files(plan, sample, err));
    sample->round = status == FL_PENDING ? sample->round + 1 : 0;
    return sample->round < FL_MAX_ROUNDS
               ? status
               : fl_fail(err, FL_ERR_LIMIT, "it needs more than %d rounds of reads", FL_MAX_ROUNDS);
}

/* Turns what was read into the source's fields. */
static fl_status unpack(const fl_plan *plan, const fl_record *record, fl_sample *sample,
                        const fl_place *place, fl_meter *meter, fl_error *err) {
    const fl_table *table = plan->table;
    int64_t row = sample->id - plan->first_id;
    if (!table->ops->stream && !table->ops->unpack)
        return FL_OK;
    fl_meter_enter(meter, FL_STAGE_READ);
    if (!table->ops->stream) {
        sample->places = find_places(plan, place, sample->arena);
        return table->ops->unpack(table, row, sample, err);
    }
    fl_record_place at = {.number = row & ((INT64_C(1) << FL_RECORD_BITS) - 1),
                          .offset = record->offset,
                          .blanks = record->after.blanks};
    return table->ops->stream->parse(table, (size_t)(row >> FL_RECORD_BITS), at,
                                     (fl_bytes){record->data, record->size_bytes}, sample, err);
}

/* A plug-in's operation, and those that are fused with its clip. It advances the sample. */
static fl_status run_plugin(const fl_plan *plan, const fl_plan_op *entry, const fl_ticket *ticket,
                            fl_sample *sample, const fl_place *place, const fl_op_env *env,
                            fl_error *err) {
    const fl_op *op = entry->op;
    fl_op_call call = call_of(entry, ticket, sample->id - plan->first_id, env);
    fl_clip clip = {plan, entry, ticket, place, env, .sample = sample};
    call.clip = &clip;
    fl_status status = op->type->apply(op, sample, &call, err);
    if (status == FL_OK)
        status = fl_clip_stand_in(&clip, err);
    bool has_other_fields = sample->done_ops + 1 < plan->planning_count || clip.fused_count;
    if (status == FL_OK)
        status = fl_check_plugin_sample(entry->results, sample, has_other_fields, err);
    if (status == FL_OK)
        fl_clip_finish(&clip);
    fl_clip_free(&clip);
    FL_TRY(fl_name_failure(op, count_round(plan, sample, status, err), err));
    sample->done_ops += 1 + clip.fused_count;
    return fl_release_files(plan, sample) ? FL_PENDING : FL_OK;
}

fl_status fl_plan_run(const fl_plan *plan, const fl_ticket *ticket, fl_sample *sample,
                      const fl_place *place, const fl_op_env *env, fl_error *err) {
    if (sample->done_depth < plan->table->depth && !plan->table->ops->stream) {
        FL_TRY(fl_as_derived(plan->table)->run(plan, ticket, sample, env, err));
        sample->done_depth = plan->table->depth;
        sample->done_ops = 0;
    }
    if (!sample->is_unpacked)
        FL_TRY(count_round(plan, sample,
                           unpack(plan, ticket->record, sample, place, env->meter, err), err));
    sample->is_unpacked = true;
    sample->done_ops = FL_MAX(plan->early_count, sample->done_ops);
    while (sample->done_ops < plan->op_count) {
        const fl_plan_op *entry = &plan->ops[sample->done_ops];
        const fl_op *op = entry->op;
        if (plan->partnered && plan->partnered >= entry &&
            plan->partnered < entry + entry->fused_count)
            FL_TRY(fl_name_failure(plan->partnered->op,
                                   fl_run_partners(plan, ticket, sample, env, err), err));
        if (entry->results) {
            FL_TRY(run_plugin(plan, entry, ticket, sample, place, env, err));
            continue;
        }
        if (entry->fused_count) {
            /* Decoders take much memory, and hold no lock while they ask for it. */
            sample->arena->may_wait = true;
            fl_status status = fl_run_fused(plan, entry, ticket, sample, place, env, err);
            sample->arena->may_wait = false;
            FL_TRY(count_round(plan, sample, status, err));
        } else {
            fl_op_call call = call_of(entry, ticket, sample->id - plan->first_id, env);
            sample->keep = sample->done_ops + 1 == plan->op_count ? place->keep : NULL;
            fl_status status = op->type->apply(op, sample, &call, err);
            FL_TRY(fl_name_failure(op, count_round(plan, sample, status, err), err));
        }
        sample->done_ops += FL_MAX(entry->fused_count, 1);
    }
    return FL_OK;
}

bool fl_is_bad_sample(const fl_error *error) {
    switch (error->status) {
    case FL_ERR_IO:
        return error->os_error != EMFILE && error->os_error != ENFILE && error->os_error != ENOMEM;
    case FL_ERR_CORRUPT:
    case FL_ERR_UNSUPPORTED:
    case FL_ERR_LIMIT:
    case FL_ERR_CALLBACK:
        return true;
    default:
        return false;
    }
}

#define PREFIX_BYTES sizeof(fl_error)

static void write_sample_prefix(const fl_error *err, char *text) {
    snprintf(text, PREFIX_BYTES, "sample %" PRId64 "%s%s%s, stage %s: ", err->id,
             *err->key ? " (" : "", err->key, *err->key ? ")" : "", err->stage);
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
    char prefix[PREFIX_BYTES];
    write_sample_prefix(err, prefix);
    fl_error_prefix(err, "%s", prefix);
}

const char *fl_error_reason(const fl_error *err) {
    char prefix[PREFIX_BYTES], shown[sizeof err->message];
    write_sample_prefix(err, prefix);
    fl_make_printable(prefix, false, shown, sizeof shown);
    const char *found = strstr(err->message, shown);
    return found ? found + strlen(shown) : err->message;
}
