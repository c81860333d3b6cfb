#include "engine/stream/shard_reader.h"

#include "base/interrupt.h"
#include "base/io_pool.h"
#include "engine/stream/derived_reader.h"
#include "pipeline/reads.h"

#define LEAST_AHEAD_BYTES (INT64_C(1) << 20)
/* A waiting consumer is woken when this much has come, and polls in between. */
#define WAKING_BYTES (INT64_C(256) << 10)
#define POLL_NS FL_NS_PER_MS
enum {
    MOST_RUNNING = 32
};

struct fl_shard_reader {
    fl_task task; /* first, so that it leads back here */
    fl_shard_readers *all;
    fl_shard_reader_spec spec;

    /* The reading thread's alone. */
    fl_shard_input input;
    fl_derived_reader *derived; /* in its place, while a derived stream is open */
    int64_t filtered;           /* since the last record that was kept */
    fl_arena arena;
    fl_meter meter;

    _Atomic(fl_record *) arrived; /* the latest first */
    _Atomic int64_t arrived_count, arrived_bytes;
    _Atomic int64_t wanted_count;
    fl_bundle_share share;
    atomic_bool is_closed;

    /* Under the lock. */
    bool is_scheduled; /* a task is at work on it, or will be */
    fl_shard_reader *next_pinned;
    fl_status status; /* FL_OK while there may be more */
    fl_error error;
    fl_counters counters;

    fl_record *in_order; /* the consumer's alone */
};

/* An iterable may hold what only one thread can use, such as a connection to SQLite. So the readers
 * of the first one are *pinned*: one task runs them in turn, cycle after cycle. */
struct fl_shard_readers {
    fl_task pinned_task; /* first, likewise */
    fl_task_group tasks;
    fl_bundle_workers workers;
    int64_t deadline_ns; /* of closing */
    fl_dataset *data;
    bool has_threads;
    pthread_mutex_t lock;
    pthread_cond_t has_pinned_work, has_records;
    const fl_plan *pinned_plan;
    fl_shard_reader *first_pinned; /* of those that have yet to run */
    bool is_closing;
};

static void close_shard(fl_shard_reader *self) {
    fl_shard_input_close(&self->input);
    fl_derived_reader_free(self->derived);
    self->derived = NULL;
}

static void free_reader(fl_shard_reader *self) {
    close_shard(self);
    fl_record_release_all(self->arrived);
    fl_record_release_all(self->in_order);
    fl_arena_free(&self->arena);
    fl_free(self);
}

/* FL_END if a filter drops the record. */
static fl_status run_filters(fl_shard_reader *self, fl_record *record, fl_error *err) {
    fl_plan plan = *self->spec.plan;
    plan.op_count = plan.filtering_count;
    fl_ticket ticket = {.epoch = self->spec.cycle.number,
                        .position = record->after.number - 1,
                        .row = record->id,
                        .random_key = record->random_key,
                        .record = record};
    fl_arena_reset(&self->arena);
    fl_sample sample = {.arena = &self->arena};
    record->needs_filters = true;
    fl_status status = fl_plan_load(&plan, record->id, &sample, err);
    if (status == FL_OK)
        status = fl_plan_compute(&plan, &ticket, &sample, &(fl_op_env){.meter = &self->meter}, err);
    fl_meter_enter(&self->meter, FL_STAGE_READ);
    record->needs_filters = status != FL_OK;
    return status == FL_END || status == FL_ERR_MEMORY || status == FL_ERR_INTERRUPTED ? status
                                                                                       : FL_OK;
}

static int64_t held_bytes(const fl_record *record) {
    return (int64_t)(sizeof *record + record->size_bytes);
}

static fl_status publish(fl_shard_reader *self, fl_record *record, fl_error *err) {
    fl_status status = self->spec.plan->filtering_count ? run_filters(self, record, err) : FL_OK;
    if (status != FL_OK) {
        fl_record_release(record);
        self->filtered++;
        return status == FL_END ? FL_OK : status;
    }
    record->filtered = self->filtered;
    self->filtered = 0;
    self->arrived_count++;
    self->arrived_bytes += held_bytes(record);
    record->next = self->arrived;
    while (!atomic_compare_exchange_weak(&self->arrived, &record->next, record))
        continue;
    return FL_OK;
}

/* Moves on a little, which may give no record. */
static fl_status read_record(fl_shard_reader *self, fl_error *err) {
    fl_record *record = NULL;
    fl_status status =
        self->derived
            ? fl_derived_reader_next(self->derived, &record, &self->filtered, &self->meter, err)
            : fl_shard_input_next(&self->input, &record, &self->meter.counters.io, err);
    if (status == FL_OK && record)
        return publish(self, record, err);
    return status == FL_PENDING ? FL_OK : status;
}

