/* The compute threads of an executor. They hold its lock while they choose what to do. */
#include "base/interrupt.h"
#include "engine/executor_state.h"

#include <string.h>

/* A run of samples is long enough to hide the lock, and short enough to share a batch evenly. */
#define RUN_NS (FL_NS_PER_MS / 4)
enum {
    LONGEST_RUN = 256
};

void fl_executor_leave_slot(fl_executor *self, fl_slot *left) {
    if (--left->users == 0 && left->is_dropped) {
        left->next = self->spare;
        self->spare = left;
    }
}

void fl_executor_account(fl_executor *self, fl_slot *owner, const fl_counters *counters, int thread,
                         int64_t start_ns, int64_t end_ns) {
    fl_counters_add(&self->counters, counters);
    if (!owner)
        return;
    fl_counters_add(&owner->counters, counters);
    if (self->trace.count == self->trace.most)
        return;
    fl_span *span = &self->trace.spans[self->trace.count++];
    *span =
        (fl_span){thread, start_ns, end_ns, owner->work.job.epoch, owner->work.job.position, {0}};
    memcpy(span->stage_ns, counters->busy_ns, sizeof span->stage_ns);
}

fl_slot *fl_executor_unclaimed(fl_executor *self) {
    while (self->unclaimed && self->unclaimed->claimed == self->unclaimed->work.job.count)
        self->unclaimed = self->unclaimed->next;
    return self->unclaimed;
}

void fl_executor_limit_threads(fl_executor *self) {
    int64_t fitting = self->shares.scratch_bytes / fl_executor_thread_bytes(self);
    int before = self->active;
    self->active = (int)FL_MAX(FL_MIN(fitting, self->wanted), 1);
    /* A thread that is no longer needed must not take the signal that was meant for another. */
    if (self->active != before)
        pthread_cond_broadcast(self->active > before ? &self->is_needed : &self->has_work);
}

static int64_t start_working(fl_executor *self, fl_worker *me) {
    fl_unlock(&self->lock);
    return me->state.meter.since_ns = fl_now_ns();
}

static void stop_working(fl_executor *self, fl_slot *owner, fl_worker *me, int64_t start_ns) {
    fl_meter *meter = &me->state.meter;
    fl_worker_share_scratch(&me->state);
    fl_meter_lap(meter);
    /* Less than this is too short to have waited in, and to pay for the processor's clock. */
    if (meter->since_ns - start_ns >= RUN_NS / 2) {
        int64_t cpu_ns = fl_thread_cpu_ns();
        fl_meter_charge_waiting(meter, cpu_ns - me->cpu_ns);
        me->cpu_ns = cpu_ns;
    } else {
        me->cpu_ns += meter->since_ns - start_ns;
    }
    fl_lock(&self->lock);
    fl_executor_account(self, owner ? owner : self->unmade, &meter->counters, me->index, start_ns,
                        meter->since_ns);
    meter->counters = (fl_counters){0};
}

/* ---- Samples ---- */

void fl_asides_free(fl_aside *asides) {
    while (asides) {
        fl_aside *freed = asides;
        asides = freed->next;
        fl_arena_free(&freed->arena);
        fl_free(freed);
    }
}

static void move_aside(fl_aside **from, fl_aside **to) {
    fl_aside *moved = *from;
    *from = moved->next;
    moved->next = *to;
    *to = moved;
}

/* As start_working(), with an arena for what samples set aside, unless memory ran out. */
static int64_t start_samples(fl_executor *self, fl_slot *owner, fl_worker *me) {
    me->state.states.generation = self->cancellations;
    fl_aside *own = NULL;
    if (owner->asides || self->spare_asides)
        move_aside(owner->asides ? &owner->asides : &self->spare_asides, &own);
    int64_t start_ns = start_working(self, me);
    if (!own && owner->work.collator.sets_aside && (own = fl_alloc_zeroed(1, sizeof *own)))
        own->arena.budget = &self->collation;
    me->state.aside = own ? &own->arena : NULL;
    me->aside_bytes = own ? fl_arena_used_bytes(&own->arena) : 0;
    return start_ns;
}

static void stop_samples(fl_executor *self, fl_slot *owner, fl_worker *me, int64_t start_ns,
                         int64_t added) {
    fl_aside *own = (fl_aside *)me->state.aside;
    int64_t scratch_bytes = (int64_t)fl_arena_used_bytes(&me->state.scratch);
    int64_t output_bytes = own ? (int64_t)(fl_arena_used_bytes(&own->arena) - me->aside_bytes) : 0;
    stop_working(self, owner, me, start_ns);
    if (own)
        move_aside(&own, &owner->asides);
    if (!added)
        return;
    fl_follow_size(&self->scratch_bytes, scratch_bytes, !self->has_measured_sample);
    self->output_bytes = FL_MAX(self->output_bytes, output_bytes / added);
    self->has_measured_sample = true;
    fl_executor_limit_threads(self);
}

