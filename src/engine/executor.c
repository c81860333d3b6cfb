#include "engine/executor.h"

#include "base/interrupt.h"
#include "base/thread_group.h"
#include "codec/jpeg/decoder.h"
#include "engine/contract.h"
#include "engine/tuner.h"
#include "engine/work.h"

#include <string.h>

/* A run of samples is long enough to hide the lock, and short enough to share a batch evenly. */
#define RUN_NS (FL_NS_PER_MS / 4)
/* The consumer checks a held batch itself after this long, since the threads may be stuck. */
#define LONGEST_HOLD_NS (4 * FL_NS_PER_MS)
#define MOST_FETCHED_BYTES (INT64_C(256) << 20)
enum {
    LONGEST_RUN = 256,
    READ_AHEAD_SAMPLES = 2048, /* past the batches in the making */
    WARM_AFTER_HITS = 256,     /* reads in a row that needed no wait */
};

typedef struct slot slot;

typedef struct parcel {
    fl_parcel load; /* first, so that a finished request leads back here */
    slot *slot;
    struct parcel *next, **link; /* `link` points here, while it is flying */
} parcel;

/* A job and its progress. */
struct slot {
    fl_work work;
    slot *next;
    int64_t *rows; /* the copy of the job's own rows */
    size_t row_capacity;
    int64_t claimed, finished; /* samples */
    int users;                 /* threads and parcels that point here */
    parcel *ready, **ready_end;
    bool is_open; /* it has its buffers, so compute threads may work on it */
    bool is_made;
    bool is_held; /* it is made, and no thread has begun to check its mapped files */
    bool is_done; /* it is made and checked */
    int checked_files;
    bool is_dropped; /* from the queue */
    fl_counters counters;
    fl_status status;
    fl_batch *batch;
    fl_error error;
};

typedef struct worker {
    const slot *slot; /* that it is at work on, or NULL */
    fl_bench bench;
} worker;

/* Nothing that may call the user's code, such as the allocator, is done under the lock. */
struct fl_executor {
    fl_recipe recipe;
    fl_loader_options options;
    fl_pool *pool;
    fl_thread_group *crew;
    fl_fetcher *fetcher;
    worker *workers;
    int worker_count; /* 1 with no threads, for the consumer */

    /* The consumer's alone. */
    int window;       /* the open slots that it aims at */
    int64_t job_size; /* the largest so far */
    int64_t waited_ns;
    int ready_when_asked; /* or -1 between batches */
    fl_tuner tuner;
    int64_t close_deadline_ns;

    pthread_mutex_t lock;
    pthread_cond_t has_work, has_batch, is_needed;
    int active;                  /* the threads that may work */
    slot *first, **last, *spare; /* only the consumer changes the queue */
    int queued;
    int checked_ahead; /* this many slots at the front have their files checked; 0 if all do, at
                          once */
    int64_t run_length;
    atomic_bool is_closing;
    fl_counters counters;
    int64_t starved_ns, idle_ns; /* since the last batch was taken */
    int resting;                 /* threads that wait for work */
    fl_trace trace;

    bool is_cold; /* the fetcher does the reading */
    int hits_in_a_row;
    parcel *flying;
    int flying_count;
    int64_t fetched_bytes; /* in ready parcels */
    int64_t typical_read_bytes;
};

/* ---- Under the lock ---- */

static void leave_slot(fl_executor *self, slot *left) {
    if (--left->users == 0 && left->is_dropped) {
        left->next = self->spare;
        self->spare = left;
    }
}

static void free_parcel(fl_executor *self, parcel *used) {
    self->fetched_bytes -= used->load.request.io.bytes;
    leave_slot(self, used->slot);
    fl_arena_free(&used->load.arena);
    fl_free(used);
}

static void land_parcel(fl_executor *self, parcel *landed) {
    slot *owner = landed->slot;
    self->fetched_bytes += landed->load.request.io.bytes;
    if (owner->is_dropped) {
        free_parcel(self, landed);
        return;
    }
    landed->next = NULL;
    *owner->ready_end = landed;
    owner->ready_end = &landed->next;
    if (owner->is_open)
        pthread_cond_signal(&self->has_work);
}

