#include "engine/prefetch_queue.h"

#define CLOSE_DEADLINE_NS (2 * FL_NS_PER_SECOND)

/* What dates from before a fork has no threads and may have its locks held, so it is left alone. */
static bool is_running(fl_prefetch_queue *self) {
    if (self->is_started && self->fork_generation != fl_fork_generation()) {
        self->executor = NULL;
        self->is_started = self->follows_source = self->is_busy = false;
    }
    return self->is_started;
}

static fl_status start(fl_prefetch_queue *self, fl_error *err) {
    if (is_running(self))
        return self->is_busy
                   ? fl_fail(err, FL_ERR_ARGUMENT, "a loader serves one consumer at a time")
                   : FL_OK;
    fl_job_source *source = self->source;
    self->fork_generation = fl_fork_generation();
    self->is_started = true;
    fl_status status = source->ops->start(source, err);
    if (status == FL_OK && !self->remote)
        status = fl_executor_create(source->data, &source->options, self->tunes_threads, self->pool,
                                    &self->executor, err);
    if (status == FL_OK)
        fl_prefetch_swap_trace(self, self->most_spans);
    else
        fl_prefetch_stop(self);
    return status;
}

fl_executor_stats fl_prefetch_stats(fl_prefetch_queue *self) {
    if (!is_running(self) || !self->executor)
        return self->earlier;
    fl_executor_stats stats = fl_executor_read_stats(self->executor);
    fl_counters_add(&stats.counters, &self->earlier.counters);
    return stats;
}

fl_trace fl_prefetch_swap_trace(fl_prefetch_queue *self, size_t most) {
    self->most_spans = most;
    return is_running(self) && self->executor ? fl_executor_swap_trace(self->executor, most)
                                              : (fl_trace){0};
}

void fl_prefetch_cancel(fl_prefetch_queue *self) {
    if (is_running(self) && !self->is_busy && self->executor)
        fl_executor_cancel(self->executor);
    else if (self->remote)
        self->remote->cancel(self->remote);
    self->follows_source = false;
    fl_batch_release(self->put_back);
    self->put_back = NULL;
}

void fl_prefetch_stop(fl_prefetch_queue *self) {
    bool was_running = is_running(self);
    if (self->is_busy)
        return;
    self->earlier = fl_prefetch_stats(self);
    self->earlier.scratch_bytes = self->earlier.read_ahead_bytes = self->earlier.chunk_bytes = 0;
    self->earlier.batch_bytes = 0;
    fl_executor *executor = self->executor;
    self->executor = NULL;
    self->is_started = false;
    fl_prefetch_cancel(self);
    int64_t deadline_ns = fl_now_ns() + CLOSE_DEADLINE_NS;
    fl_executor_close(executor, deadline_ns);
    if (was_running)
        self->source->ops->stop(self->source, deadline_ns);
    fl_pool_keep(self->pool, 0);
}

void fl_prefetch_set_remote(fl_prefetch_queue *self, fl_remote_executor *remote) {
    fl_prefetch_stop(self);
    if (self->remote)
        self->remote->close(self->remote);
    self->remote = remote;
}

/* The executor has a timeout of its own, for the time after this. */
static fl_status await_job(fl_prefetch_queue *self, int64_t until_ns, fl_job *job, fl_error *err) {
    fl_job_source *source = self->source;
    double timeout_seconds = source->options.threads ? source->options.timeout_seconds : 0;
    if (timeout_seconds == 0)
        return source->ops->next(source, until_ns, job, err);
    int64_t start_ns = fl_now_ns(), timeout_ns = (int64_t)(timeout_seconds * 1e9);
    fl_status status = source->ops->next(
        source, FL_MIN(until_ns, start_ns + timeout_ns - self->starved_ns), job, err);
    self->starved_ns += fl_now_ns() - start_ns;
    if (status == FL_PENDING && self->starved_ns >= timeout_ns)
        status = fl_fail(err, FL_ERR_TIMEOUT,
                         "%s, stage read: no batch came within the timeout of %g seconds",
                         source->ops->awaited(source), timeout_seconds);
    if (status != FL_PENDING)
        self->starved_ns = 0;
    return status;
}

