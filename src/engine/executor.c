/* The consumer's side of an executor: its queue of jobs, its memory, and its beginning and end. */
#include "codec/jpeg/decoder.h"
#include "engine/contract.h"
#include "engine/executor_state.h"

#include <string.h>

/* The consumer checks a held batch itself after this long, since the threads may be stuck. */
#define LONGEST_HOLD_NS (4 * FL_NS_PER_MS)

/* Enough batches to keep every thread busy while the consumer is away. */
static int least_window(const fl_executor *self) {
    if (self->options.prefetch != FL_AUTO)
        return self->options.prefetch;
    return (int)FL_MAX((4 * (int64_t)self->worker_count - 1) / self->job_size + 3, 3);
}

/* Under the lock: takes what the tuner wants, as far as it fits in memory. */
static void share_memory(fl_executor *self, size_t batch_bytes) {
    fl_memory_needs needs = {.batch_bytes = (int64_t)batch_bytes,
                             .scratch_bytes = self->tuner.threads * fl_executor_thread_bytes(self),
                             .depth = self->options.threads ? self->tuner.depth : 1,
                             .has_chunks = fl_chunks_are_used(self->context.chunks)};
    self->shares = fl_share_memory(self->options.memory_limit_bytes, needs);
    self->window = self->shares.depth;
    self->wanted = self->tuner.threads;
    fl_executor_limit_threads(self);
}

static void apply_shares(fl_executor *self, size_t batch_bytes) {
    fl_pool_keep(self->pool, ((size_t)self->window + 2) * batch_bytes);
    fl_budget_set_limit(&self->scratch, self->shares.scratch_bytes);
}

static size_t fixed_sample_bytes(const fl_schema *schema) {
    size_t bytes = 0;
    for (size_t i = 0; i < schema->count; i++)
        if (fl_spec_is_fixed(&schema->fields[i]))
            bytes += schema->fields[i].type.size_bytes;
    return bytes;
}

static fl_status open_window(fl_executor *self, fl_error *err) {
    fl_slot *each = self->first;
    for (int i = 0; each && i < self->window; i++, each = each->next) {
        if (each->is_open)
            continue;
        FL_TRY(fl_collator_open(&each->work.collator, each->work.job.count, self->job_size, err));
        fl_lock(&self->lock);
        each->is_open = true;
        self->buffer_bytes += each->buffer_bytes = (int64_t)each->work.collator.batch->size_bytes;
        /* Waking a thread costs the consumer more than a tiny batch does, so in a deep window,
         * threads rest until a quarter of it is there for them. */
        const fl_slot *watched = self->first;
        for (int ahead = self->window - self->window / 4 - 1; watched && ahead > 0; ahead--)
            watched = self->resting ? watched->next : NULL;
        bool wakes = self->resting && (!watched || !watched->is_made);
        fl_unlock(&self->lock);
        if (wakes)
            pthread_cond_broadcast(&self->has_work);
    }
    return FL_OK;
}

bool fl_executor_wants_job(fl_executor *self) {
    fl_lock(&self->lock);
    /* One more than the window, so that a slot can be opened as soon as another is taken. */
    int64_t wanted = self->options.threads ? self->window + 1 : 1;
    if (self->is_cold)
        wanted += FL_READ_AHEAD_SAMPLES / self->job_size;
    fl_unlock(&self->lock);
    return self->queued < wanted;
}

int fl_executor_job_count(const fl_executor *self) {
    return self->queued;
}

static void clear_slot(fl_slot *used, const fl_job *job) {
    fl_work_start(&used->work, job);
    fl_batch_release(used->batch);
    used->batch = NULL;
    fl_asides_free(used->asides);
    used->asides = NULL;
    used->next = NULL;
    used->counters = (fl_counters){0};
    used->claimed = used->finished = used->buffer_bytes = 0;
    used->ready = NULL;
    used->ready_end = &used->ready;
    used->checked_files = 0;
    used->is_open = used->is_made = used->is_held = used->is_done = used->is_dropped = false;
}