static void warm_up(fl_executor *self) {
    self->is_cold = false;
    pthread_cond_broadcast(&self->has_work);
}

static void count_hit(fl_executor *self, bool is_hit) {
    self->hits_in_a_row = is_hit ? self->hits_in_a_row + 1 : 0;
    if (self->is_cold && self->hits_in_a_row >= WARM_AFTER_HITS)
        warm_up(self);
}

/* Hands a claimed sample to the fetcher. False if there is no memory for that. */
static bool send_parcel(fl_executor *self, slot *owner, int64_t index) {
    parcel *sent = fl_alloc_zeroed(1, sizeof *sent);
    if (!sent)
        return false;
    sent->slot = owner;
    owner->users++;
    fl_fetch_request *request = &sent->load.request;
    bool is_flying = fl_work_load_parcel(&owner->work, index, &sent->load);
    if (is_flying) {
        /* Once it is submitted, the request is not ours to write. */
        fl_status status = fl_fetcher_submit(self->fetcher, request, &request->error);
        is_flying = status == FL_OK;
        if (!is_flying)
            request->status = status;
    }
    if (is_flying) {
        sent->next = self->flying;
        if (sent->next)
            sent->next->link = &sent->next;
        sent->link = &self->flying;
        self->flying = sent;
        self->flying_count++;
    } else {
        count_hit(self, true);
        land_parcel(self, sent);
    }
    return true;
}

/* Sends for the next samples. Their sizes are not known yet, so the budget takes them as typical.
 */
static void read_ahead(fl_executor *self) {
    int64_t budget_bytes = FL_MIN(self->options.memory_limit_bytes / 4, MOST_FETCHED_BYTES);
    for (slot *each = self->first; each && self->is_cold; each = each->next) {
        while (self->is_cold && each->claimed < each->work.job.count) {
            if (self->flying_count >= fl_fetcher_depth(self->fetcher) ||
                self->fetched_bytes + self->flying_count * self->typical_read_bytes > budget_bytes)
                return;
            if (!send_parcel(self, each, each->claimed)) {
                warm_up(self);
                return;
            }
            each->claimed++;
        }
    }
}

/* Adds what was done for a slot, from `start_ns` to `end_ns`, to its counters and to the totals. */
static void account(fl_executor *self, slot *owner, const fl_counters *counters, int thread,
                    int64_t start_ns, int64_t end_ns) {
    fl_counters_add(&self->counters, counters);
    fl_counters_add(&owner->counters, counters);
    if (!self->trace.most)
        return;
    fl_span span = {thread, start_ns, end_ns, owner->work.job.epoch, owner->work.job.position, {0}};
    memcpy(span.stage_ns, counters->busy_ns, sizeof span.stage_ns);
    fl_trace_add(&self->trace, &span);
}

static void on_fetched(void *user, fl_fetch_request *request) {
    fl_executor *self = user;
    parcel *landed = (parcel *)request;
    const fl_counters counters = {.samples[FL_STAGE_READ] = 1,
                                  .io = request->io,
                                  .read_ahead_samples = 1,
                                  .read_ahead_ns = request->elapsed_ns};
    int64_t now_ns = fl_now_ns();
    fl_work_count_read(&landed->slot->work, request->elapsed_ns);
    fl_lock(&self->lock);
    *landed->link = landed->next;
    if (landed->next)
        landed->next->link = landed->link;
    self->flying_count--;

    account(self, landed->slot, &counters, FL_BACKGROUND_READ, now_ns - request->elapsed_ns,
            now_ns);
    self->typical_read_bytes += (request->io.bytes - self->typical_read_bytes) / 8;
    count_hit(self, request->was_cached);
    land_parcel(self, landed);
    read_ahead(self);
    fl_unlock(&self->lock);
}

