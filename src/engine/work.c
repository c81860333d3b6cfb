#include "engine/work.h"

/* If this many random samples fail in a row, the fault does not lie with single files. */
enum {
    REPLACEMENT_ATTEMPTS = 64
};

void fl_work_start(fl_work *work, const fl_job *job) {
    fl_collator_discard(&work->collator);
    fl_failures_free(atomic_exchange(&work->failures, NULL));
    fl_records_free(work->job.records);
    for (int i = 0; i < FL_LATENCY_BUCKETS; i++)
        atomic_store_explicit(&work->read_latencies[i], 0, memory_order_relaxed);
    fl_mapped_forget(&work->mapped);
    work->job = *job;
    work->needed_count = job->count;
    work->lost_failure = false;
}

static fl_place place_of(fl_work *work, int64_t index, const fl_worker_state *worker) {
    fl_collator *collator = &work->collator;
    return (fl_place){collator->targets, collator->target_count, index, worker->aside,
                      collator->has_buckets ? &collator->stacks : NULL};
}

static const fl_plan *plan_of(const fl_work_context *context, const fl_ticket *ticket,
                              int64_t *id) {
    *id = fl_dataset_id(context->data, ticket->row);
    return fl_dataset_plan(context->data, *id);
}

/* `worker` is NULL unless the batch is open, and the sample is about to go into it. */
static fl_status start(fl_work *work, int64_t index, const fl_ticket *ticket,
                       fl_worker_state *worker, fl_sample *sample, fl_error *err) {
    const fl_work_context *context = work->context;
    int64_t id;
    const fl_plan *plan = plan_of(context, ticket, &id);
    const fl_order *order = context->data->order;
    fl_ticket placed = *ticket;
    placed.is_sequential =
        order ? order->is_shard_local : !ticket->record && !context->has_callers_rows;
    /* cache() must find a row as it will when it stores the result. */
    if (worker && plan->table->is_mapped && !plan->has_cache) {
        fl_place place = place_of(work, index, worker);
        fl_meter_enter(&worker->meter, FL_STAGE_READ);
        fl_mapped_defer(&work->mapped);
        fl_status status = fl_plan_start(plan, id, &placed, &place, sample, err);
        fl_mapped_defer(NULL);
        FL_TRY(status);
    } else {
        FL_TRY(fl_plan_start(plan, id, &placed, NULL, sample, err));
    }
    for (size_t i = 0; placed.is_sequential && i < sample->count; i++)
        sample->fields[i].extent.is_sequential = true;
    return FL_OK;
}

void fl_work_count_read(fl_work *work, int64_t elapsed_ns) {
    atomic_fetch_add_explicit(&work->read_latencies[fl_latency_bucket(elapsed_ns)], 1,
                              memory_order_relaxed);
}

void fl_work_blame(const fl_work_context *context, const fl_ticket *ticket, fl_stage stage,
                   fl_error *err) {
    fl_arena arena = {0};
    fl_sample sample = {.arena = &arena};
    int64_t id;
    /* Its source alone knows the key, and does no I/O to tell it. */
    const fl_plan *plan = plan_of(context, ticket, &id);
    fl_plan_start(&(fl_plan){.table = plan->table, .first_id = plan->first_id}, id, ticket, NULL,
                  &sample, NULL);
    fl_blame(err, ticket, id, sample.key, stage);
    fl_arena_free(&arena);
}

void fl_worker_share_scratch(fl_worker_state *worker) {
    if (fl_budget_is_short(worker->scratch.budget))
        fl_arena_free(&worker->scratch);
    fl_budget_end_overdraft(worker->scratch.budget, &worker->scratch);
}

static void take_in_hand(fl_worker_state *worker, const fl_ticket *ticket) {
    if (worker->scratch.held_bytes > FL_LARGE_ALLOCATION_BYTES)
        fl_worker_share_scratch(worker);
    fl_arena_reset(&worker->scratch);
    worker->meter.visited = 0;
    atomic_store_explicit(&worker->row, ticket->row, memory_order_relaxed);
    atomic_store_explicit(&worker->epoch, ticket->epoch, memory_order_relaxed);
    atomic_store_explicit(&worker->position, ticket->position, memory_order_relaxed);
}