static void free_slot(fl_slot *used) {
    clear_slot(used, &(fl_job){0});
    fl_collator_free(&used->work.collator);
    fl_free(used->rows);
    fl_free(used);
}

static fl_slot *find_slot(fl_executor *self) {
    fl_lock(&self->lock);
    fl_slot *found = self->spare;
    if (found)
        self->spare = found->next;
    fl_unlock(&self->lock);
    if (found)
        return found;
    found = fl_alloc_zeroed(1, sizeof *found);
    if (!found)
        return NULL;
    found->work.context = &self->context;
    found->work.collator = fl_collator_make(self->context.data, self->pool, &self->collation);
    return found;
}

fl_status fl_executor_submit(fl_executor *self, const fl_job *job, fl_error *err) {
    fl_slot *added = find_slot(self);
    if (!added) {
        fl_records_free(job->records);
        return fl_fail_memory(err);
    }
    clear_slot(added, job);
    if (job->rows)
        self->context.has_callers_rows = true;
    const int64_t **list = job->rows ? &added->work.job.rows : &added->work.job.picks;
    if (*list) {
        if (!fl_reserve(&added->rows, &added->row_capacity, (size_t)job->count, sizeof(int64_t))) {
            free_slot(added);
            return fl_fail_memory(err);
        }
        *list = memcpy(added->rows, *list, (size_t)job->count * sizeof(int64_t));
    }
    if (job->count > self->job_size) {
        self->job_size = job->count;
        self->tuner.depth = self->tuner.least_depth = least_window(self);
    }

    fl_lock(&self->lock);
    if (job->records) {
        fl_counters_add(&self->counters, &job->records->counters);
        added->counters = job->records->counters;
    }
    *self->last = added;
    self->last = &added->next;
    self->unclaimed = self->unclaimed ? self->unclaimed : added;
    self->unmade = self->unmade ? self->unmade : added;
    self->queued++;
    bool starts_reads = self->is_cold && self->resting;
    fl_unlock(&self->lock);
    if (starts_reads)
        pthread_cond_signal(&self->has_work);
    /* Its caller may be away for long before it takes one. A failure will come up again then. */
    if (job->rows)
        open_window(self, NULL);
    return FL_OK;
}

static void free_slots(fl_slot *next) {
    while (next) {
        fl_slot *unused = next;
        next = next->next;
        free_slot(unused);
    }
}

/* Under the lock. Its ready samples move to *unused. */
static void drop_first_slot(fl_executor *self, fl_pending_read **unused) {
    fl_slot *dropped = self->first;
    self->first = dropped->next;
    if (!self->first)
        self->last = &self->first;
    self->unclaimed = self->unclaimed == dropped ? self->first : self->unclaimed;
    self->unmade = self->unmade == dropped ? self->first : self->unmade;
    self->queued--;
    self->buffer_bytes -= dropped->buffer_bytes;
    dropped->is_dropped = true;
    dropped->work.needed_count = 0;
    if (dropped->ready) {
        *dropped->ready_end = *unused;
        *unused = dropped->ready;
    }
    dropped->users++;
    fl_executor_leave_slot(self, dropped);
}

void fl_executor_cancel(fl_executor *self) {
    fl_pending_read *unused = NULL;
    self->cancellations++;
    fl_lock(&self->lock);
    while (self->first)
        drop_first_slot(self, &unused);
    self->ready_count = 0;
    fl_unlock(&self->lock);
    if (self->context.chunks)
        fl_chunks_cancel(self->context.chunks);
    fl_executor_discard_reads(self, unused);
    fl_budget_end_overdraft(&self->scratch, NULL);

    fl_lock(&self->lock);
    fl_slot *spare = self->spare;
    self->spare = NULL;
    fl_unlock(&self->lock);
    free_slots(spare);
    self->waited_ns = 0;
    self->ready_when_asked = -1;
}

/* Under the lock: a sample that the oldest batch is waiting for, or failing that, one that holds a
 * thread. False if there is none. */
