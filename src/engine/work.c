#include "engine/work.h"

#include <errno.h>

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

static fl_place place_of(fl_work *work, int64_t index, const fl_bench *bench) {
    fl_collator *collator = &work->collator;
    return (fl_place){collator->targets, collator->target_count, index,
                      &collator->asides[bench->index]};
}

/* What a load on a compute thread has, since its batch is open. */
typedef struct in_batch {
    fl_place place;
    fl_mapped_checks *checks;
    fl_meter *meter;
} in_batch;

static fl_status load(const fl_recipe *recipe, const fl_ticket *ticket, const in_batch *batch,
                      fl_sample *sample, fl_error *err) {
    int64_t id = fl_dataset_id(recipe->data, ticket->row);
    const fl_plan *plan = fl_dataset_plan(recipe->data, id);
    /* cache() must find a row as it will when it stores the result. */
    if (plan->recalls)
        batch = NULL;
    if (batch && plan->table->is_mapped)
        fl_meter_enter(batch->meter, FL_STAGE_READ);
    fl_mapped_defer(batch ? batch->checks : NULL);
    fl_status status = fl_plan_start(plan, id, ticket, batch ? &batch->place : NULL, sample, err);
    fl_mapped_defer(NULL);
    FL_TRY(status);
    const fl_order *order = recipe->data->order;
    bool is_sequential =
        order ? order->is_shard_local : !ticket->record && !recipe->has_callers_rows;
    for (size_t i = 0; is_sequential && i < sample->count; i++)
        sample->fields[i].extent.is_sequential = true;
    return FL_OK;
}

void fl_work_count_read(fl_work *work, int64_t elapsed_ns) {
    atomic_fetch_add_explicit(&work->read_latencies[fl_latency_bucket(elapsed_ns)], 1,
                              memory_order_relaxed);
}

void fl_recipe_blame(const fl_recipe *recipe, const fl_ticket *ticket, fl_stage stage,
                     fl_error *err) {
    fl_arena arena = {0};
    fl_sample sample = {.arena = &arena};
    load(recipe, ticket, NULL, &sample, NULL);
    fl_blame(err, ticket, sample.id, sample.key, stage);
    fl_arena_free(&arena);
}

static void take_in_hand(fl_bench *bench, const fl_ticket *ticket) {
    fl_arena_reset(&bench->arena);
    bench->meter.visited = 0;
    atomic_store_explicit(&bench->row, ticket->row, memory_order_relaxed);
    atomic_store_explicit(&bench->epoch, ticket->epoch, memory_order_relaxed);
    atomic_store_explicit(&bench->position, ticket->position, memory_order_relaxed);
}

/* Takes a sample whose reading ended with `status` through the steps and into the batch. */
static fl_status transform(fl_work *work, int64_t index, const fl_ticket *ticket, fl_sample *sample,
                           fl_status status, bool is_valid, fl_bench *bench, fl_error *err) {
    fl_collator *collator = &work->collator;
    fl_meter *meter = &bench->meter;
    if (status != FL_OK) {
        fl_blame(err, ticket, sample->id, sample->key, FL_STAGE_READ);
        return status;
    }
    fl_place place = place_of(work, index, bench);
    status = fl_plan_run(fl_dataset_plan(work->recipe->data, sample->id), ticket, sample, &place,
                         &(fl_tools){meter, work->recipe->entry_points}, err);
    if (status == FL_END)
        status =
            fl_fail(err, FL_ERR_CALLBACK, "a filter failed on it at first, and then dropped it");
    if (status == FL_OK && work->recipe->contract) {
        fl_meter_enter(meter, FL_STAGE_COLLATE);
        status = fl_contract_check(work->recipe->contract, sample, err);
    }
    if (status == FL_OK)
        status =
            fl_collator_store(collator, index, ticket, sample, is_valid, bench->index, meter, err);
    if (status != FL_OK)
        fl_blame(err, ticket, sample->id, sample->key, fl_meter_stage(meter));
    return status;
}

static fl_status produce(fl_work *work, int64_t index, const fl_ticket *ticket, bool may_wait,
                         bool is_valid, fl_bench *bench, fl_error *err) {
    take_in_hand(bench, ticket);
    fl_sample sample = {.arena = &bench->arena};
    in_batch batch = {place_of(work, index, bench), &work->mapped, &bench->meter};
    fl_status status = load(work->recipe, ticket, &batch, &sample, err);
    if (status == FL_OK && fl_sample_needs_fetch(&sample)) {
        fl_meter *meter = &bench->meter;
        fl_meter_enter(meter, FL_STAGE_READ);
        int64_t start_ns = meter->since_ns;
        status = fl_fetch_sample(&sample, may_wait, &meter->counters.io, err);
        fl_meter_lap(meter);
        if (status == FL_OK)
            fl_work_count_read(work, meter->since_ns - start_ns);
    }
    if (status != FL_PENDING)
        return transform(work, index, ticket, &sample, status, is_valid, bench, err);
    bench->meter.counters.samples[FL_STAGE_READ]--; /* the parcel will count */
    return FL_PENDING;
}

