#include "pipeline/derived.h"

#include "base/interrupt.h"
#include "pipeline/reads.h"
#include "pipeline/sample_record.h"

fl_status fl_derived_table_create(const fl_table_ops *ops, size_t size_bytes, const fl_plan *inner,
                                  fl_op *op, fl_derived_table **out, fl_error *err) {
    fl_derived_table *self = *out = fl_table_create(ops, size_bytes);
    if (!self)
        return fl_fail_memory(err);
    fl_ref(&op->refs);
    self->op = op;
    const fl_table *source = inner->table;
    fl_table *table = &self->table;
    table->depth = source->depth + 1;
    table->location = source->location;
    table->classes = source->classes;
    table->class_count = fl_plan_class_count(inner);
    table->index_bytes = source->index_bytes;
    table->shard_count = source->shard_count;
    table->interleave = source->interleave;
    table->sharing = source->sharing;
    table->has_unknown_inputs = source->has_unknown_inputs;
    table->contents_key = source->contents_key;
    table->fingerprint =
        fl_hash_add(fl_hash_text(source->fingerprint, op->type->name), op->fingerprint);
    FL_TRY(fl_plan_extend(&self->inner, inner, NULL, err));
    FL_TRY(fl_schema_copy(&table->schema, &inner->schema, err));
    FL_TRY(fl_op_check(op, &table->schema, err));
    for (size_t i = 0; i < table->schema.count; i++)
        table->schema.fields[i].source_index = -1;
    return FL_OK;
}

void fl_derived_table_close(fl_table *table) {
    fl_derived_table *self = (fl_derived_table *)table;
    fl_plan_free(&self->inner);
    fl_op_release(self->op);
}

fl_status fl_plan_replace(fl_plan *plan, fl_table *table, fl_error *err) {
    const fl_plan base = {.table = table, .first_id = plan->first_id, .schema = table->schema};
    fl_plan_free(plan);
    *plan = (fl_plan){0};
    fl_status status = fl_plan_extend(plan, &base, NULL, err);
    fl_table_release(table);
    return status;
}

/* ---- A derived stream as a source ---- */

static const char *shard_name(const fl_table *table, size_t shard) {
    const fl_table *source = fl_bottom_table(table);
    return source->ops->stream->shard_name(source, shard);
}

static fl_status identify(const fl_table *table, fl_shards_identity *out, fl_error *err) {
    const fl_table *source = fl_bottom_table(table);
    return source->ops->stream->identify(source, out, err);
}

static fl_status derive_plan(fl_plan *plan, fl_op *op, const fl_derivation *how, fl_error *err) {
    static const fl_table_ops half_built = {.close = fl_derived_table_close};
    const fl_stream_ops *source = plan->table->ops->stream;
    if (!source)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s: a part of this mix is a table, and the others are streams. Do this to "
                       "each part before the mix, or read the table with as_stream()",
                       op->type->name);
    const fl_derived_stream *before = fl_as_derived_stream(plan->table);
    if (before && before->how->parse_row)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s cannot follow pack on a stream; put it before",
                       op->type->name);
    fl_derived_table *made;
    fl_status status =
        fl_derived_table_create(&half_built, sizeof(fl_derived_stream), plan, op, &made, err);
    if (status != FL_OK) {
        fl_table_release((fl_table *)made);
        return status;
    }
    fl_derived_stream *self = (fl_derived_stream *)made;
    self->how = how;
    self->stream_ops =
        (fl_stream_ops){.parse = how->parse_row ? how->parse_row : fl_parse_sample_record,
                        .shard_name = shard_name,
                        .identify = source->identify ? identify : NULL};
    self->ops = (fl_table_ops){
        .name = op->type->name, .close = fl_derived_table_close, .stream = &self->stream_ops};
    made->table.ops = &self->ops;
    return fl_plan_replace(plan, &made->table, err);
}

fl_status fl_dataset_derive_stream(const fl_dataset *data, fl_op *op, const fl_derivation *how,
                                   fl_dataset **out, fl_error *err) {
    *out = NULL;
    if (data->batch_size)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s works on samples; put it before batch()",
                       op->type->name);
    FL_TRY(fl_dataset_derive(data, NULL, out, err));
    fl_status status = FL_OK;
    for (size_t i = 0; status == FL_OK && i < data->plan_count; i++)
        status = derive_plan(&(*out)->plans[i], op, how, err);
    return fl_dataset_conclude(status, out, err);
}

/* ---- Making its records ---- */