static bool find_stuck_sample(const fl_executor *self, fl_ticket *ticket, fl_stage *stage) {
    for (int any_slot = 0; any_slot < 2; any_slot++) {
        for (const fl_worker *each = self->workers; each < self->workers + self->worker_count;
             each++) {
            if (each->slot && (any_slot || each->slot == self->first)) {
                const fl_worker_state *state = &each->state;
                *ticket = (fl_ticket){
                    .epoch = state->epoch, .position = state->position, .row = state->row};
                *stage = fl_meter_stage(&state->meter);
                return true;
            }
        }
        const fl_pending_read *oldest = NULL;
        for (const fl_pending_read *each = self->waiting; each; each = each->next)
            oldest = any_slot || each->work == &self->first->work ? each : oldest;
        if (oldest) {
            *ticket = (fl_ticket){.epoch = oldest->ticket.epoch,
                                  .position = oldest->ticket.position,
                                  .row = oldest->ticket.row};
            *stage = FL_STAGE_READ;
            return true;
        }
    }
    return false;
}

static void describe_timeout(fl_executor *self, fl_error *err) {
    fl_ticket ticket;
    fl_stage stage;
    fl_lock(&self->lock);
    bool has_sample = find_stuck_sample(self, &ticket, &stage);
    fl_unlock(&self->lock);
    fl_error_set(err, FL_ERR_TIMEOUT, 0, "no batch came within the timeout of %g seconds",
                 self->options.timeout_seconds);
    if (has_sample)
        fl_work_blame(&self->context, &ticket, stage, err);
}

/* Under the lock. False if `until_ns` came first. */
static bool wait_for_batch(fl_executor *self, fl_slot *due, int64_t until_ns) {
    int64_t hold_end_ns = self->checked_ahead ? fl_now_ns() + LONGEST_HOLD_NS : INT64_MAX;
    if (fl_cond_wait_until(&self->has_batch, &self->lock, FL_MIN(until_ns, hold_end_ns)))
        return true;
    if (due->is_held) {
        due->is_held = false;
        fl_unlock(&self->lock);
        fl_executor_check_files(due);
        fl_lock(&self->lock);
        due->is_done = true;
    }
    return hold_end_ns < until_ns;
}

/* Under the lock. With no threads, the consumer does the work, and so nothing can time out. */
static fl_status await_first(fl_executor *self, fl_slot *due, int64_t until_ns) {
    if (self->options.threads == 0) {
        /* This thread has done other things since it last worked. */
        self->workers->cpu_ns = fl_thread_cpu_ns();
        while (!due->is_done && fl_executor_work(self, self->workers) &&
               self->workers->state.meter.since_ns < until_ns)
            continue;
        return due->is_done ? FL_OK : FL_PENDING;
    }
    if (due->is_done)
        return FL_OK;
    if (self->resting)
        pthread_cond_broadcast(&self->has_work);
    int64_t start_ns = fl_now_ns(), timeout_ns = (int64_t)(self->options.timeout_seconds * 1e9);
    if (timeout_ns)
        until_ns = FL_MIN(until_ns, start_ns + timeout_ns - self->waited_ns);
    while (!due->is_done && wait_for_batch(self, due, until_ns))
        continue;
    self->waited_ns += fl_now_ns() - start_ns;
    if (due->is_done)
        return FL_OK;
    return timeout_ns && self->waited_ns >= timeout_ns ? FL_ERR_TIMEOUT : FL_PENDING;
}

