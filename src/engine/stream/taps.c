#include "engine/stream/taps.h"

#include "base/interrupt.h"
#include "base/thread_group.h"

#include <inttypes.h>

#define LEAST_AHEAD_BYTES (INT64_C(1) << 20)
/* A consumer that waits is woken when this much has come, and looks by itself in between. */
#define WAKING_BYTES (INT64_C(256) << 10)
#define LOOK_NS FL_NS_PER_MS
enum {
    MOST_READERS = 32
};

struct fl_tap {
    fl_readers *readers;
    fl_tap_spec spec;
    fl_tap *next;

    /* The reading thread's alone. */
    void *reader;
    fl_record_place at;
    int64_t filtered; /* since the last record that was kept */
    fl_arena arena;
    fl_meter meter;

    _Atomic(fl_record *) arrived; /* the latest first */
    _Atomic int64_t arrived_count, arrived_bytes;
    _Atomic int64_t wanted_count, most_bytes;
    atomic_bool is_closed;

    /* Under the lock. */
    bool is_busy;
    fl_status status; /* FL_OK while there may be more */
    fl_error error;
    fl_counters counters;

    fl_record *in_order; /* the consumer's alone */
};

struct fl_readers {
    fl_dataset *data;
    fl_thread_group *crew; /* NULL without threads */
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_records;
    fl_tap *first;
    int open_count;
    bool is_closing;
};

static void release_records(fl_record *next) {
    while (next) {
        fl_record *unused = next;
        next = next->next;
        fl_record_release(unused);
    }
}

static void close_shard(fl_tap *tap) {
    if (tap->reader)
        tap->spec.plan->table->ops->stream->close(tap->reader);
    tap->reader = NULL;
}

static void free_tap(fl_tap *tap) {
    close_shard(tap);
    release_records(tap->arrived);
    release_records(tap->in_order);
    fl_arena_free(&tap->arena);
    fl_free(tap);
}

/* FL_END if a filter drops the record. */
static fl_status judge(fl_tap *tap, fl_record *record, fl_error *err) {
    fl_plan plan = *tap->spec.plan;
    plan.step_count = plan.filtering_count;
    fl_ticket ticket = {tap->spec.cycle.number, tap->at.number, record->id, record->random_key,
                        record};
    fl_arena_reset(&tap->arena);
    fl_sample sample = {.arena = &tap->arena};
    record->is_unjudged = true;
    fl_status status = fl_plan_load(&plan, record->id, &sample, err);
    if (status == FL_OK)
        status = fl_plan_run(&plan, &ticket, &sample, &(fl_place){0},
                             &(fl_tools){&tap->meter, NULL}, err);
    fl_meter_enter(&tap->meter, FL_STAGE_READ);
    record->is_unjudged = status != FL_OK;
    return status == FL_END || status == FL_ERR_MEMORY || status == FL_ERR_INTERRUPTED ? status
                                                                                       : FL_OK;
}

static int64_t weight_of(const fl_record *record) {
    return (int64_t)(sizeof *record + record->size_bytes);
}

static fl_status pass_on(fl_tap *tap, fl_bytes bytes, fl_record_place after, fl_error *err) {
    const fl_tap_spec *spec = &tap->spec;
    if (tap->at.number >> FL_RECORD_BITS)
        return fl_fail(err, FL_ERR_LIMIT, "%s has more than 2^%d records; split it",
                       fl_tap_name(tap), FL_RECORD_BITS);
    fl_record *record = fl_record_create(bytes);
    if (!record)
        return fl_fail_memory(err);
    record->id = spec->plan->first_id + ((int64_t)spec->shard << FL_RECORD_BITS) + tap->at.number;
    record->random_key = fl_hash_add(spec->draw_key, (uint64_t)record->id);
    record->offset = after.offset - FL_MIN(after.offset, bytes.size);
    record->after = after;
    fl_status status = spec->plan->filtering_count ? judge(tap, record, err) : FL_OK;
    if (status != FL_OK) {
        fl_record_release(record);
        tap->filtered++;
        return status == FL_END ? FL_OK : status;
    }
    record->filtered = tap->filtered;
    tap->filtered = 0;
    tap->arrived_count++;
    tap->arrived_bytes += weight_of(record);
    record->next = tap->arrived;
    while (!atomic_compare_exchange_weak(&tap->arrived, &record->next, record))
        continue;
    return FL_OK;
}