/* Unless `may_wait`, it returns FL_PENDING instead of waiting. */
static fl_status read_round(fl_work *work, fl_sample *sample, bool may_wait, fl_meter *meter,
                            fl_error *err) {
    fl_meter_enter(meter, FL_STAGE_READ);
    if (fl_sample_needs_fetch(sample)) {
        int64_t start_ns = meter->since_ns;
        sample->arena->may_wait = true;
        fl_status status = fl_fetch_sample(sample, may_wait, &meter->counters.io, err);
        sample->arena->may_wait = false;
        fl_meter_lap(meter);
        FL_TRY(status);
        fl_work_count_read(work, meter->since_ns - start_ns);
    }
    return sample->chunks
               ? fl_chunks_take(work->context->chunks, sample, may_wait, &meter->counters.io, err)
               : FL_OK;
}

static fl_status run(fl_work *work, int64_t index, const fl_ticket *ticket, fl_sample *sample,
                     bool may_wait, bool is_valid, fl_worker_state *worker, fl_error *err) {
    const fl_work_context *context = work->context;
    const fl_plan *plan = fl_dataset_plan(context->data, sample->id);
    fl_meter *meter = &worker->meter;
    fl_place place = place_of(work, index, worker);
    fl_status status;
    sample->thread_states = &worker->states;
    do {
        if (fl_sample_needs_reads(sample))
            FL_TRY(read_round(work, sample, may_wait, meter, err));
        status =
            fl_plan_run(plan, ticket, sample, &place,
                        &(fl_op_env){meter, context->entry_points, &work->collator.stacks}, err);
    } while (status == FL_PENDING);
    if (status == FL_END)
        return fl_fail(err, FL_ERR_CALLBACK, "a filter failed on it at first, and then dropped it");
    FL_TRY(status);
    if (context->contract) {
        fl_meter_enter(meter, FL_STAGE_COLLATE);
        FL_TRY(fl_contract_check(context->contract, sample, err));
    }
    return fl_collator_store(&work->collator, index, ticket, sample, is_valid, worker->aside, meter,
                             err);
}

/* Takes a sample whose reading so far ended with `status` into the batch. FL_PENDING if more reads
 * would wait. Otherwise it lets go of the sample's chunks. */
static fl_status complete(fl_work *work, int64_t index, const fl_ticket *ticket, fl_sample *sample,
                          fl_status status, bool may_wait, bool is_valid, fl_worker_state *worker,
                          fl_error *err) {
    bool has_run = status == FL_OK;
    if (has_run)
        status = run(work, index, ticket, sample, may_wait, is_valid, worker, err);
    if (status > FL_PENDING)
        fl_blame(err, ticket, sample->id, sample->key,
                 has_run ? fl_meter_stage(&worker->meter) : FL_STAGE_READ);
    if (status != FL_PENDING && sample->chunks)
        fl_chunks_release(work->context->chunks, sample);
    return status;
}

static void record(fl_work *work, int64_t index, bool is_fatal, const fl_error *error) {
    fl_failure *failure = fl_alloc(1, sizeof *failure);
    if (!failure) {
        work->lost_failure = true;
        return;
    }
    *failure = (fl_failure){work->failures, index, is_fatal, *error};
    while (!atomic_compare_exchange_weak(&work->failures, &failure->next, failure))
        continue;
    int64_t needed = work->needed_count;
    while (is_fatal && index < needed &&
           !atomic_compare_exchange_weak(&work->needed_count, &needed, index))
        continue;
}

/* Failures are rare, so the substitute is read on this thread even if that means waiting. */
static void substitute(fl_work *work, int64_t index, fl_worker_state *worker) {
    fl_ticketer *ticketer = &work->context->ticketer;
    fl_ticket ticket;
    fl_error error;
    fl_status status = fl_ticketer_issue(ticketer, NULL, &work->job, index, &ticket, &error);
    for (int attempt = 0; status == FL_OK; attempt++) {
        status = fl_ticketer_replace(ticketer, &work->job, attempt, &ticket, &error);
        if (status == FL_OK) {
            fl_sample sample = {.arena = &worker->scratch};
            take_in_hand(worker, &ticket);
            status = start(work, index, &ticket, worker, &sample, &error);
            status = complete(work, index, &ticket, &sample, status, true, false, worker, &error);
        }
        if (status == FL_OK || index >= work->needed_count)
            return;
        if (!fl_is_bad_sample(&error))
            break;
        if (attempt + 1 < REPLACEMENT_ATTEMPTS)
            status = FL_OK;
        else
            fl_error_prefix(&error, "giving up, as %d substitutes failed too. The last was ",
                            REPLACEMENT_ATTEMPTS);
    }
    record(work, index, true, &error);
}