static void drop_first_slot(fl_executor *self) {
    slot *dropped = self->first;
    self->first = dropped->next;
    if (!self->first)
        self->last = &self->first;
    self->queued--;
    dropped->is_dropped = true;
    dropped->work.needed_count = 0;
    dropped->users++;
    for (parcel *next = dropped->ready; next;) {
        parcel *unused = next;
        next = next->next;
        free_parcel(self, unused);
    }
    leave_slot(self, dropped);
}

/* ---- Compute threads: these start and end under the lock, and work without it ---- */

static int64_t start_working(fl_executor *self, fl_bench *bench) {
    fl_unlock(&self->lock);
    return bench->meter.since_ns = fl_now_ns();
}

static void stop_working(fl_executor *self, slot *owner, fl_bench *bench, int64_t start_ns) {
    fl_meter *meter = &bench->meter;
    fl_meter_lap(meter);
    /* Less than this is too short to have waited in, and to pay for the processor's clock. */
    if (meter->since_ns - start_ns >= RUN_NS / 2) {
        int64_t cpu_ns = fl_thread_cpu_ns();
        fl_meter_charge_waiting(meter, cpu_ns - bench->cpu_ns);
        bench->cpu_ns = cpu_ns;
    } else {
        bench->cpu_ns += meter->since_ns - start_ns;
    }
    fl_lock(&self->lock);
    account(self, owner, &meter->counters, bench->index, start_ns, meter->since_ns);
    meter->counters = (fl_counters){0};
}

/* This and add_run() return the samples that they finished. */
static int64_t add_parcel(fl_executor *self, slot *owner, fl_bench *bench) {
    parcel *fetched = owner->ready;
    owner->ready = fetched->next;
    if (!owner->ready)
        owner->ready_end = &owner->ready;
    int64_t start_ns = start_working(self, bench);
    fl_work_add_parcel(&owner->work, &fetched->load, bench);
    stop_working(self, owner, bench, start_ns);
    free_parcel(self, fetched);
    return 1;
}

static bool defer_read(fl_executor *self, slot *owner, int64_t index) {
    fl_lock(&self->lock);
    self->is_cold = true;
    self->hits_in_a_row = 0;
    bool is_deferred = owner->is_dropped || send_parcel(self, owner, index);
    fl_unlock(&self->lock);
    return is_deferred;
}

static int64_t add_run(fl_executor *self, slot *owner, fl_bench *bench) {
    int64_t count = owner->work.job.count, first = owner->claimed, added = 0;
    int64_t length = FL_MIN(self->run_length, (count - 1) / self->active + 1);
    int64_t end = owner->claimed = FL_MIN(first + length, count);
    int64_t start_ns = start_working(self, bench);
    for (int64_t index = first; index < end; index++) {
        if (fl_work_add(&owner->work, index, self->options.threads == 0, bench))
            added++;
        else if (!defer_read(self, owner, index))
            added += fl_work_add(&owner->work, index, true, bench);
    }
    stop_working(self, owner, bench, start_ns);
    /* Runs grow slowly, since a failed or deferred sample takes no time. */
    int64_t fitting = RUN_NS * added / FL_MAX(bench->meter.since_ns - start_ns, 1);
    self->run_length = FL_MAX(FL_MIN(FL_MIN(fitting, 2 * self->run_length), LONGEST_RUN), 1);
    return added;
}

/* Without the lock. A changed file comes before any other failure, which its bytes may have caused.
 */
static void check_files(slot *made) {
    fl_status status = fl_mapped_verify(&made->work.mapped, &made->checked_files, &made->error);
    if (status == FL_OK)
        return;
    made->status = status;
    fl_batch_release(made->batch);
    made->batch = NULL;
}

static void mark_done(fl_executor *self, slot *checked) {
    checked->is_done = true;
    if (checked == self->first)
        pthread_cond_signal(&self->has_batch);
}

/* One check of a file covers all the batches that were made before it. So where checks are a large
 * part of the work, a batch is held until the threads have made the rest of the window. */
