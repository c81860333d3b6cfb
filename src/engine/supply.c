#include "engine/supply.h"

#define CLOSE_DEADLINE_NS (2 * FL_NS_PER_SECOND)

/* What dates from before a fork has no threads and may have its locks held, so it is left alone. */
static fl_executor *live_executor(fl_supply *self) {
    if (self->executor && self->fork_generation != fl_fork_generation()) {
        self->executor = NULL;
        self->feed = NULL;
        self->ticketer = NULL;
        self->has_queue = self->is_waiting = false;
    }
    return self->executor;
}

static fl_status start_order(fl_supply *self, fl_error *err) {
    const fl_order *order = self->data->order;
    if (self->data->is_stream)
        return fl_feed_create(self->data, &self->options, &self->schedule, self->reading,
                              self->marks, &self->feed, err);
    if (!order || !order->batch_count)
        return FL_OK;
    self->ticketer = fl_alloc(1, sizeof *self->ticketer);
    if (!self->ticketer)
        return fl_fail_memory(err);
    fl_ticketer_init(self->ticketer, order, order->length, self->options.seed);
    return FL_OK;
}

static fl_status start(fl_supply *self, fl_error *err) {
    if (live_executor(self))
        return self->is_waiting
                   ? fl_fail(err, FL_ERR_ARGUMENT, "a loader serves one consumer at a time")
                   : FL_OK;
    self->fork_generation = fl_fork_generation();
    FL_TRY(fl_executor_create(self->data, &self->options, self->tunes_threads, self->pool,
                              &self->executor, err));
    fl_executor_swap_trace(self->executor, self->most_spans);
    fl_status status = start_order(self, err);
    if (status != FL_OK)
        fl_supply_stop(self);
    return status;
}

fl_executor_stats fl_supply_stats(fl_supply *self) {
    if (!live_executor(self))
        return self->stopped;
    fl_executor_stats stats = fl_executor_read_stats(self->executor);
    fl_counters_add(&stats.counters, &self->stopped.counters);
    return stats;
}

fl_trace fl_supply_swap_trace(fl_supply *self, size_t most) {
    self->most_spans = most;
    return live_executor(self) ? fl_executor_swap_trace(self->executor, most) : (fl_trace){0};
}

void fl_supply_stop(fl_supply *self) {
    fl_executor *executor = live_executor(self);
    if (self->is_waiting)
        return;
    self->stopped = fl_supply_stats(self);
    self->stopped.scratch_bytes = self->stopped.read_ahead_bytes = self->stopped.chunk_bytes = 0;
    self->executor = NULL;
    self->has_queue = false;
    fl_batch_release(self->ahead);
    self->ahead = NULL;
    int64_t deadline_ns = fl_now_ns() + CLOSE_DEADLINE_NS;
    fl_executor_close(executor, deadline_ns);
    fl_feed_close(self->feed, deadline_ns);
    self->feed = NULL;
    if (self->ticketer)
        fl_ticketer_free(self->ticketer);
    fl_free(self->ticketer);
    self->ticketer = NULL;
    fl_pool_keep(self->pool, 0);
}

void fl_supply_cancel(fl_supply *self) {
    if (live_executor(self) && !self->is_waiting)
        fl_executor_cancel(self->executor);
    self->has_queue = false;
    fl_batch_release(self->ahead);
    self->ahead = NULL;
}

static fl_status take(fl_supply *self, int64_t until_ns, fl_batch **out, fl_error *err) {
    self->is_waiting = true;
    fl_status status = fl_executor_take(self->executor, until_ns, out, err);
    self->is_waiting = false;
    return status;
}

/* FL_END if the point has no job. */
static fl_status submit_step(fl_supply *self, fl_cursor at, fl_cursor *next, fl_error *err) {
    fl_job job;
    if (!fl_schedule_step(&self->schedule, at, &job, next))
        return FL_END;
    if (self->ticketer)
        FL_TRY(fl_ticketer_expand(self->ticketer, &job, err));
    return fl_executor_submit(self->executor, &job, err);
}

static fl_status queue_steps(fl_supply *self, fl_error *err) {
    while (fl_executor_wants_job(self->executor)) {
        fl_cursor next;
        fl_status status = submit_step(self, self->queue_end, &next, err);
        /* A rank may have no step in one epoch, and yet one in the next. */
        if (status != FL_OK)
            return status == FL_END ? FL_OK : status;
        self->queue_end =
            self->reading.stays_in_epoch ? next : fl_schedule_going_on(&self->schedule, next);
    }
    return FL_OK;
}