/* Whether on_error applies. It does not to a fault of the machine or the pipeline, which would make
 * good samples look bad. */
static bool is_bad_sample(const fl_error *error) {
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
static void substitute(fl_work *work, int64_t index, fl_bench *bench) {
    fl_ticketer *ticketer = &work->recipe->ticketer;
    fl_ticket ticket;
    fl_error error;
    fl_status status = fl_ticketer_issue(ticketer, NULL, &work->job, index, &ticket, &error);
    for (int attempt = 0; status == FL_OK; attempt++) {
        status = fl_ticketer_replace(ticketer, &work->job, attempt, &ticket, &error);
        if (status == FL_OK)
            status = produce(work, index, &ticket, true, false, bench, &error);
        if (status == FL_OK || index >= work->needed_count)
            return;
        if (!is_bad_sample(&error))
            break;
        if (attempt + 1 < REPLACEMENT_ATTEMPTS)
            status = FL_OK;
        else
            fl_error_prefix(&error, "giving up, as %d substitutes failed too. The last was ",
                            REPLACEMENT_ATTEMPTS);
    }
    record(work, index, true, &error);
}

static void handle_failure(fl_work *work, int64_t index, const fl_error *error, fl_bench *bench) {
    fl_on_error on_error = work->recipe->on_error;
    bool is_fatal = on_error == FL_ON_ERROR_RAISE || !is_bad_sample(error);
    /* A filler's row is recorded where it is a real sample. */
    if (is_fatal || !work->job.is_filler)
        record(work, index, is_fatal, error);
    if (!is_fatal && on_error == FL_ON_ERROR_REPLACE)
        substitute(work, index, bench);
}

bool fl_work_add(fl_work *work, int64_t index, bool may_wait, fl_bench *bench) {
    if (index >= atomic_load_explicit(&work->needed_count, memory_order_relaxed))
        return true;
    fl_ticket ticket;
    fl_error error;
    fl_status status = fl_ticketer_issue(&work->recipe->ticketer, &bench->prepared, &work->job,
                                         index, &ticket, &error);
    if (status == FL_OK)
        status = produce(work, index, &ticket, may_wait, !work->job.is_filler, bench, &error);
    if (status > FL_PENDING)
        handle_failure(work, index, &error, bench);
    return status != FL_PENDING;
}

bool fl_work_load_parcel(fl_work *work, int64_t index, fl_parcel *parcel) {
    fl_fetch_request *request = &parcel->request;
    parcel->index = index;
    parcel->sample.arena = &parcel->arena;
    request->sample = &parcel->sample;
    request->status = fl_ticketer_issue(&work->recipe->ticketer, NULL, &work->job, index,
                                        &parcel->ticket, &request->error);
    if (request->status == FL_OK)
        request->status =
            load(work->recipe, &parcel->ticket, NULL, &parcel->sample, &request->error);
    return request->status == FL_OK && fl_sample_needs_fetch(&parcel->sample);
}

void fl_work_add_parcel(fl_work *work, fl_parcel *parcel, fl_bench *bench) {
    if (parcel->index >= work->needed_count)
        return;
    fl_fetch_request *request = &parcel->request;
    take_in_hand(bench, &parcel->ticket);
    parcel->sample.arena = &bench->arena;
    bench->meter.visited = request->io.bytes ? 1U << FL_STAGE_READ : 0; /* the fetch has counted */
    if (transform(work, parcel->index, &parcel->ticket, &parcel->sample, request->status,
                  !work->job.is_filler, bench, &request->error) != FL_OK)
        handle_failure(work, parcel->index, &request->error, bench);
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

fl_status fl_work_finish(fl_work *work, fl_bench *bench, fl_batch **out, fl_error *err) {
    if (work->needed_count > 0 && fl_collator_is_empty(&work->collator))
        substitute(work, 0, bench);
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

    bench->meter.visited = ~0U; /* a batch is not one more sample */
    fl_meter_enter(&bench->meter, FL_STAGE_COLLATE);
    FL_TRY(fl_collator_finish(&work->collator, &bench->meter, out, err));
    (*out)->epoch = work->job.epoch;
    (*out)->position = work->job.position;
    (*out)->positions = work->job.count;
    (*out)->dropped_tail = work->job.dropped_tail;
    (*out)->ends_stream = work->job.ends_stream;
    for (int i = 0; i < FL_LATENCY_BUCKETS; i++)
        (*out)->costs.read_latencies[i] =
            atomic_load_explicit(&work->read_latencies[i], memory_order_relaxed);
    (*out)->failures = atomic_exchange(&work->failures, NULL);
    return FL_OK;
}