static void finish_slot(fl_executor *self, slot *full, fl_bench *bench) {
    bool holds = self->checked_ahead && full->work.mapped.count;
    int64_t start_ns = start_working(self, bench);
    full->status = fl_work_finish(&full->work, bench, &full->batch, &full->error);
    if (!holds)
        check_files(full);
    stop_working(self, full, bench, start_ns);
    full->is_made = true;
    full->is_held = holds;
    if (!holds)
        mark_done(self, full);
}

/* Checks the oldest held slot, if it will soon be due. False if there is none. */
static bool check_held(fl_executor *self, fl_bench *bench) {
    slot *held = self->first;
    for (int ahead = 1; held && !held->is_held; ahead++)
        held = ahead < self->checked_ahead ? held->next : NULL;
    if (!held)
        return false;
    held->is_held = false;
    held->users++;
    int64_t start_ns = start_working(self, bench);
    bench->meter.visited = ~0U; /* this is not one more sample */
    fl_meter_enter(&bench->meter, FL_STAGE_READ);
    check_files(held);
    stop_working(self, held, bench, start_ns);
    mark_done(self, held);
    leave_slot(self, held);
    return true;
}

/* Works on the oldest slot that has something to do. False if none has. */
static bool work_once(fl_executor *self, worker *me) {
    slot *chosen = self->first;
    while (chosen && chosen->is_open && !chosen->ready &&
           (self->is_cold || chosen->claimed == chosen->work.job.count))
        chosen = chosen->next;
    if (!chosen || !chosen->is_open)
        return check_held(self, &me->bench);
    chosen->users++;
    me->slot = chosen;
    int64_t added =
        chosen->ready ? add_parcel(self, chosen, &me->bench) : add_run(self, chosen, &me->bench);
    chosen->finished += added;
    read_ahead(self);
    if (added && chosen->finished == chosen->work.job.count && !chosen->is_dropped)
        finish_slot(self, chosen, &me->bench);
    me->slot = NULL;
    leave_slot(self, chosen);
    return true;
}

static void rest(fl_executor *self) {
    const slot *unfinished = self->first;
    while (unfinished && unfinished->is_made)
        unfinished = unfinished->next;
    bool is_starved = self->flying_count && unfinished && unfinished->is_open;
    int64_t start_ns = fl_now_ns();
    self->resting++;
    fl_cond_wait(&self->has_work, &self->lock);
    self->resting--;
    *(is_starved ? &self->starved_ns : &self->idle_ns) += fl_now_ns() - start_ns;
}

static _Thread_local fl_pool *pool_of_thread;

fl_pool *fl_executor_pool_of_thread(void) {
    return pool_of_thread;
}

static void run_worker(void *user, int index) {
    fl_executor *self = user;
    pool_of_thread = self->pool;
    fl_interrupt_on(&self->is_closing);
    fl_thread_yield_to_consumer();
    fl_lock(&self->lock);
    while (!self->is_closing) {
        if (index >= self->active)
            fl_cond_wait(&self->is_needed, &self->lock);
        else if (!work_once(self, &self->workers[index]))
            rest(self);
    }
    fl_unlock(&self->lock);
    fl_interrupt_on(NULL);
}

/* ---- The consumer ---- */

/* Enough batches to keep every thread busy while the consumer is away. */
static int least_window(const fl_executor *self) {
    if (self->options.prefetch != FL_AUTO)
        return self->options.prefetch;
    return (int)FL_MAX((4 * (int64_t)self->worker_count - 1) / self->job_size + 3, 3);
}

/* What the tuner wants, as far as it fits in memory beside the batch that the consumer holds. */
static void size_window(fl_executor *self, size_t batch_bytes) {
    int64_t window = self->tuner.depth;
    int64_t fitting = self->options.memory_limit_bytes / 4 * 3 / (int64_t)FL_MAX(batch_bytes, 1);
    self->window = self->options.threads ? (int)FL_MAX(FL_MIN(window, fitting - 1), 1) : 1;
    fl_pool_keep(self->pool, ((size_t)self->window + 2) * batch_bytes);
}