static fl_status read_record(fl_tap *tap, fl_error *err) {
    const fl_table *table = tap->spec.plan->table;
    const fl_stream_ops *ops = table->ops->stream;
    if (!tap->reader) {
        void *reader;
        FL_TRY(ops->open_cycle ? ops->open_cycle(table, tap->spec.cycle, tap->at, &reader, err)
                               : ops->open(table, tap->spec.shard, tap->at, &reader, err));
        tap->reader = reader;
    }
    fl_bytes bytes;
    fl_record_place after;
    FL_TRY(ops->next(tap->reader, &bytes, &after, &tap->meter.counters.io, err));
    if (tap->at.number % tap->spec.stride == tap->spec.phase)
        FL_TRY(pass_on(tap, bytes, after, err));
    tap->at = after;
    return FL_OK;
}

static bool has_room(const fl_tap *tap) {
    int64_t bytes = tap->arrived_bytes;
    return bytes < LEAST_AHEAD_BYTES ||
           (tap->arrived_count < tap->wanted_count && bytes < tap->most_bytes);
}

/* Reads for a while. It starts and ends under the lock, and works without it. */
static void fill(fl_readers *self, fl_tap *tap, int64_t until_ns) {
    tap->is_busy = true;
    fl_unlock(&self->lock);
    fl_error error;
    fl_status status;
    int64_t enough_bytes = tap->arrived_bytes + WAKING_BYTES, cpu_ns = fl_thread_cpu_ns();
    tap->meter.since_ns = fl_now_ns();
    tap->meter.visited = ~0U; /* the compute threads count the samples */
    do
        status = read_record(tap, &error);
    while (status == FL_OK && tap->arrived_bytes < enough_bytes && !tap->is_closed &&
           (self->crew ? has_room(tap) : !tap->arrived && fl_now_ns() < until_ns));
    if (status != FL_OK)
        close_shard(tap);
    fl_meter_lap(&tap->meter);
    fl_meter_charge_waiting(&tap->meter, fl_thread_cpu_ns() - cpu_ns);

    fl_lock(&self->lock);
    if (status == FL_END)
        tap->meter.counters.filtered += tap->filtered;
    else if (status != FL_OK)
        tap->error = error;
    fl_counters_add(&tap->counters, &tap->meter.counters);
    tap->meter.counters = (fl_counters){0};
    tap->status = status;
    tap->is_busy = false;
    pthread_cond_signal(&self->has_records);
}

/* The link to a tap that is closed, or else to the emptiest one that has room. NULL if none does.
 */
static fl_tap **find_work(fl_readers *self) {
    fl_tap **best = NULL;
    for (fl_tap **link = &self->first; *link; link = &(*link)->next) {
        const fl_tap *tap = *link;
        if (!tap->is_busy && tap->is_closed)
            return link;
        if (!tap->is_busy && tap->status == FL_OK && has_room(tap) &&
            (!best || tap->arrived_bytes < (*best)->arrived_bytes))
            best = link;
    }
    return best;
}

static void run_reader(void *user, int index) {
    (void)index;
    fl_readers *self = user;
    fl_thread_yield_to_consumer();
    fl_lock(&self->lock);
    for (fl_tap **link; (link = find_work(self)) || !self->is_closing;) {
        if (!link) {
            fl_cond_wait(&self->has_work, &self->lock);
            continue;
        }
        fl_tap *tap = *link;
        if (tap->is_closed) {
            *link = tap->next;
            fl_unlock(&self->lock);
            free_tap(tap);
            fl_lock(&self->lock);
        } else {
            fl_interrupt_on(&tap->is_closed);
            fill(self, tap, FL_NEVER);
            fl_interrupt_on(NULL);
        }
    }
    fl_unlock(&self->lock);
}

static void free_readers(void *user) {
    fl_readers *self = user;
    fl_dataset_release(self->data);
    pthread_cond_destroy(&self->has_work);
    pthread_cond_destroy(&self->has_records);
    pthread_mutex_destroy(&self->lock);
    fl_free(self);
}

