#include "pipeline/partners.h"

#include "pipeline/derived_table.h"

#include <string.h>

static void release_rows(void *data) {
    fl_dataset_release(data);
}

/* The operation that takes partners, in the plan or in one that its source is made of; or NULL. */
static const fl_op *find_partnered(const fl_plan *plan) {
    while (!plan->partnered && fl_as_derived(plan->table))
        plan = &fl_as_derived(plan->table)->inner;
    return plan->partnered ? plan->partnered->op : NULL;
}

fl_status fl_refuse_partners(const fl_dataset *data, const char *call, fl_error *err) {
    for (const fl_plan *plan = data->plans; plan < data->plans + data->plan_count; plan++)
        if (find_partnered(plan))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "%s: %s() has joined each row with others, so a row that is left out "
                           "would still show in those that stay. Choose the rows before it",
                           call, find_partnered(plan)->name);
    return FL_OK;
}

fl_status fl_offer_partners(const fl_dataset *data, fl_op *op, fl_error *err) {
    if (data->is_stream)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s draws other rows, and a stream has none. Shards are tables if they are "
                       "not compressed, and are local or have an index=",
                       op->name);
    if (fl_refuse_partners(data, op->name, NULL) != FL_OK)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s: the samples are joined with others already",
                       op->name);
    op->user = fl_dataset_retain(data);
    op->release = release_rows;
    return FL_OK;
}

static const fl_plan *plan_of(const fl_plan *plan, const fl_sample *partner) {
    return fl_dataset_plan(plan->partnered->op->user, partner->id);
}

static fl_ticket ticket_of(const fl_ticket *ticket, uint64_t random_key) {
    return (fl_ticket){.epoch = ticket->epoch,
                       .position = ticket->position,
                       .random_key = random_key,
                       .cycle_key = ticket->cycle_key};
}

/* The engine finds all the chunks of a sample and its partners in the sample's own list. */
static fl_status take_chunks(fl_sample *sample, fl_sample *partner, fl_error *err) {
    const fl_chunk_use *use = partner->chunks;
    for (partner->chunks = NULL; use; use = use->next)
        FL_TRY(fl_sample_request_chunk(sample, use->key, use->expected_bytes, err));
    return FL_OK;
}

fl_status fl_start_partners(const fl_plan *plan, const fl_ticket *ticket, fl_sample *sample,
                            fl_error *err) {
    const fl_op *op = plan->partnered->op;
    const fl_dataset *data = op->user;
    uint64_t key = fl_hash_add(ticket->random_key, plan->partnered->key);
    size_t count = op->type->count_partners(op, &(fl_rng){key, 0});
    fl_rng rng = {fl_hash_text(key, "partners"), 0};
    if (ticket->substitute_number) /* the bad row may have been a partner */
        rng.key = fl_hash_add(rng.key, (uint64_t)ticket->substitute_number);
    for (fl_sample *last = sample; count--; last = last->partner) {
        int64_t id = fl_dataset_id(data, fl_order_draw(data->order, data->rows, &rng));
        fl_ticket own = ticket_of(ticket, fl_rng_next(&rng));
        fl_sample *partner = fl_arena_alloc(sample->arena, 1, sizeof *partner);
        if (!partner)
            return fl_fail_memory(err);
        partner->arena = sample->arena;
        fl_status status = fl_plan_start(fl_dataset_plan(data, id), id, &own, NULL, partner, err);
        FL_TRY(fl_name_partner(partner, status, err));
        FL_TRY(take_chunks(sample, partner, err));
        last->partner = partner;
    }
    return FL_OK;
}

/* The index of the first of a plan's last operations that share a view of `field`, or its end. */
static size_t find_last_view(const fl_plan *plan, const char *field) {
    for (size_t i = 0; i < plan->op_count; i++)
        if (i + plan->ops[i].fused_count == plan->op_count &&
            strcmp(plan->ops[i].op->field, field) == 0)
            return i;
    return plan->op_count;
}

static fl_status run_partner(const fl_plan *plan, const fl_ticket *ticket, fl_sample *sample,
                             fl_sample *partner, const fl_op_env *env, fl_error *err) {
    fl_plan before = *plan_of(plan, partner);
    before.op_count = find_last_view(&before, plan->partnered->op->field);
    fl_ticket own = ticket_of(ticket, partner->random_key);
    /* Its fields may point into the chunks, and the other partners are none of its business. */
    fl_sample *next = partner->partner;
    partner->partner = NULL;
    partner->arena = sample->arena; /* the sample may have gone to another thread */
    partner->thread_states = sample->thread_states;
    partner->chunks = sample->chunks;
    fl_status status = fl_plan_run(&before, &own, partner, &(fl_place){0}, env, err);
    sample->chunks = partner->chunks;
    partner->chunks = NULL;
    partner->partner = next;
    return fl_name_partner(partner, status, err);
}

fl_status fl_run_partners(const fl_plan *plan, const fl_ticket *ticket, fl_sample *sample,
                          const fl_op_env *env, fl_error *err) {
    if (!sample->partner)
        FL_TRY(fl_start_partners(plan, ticket, sample, err));
    if (fl_sample_needs_reads(sample))
        return FL_PENDING;
    fl_status result = FL_OK;
    for (fl_sample *partner = sample->partner; partner; partner = partner->partner) {
        fl_status status = run_partner(plan, ticket, sample, partner, env, err);
        if (status != FL_PENDING) /* the others ask for their next round at the same time */
            FL_TRY(status);
        result = status == FL_PENDING ? status : result;
    }
    return result;
}

fl_status fl_open_partners(const fl_plan *plan, const fl_ticket *ticket, fl_view *view,
                           fl_error *err) {
    fl_view *last = view;
    for (fl_sample *partner = view->sample->partner; partner; partner = partner->partner) {
        const fl_plan *own = plan_of(plan, partner);
        size_t first = find_last_view(own, plan->partnered->op->field);
        fl_ticket its = ticket_of(ticket, partner->random_key);
        fl_view *next = fl_arena_alloc(view->arena, 1, sizeof *next);
        fl_annotations *annotations = fl_arena_alloc(view->arena, 1, sizeof *annotations);
        if (!next || !annotations)
            return fl_fail_memory(err);
        *next = (fl_view){.arena = view->arena, .env = view->env, .sample = partner};
        fl_status status =
            first < own->op_count
                ? fl_open_fused(own, own->ops + first, own->op_count - first, &its, next,
                                annotations, err)
                : fl_open_fused(plan, plan->partnered, 0, &its, next, annotations, err);
        FL_TRY(fl_name_partner(partner, status, err));
        last = last->partner = next;
    }
    view->sample->partner = NULL;
    return FL_OK;
}