static size_t fixed_sample_bytes(const fl_schema *schema) {
    size_t bytes = 0;
    for (size_t i = 0; i < schema->count; i++)
        if (fl_spec_is_fixed(&schema->fields[i]))
            bytes += schema->fields[i].type.size_bytes;
    return bytes;
}

static fl_status open_window(fl_executor *self, fl_error *err) {
    slot *each = self->first;
    for (int i = 0; each && i < self->window; i++, each = each->next) {
        if (each->is_open)
            continue;
        FL_TRY(fl_collator_open(&each->work.collator, each->work.job.count, self->job_size, err));
        fl_lock(&self->lock);
        each->is_open = true;
        /* Waking a thread costs the consumer more than a tiny batch does, so in a deep window,
         * threads rest until a quarter of it is there for them. */
        const slot *watched = self->first;
        for (int ahead = self->window - self->window / 4 - 1; watched && ahead > 0; ahead--)
            watched = self->resting ? watched->next : NULL;
        if (!watched || !watched->is_made)
            pthread_cond_broadcast(&self->has_work);
        fl_unlock(&self->lock);
    }
    return FL_OK;
}

bool fl_executor_has_job(const fl_executor *self) {
    return self->first;
}

bool fl_executor_wants_job(fl_executor *self) {
    fl_lock(&self->lock);
    /* One more than the window, so that a slot can be opened as soon as another is taken. */
    int64_t wanted = self->options.threads ? self->window + 1 : 1;
    if (self->is_cold)
        wanted += READ_AHEAD_SAMPLES / self->job_size;
    fl_unlock(&self->lock);
    return self->queued < wanted;
}

static void clear_slot(slot *used, const fl_job *job) {
    fl_work_start(&used->work, job);
    fl_batch_release(used->batch);
    used->batch = NULL;
    used->next = NULL;
    used->counters = (fl_counters){0};
    used->claimed = used->finished = 0;
    used->ready = NULL;
    used->ready_end = &used->ready;
    used->checked_files = 0;
    used->is_open = used->is_made = used->is_held = used->is_done = used->is_dropped = false;
}

static void free_slot(slot *used) {
    clear_slot(used, &(fl_job){0});
    fl_collator_free(&used->work.collator);
    fl_free(used->rows);
    fl_free(used);
}

static slot *find_slot(fl_executor *self) {
    fl_lock(&self->lock);
    slot *found = self->spare;
    if (found)
        self->spare = found->next;
    fl_unlock(&self->lock);
    if (found)
        return found;
    found = fl_alloc_zeroed(1, sizeof *found);
    if (!found)
        return NULL;
    found->work.recipe = &self->recipe;
    if (fl_collator_init(&found->work.collator, self->recipe.data, self->pool, self->worker_count,
                         NULL) == FL_OK)
        return found;
    free_slot(found);
    return NULL;
}

fl_status fl_executor_submit(fl_executor *self, const fl_job *job, fl_error *err) {
    slot *added = find_slot(self);
    if (!added) {
        fl_records_free(job->records);
        return fl_fail_memory(err);
    }
    clear_slot(added, job);
    if (job->rows)
        self->recipe.has_callers_rows = true;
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
    self->queued++;
    read_ahead(self);
    fl_unlock(&self->lock);
    /* Its caller may be away for long before it takes one. A failure will come up again then. */
    if (job->rows)
        open_window(self, NULL);
    return FL_OK;
}

static void free_slots(slot *next) {
    while (next) {
        slot *unused = next;
        next = next->next;
        free_slot(unused);
    }
}

void fl_executor_cancel(fl_executor *self) {
    fl_lock(&self->lock);
    while (self->first)
        drop_first_slot(self);
    slot *spare = self->spare;
    self->spare = NULL;
    fl_unlock(&self->lock);
    free_slots(spare);
    self->waited_ns = 0;
    self->ready_when_asked = -1;
}