fl_readers *fl_readers_create(const fl_dataset *data, bool has_threads) {
    fl_readers *self = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return NULL;
    self->data = fl_dataset_retain(data);
    pthread_mutex_init(&self->lock, NULL);
    fl_cond_init(&self->has_work);
    fl_cond_init(&self->has_records);
    if (has_threads &&
        !(self->crew = fl_thread_group_create("feedline-shard", MOST_READERS, run_reader, self))) {
        free_readers(self);
        return NULL;
    }
    return self;
}

void fl_readers_close(fl_readers *self, int64_t deadline_ns) {
    if (!self)
        return;
    fl_lock(&self->lock);
    self->is_closing = true;
    pthread_cond_broadcast(&self->has_work);
    fl_unlock(&self->lock);
    if (self->crew)
        fl_thread_group_dismiss(self->crew, deadline_ns, free_readers);
    else
        free_readers(self);
}

fl_status fl_tap_open(fl_readers *self, const fl_tap_spec *spec, fl_tap **out, fl_error *err) {
    *out = NULL;
    /* One reader is enough to go on with. */
    if (self->crew && fl_thread_group_size(self->crew) <= self->open_count &&
        fl_thread_group_grow(self->crew, err) != FL_OK && fl_thread_group_size(self->crew) == 0)
        return FL_ERR_MEMORY;
    fl_tap *tap = *out = fl_alloc_zeroed(1, sizeof *tap);
    if (!tap)
        return fl_fail_memory(err);
    tap->readers = self;
    tap->spec = *spec;
    tap->at = spec->from;
    if (!self->crew)
        return FL_OK;
    self->open_count++;
    fl_lock(&self->lock);
    tap->next = self->first;
    self->first = tap;
    pthread_cond_signal(&self->has_work);
    fl_unlock(&self->lock);
    return FL_OK;
}

void fl_tap_widen(fl_tap *tap, int64_t count, int64_t most_bytes) {
    tap->wanted_count = count;
    tap->most_bytes = most_bytes;
}

/* Under the lock: takes over what has arrived, which makes room for more. */
static void collect(fl_tap *tap) {
    int64_t count = 0, bytes = 0;
    for (fl_record *next = atomic_exchange(&tap->arrived, NULL); next; count++) {
        fl_record *record = next;
        next = record->next;
        record->next = tap->in_order;
        tap->in_order = record;
        bytes += weight_of(record);
    }
    tap->arrived_count -= count;
    tap->arrived_bytes -= bytes;
    if (count && !tap->is_busy && tap->status == FL_OK)
        pthread_cond_signal(&tap->readers->has_work);
}

static fl_status await_records(fl_tap *tap, int64_t until_ns, fl_counters *counters,
                               fl_error *err) {
    fl_readers *self = tap->readers;
    fl_lock(&self->lock);
    /* With no thread, each call reads something, however late it is. */
    if (!self->crew && tap->status == FL_OK)
        fill(self, tap, until_ns);
    for (int64_t now_ns;
         !tap->arrived && tap->status == FL_OK && self->crew && (now_ns = fl_now_ns()) < until_ns;)
        fl_cond_wait_until(&self->has_records, &self->lock, FL_MIN(until_ns, now_ns + LOOK_NS));
    collect(tap);
    fl_counters_add(counters, &tap->counters);
    tap->counters = (fl_counters){0};
    fl_status status = tap->in_order ? FL_OK : tap->status == FL_OK ? FL_PENDING : tap->status;
    if (status > FL_PENDING && err)
        *err = tap->error;
    fl_unlock(&self->lock);
    return status;
}

fl_status fl_tap_take(fl_tap *tap, int64_t until_ns, fl_record **out, fl_counters *counters,
                      fl_error *err) {
    if (!tap->in_order)
        FL_TRY(await_records(tap, until_ns, counters, err));
    *out = tap->in_order;
    tap->in_order = (*out)->next;
    counters->filtered += (*out)->filtered;
    return FL_OK;
}

const char *fl_tap_name(const fl_tap *tap) {
    const fl_table *table = tap->spec.plan->table;
    return table->ops->stream->shard_name(table, tap->spec.shard);
}

void fl_tap_close(fl_tap *tap) {
    if (!tap)
        return;
    fl_readers *self = tap->readers;
    if (!self->crew) {
        free_tap(tap);
        return;
    }
    self->open_count--;
    fl_lock(&self->lock);
    tap->is_closed = true;
    pthread_cond_signal(&self->has_work);
    fl_unlock(&self->lock);
}