/* True if the sample is finished. */
static bool settle(fl_executor *self, fl_pending_read *suspended) {
    if (suspended)
        fl_executor_suspend(self, suspended);
    return !suspended;
}

/* This and add_run() return the samples that they finished. */
static int64_t add_ready(fl_executor *self, fl_slot *owner, fl_worker *me) {
    fl_pending_read *read = owner->ready;
    if (!(owner->ready = read->next))
        owner->ready_end = &owner->ready;
    self->ready_count--;
    int64_t charged_bytes = read->charged_bytes, start_ns = start_samples(self, owner, me);
    bool is_added = settle(self, fl_work_resume(read, &me->state));
    fl_pending_read_free(read);
    stop_samples(self, owner, me, start_ns, is_added);
    self->pending_bytes -= charged_bytes;
    owner->users--;
    return is_added;
}

static int64_t add_run(fl_executor *self, fl_slot *owner, fl_worker *me) {
    int64_t count = owner->work.job.count, first = owner->claimed, added = 0;
    int64_t length = FL_MIN(self->run_length, (count - 1) / self->active + 1);
    int64_t end = owner->claimed = FL_MIN(first + length, count);
    int64_t start_ns = start_samples(self, owner, me);
    fl_ticket tickets[FL_PRELOADED_ROWS];
    bool are_issued = false;
    for (int64_t index = first; index < end; index++) {
        int64_t place = (index - first) % FL_PRELOADED_ROWS;
        if (!place)
            are_issued = fl_work_preload(&owner->work, index, end, tickets, &me->state);
        added += settle(self, fl_work_add(&owner->work, index, are_issued ? &tickets[place] : NULL,
                                          !self->options.threads, &me->state));
    }
    stop_samples(self, owner, me, start_ns, added);
    /* Runs grow slowly, since a failed or suspended sample takes no time. */
    int64_t fitting = RUN_NS * added / FL_MAX(me->state.meter.since_ns - start_ns, 1);
    self->run_length = FL_MAX(FL_MIN(FL_MIN(fitting, 2 * self->run_length), LONGEST_RUN), 1);
    return added;
}

/* ---- Batches ---- */

/* A changed file comes before any other failure, which its bytes may have caused. */
void fl_executor_check_files(fl_slot *made) {
    fl_status status = fl_mapped_verify(&made->work.mapped, &made->checked_files, &made->error);
    if (status == FL_OK)
        return;
    made->status = status;
    fl_batch_release(made->batch);
    made->batch = NULL;
}

static void mark_done(fl_executor *self, fl_slot *checked) {
    checked->is_done = true;
    if (checked == self->first)
        pthread_cond_signal(&self->has_batch);
}

/* One check of a file covers all the batches that were made before it. So where checks are a large
 * part of the work, a batch is held until the threads have made the rest of the window. */
static void finish_slot(fl_executor *self, fl_slot *full, fl_worker *me) {
    bool holds = self->checked_ahead && full->work.mapped.count;
    bool keeps_asides = fl_executor_has_room(self);
    /* Any of them serves a replacement for a batch whose samples were all skipped. */
    fl_aside *asides = full->asides;
    full->asides = NULL;
    me->state.aside = asides ? &asides->arena : NULL;
    int64_t start_ns = start_working(self, me);
    full->status = fl_work_finish(&full->work, &me->state, &full->batch, &full->error);
    if (!holds)
        fl_executor_check_files(full);
    for (fl_aside *each = asides; each; each = each->next)
        fl_arena_reset(&each->arena);
    if (!keeps_asides)
        fl_asides_free(asides);
    stop_working(self, full, me, start_ns);

    while (keeps_asides && asides)
        move_aside(&asides, &self->spare_asides);
    if (full->batch && !full->is_dropped) {
        int64_t growth_bytes = (int64_t)full->batch->size_bytes - full->buffer_bytes;
        self->buffer_bytes += growth_bytes;
        full->buffer_bytes += growth_bytes;
        fl_follow_size(&self->output_bytes, FL_MAX(growth_bytes, 0) / full->work.job.count,
                       !self->has_made_batch);
        self->has_made_batch = true;
        fl_executor_limit_threads(self);
    }
    full->is_made = true;
    full->is_held = holds;
    while (self->unmade && self->unmade->is_made)
        self->unmade = self->unmade->next;
    if (!holds)
        mark_done(self, full);
}