/* Names a sample that the oldest batch is waiting for, or failing that, one that holds a thread. */
static fl_status fail_timeout(fl_executor *self, fl_error *err) {
    fl_error_set(err, FL_ERR_TIMEOUT, 0, "no batch came within the timeout of %g seconds",
                 self->options.timeout_seconds);
    for (int any_slot = 0; any_slot < 2; any_slot++) {
        for (const worker *each = self->workers; each < self->workers + self->worker_count;
             each++) {
            if (each->slot && (any_slot || each->slot == self->first)) {
                const fl_bench *bench = &each->bench;
                fl_ticket ticket = {bench->epoch, bench->position, bench->row, 0, NULL};
                fl_recipe_blame(&self->recipe, &ticket, fl_meter_stage(&bench->meter), err);
                return FL_ERR_TIMEOUT;
            }
        }
        const parcel *oldest = NULL;
        for (const parcel *each = self->flying; each; each = each->next)
            oldest = any_slot || each->slot == self->first ? each : oldest;
        if (oldest) {
            fl_recipe_blame(&self->recipe, &oldest->load.ticket, FL_STAGE_READ, err);
            break;
        }
    }
    return FL_ERR_TIMEOUT;
}

/* Under the lock. False if `until_ns` came first. */
static bool wait_for_batch(fl_executor *self, slot *due, int64_t until_ns) {
    int64_t hold_end_ns = self->checked_ahead ? fl_now_ns() + LONGEST_HOLD_NS : INT64_MAX;
    if (fl_cond_wait_until(&self->has_batch, &self->lock, FL_MIN(until_ns, hold_end_ns)))
        return true;
    if (due->is_held) {
        due->is_held = false;
        fl_unlock(&self->lock);
        check_files(due);
        fl_lock(&self->lock);
        due->is_done = true;
    }
    return hold_end_ns < until_ns;
}