static bool has_room(const fl_shard_reader *self) {
    int64_t bytes = self->arrived_bytes;
    return bytes < LEAST_AHEAD_BYTES ||
           (self->arrived_count < self->wanted_count && bytes < self->share.most_bytes);
}

/* Reads for a while. It starts and ends under the lock, and works without it. */
static void fill(fl_shard_reader *self, int64_t until_ns) {
    fl_shard_readers *all = self->all;
    fl_unlock(&all->lock);
    fl_error error;
    fl_status status;
    int64_t enough_bytes = self->arrived_bytes + WAKING_BYTES, cpu_ns = fl_thread_cpu_ns();
    self->meter.since_ns = fl_now_ns();
    self->meter.visited = ~0U; /* the compute threads count the samples */
    do
        status = read_record(self, &error);
    while (status == FL_OK && self->arrived_bytes < enough_bytes && !self->is_closed &&
           (all->has_threads ? has_room(self) : !self->arrived && fl_now_ns() < until_ns));
    fl_meter_lap(&self->meter);
    fl_meter_charge_waiting(&self->meter, fl_thread_cpu_ns() - cpu_ns);
    if (self->derived)
        fl_derived_reader_take_counters(self->derived, &self->meter.counters);
    if (status != FL_OK)
        close_shard(self);

    fl_lock(&all->lock);
    if (status == FL_END)
        self->meter.counters.filtered += self->filtered;
    else if (status != FL_OK)
        self->error = error;
    fl_counters_add(&self->counters, &self->meter.counters);
    self->meter.counters = (fl_counters){0};
    self->status = status;
    pthread_cond_signal(&all->has_records);
}

static bool wants_reading(const fl_shard_reader *self) {
    return self->status == FL_OK && has_room(self);
}

/* Reads until the window is full, and frees a reader that is closed. */
static void run_reader(fl_task *task) {
    fl_shard_reader *self = (fl_shard_reader *)task;
    fl_shard_readers *all = self->all;
    fl_thread_yield_to_consumer();
    fl_interrupt_on(&self->is_closed);
    fl_lock(&all->lock);
    while (!self->is_closed && (wants_reading(self) || self->spec.plan == all->pinned_plan)) {
        if (wants_reading(self))
            fill(self, FL_NEVER);
        else
            fl_cond_wait(&all->has_pinned_work, &all->lock);
    }
    bool is_closed = self->is_closed;
    self->is_scheduled = false;
    fl_unlock(&all->lock);
    fl_interrupt_on(NULL);
    if (is_closed)
        free_reader(self);
}

static void run_pinned(fl_task *task) {
    fl_shard_readers *all = (fl_shard_readers *)task;
    fl_lock(&all->lock);
    for (fl_shard_reader *next; (next = all->first_pinned) || !all->is_closing;) {
        if (!next) {
            fl_cond_wait(&all->has_pinned_work, &all->lock);
            continue;
        }
        all->first_pinned = next->next_pinned;
        fl_unlock(&all->lock);
        run_reader(&next->task);
        fl_lock(&all->lock);
    }
    fl_unlock(&all->lock);
}

/* Unlocks, and has a task see to the reader if it needs one. */
static void schedule_and_unlock(fl_shard_reader *self) {
    fl_shard_readers *all = self->all;
    bool is_needed = all->has_threads && (self->is_closed || wants_reading(self));
    bool submits = is_needed && !self->is_scheduled;
    bool wakes = is_needed && self->spec.plan == all->pinned_plan;
    self->is_scheduled |= is_needed;
    fl_unlock(&all->lock);
    if (submits)
        fl_task_submit(&self->task);
    if (wakes)
        pthread_cond_signal(&all->has_pinned_work);
}

fl_shard_readers *fl_shard_readers_create(const fl_dataset *data, int threads) {
    fl_shard_readers *all = fl_alloc_zeroed(1, sizeof *all);
    if (!all)
        return NULL;
    all->pinned_task = (fl_task){.run = run_pinned, .group = &all->tasks};
    all->tasks.most_running = MOST_RUNNING;
    all->data = fl_dataset_retain(data);
    all->has_threads = threads > 0;
    fl_bundle_workers_init(&all->workers, threads);
    pthread_mutex_init(&all->lock, NULL);
    fl_cond_init(&all->has_pinned_work);
    fl_cond_init(&all->has_records);
    return all;
}

static void free_readers(void *user) {
    fl_shard_readers *all = user;
    fl_dataset_release(all->data);
    fl_bundle_workers_free(&all->workers);
    pthread_cond_destroy(&all->has_pinned_work);
    pthread_cond_destroy(&all->has_records);
    pthread_mutex_destroy(&all->lock);
    fl_free(all);
}

