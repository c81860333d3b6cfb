/* The samples and chunks of an executor that are read in the background. */
#include "engine/executor_state.h"

#include <stddef.h>

enum {
    WARM_AFTER_HITS = 256, /* reads in a row that needed no wait */
    MOST_STARTED_AT_ONCE = 16
};

static fl_slot *slot_of(const fl_pending_read *read) {
    return (fl_slot *)read->work;
}

static int64_t bytes_of(const fl_pending_read *read) {
    return (int64_t)(sizeof *read + read->arena.held_bytes);
}

/* ---- Under the lock ---- */

/* True if this makes the executor warm. */
static bool count_hit(fl_executor *self, bool is_hit) {
    self->hits_in_a_row = is_hit ? self->hits_in_a_row + 1 : 0;
    bool warms_up = self->is_cold && self->hits_in_a_row >= WARM_AFTER_HITS;
    self->is_cold &= !warms_up;
    return warms_up;
}

static void turn_cold(fl_executor *self) {
    self->is_cold = true;
    self->hits_in_a_row = 0;
}

/* The sizes of new reads are not known yet, so they are taken as typical. */
static int64_t reads_to_start(fl_executor *self) {
    const fl_slot *next = self->is_cold ? fl_executor_unclaimed(self) : NULL;
    int64_t left_bytes = self->shares.read_bytes - self->pending_bytes -
                         self->reads_in_flight * self->typical_read_bytes;
    if (!next)
        return 0;
    int64_t count = FL_MIN(fl_fetcher_depth(self->fetcher) - self->reads_in_flight,
                           left_bytes < 0 ? 0 : left_bytes / self->typical_read_bytes + 1);
    return FL_MAX(FL_MIN(FL_MIN(count, MOST_STARTED_AT_ONCE), next->work.job.count - next->claimed),
                  fl_executor_is_stalled(self, next) ? 1 : 0);
}

static void charge(fl_executor *self, fl_pending_read *read) {
    self->pending_bytes += bytes_of(read) - read->charged_bytes;
    read->charged_bytes = bytes_of(read);
}

static void start_waiting(fl_executor *self, fl_pending_read *read) {
    read->next = self->waiting;
    if (read->next)
        read->next->link = &read->next;
    read->link = &self->waiting;
    self->waiting = read;
    self->waiting_count++;
    charge(self, read);
}

/* ---- Without it ---- */

void fl_executor_discard_reads(fl_executor *self, fl_pending_read *reads) {
    while (reads) {
        fl_pending_read *read = reads;
        reads = read->next;
        fl_slot *owner = slot_of(read);
        int64_t charged_bytes = read->charged_bytes;
        fl_pending_read_free(read);
        fl_lock(&self->lock);
        self->pending_bytes -= charged_bytes;
        fl_executor_leave_slot(self, owner);
        fl_unlock(&self->lock);
        pthread_cond_signal(&self->has_work); /* newer samples may have lacked the memory */
    }
}

/* Makes a waiting sample ready, and unlocks. One that has chunks goes first, as it holds memory
 * that others may be waiting for. */
static void stop_waiting_and_unlock(fl_executor *self, fl_pending_read *read, bool wakes_all) {
    fl_slot *owner = slot_of(read);
    *read->link = read->next;
    if (read->next)
        read->next->link = read->link;
    self->waiting_count--;
    charge(self, read);
    bool is_dropped = owner->is_dropped, goes_first = read->waiter.sample && owner->ready;
    read->next = goes_first && !is_dropped ? owner->ready : NULL;
    if (!is_dropped) {
        *(goes_first ? &owner->ready : owner->ready_end) = read;
        owner->ready_end = goes_first ? owner->ready_end : &read->next;
        self->ready_count++;
    }
    bool wakes_one = self->resting && (owner->is_open || reads_to_start(self));
    fl_unlock(&self->lock);
    if (wakes_all)
        pthread_cond_broadcast(&self->has_work);
    else if (wakes_one)
        pthread_cond_signal(&self->has_work);
    if (is_dropped)
        fl_executor_discard_reads(self, read);
}

static void on_sample_read(fl_executor *self, fl_pending_read *read) {
    const fl_fetch_request *request = &read->request;
    bool has_read = request->io.bytes || !request->was_cached;
    fl_counters counters = {.samples[FL_STAGE_READ] =
                                has_read && !(read->visited >> FL_STAGE_READ & 1),
                            .io = request->io,
                            .read_ahead_samples = has_read,
                            .read_ahead_ns = request->elapsed_ns};
    int64_t now_ns = fl_now_ns();
    if (has_read) {
        read->visited |= 1U << FL_STAGE_READ;
        fl_work_count_read(read->work, request->elapsed_ns);
    }
    fl_lock(&self->lock);
    self->reads_in_flight--;
    fl_executor_account(self, slot_of(read), &counters, FL_BACKGROUND_READ,
                        now_ns - request->elapsed_ns, now_ns);
    fl_follow_size(&self->typical_read_bytes, bytes_of(read), !self->has_measured_read);
    self->has_measured_read = true;
    stop_waiting_and_unlock(self, read, count_hit(self, request->was_cached));
}

static void abandon_chunk(fl_executor *self, fl_chunk_read *read) {
    read->request.status =
        fl_fail(&read->request.error, FL_ERR_INTERRUPTED, "the loader was closed");
    fl_chunks_decode(self->context.chunks, read);
}