/* Under the lock. With no threads, the consumer does the work, and so nothing can time out. */
static fl_status await_first(fl_executor *self, slot *due, int64_t until_ns, fl_error *err) {
    if (self->options.threads == 0) {
        /* This thread has done other things since it last worked. */
        self->workers->bench.cpu_ns = fl_thread_cpu_ns();
        while (!due->is_done && work_once(self, self->workers) &&
               self->workers->bench.meter.since_ns < until_ns)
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
    return timeout_ns && self->waited_ns >= timeout_ns ? fail_timeout(self, err) : FL_PENDING;
}

/* Under the lock: gives a batch its costs, and lets the tuner learn from them. */
static void settle_accounts(fl_executor *self, slot *done) {
    fl_costs *costs = &done->batch->costs;
    fl_counters *counters = &costs->counters;
    *counters = done->counters;
    self->counters.starved_ns += counters->starved_ns = self->starved_ns;
    self->counters.idle_ns += counters->idle_ns = self->idle_ns;
    self->starved_ns = self->idle_ns = 0;
    costs->ready_batches = self->ready_when_asked;
    costs->threads = self->options.threads ? self->active : 0;
    costs->prefetch = self->window;
    costs->reads_in_flight = self->flying_count;
    costs->fetched_bytes = self->fetched_bytes;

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
    if (self->tuner.threads != self->active) {
        self->active = self->tuner.threads;
        pthread_cond_broadcast(&self->is_needed);
        pthread_cond_broadcast(&self->has_work);
    }
}

fl_status fl_executor_take(fl_executor *self, int64_t until_ns, fl_batch **out, fl_error *err) {
    *out = NULL;
    slot *due = self->first;
    if (!due)
        return fl_fail(err, FL_ERR_ARGUMENT, "no batch has been asked for");
    FL_TRY(open_window(self, err));

    fl_lock(&self->lock);
    if (self->ready_when_asked < 0) {
        self->ready_when_asked = 0;
        for (const slot *each = due; due->is_done && each && each->is_made; each = each->next)
            self->ready_when_asked++;
    }
    fl_status status = await_first(self, due, until_ns, err);
    if (status == FL_OK) {
        status = due->status;
        if (status != FL_OK && err)
            *err = due->error;
        if (due->batch)
            settle_accounts(self, due);
        *out = due->batch;
        due->batch = NULL;
        drop_first_slot(self);
    }
    fl_unlock(&self->lock);

    if (status != FL_PENDING)
        self->waited_ns = 0;
    /* A look that does not wait is no asking. */
    if (status != FL_PENDING || until_ns == 0)
        self->ready_when_asked = -1;
    if (*out) {
        size_window(self, (*out)->size_bytes);
        /* A failure will come up again when that batch is due. */
        open_window(self, NULL);
    }
    return status;
}

fl_executor_stats fl_executor_read_stats(fl_executor *self) {
    fl_lock(&self->lock);
    fl_executor_stats stats = {self->counters, self->window,
                               self->options.threads ? self->active : 0};
    fl_unlock(&self->lock);
    return stats;
}

fl_trace fl_executor_swap_trace(fl_executor *self, size_t most) {
    fl_lock(&self->lock);
    fl_trace trace = self->trace;
    self->trace = (fl_trace){.most = most};
    fl_unlock(&self->lock);
    return trace;
}

static void free_executor(void *user) {
    fl_executor *self = user;
    free_slots(self->spare);
    for (int i = 0; self->workers && i < self->worker_count; i++) {
        fl_arena_free(&self->workers[i].bench.arena);
        fl_prepared_release(self->workers[i].bench.prepared);
    }
    fl_free(self->trace.spans);
    fl_contract_release(self->recipe.contract);
    fl_free(self->workers);
    fl_keyed_close(self->recipe.entry_points);
    fl_ticketer_free(&self->recipe.ticketer);
    fl_dataset_release(self->recipe.data);
    fl_pool_release(self->pool);
    pthread_cond_destroy(&self->has_work);
    pthread_cond_destroy(&self->has_batch);
    pthread_cond_destroy(&self->is_needed);
    pthread_mutex_destroy(&self->lock);
    fl_free(self);
}

static void close_fetcher(void *user) {
    fl_executor *self = user;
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
    pthread_cond_broadcast(&self->is_needed);
    pthread_cond_broadcast(&self->has_work);
    fl_unlock(&self->lock);
    fl_executor_cancel(self);
    self->close_deadline_ns = deadline_ns;
    if (self->crew)
        fl_thread_group_dismiss(self->crew, self->close_deadline_ns, close_fetcher);
    else
        close_fetcher(self);
}

static fl_status start_threads(fl_executor *self, fl_error *err) {
    self->workers = fl_alloc_zeroed((size_t)self->worker_count, sizeof *self->workers);
    self->crew = fl_thread_group_create("feedline", self->options.threads, run_worker, self);
    self->fetcher = fl_fetcher_create(on_fetched, self);
    if (!self->workers || !self->crew || !self->fetcher)
        return fl_fail_memory(err);
    for (int i = 0; i < self->worker_count; i++)
        self->workers[i].bench.index = i;
    for (int i = 0; i < self->options.threads; i++)
        FL_TRY(fl_thread_group_grow(self->crew, err));
    return FL_OK;
}

fl_status fl_executor_create(const fl_dataset *data, const fl_loader_options *options,
                             bool tunes_threads, fl_pool *pool, fl_executor **out, fl_error *err) {
    fl_executor *self = *out = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    self->recipe.data = fl_dataset_retain(data);
    self->recipe.on_error = options->on_error;
    self->recipe.contract = fl_contract_retain(options->contract);
    self->recipe.entry_points = fl_jpeg_open_store();
    fl_ticketer_init(&self->recipe.ticketer, data->order, fl_dataset_length(data), options->seed);
    self->options = *options;
    self->pool = fl_pool_retain(pool);
    self->active = self->worker_count = FL_MAX(options->threads, 1);
    self->ready_when_asked = -1;
    self->last = &self->first;
    self->run_length = 1;
    self->typical_read_bytes = 128 << 10; /* a photo, until there is a measure */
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
    size_window(self, fixed_sample_bytes(&data->schema) * (size_t)self->job_size);

    fl_status status = start_threads(self, err);
    if (status != FL_OK) {
        fl_executor_close(self, fl_now_ns() + FL_NS_PER_SECOND);
        *out = NULL;
    }
    return status;
}