/* Under the lock: gives a batch its costs, and lets the tuner learn from them. */
static void settle_accounts(fl_executor *self, fl_slot *done) {
    fl_costs *costs = &done->batch->costs;
    fl_counters *counters = &costs->counters;
    *counters = done->counters;
    self->counters.starved_ns += counters->starved_ns = self->starved_ns;
    self->counters.idle_ns += counters->idle_ns = self->idle_ns;
    self->starved_ns = self->idle_ns = 0;
    costs->ready_batches = self->ready_when_asked;
    costs->threads = self->options.threads ? self->active : 0;
    costs->prefetch = self->window;
    costs->reads_in_flight = self->reads_in_flight;
    costs->fetched_bytes = self->pending_bytes;

    fl_observation seen = {.now_ns = fl_now_ns(),
                           .batch_bytes = (int64_t)done->batch->size_bytes,
                           .ready = self->ready_when_asked,
                           .depth = self->window,
                           .checked_files = done->checked_files,
                           .has_rested = self->resting > 0};
    for (int stage = 0; stage < FL_STAGE_COUNT; stage++)
        seen.busy_ns +=
            counters->busy_ns[stage] -
            (done->work.job.records ? done->work.job.records->counters.busy_ns[stage] : 0);
    fl_tuner_observe(&self->tuner, &seen);
    if (self->tuner.shares_checks && self->options.threads)
        self->checked_ahead = (self->window + 1) / 2;
    share_memory(self, done->batch->size_bytes + done->work.collator.arena.held_bytes);
}

fl_status fl_executor_take(fl_executor *self, int64_t until_ns, fl_batch **out, fl_error *err) {
    *out = NULL;
    fl_slot *due = self->first;
    if (!due)
        return fl_fail(err, FL_ERR_ARGUMENT, "no batch has been asked for");
    FL_TRY(open_window(self, err));

    fl_lock(&self->lock);
    if (self->ready_when_asked < 0) {
        self->ready_when_asked = 0;
        for (const fl_slot *each = due; due->is_done && each && each->is_made; each = each->next)
            self->ready_when_asked++;
    }
    fl_status status = await_first(self, due, until_ns);
    bool has_timed_out = status == FL_ERR_TIMEOUT, was_full = false;
    if (status == FL_OK) {
        was_full = self->resting && !fl_executor_has_room(self);
        status = due->status;
        if (status != FL_OK && err)
            *err = due->error;
        if (due->batch)
            settle_accounts(self, due);
        *out = due->batch;
        due->batch = NULL;
        drop_first_slot(self, &(fl_pending_read *){NULL});
    }
    fl_unlock(&self->lock);
    if (was_full)
        pthread_cond_broadcast(&self->has_work);
    if (has_timed_out)
        describe_timeout(self, err);

    if (status != FL_PENDING)
        self->waited_ns = 0;
    /* A non-blocking poll does not count as a wait. */
    if (status != FL_PENDING || until_ns == 0)
        self->ready_when_asked = -1;
    if (*out) {
        apply_shares(self, (*out)->size_bytes);
        /* A failure will come up again when that batch is due. */
        open_window(self, NULL);
    }
    return status;
}

fl_executor_stats fl_executor_read_stats(fl_executor *self) {
    fl_lock(&self->lock);
    fl_executor_stats stats = {.counters = self->counters,
                               .prefetch = self->window,
                               .active_threads = self->options.threads ? self->active : 0,
                               .scratch_bytes =
                                   self->scratch.used_bytes + self->collation.used_bytes,
                               .batch_bytes = self->buffer_bytes,
                               .read_ahead_bytes = self->pending_bytes,
                               .chunk_bytes = fl_chunks_bytes(self->context.chunks)};
    fl_unlock(&self->lock);
    return stats;
}

fl_trace fl_executor_swap_trace(fl_executor *self, size_t most) {
    fl_span *spans = most ? fl_alloc(most, sizeof *spans) : NULL;
    fl_lock(&self->lock);
    fl_trace trace = self->trace;
    self->trace = (fl_trace){.spans = spans, .most = spans ? most : 0};
    fl_unlock(&self->lock);
    return trace;
}

static void free_executor(void *user) {
    fl_executor *self = user;
    free_slots(self->spare);
    for (int i = 0; self->workers && i < self->worker_count; i++) {
        fl_arena_free(&self->workers[i].state.scratch);
        fl_prepared_release(self->workers[i].state.prepared);
        fl_thread_states_free(&self->workers[i].state.states);
    }
    fl_asides_free(self->spare_asides);
    fl_chunks_free(self->context.chunks);
    fl_budget_free(&self->scratch);
    fl_budget_free(&self->collation);
    fl_free(self->trace.spans);
    fl_contract_release(self->context.contract);
    fl_free(self->workers);
    fl_keyed_close(self->context.entry_points);
    fl_ticketer_free(&self->context.ticketer);
    fl_dataset_release(self->context.data);
    fl_pool_release(self->pool);
    pthread_cond_destroy(&self->has_work);
    pthread_cond_destroy(&self->has_batch);
    pthread_cond_destroy(&self->is_needed);
    pthread_mutex_destroy(&self->lock);
    fl_free(self);
}

