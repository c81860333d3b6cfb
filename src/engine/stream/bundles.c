#include "engine/stream/bundles.h"

#include "base/interrupt.h"

/* Long enough that a call of a tokenizer, and the wait for the GIL after it, cost little. */
#define BUNDLE_NS (50 * FL_NS_PER_MS)
/* A slow source must not hold back the records that it has given. */
#define READING_NS (10 * FL_NS_PER_MS)
enum {
    FIRST_RECORDS = 4,
    MOST_RECORDS = 4096,
    GROWTH = 4,
    BUNDLES_A_THREAD = 3, /* so that one that is slow leaves the other threads work */
    MOST_READ_BYTES = 1 << 20,
    MOST_SCRATCH_BYTES = 4 << 20
};

typedef struct fl_bundle {
    fl_task task; /* first, so that it leads back here */
    fl_refs refs;
    fl_bundle_workers *workers;
    const fl_plan *plan;
    int64_t cycle;
    fl_derived_input *inputs;
    size_t count, capacity;
    struct fl_bundle *next;
    atomic_bool is_dropped;
    atomic_bool is_done; /* and the rest are set */
    fl_status status;
    fl_error error;
    fl_meter meter;
    size_t scratch_bytes;
    double load; /* its time or its memory, as a share of what a bundle should take */
} bundle;

void fl_bundle_workers_init(fl_bundle_workers *workers, int threads) {
    workers->tasks.most_running = threads;
    pthread_mutex_init(&workers->lock, NULL);
    fl_cond_init(&workers->has_finished);
}

void fl_bundle_workers_free(fl_bundle_workers *workers) {
    pthread_cond_destroy(&workers->has_finished);
    pthread_mutex_destroy(&workers->lock);
}

static void release_bundle(bundle *self) {
    if (!fl_unref(&self->refs))
        return;
    for (size_t i = 0; i < self->count; i++) {
        fl_record_release(self->inputs[i].record);
        fl_record_release_all(self->inputs[i].outputs);
    }
    fl_free(self->inputs);
    fl_free(self);
}

static void derive(bundle *self) {
    int64_t start_ns = fl_now_ns(), cpu_ns = fl_thread_cpu_ns();
    self->meter.since_ns = start_ns;
    self->meter.visited = ~0U; /* the compute threads count the samples */
    self->status = fl_derive_records(self->plan, self->inputs, self->count, self->cycle,
                                     &self->meter, &self->scratch_bytes, &self->error);
    fl_meter_lap(&self->meter);
    fl_meter_charge_waiting(&self->meter, fl_thread_cpu_ns() - cpu_ns);
    self->load = FL_MAX((double)(self->meter.since_ns - start_ns) / BUNDLE_NS,
                        (double)self->scratch_bytes / MOST_SCRATCH_BYTES);
}

static void run_bundle(fl_task *task) {
    bundle *self = (bundle *)task;
    fl_bundle_workers *workers = self->workers;
    fl_thread_yield_to_consumer();
    if (!self->is_dropped)
        derive(self);
    fl_lock(&workers->lock);
    self->is_done = true;
    fl_unlock(&workers->lock);
    pthread_cond_broadcast(&workers->has_finished);
    fl_interrupt_on(NULL); /* its flag may be freed now */
    release_bundle(self);
}

static fl_status read_inputs(fl_bundles *self, bundle *into, fl_io *io, fl_error *err) {
    size_t wanted = self->wanted_records ? self->wanted_records : FIRST_RECORDS, bytes = 0;
    int64_t until_ns = fl_now_ns() + READING_NS;
    do {
        if (!fl_reserve(&into->inputs, &into->capacity, into->count + 1, sizeof *into->inputs))
            return fl_fail_memory(err);
        fl_derived_input input = {.before = self->input.at};
        FL_TRY(fl_shard_input_next(&self->input, &input.record, io, err));
        if (input.record) {
            into->inputs[into->count++] = input;
            bytes += input.record->size_bytes;
        }
    } while (into->count < wanted && bytes < MOST_READ_BYTES && fl_now_ns() < until_ns);
    return FL_OK;
}