static fl_status await_job(fl_supply *self, int64_t until_ns, fl_job *job, fl_error *err) {
    int64_t start_ns = fl_now_ns();
    int64_t timeout_ns = self->options.threads ? (int64_t)(self->options.timeout_seconds * 1e9) : 0;
    if (timeout_ns)
        until_ns = FL_MIN(until_ns, start_ns + timeout_ns - self->starved_ns);
    self->is_waiting = true;
    fl_status status = fl_feed_take(self->feed, until_ns, job, err);
    self->is_waiting = false;
    self->starved_ns += fl_now_ns() - start_ns;
    if (status == FL_PENDING && timeout_ns && self->starved_ns >= timeout_ns)
        status = fl_fail(err, FL_ERR_TIMEOUT,
                         "%s, stage read: no batch came within the timeout of %g seconds",
                         fl_feed_awaited(self->feed), self->options.timeout_seconds);
    if (status != FL_PENDING)
        self->starved_ns = 0;
    return status;
}

static fl_status submit_records(fl_supply *self, const fl_job *job, fl_error *err) {
    self->queued_jobs++;
    self->job_bytes = 0;
    for (int64_t i = 0; i < job->count; i++)
        self->job_bytes += (int64_t)job->records->items[i]->size_bytes;
    return fl_executor_submit(self->executor, job, err);
}

/* A job holds its records, which may be far larger than its batch. */
static bool wants_records(fl_supply *self) {
    return self->queued_jobs * self->job_bytes <= self->options.memory_limit_bytes / 4 &&
           fl_executor_wants_job(self->executor);
}

/* It waits only for the job that is due. What keeps a later one back will come up again then. */
static fl_status queue_records(fl_supply *self, int64_t until_ns, fl_error *err) {
    fl_job job;
    if (!fl_executor_has_job(self->executor)) {
        FL_TRY(await_job(self, until_ns, &job, err));
        self->queued_jobs = 0;
        FL_TRY(submit_records(self, &job, err));
    }
    while (wants_records(self) && fl_feed_take(self->feed, 0, &job, NULL) == FL_OK)
        FL_TRY(submit_records(self, &job, err));
    fl_feed_top_up(self->feed);
    return FL_OK;
}

fl_cursor fl_supply_after(const fl_supply *self, fl_cursor at, const fl_batch *batch) {
    fl_job job;
    fl_cursor next = at;
    fl_schedule_step(&self->schedule, at, &job, &next);
    if (self->data->is_stream) {
        next.position = at.position + batch->positions;
        next.is_end = batch->ends_stream;
    }
    return next;
}

fl_status fl_supply_make(fl_supply *self, fl_cursor at, int64_t until_ns, fl_batch **out,
                         fl_error *err) {
    *out = NULL;
    FL_TRY(start(self, err));
    fl_batch *ahead = self->ahead;
    self->ahead = NULL;
    if (ahead && fl_same_point(self->ahead_at, at)) {
        *out = ahead;
        return FL_OK;
    }
    fl_batch_release(ahead);
    if (!self->has_queue || !fl_same_point(self->queue_start, at)) {
        fl_executor_cancel(self->executor);
        self->queue_start = self->queue_end = at;
        self->has_queue = true;
        self->starved_ns = 0;
        if (self->feed)
            fl_feed_seek(self->feed, at);
    }
    fl_status status = self->feed ? queue_records(self, until_ns, err) : queue_steps(self, err);
    if (status == FL_OK)
        status = take(self, until_ns, out, err);
    self->queued_jobs -= status == FL_OK && self->feed;
    if (status == FL_OK) {
        fl_cursor next = fl_supply_after(self, at, *out);
        self->queue_start =
            self->reading.stays_in_epoch ? next : fl_schedule_going_on(&self->schedule, next);
    } else if (status != FL_PENDING && status != FL_ERR_TIMEOUT)
        fl_supply_cancel(self);
    return status;
}

void fl_supply_put_back(fl_supply *self, fl_cursor at, fl_batch *batch) {
    self->ahead_at = at;
    self->ahead = batch;
}

fl_status fl_supply_wants_job(fl_supply *self, bool *out, fl_error *err) {
    FL_TRY(start(self, err));
    *out = fl_executor_wants_job(self->executor);
    return FL_OK;
}

static fl_status leave_schedule(fl_supply *self, fl_error *err) {
    if (self->data->is_stream)
        return fl_fail(err, FL_ERR_ARGUMENT, "a stream's batches can only be made in turn");
    FL_TRY(start(self, err));
    if (self->has_queue)
        fl_supply_cancel(self);
    return FL_OK;
}

fl_status fl_supply_submit(fl_supply *self, const fl_job *job, fl_error *err) {
    FL_TRY(leave_schedule(self, err));
    return fl_executor_submit(self->executor, job, err);
}

fl_status fl_supply_submit_at(fl_supply *self, fl_cursor at, fl_error *err) {
    FL_TRY(leave_schedule(self, err));
    fl_cursor next;
    fl_status status = submit_step(self, at, &next, err);
    return status == FL_END ? fl_fail(err, FL_ERR_ARGUMENT, "there is no batch at that point")
                            : status;
}

fl_status fl_supply_take(fl_supply *self, int64_t until_ns, fl_batch **out, fl_error *err) {
    *out = NULL;
    FL_TRY(start(self, err));
    return take(self, until_ns, out, err);
}