static fl_status submit(fl_prefetch_queue *self, const fl_job *job, fl_error *err) {
    self->job_count++;
    self->record_bytes = 0;
    for (int64_t i = 0; job->records && i < job->count; i++)
        self->record_bytes += (int64_t)job->records->items[i]->size_bytes;
    return self->remote ? self->remote->submit(self->remote, job, err)
                        : fl_executor_submit(self->executor, job, err);
}

static bool wants_job(fl_prefetch_queue *self) {
    if (self->remote)
        return self->job_count < self->remote->most_jobs;
    /* A job holds its records, which may be far larger than its batch. */
    return self->job_count * self->record_bytes <= self->source->options.memory_limit_bytes / 4 &&
           fl_executor_wants_job(self->executor);
}

/* It waits only for the job that is due. A later job's failure comes up again when that is due. */
static fl_status fill(fl_prefetch_queue *self, int64_t until_ns, fl_error *err) {
    fl_job_source *source = self->source;
    fl_job job;
    if (self->job_count == 0) {
        FL_TRY(await_job(self, until_ns, &job, err));
        FL_TRY(submit(self, &job, err));
    }
    while (wants_job(self) && source->ops->next(source, 0, &job, NULL) == FL_OK)
        FL_TRY(submit(self, &job, err));
    if (source->ops->read_ahead)
        source->ops->read_ahead(source);
    return FL_OK;
}

fl_status fl_prefetch_take(fl_prefetch_queue *self, const fl_cursor *at, int64_t until_ns,
                           fl_batch **out, fl_error *err) {
    fl_job_source *source = self->source;
    *out = NULL;
    FL_TRY(start(self, err));
    if (at && self->put_back && fl_cursor_equals(self->put_back_at, *at)) {
        *out = self->put_back;
        self->put_back = NULL;
        return FL_OK;
    }
    if (at && (self->put_back || !self->follows_source || !fl_cursor_equals(self->due, *at))) {
        fl_prefetch_cancel(self);
        self->follows_source = true;
        self->due = *at;
        self->job_count = self->starved_ns = 0;
        source->ops->seek(source, *at);
    }
    self->is_busy = true;
    fl_status status = at ? fill(self, until_ns, err) : FL_OK;
    if (status == FL_OK)
        status = self->remote ? self->remote->take(self->remote, until_ns, out, err)
                              : fl_executor_take(self->executor, until_ns, out, err);
    self->is_busy = false;
    /* A sample may fail with this status too, and its job has then left the queue. */
    bool has_timed_out = status == FL_ERR_TIMEOUT &&
                         (self->remote || fl_executor_job_count(self->executor) == self->job_count);
    if (at && status == FL_OK) {
        self->job_count--;
        self->due = fl_job_source_following(source, source->ops->after(source, self->due, *out));
    } else if (at && status != FL_PENDING && !has_timed_out) {
        fl_prefetch_cancel(self);
    }
    return status;
}

void fl_prefetch_put_back(fl_prefetch_queue *self, fl_cursor at, fl_batch *batch) {
    self->put_back_at = at;
    self->put_back = batch;
}

fl_status fl_prefetch_wants_job(fl_prefetch_queue *self, bool *out, fl_error *err) {
    FL_TRY(start(self, err));
    *out = fl_executor_wants_job(self->executor);
    return FL_OK;
}

fl_status fl_prefetch_submit(fl_prefetch_queue *self, const fl_job *job, fl_error *err) {
    if (self->source->ops != &fl_table_jobs)
        return fl_fail(err, FL_ERR_ARGUMENT, "a stream's batches can only be made in turn");
    FL_TRY(start(self, err));
    if (self->follows_source)
        fl_prefetch_cancel(self);
    return fl_executor_submit(self->executor, job, err);
}