/* What was read before a failure is still worked on. */
static fl_status add_bundle(fl_bundles *self, fl_meter *meter, fl_error *err) {
    fl_bundle_workers *workers = self->workers;
    if (workers->tasks.most_running)
        FL_TRY(fl_task_group_start(&workers->tasks, err));
    bundle *added = fl_alloc_zeroed(1, sizeof *added);
    if (!added)
        return fl_fail_memory(err);
    added->task =
        (fl_task){.run = run_bundle, .group = &workers->tasks, .stop = &added->is_dropped};
    added->refs = 1;
    added->workers = workers;
    added->plan = self->input.spec->plan;
    added->cycle = self->input.spec->cycle.number;
    fl_status status = read_inputs(self, added, &meter->counters.io, err);
    if (!added->count) {
        release_bundle(added);
        return status;
    }
    *(self->count++ ? &self->last->next : &self->first) = added;
    self->last = added;
    if (workers->tasks.most_running) {
        fl_ref(&added->refs);
        fl_task_submit(&added->task);
    } else {
        fl_meter_lap(meter);
        derive(added);
        added->is_done = true;
        meter->since_ns = fl_now_ns();
    }
    return status;
}

static bool wants_bundle(const fl_bundles *self) {
    int64_t threads = self->workers->tasks.most_running, shards = self->share->shards;
    int64_t more = shards ? FL_MIN(BUNDLES_A_THREAD * threads / shards,
                                   self->share->most_bytes / (int64_t)(self->last_bytes + 1))
                          : 0;
    return self->status == FL_OK && self->count <= more;
}

static void drop_first(fl_bundles *self) {
    bundle *first = self->first;
    self->first = first->next;
    self->count--;
    self->taken = 0;
    first->is_dropped = true;
    release_bundle(first);
}

static fl_status await_first(fl_bundles *self, fl_meter *meter, fl_error *err) {
    fl_bundle_workers *workers = self->workers;
    for (int64_t until_ns = fl_now_ns() + READING_NS; wants_bundle(self) && fl_now_ns() < until_ns;)
        self->status = add_bundle(self, meter, &self->error);
    bundle *first = self->first;
    if (!first) {
        if (self->status > FL_PENDING && err)
            *err = self->error;
        return self->status == FL_OK ? FL_PENDING : self->status;
    }
    if (!first->is_done) {
        fl_meter_lap(meter);
        fl_lock(&workers->lock);
        if (!first->is_done && !wants_bundle(self))
            fl_cond_wait_until(&workers->has_finished, &workers->lock,
                               fl_now_ns() + FL_INTERRUPT_POLL_NS);
        fl_unlock(&workers->lock);
        meter->since_ns = fl_now_ns();
        FL_TRY(fl_check_interrupt(err));
        return FL_PENDING;
    }
    if (first->status != FL_OK && err)
        *err = first->error;
    FL_TRY(first->status);
    fl_counters_add(&self->counters, &first->meter.counters);
    self->last_bytes = first->scratch_bytes;
    double records = (double)first->count / FL_MAX(first->load, 1.0 / GROWTH);
    self->wanted_records = (size_t)FL_MIN(FL_MAX(records, 1), MOST_RECORDS);
    return FL_OK;
}

fl_status fl_bundles_next(fl_bundles *self, fl_derived_input **out, fl_meter *meter,
                          fl_error *err) {
    if (self->first && self->taken == self->first->count) {
        drop_first(self);
        return FL_PENDING;
    }
    if (!self->first || !self->taken)
        FL_TRY(await_first(self, meter, err));
    *out = &self->first->inputs[self->taken++];
    return FL_OK;
}

void fl_bundles_close(fl_bundles *self) {
    while (self->first)
        drop_first(self);
    fl_shard_input_close(&self->input);
}