static void handle_failure(fl_work *work, int64_t index, const fl_error *error,
                           fl_worker_state *worker) {
    fl_on_error on_error = work->context->on_error;
    bool is_fatal = on_error == FL_ON_ERROR_RAISE || !fl_is_bad_sample(error);
    /* A filler's row is recorded where it is a real sample. */
    if (is_fatal || !work->job.is_filler)
        record(work, index, is_fatal, error);
    if (!is_fatal && on_error == FL_ON_ERROR_REPLACE)
        substitute(work, index, worker);
}

static fl_pending_read *create_read(fl_work *work, int64_t index) {
    fl_pending_read *read = fl_alloc_zeroed(1, sizeof *read);
    if (!read) {
        work->lost_failure = true;
        return NULL;
    }
    read->work = work;
    read->index = index;
    read->sample.arena = &read->arena;
    read->request.sample = &read->sample;
    return read;
}

void fl_pending_read_free(fl_pending_read *read) {
    if (read->sample.chunks)
        fl_chunks_release(read->work->context->chunks, &read->sample);
    fl_arena_free(&read->arena);
    fl_free(read);
}

/* The sample's chunks pass to the result. */
static fl_pending_read *suspend(fl_work *work, int64_t index, const fl_ticket *ticket,
                                fl_sample *sample, unsigned visited) {
    fl_pending_read *read = create_read(work, index);
    if (read && fl_sample_copy(&read->sample, sample, NULL) == FL_OK) {
        read->ticket = *ticket;
        read->visited = visited;
        sample->chunks = NULL;
        return read;
    }
    work->lost_failure = true;
    fl_chunks_release(work->context->chunks, sample);
    if (read) {
        read->sample.chunks = NULL;
        fl_pending_read_free(read);
    }
    return NULL;
}

/* As complete(), with on_error. */
static fl_pending_read *go_on(fl_work *work, int64_t index, const fl_ticket *ticket,
                              fl_sample *sample, fl_status status, bool may_wait,
                              fl_worker_state *worker, fl_error *err) {
    status =
        complete(work, index, ticket, sample, status, may_wait, !work->job.is_filler, worker, err);
    if (status == FL_PENDING)
        return suspend(work, index, ticket, sample, worker->meter.visited);
    if (status != FL_OK)
        handle_failure(work, index, err, worker);
    return NULL;
}

bool fl_work_preload(fl_work *work, int64_t first, int64_t end, fl_ticket *tickets,
                     fl_worker_state *worker) {
    const fl_dataset *data = work->context->data;
    const fl_plan *plan = data->plans;
    /* A few rows gain nothing, and nor do rows that follow one another. */
    if (!plan->table->ops->preload || data->plan_count > 1 || plan->skips_source ||
        end - first < FL_PRELOADED_ROWS / 4 || (!data->order && !work->context->has_callers_rows))
        return false;
    int64_t rows[FL_PRELOADED_ROWS];
    size_t count = (size_t)FL_MIN(end - first, FL_PRELOADED_ROWS);
    for (size_t i = 0; i < count; i++) {
        if (fl_ticketer_issue(&work->context->ticketer, &worker->prepared, &work->job,
                              first + (int64_t)i, &tickets[i], NULL) != FL_OK)
            return false;
        rows[i] = fl_dataset_id(data, tickets[i].row) - plan->first_id;
    }
    fl_mapped_defer(&work->mapped);
    plan->table->ops->preload(plan->table, rows, count, plan->unused_fields);
    fl_mapped_defer(NULL);
    return true;
}

fl_pending_read *fl_work_add(fl_work *work, int64_t index, const fl_ticket *issued, bool may_wait,
                             fl_worker_state *worker) {
    if (index >= atomic_load_explicit(&work->needed_count, memory_order_relaxed))
        return NULL;
    fl_ticket ticket;
    fl_error error;
    if (issued) {
        ticket = *issued;
    } else if (fl_ticketer_issue(&work->context->ticketer, &worker->prepared, &work->job, index,
                                 &ticket, &error) != FL_OK) {
        handle_failure(work, index, &error, worker);
        return NULL;
    }
    fl_sample sample;
    sample.arena = &worker->scratch;
    take_in_hand(worker, &ticket);
    fl_status status = start(work, index, &ticket, worker, &sample, &error);
    return go_on(work, index, &ticket, &sample, status, may_wait, worker, &error);
}