fl_status fl_draft_conclude(fl_draft *draft, fl_status status, const fl_error *error,
                            fl_error *err) {
    if (status == FL_END) {
        draft->is_dropped = true;
        draft->input->filtered++;
    } else if (fl_ends_reading(status)) {
        return fl_fail(err, status, "%s", error->message);
    } else if (status != FL_OK) {
        draft->failure = (const void *)fl_arena_copy(draft->sample.arena, error, sizeof *error);
        if (!draft->failure)
            return fl_fail_memory(err);
    }
    return FL_OK;
}

static fl_status run_plan(const fl_plan *plan, fl_drafts *drafts, fl_error *err) {
    bool has_work = plan->op_count || !fl_is_derived_stream(plan->table);
    for (fl_draft *draft = drafts->items; has_work && draft < drafts->items + drafts->count;
         draft++) {
        if (!fl_draft_is_live(draft))
            continue;
        fl_sample *sample = &draft->sample;
        fl_ticket ticket = {.epoch = drafts->cycle,
                            .position = draft->input->before.number,
                            .row = sample->id,
                            .random_key = sample->random_key,
                            .record = draft->input->record};
        sample->done_ops = 0;
        fl_error error;
        fl_status status =
            fl_plan_compute(plan, &ticket, sample, &(fl_op_env){.meter = drafts->meter}, &error);
        FL_TRY(fl_draft_conclude(draft, status, &error, err));
        if (plan->op_count)
            FL_TRY(fl_check_interrupt(err));
    }
    return FL_OK;
}

/* Takes the drafts from the bottom to where they are the samples of a derived stream. */
static fl_status derive_drafts(const fl_derived_stream *self, fl_drafts *drafts, fl_error *err) {
    const fl_plan *inner = &self->derived.inner;
    if (fl_is_derived_stream(inner->table))
        FL_TRY(derive_drafts(fl_as_derived_stream(inner->table), drafts, err));
    FL_TRY(run_plan(inner, drafts, err));
    FL_TRY(self->how->derive(self->derived.op, drafts, err));
    /* So that the same function before and after it has other draws. */
    for (size_t i = 0; i < drafts->count; i++)
        drafts->items[i].sample.random_key =
            fl_hash_text(drafts->items[i].sample.random_key, "derived");
    return FL_OK;
}

static fl_status start_drafts(const fl_plan *plan, fl_derived_input *inputs, size_t count,
                              fl_drafts *drafts, fl_error *err) {
    if (!fl_reserve(&drafts->items, &drafts->capacity, count, sizeof *drafts->items))
        return fl_fail_memory(err);
    const fl_plan *bottom = plan;
    while (fl_is_derived_stream(bottom->table))
        bottom = &fl_as_derived(bottom->table)->inner;
    for (fl_derived_input *input = inputs; input < inputs + count; input++) {
        fl_draft *draft = &drafts->items[drafts->count++];
        *draft = (fl_draft){.sample.arena = &drafts->arena, .input = input};
        FL_TRY(fl_plan_load(bottom, input->record->id - plan->first_id + bottom->first_id,
                            &draft->sample, err));
        draft->sample.random_key = input->record->random_key;
        input->record->needs_filters = true;
    }
    return FL_OK;
}

static fl_status write_records(const fl_drafts *drafts, fl_error *err) {
    for (size_t i = drafts->count; i-- > 0;) {
        const fl_draft *draft = &drafts->items[i];
        if (draft->is_dropped)
            continue;
        fl_record *record = fl_record_of_sample(&draft->sample, draft->failure);
        if (!record)
            return fl_fail_memory(err);
        record->random_key = draft->sample.random_key;
        record->next = draft->input->outputs;
        draft->input->outputs = record;
    }
    return FL_OK;
}

fl_status fl_derive_records(const fl_plan *plan, fl_derived_input *inputs, size_t count,
                            int64_t cycle, fl_meter *meter, size_t *scratch_bytes, fl_error *err) {
    fl_drafts drafts = {.meter = meter, .cycle = cycle};
    fl_status status = start_drafts(plan, inputs, count, &drafts, err);
    if (status == FL_OK)
        status = derive_drafts(fl_as_derived_stream(plan->table), &drafts, err);
    if (status == FL_OK)
        status = write_records(&drafts, err);
    *scratch_bytes = fl_arena_used_bytes(&drafts.arena) + drafts.count * sizeof *drafts.items;
    fl_arena_free(&drafts.arena);
    fl_free(drafts.items);
    return status;
}