static void close_fetcher(void *user) {
    fl_executor *self = user;
    if (self->context.chunks)
        fl_executor_abandon_chunks(self);
    if (self->fetcher)
        fl_fetcher_close(self->fetcher, self->close_deadline_ns, free_executor);
    else
        free_executor(self);
}

void fl_executor_close(fl_executor *self, int64_t deadline_ns) {
    if (!self)
        return;
    fl_lock(&self->lock);
    self->is_closing = true;
    fl_unlock(&self->lock);
    pthread_cond_broadcast(&self->is_needed);
    pthread_cond_broadcast(&self->has_work);
    fl_budget_set_limit(&self->scratch, INT64_MAX);
    fl_executor_cancel(self);
    self->close_deadline_ns = deadline_ns;
    if (self->threads)
        fl_thread_group_dismiss(self->threads, self->close_deadline_ns, close_fetcher);
    else
        close_fetcher(self);
}

static fl_status start(fl_executor *self, fl_error *err) {
    FL_TRY(fl_executor_start_reads(self, err));
    size_t batch_bytes = fixed_sample_bytes(&self->context.data->schema) * (size_t)self->job_size;
    share_memory(self, batch_bytes);
    apply_shares(self, batch_bytes);

    self->workers = fl_alloc_zeroed((size_t)self->worker_count, sizeof *self->workers);
    self->threads =
        fl_thread_group_create("feedline", self->options.threads, fl_executor_run_worker, self);
    if (!self->workers || !self->threads)
        return fl_fail_memory(err);
    for (int i = 0; i < self->worker_count; i++) {
        self->workers[i].index = i;
        self->workers[i].state.scratch.budget = &self->scratch;
    }
    for (int i = 0; i < self->options.threads; i++)
        FL_TRY(fl_thread_group_grow(self->threads, err));
    return FL_OK;
}

fl_status fl_executor_create(const fl_dataset *data, const fl_loader_options *options,
                             bool tunes_threads, fl_pool *pool, fl_executor **out, fl_error *err) {
    fl_executor *self = *out = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    self->context.data = fl_dataset_retain(data);
    self->context.seed = options->seed;
    self->context.rank = options->rank;
    self->context.on_error = options->on_error;
    self->context.contract = fl_contract_retain(options->contract);
    self->context.entry_points = fl_jpeg_open_store();
    fl_ticketer_init(&self->context.ticketer, data->order, fl_dataset_length(data), options->seed);
    self->options = *options;
    self->pool = fl_pool_retain(pool);
    self->active = self->worker_count = FL_MAX(options->threads, 1);
    self->ready_when_asked = -1;
    self->last = &self->first;
    self->run_length = 1;
    fl_budget_init(&self->scratch);
    fl_budget_init(&self->collation);
    pthread_mutex_init(&self->lock, NULL);
    fl_cond_init(&self->has_work);
    fl_cond_init(&self->has_batch);
    fl_cond_init(&self->is_needed);

    /* Buffers have room for a whole batch, so that a short one can use the same. */
    self->job_size = FL_MAX(data->batch_size, 1);
    if (!options->steps_per_epoch && !data->is_stream)
        self->job_size = FL_MAX(FL_MIN(self->job_size, fl_dataset_length(data)), 1);
    self->tuner = fl_tuner_start(self->worker_count, tunes_threads, least_window(self),
                                 options->prefetch == FL_AUTO);

    fl_status status = start(self, err);
    if (status != FL_OK) {
        fl_executor_close(self, fl_now_ns() + FL_NS_PER_SECOND);
        *out = NULL;
    }
    return status;
}