/* Once no reader is left to give them work. */
static void close_workers(void *user) {
    fl_shard_readers *all = user;
    fl_task_group_close(&all->workers.tasks, all->deadline_ns, free_readers, all);
}

void fl_shard_readers_close(fl_shard_readers *all, int64_t deadline_ns) {
    if (!all)
        return;
    fl_lock(&all->lock);
    all->is_closing = true;
    fl_unlock(&all->lock);
    pthread_cond_signal(&all->has_pinned_work);
    all->deadline_ns = deadline_ns;
    fl_task_group_close(&all->tasks, deadline_ns, close_workers, all);
}

fl_status fl_shard_reader_open(fl_shard_readers *all, const fl_shard_reader_spec *spec,
                               fl_shard_reader **out, fl_error *err) {
    *out = NULL;
    if (all->has_threads)
        FL_TRY(fl_task_group_start(&all->tasks, err));
    fl_shard_reader *self = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    self->task = (fl_task){.run = run_reader, .group = &all->tasks};
    self->all = all;
    self->spec = *spec;
    self->input = (fl_shard_input){.spec = &self->spec, .at = spec->from};
    if (fl_is_derived_stream(spec->plan->table) &&
        !(self->derived = fl_derived_reader_create(&all->workers, &self->share, &self->spec))) {
        fl_free(self);
        return fl_fail_memory(err);
    }
    *out = self;
    bool pins = all->has_threads && !all->pinned_plan &&
                fl_bottom_table(spec->plan->table)->ops->stream->open_cycle;
    fl_lock(&all->lock);
    if (pins)
        all->pinned_plan = spec->plan;
    if (spec->plan == all->pinned_plan) {
        fl_shard_reader **link = &all->first_pinned;
        while (*link)
            link = &(*link)->next_pinned;
        *link = self;
        self->is_scheduled = true;
    }
    schedule_and_unlock(self);
    if (pins)
        fl_task_submit(&all->pinned_task);
    return FL_OK;
}

void fl_shard_reader_set_window(fl_shard_reader *self, int64_t shards, int64_t count,
                                int64_t most_bytes) {
    self->wanted_count = count / shards + 1;
    self->share.most_bytes = most_bytes / shards;
    self->share.shards = shards;
}

/* Takes over what has arrived, which makes room for more. */
static void collect(fl_shard_reader *self) {
    int64_t count = 0, bytes = 0;
    for (fl_record *next = atomic_exchange(&self->arrived, NULL); next; count++) {
        fl_record *record = next;
        next = record->next;
        record->next = self->in_order;
        self->in_order = record;
        bytes += held_bytes(record);
    }
    self->arrived_count -= count;
    self->arrived_bytes -= bytes;
}

static fl_status await_records(fl_shard_reader *self, int64_t until_ns, fl_counters *counters,
                               fl_error *err) {
    fl_shard_readers *all = self->all;
    fl_lock(&all->lock);
    /* With no thread, each call reads something, however late it is. */
    if (!all->has_threads && self->status == FL_OK)
        fill(self, until_ns);
    for (int64_t now_ns; !self->arrived && self->status == FL_OK && all->has_threads &&
                         (now_ns = fl_now_ns()) < until_ns;)
        fl_cond_wait_until(&all->has_records, &all->lock, FL_MIN(until_ns, now_ns + POLL_NS));
    collect(self);
    fl_counters_add(counters, &self->counters);
    self->counters = (fl_counters){0};
    fl_status status = self->in_order ? FL_OK : self->status == FL_OK ? FL_PENDING : self->status;
    if (status > FL_PENDING && err)
        *err = self->error;
    schedule_and_unlock(self);
    return status;
}

fl_status fl_shard_reader_take(fl_shard_reader *self, int64_t until_ns, fl_record **out,
                               fl_counters *counters, fl_error *err) {
    if (!self->in_order)
        FL_TRY(await_records(self, until_ns, counters, err));
    *out = self->in_order;
    self->in_order = (*out)->next;
    counters->filtered += (*out)->filtered;
    return FL_OK;
}

const char *fl_shard_reader_name(const fl_shard_reader *self) {
    const fl_table *table = self->spec.plan->table;
    return table->ops->stream->shard_name(table, self->spec.shard);
}

void fl_shard_reader_close(fl_shard_reader *self) {
    if (self && !self->all->has_threads) {
        free_reader(self);
    } else if (self) {
        fl_lock(&self->all->lock);
        self->is_closed = true;
        schedule_and_unlock(self);
    }
}