fl_pending_read *fl_work_resume(fl_pending_read *read, fl_worker_state *worker) {
    if (read->index >= read->work->needed_count)
        return NULL;
    take_in_hand(worker, &read->ticket);
    read->sample.arena = &worker->scratch;
    worker->meter.visited = read->visited;
    return go_on(read->work, read->index, &read->ticket, &read->sample, read->request.status, false,
                 worker, &read->request.error);
}

static fl_status start_read(fl_fetch_request *request, fl_error *err) {
    fl_pending_read *read = (fl_pending_read *)request;
    return start(read->work, read->index, &read->ticket, NULL, &read->sample, err);
}

fl_pending_read *fl_work_plan_reads(fl_work *work, int64_t index, fl_worker_state *worker) {
    fl_pending_read *read = create_read(work, index);
    if (!read)
        return NULL;
    fl_fetch_request *request = &read->request;
    request->status = fl_ticketer_issue(&work->context->ticketer, &worker->prepared, &work->job,
                                        index, &read->ticket, &request->error);
    if (request->status != FL_OK)
        return read;
    if (fl_plan_start_may_wait(plan_of(work->context, &read->ticket, &read->sample.id)))
        request->load = start_read;
    else
        request->status = start_read(request, &request->error);
    return read;
}

/* Threads record failures in any order, but nearly in reverse, so this insertion sort is quick. */
static fl_failure *sort_failures(fl_failure *unsorted) {
    fl_failure *sorted = NULL;
    while (unsorted) {
        fl_failure *moved = unsorted, **link = &sorted;
        unsorted = unsorted->next;
        while (*link && (*link)->index < moved->index)
            link = &(*link)->next;
        moved->next = *link;
        *link = moved;
    }
    return sorted;
}

/* The caller's functions of batches. The consumer runs those that may not run ahead. */
static fl_status run_functions_ahead(fl_work *work, fl_meter *meter, fl_batch **batch,
                                     fl_error *err) {
    const fl_work_context *context = work->context;
    const fl_dataset *data = context->data;
    size_t index = data->collated_op_count;
    const fl_op *first = index < data->batch_op_count ? data->batch_ops[index].op : NULL;
    if (!first || !first->runs_ahead)
        return FL_OK;
    fl_meter_enter(meter, FL_STAGE_MAP);
    fl_batch_call call = {*batch, work->collator.pool, .data = data, .seed = context->seed,
                          .rank = context->rank};
    fl_status status = first->type->apply_batch(first, &call, err);
    if (status != FL_OK) {
        fl_batch_release(*batch);
        *batch = NULL;
    }
    return status;
}

fl_status fl_work_finish(fl_work *work, fl_worker_state *worker, fl_batch **out, fl_error *err) {
    if (!work->lost_failure && work->needed_count > 0 && fl_collator_is_empty(&work->collator))
        substitute(work, 0, worker);
    fl_mapped_seal(&work->mapped);
    if (work->lost_failure)
        return fl_fail_memory(err);
    work->failures = sort_failures(work->failures);
    for (const fl_failure *failure = work->failures; failure; failure = failure->next) {
        if (failure->is_fatal) {
            *err = failure->error;
            return err->status;
        }
    }
    if (work->needed_count < work->job.count)
        return fl_fail(err, FL_ERR_INTERRUPTED, "the batch was cancelled");

    worker->meter.visited = ~0U; /* a batch is not one more sample */
    fl_meter_enter(&worker->meter, FL_STAGE_COLLATE);
    FL_TRY(fl_collator_finish(&work->collator, &worker->meter, out, err));
    (*out)->epoch = work->job.epoch;
    (*out)->position = work->job.position;
    (*out)->positions = work->job.count;
    (*out)->dropped_tail = work->job.dropped_tail;
    (*out)->ends_stream = work->job.ends_stream;
    for (int i = 0; i < FL_LATENCY_BUCKETS; i++)
        (*out)->costs.read_latencies[i] =
            atomic_load_explicit(&work->read_latencies[i], memory_order_relaxed);
    (*out)->failures = atomic_exchange(&work->failures, NULL);
    return run_functions_ahead(work, &worker->meter, out, err);
}