static void on_chunk_read(fl_executor *self, fl_chunk_read *read) {
    const fl_fetch_request *request = &read->request;
    fl_counters counters = {.io = request->io, .read_ahead_ns = request->elapsed_ns};
    int64_t now_ns = fl_now_ns();
    fl_lock(&self->lock);
    bool is_closing = self->is_closing;
    self->reads_in_flight--;
    fl_executor_account(self, self->unmade, &counters, FL_BACKGROUND_READ,
                        now_ns - request->elapsed_ns, now_ns);
    if (!request->was_cached)
        turn_cold(self);
    if (!is_closing) {
        read->next = NULL;
        *self->undecoded_end = read;
        self->undecoded_end = &read->next;
    }
    fl_unlock(&self->lock);
    pthread_cond_signal(&self->has_work);
    if (is_closing)
        abandon_chunk(self, read);
}

/* The stored bytes of a chunk are the only sample with no row. */
static void on_read(void *user, fl_fetch_request *request) {
    if (request->sample->id < 0)
        on_chunk_read(user, (fl_chunk_read *)request);
    else
        on_sample_read(user, (fl_pending_read *)request);
}

/* For a request that is counted as in flight. */
static void submit(fl_executor *self, fl_fetch_request *request) {
    if (request->status == FL_OK && !self->is_closing &&
        (request->load || fl_sample_needs_fetch(request->sample))) {
        /* Once it is submitted, the request is not ours to write. */
        fl_status status = fl_fetcher_submit(self->fetcher, request, &request->error);
        if (status == FL_OK)
            return;
        request->status = status;
    }
    request->was_cached = true;
    on_read(self, request);
}

static void read_chunk(void *user, fl_chunk_read *read) {
    fl_executor *self = user;
    fl_lock(&self->lock);
    self->reads_in_flight++;
    fl_unlock(&self->lock);
    read->request.sample->id = -1;
    submit(self, &read->request);
}

static void resume(void *user, fl_chunk_waiter *waiter) {
    fl_executor *self = user;
    fl_lock(&self->lock);
    stop_waiting_and_unlock(self, (void *)((char *)waiter - offsetof(fl_pending_read, waiter)),
                            false);
}

fl_status fl_executor_start_reads(fl_executor *self, fl_error *err) {
    /* A limit with room to spare can bear first reads that are larger than a usual photo. */
    bool has_spare_room = self->options.memory_limit_bytes / 4 >= FL_MOST_READ_AHEAD_BYTES;
    self->typical_read_bytes = has_spare_room ? 128 << 10 : FL_UNMEASURED_BYTES;
    self->undecoded_end = &self->undecoded;
    self->fetcher = fl_fetcher_create(on_read, self);
    self->context.chunks = fl_chunks_create(fl_chunk_share(self->options.memory_limit_bytes),
                                            (fl_chunk_events){read_chunk, resume, self});
    return self->fetcher && self->context.chunks ? FL_OK : fl_fail_memory(err);
}

void fl_executor_suspend(fl_executor *self, fl_pending_read *read) {
    bool needs_fetch = fl_sample_needs_fetch(&read->sample);
    read->waiter.sample = read->sample.chunks ? &read->sample : NULL;
    fl_lock(&self->lock);
    slot_of(read)->users++;
    start_waiting(self, read);
    if (needs_fetch) {
        turn_cold(self);
        self->reads_in_flight++;
    }
    fl_unlock(&self->lock);
    if (needs_fetch) {
        submit(self, &read->request);
        return;
    }
    fl_status status = fl_chunks_await(self->context.chunks, &read->waiter, &read->request.error);
    if (status != FL_OK) {
        read->request.status = status;
        resume(self, &read->waiter);
    }
}

bool fl_executor_read_ahead(fl_executor *self, fl_worker *me) {
    int count = (int)reads_to_start(self), planned = 0;
    if (!count)
        return false;
    fl_slot *owner = self->unclaimed;
    int64_t first = owner->claimed;
    owner->claimed += count;
    owner->users += count + 1;
    self->reads_in_flight += count;
    fl_unlock(&self->lock);

    fl_pending_read *reads[MOST_STARTED_AT_ONCE];
    bool has_chunks_ready = true;
    for (int i = 0; i < count; i++) {
        fl_pending_read *read = fl_work_plan_reads(&owner->work, first + i, &me->state);
        if (!read)
            continue;
        reads[planned++] = read;
        if (read->request.status == FL_OK && read->sample.chunks)
            has_chunks_ready &= fl_chunks_prefetch(self->context.chunks, &read->sample);
    }

    fl_lock(&self->lock);
    for (int i = 0; i < planned; i++)
        start_waiting(self, reads[i]);
    owner->users -= count - planned;
    self->reads_in_flight -= count - planned;
    self->hits_in_a_row *= has_chunks_ready;
    fl_unlock(&self->lock);
    for (int i = 0; i < planned; i++)
        submit(self, &reads[i]->request);
    fl_lock(&self->lock);
    fl_executor_count_finished(self, owner, count - planned, me);
    fl_executor_leave_slot(self, owner);
    return true;
}

void fl_executor_abandon_chunks(fl_executor *self) {
    fl_chunks_cancel(self->context.chunks);
    fl_lock(&self->lock);
    fl_chunk_read *reads = self->undecoded;
    self->undecoded = NULL;
    fl_unlock(&self->lock);
    while (reads) {
        fl_chunk_read *read = reads;
        reads = read->next;
        abandon_chunk(self, read);
    }
}