void fl_executor_count_finished(fl_executor *self, fl_slot *owner, int64_t count, fl_worker *me) {
    owner->finished += count;
    if (count && owner->finished == owner->work.job.count && !owner->is_dropped)
        finish_slot(self, owner, me);
}

/* Checks the oldest held slot, if it will soon be due. False if there is none. */
static bool check_held(fl_executor *self, fl_worker *me) {
    fl_slot *held = self->first;
    for (int ahead = 1; held && !held->is_held; ahead++)
        held = ahead < self->checked_ahead ? held->next : NULL;
    if (!held)
        return false;
    held->is_held = false;
    held->users++;
    int64_t start_ns = start_working(self, me);
    me->state.meter.visited = ~0U; /* this is not one more sample */
    fl_meter_enter(&me->state.meter, FL_STAGE_READ);
    fl_executor_check_files(held);
    stop_working(self, held, me, start_ns);
    mark_done(self, held);
    fl_executor_leave_slot(self, held);
    return true;
}

/* ---- What to do next ---- */

static bool decode_chunk(fl_executor *self, fl_worker *me) {
    fl_chunk_read *read = self->undecoded;
    if (!read)
        return false;
    if (!(self->undecoded = read->next))
        self->undecoded_end = &self->undecoded;
    int64_t start_ns = start_working(self, me);
    me->state.meter.visited = ~0U;
    fl_meter_enter(&me->state.meter, FL_STAGE_DECODE);
    fl_chunks_decode(self->context.chunks, read);
    stop_working(self, NULL, me, start_ns);
    return true;
}

/* The oldest slot that has a sample to work on, or NULL. Batches may turn out larger than the
 * window was sized for. Only the first then gets more samples, apart from those that hold chunks.
 */
static fl_slot *choose_slot(fl_executor *self) {
    bool has_room = fl_executor_has_room(self);
    for (fl_slot *each = self->unmade; self->ready_count && each && each->is_open;
         each = each->next)
        if (each->ready && (has_room || each == self->first || each->ready->waiter.sample))
            return each;
    fl_slot *next = self->is_cold ? NULL : fl_executor_unclaimed(self);
    bool has_too_many_waiting =
        self->waiting_count >= FL_READ_AHEAD_SAMPLES ||
        (self->waiting_count && self->pending_bytes > self->shares.read_bytes);
    return next && next->is_open && (has_room || next == self->first) &&
                   (!has_too_many_waiting || fl_executor_is_stalled(self, next))
               ? next
               : NULL;
}

bool fl_executor_work(fl_executor *self, fl_worker *me) {
    if (fl_executor_read_ahead(self, me) || decode_chunk(self, me))
        return true;
    fl_slot *chosen = choose_slot(self);
    if (!chosen)
        return check_held(self, me);
    chosen->users++;
    me->slot = chosen;
    int64_t added = chosen->ready ? add_ready(self, chosen, me) : add_run(self, chosen, me);
    fl_executor_count_finished(self, chosen, added, me);
    me->slot = NULL;
    fl_executor_leave_slot(self, chosen);
    return true;
}

/* Before a wait: frees the memory that would keep others from working. False if there is none. */
static bool free_idle_memory(fl_executor *self, fl_worker *me) {
    fl_aside *asides = fl_executor_has_room(self) ? NULL : self->spare_asides;
    bool frees_scratch =
        me->state.scratch.held_bytes && self->scratch.used_bytes > self->shares.scratch_bytes / 2;
    if (!asides && !frees_scratch)
        return false;
    if (asides)
        self->spare_asides = NULL;
    fl_unlock(&self->lock);
    fl_asides_free(asides);
    if (frees_scratch)
        fl_arena_free(&me->state.scratch);
    fl_lock(&self->lock);
    return true;
}

static void rest(fl_executor *self) {
    bool is_starved = self->waiting_count && self->unmade && self->unmade->is_open;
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

void fl_executor_run_worker(void *user, int index) {
    fl_executor *self = user;
    fl_worker *me = &self->workers[index];
    pool_of_thread = self->pool;
    fl_interrupt_on(&self->is_closing);
    fl_thread_yield_to_consumer();
    fl_lock(&self->lock);
    while (!self->is_closing) {
        if ((index < self->active && fl_executor_work(self, me)) || free_idle_memory(self, me))
            continue;
        if (index < self->active)
            rest(self);
        else
            fl_cond_wait(&self->is_needed, &self->lock);
    }
    fl_unlock(&self->lock);
    fl_thread_states_free(&me->state.states);
    fl_interrupt_on(NULL);
}
