#include "engine/chunks.h"

#include "base/hash.h"
#include "pipeline/reads.h"

enum {
    BUCKETS = 4096
};

typedef struct fl_chunk chunk;

/* Chunks that no sample uses, from the one that has been idle longest. */
typedef struct idle_list {
    chunk *oldest, *newest;
} idle_list;

struct fl_chunk {
    fl_chunk_key key;
    chunk *next; /* in its bucket, or among those to free */
    chunk *older, *newer;
    int64_t size_bytes; /* as expected, until it is loaded */
    int users;
    bool is_loaded;     /* or has failed */
    bool is_prefetched; /* and no sample has used it yet */
    bool is_listed;     /* in its bucket */
    fl_chunk_waiter *waiters;
    void *decoded;
    struct loading *loading; /* kept after a failure, for its error */
};

typedef struct loading {
    fl_chunk_read read; /* first, so that it leads back here */
    chunk *chunk;
    fl_arena arena;
    fl_sample stored;
} loading;

struct fl_chunks {
    fl_chunk_events events;
    int64_t limit_bytes;
    _Atomic int64_t total_bytes;
    atomic_bool are_used;
    pthread_mutex_t lock;
    int64_t idle_bytes[2]; /* these two by `is_prefetched` */
    idle_list idle[2];
    int64_t prefetched_bytes;
    int used_count;                      /* chunks that have users */
    fl_chunk_waiter *queue, **queue_end; /* samples that wait for room */
    chunk *buckets[BUCKETS];
};

/* What has to be done once the lock is released. */
typedef struct follow_up {
    fl_chunk_read *reads, **reads_end;
    fl_chunk_waiter *resumed;
    chunk *freed;
} follow_up;

/* ---- Under the lock ---- */

static chunk **link_of(fl_chunks *self, fl_chunk_key key) {
    chunk **link = &self->buckets[fl_hash_add((uintptr_t)key.owner, key.number) % BUCKETS];
    while (*link && !fl_same_chunk((*link)->key, key))
        link = &(*link)->next;
    return link;
}

static void start_idling(fl_chunks *self, chunk *idle) {
    idle_list *list = &self->idle[idle->is_prefetched];
    idle->older = list->newest;
    idle->newer = NULL;
    *(list->newest ? &list->newest->newer : &list->oldest) = idle;
    list->newest = idle;
    self->idle_bytes[idle->is_prefetched] += idle->size_bytes;
}

static void stop_idling(fl_chunks *self, chunk *idle) {
    idle_list *list = &self->idle[idle->is_prefetched];
    *(idle->older ? &idle->older->newer : &list->oldest) = idle->newer;
    *(idle->newer ? &idle->newer->older : &list->newest) = idle->older;
    self->idle_bytes[idle->is_prefetched] -= idle->size_bytes;
}

static void end_prefetch(fl_chunks *self, chunk *wanted) {
    self->prefetched_bytes -= wanted->is_prefetched ? wanted->size_bytes : 0;
    wanted->is_prefetched = false;
}

static void unlist(fl_chunks *self, chunk *gone) {
    if (gone->is_listed)
        *link_of(self, gone->key) = gone->next;
    gone->is_listed = false;
}

static void discard(fl_chunks *self, chunk *gone, follow_up *later) {
    unlist(self, gone);
    end_prefetch(self, gone);
    self->total_bytes -= gone->size_bytes;
    gone->next = later->freed;
    later->freed = gone;
}

/* Prefetched chunks go last, as they are about to be used. */
static void make_room(fl_chunks *self, int64_t size_bytes, follow_up *later) {
    while (self->total_bytes + size_bytes > self->limit_bytes) {
        chunk *oldest =
            self->idle[false].oldest ? self->idle[false].oldest : self->idle[true].oldest;
        if (!oldest)
            return;
        stop_idling(self, oldest);
        discard(self, oldest, later);
    }
}

static void start_using(fl_chunks *self, fl_chunk_use *use, chunk *used) {
    if (used->users++ == 0) {
        self->used_count++;
        if (used->is_loaded)
            stop_idling(self, used);
    }
    end_prefetch(self, used);
    use->shared = used;
}

static void put_down(fl_chunks *self, chunk *unused, follow_up *later) {
    if (unused->is_listed)
        start_idling(self, unused);
    else
        discard(self, unused, later);
}

static chunk *add_chunk(fl_chunks *self, fl_chunk_key key, int64_t size_bytes, follow_up *later) {
    make_room(self, size_bytes, later);
    chunk *added = fl_clone(&(chunk){.key = key, .size_bytes = size_bytes, .is_listed = true}, 1,
                            sizeof *added);
    if (added) {
        *link_of(self, key) = added;
        self->total_bytes += size_bytes;
    }
    return added;
}

/* NULL if memory ran out. */
static chunk *start_loading(fl_chunks *self, const fl_chunk_use *use, follow_up *later) {
    loading *load = fl_alloc_zeroed(1, sizeof *load);
    chunk *added = load ? add_chunk(self, use->key, (int64_t)use->expected_bytes, later) : NULL;
    if (!added) {
        fl_free(load);
        return NULL;
    }
    load->chunk = added;
    added->loading = load;
    *later->reads_end = &load->read;
    later->reads_end = &load->read.next;
    return added;
}

/* Has the sample use those of its chunks that exist, but only if all do: one that kept some while
 * it waited for room for the others could block the samples that would make that room. The result
 * is the bytes that are missing or idle, or 0. */
static int64_t use_existing(fl_chunks *self, fl_sample *sample, bool even_if_some_lack) {
    int64_t missing_bytes = 0, idle_bytes = 0;
    for (fl_chunk_use *use = sample->chunks; use; use = use->next) {
        const chunk *found = use->is_ready || use->shared ? NULL : *link_of(self, use->key);
        if (found && !found->users && found->is_loaded)
            idle_bytes += found->size_bytes;
        else if (!found && !use->is_ready && !use->shared)
            missing_bytes += (int64_t)FL_MAX(use->expected_bytes, 1);
    }
    if (missing_bytes && !even_if_some_lack)
        return missing_bytes + idle_bytes;
    for (fl_chunk_use *use = sample->chunks; use; use = use->next) {
        chunk *found = use->is_ready || use->shared ? NULL : *link_of(self, use->key);
        if (found)
            start_using(self, use, found);
    }
    return 0;
}

static bool has_room_for(fl_chunks *self, fl_sample *sample) {
    int64_t wanted_bytes = use_existing(self, sample, false);
    int64_t fixed_bytes = self->total_bytes - self->idle_bytes[false] - self->idle_bytes[true];
    return !wanted_bytes || !self->used_count || fixed_bytes + wanted_bytes <= self->limit_bytes;
}

/* False if memory ran out. */
static bool admit(fl_chunks *self, fl_chunk_waiter *waiter, follow_up *later) {
    fl_chunk_waiter **list = &later->resumed;
    use_existing(self, waiter->sample, true);
    for (fl_chunk_use *use = waiter->sample->chunks; use; use = use->next) {
        if (use->is_ready)
            continue;
        if (!use->shared) {
            chunk *added = start_loading(self, use, later);
            if (!added)
                return false;
            start_using(self, use, added);
        }
        if (!use->shared->is_loaded)
            list = &use->shared->waiters;
    }
    waiter->next = *list;
    *list = waiter;
    return true;
}

static void admit_queued(fl_chunks *self, bool resumes_all, follow_up *later) {
    while (self->queue && (resumes_all || has_room_for(self, self->queue->sample))) {
        fl_chunk_waiter *first = self->queue;
        if (!(self->queue = first->next))
            self->queue_end = &self->queue;
        if (resumes_all || !admit(self, first, later)) {
            first->next = later->resumed;
            later->resumed = first;
        }
    }
}

/* ---- Without it ---- */

static fl_status plan_reads(fl_fetch_request *request, fl_error *err) {
    fl_chunk_key key = ((loading *)request)->chunk->key;
    request->sample->io = &request->io;
    return key.type->plan(key.owner, key.number, request->sample, err);
}

static void lock(fl_chunks *self, follow_up *later) {
    *later = (follow_up){.reads_end = &later->reads};
    fl_lock(&self->lock);
}

static void unlock(fl_chunks *self, follow_up *later) {
    fl_unlock(&self->lock);
    for (chunk *freed; (freed = later->freed);) {
        later->freed = freed->next;
        if (!freed->loading)
            freed->key.type->release(freed->key.owner, freed->decoded);
        fl_free(freed->loading);
        fl_free(freed);
    }
    for (fl_chunk_read *read; (read = later->reads);) {
        later->reads = read->next;
        loading *load = (loading *)read;
        load->stored.arena = &load->arena;
        read->request.sample = &load->stored;
        if (load->chunk->key.type->plan_may_wait)
            read->request.load = plan_reads;
        else
            read->request.status = plan_reads(&read->request, &read->request.error);
        self->events.read(self->events.user, read);
    }
    for (fl_chunk_waiter *waiter; (waiter = later->resumed);) {
        later->resumed = waiter->next;
        self->events.resume(self->events.user, waiter);
    }
}

fl_chunks *fl_chunks_create(int64_t limit_bytes, fl_chunk_events events) {
    fl_chunks *self = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return NULL;
    self->events = events;
    self->limit_bytes = limit_bytes;
    self->queue_end = &self->queue;
    pthread_mutex_init(&self->lock, NULL);
    return self;
}

void fl_chunks_free(fl_chunks *self) {
    if (!self)
        return;
    follow_up later;
    self->limit_bytes = -1;
    lock(self, &later);
    make_room(self, 0, &later);
    unlock(self, &later);
    pthread_mutex_destroy(&self->lock);
    fl_free(self);
}

int64_t fl_chunks_bytes(const fl_chunks *self) {
    return self->total_bytes;
}

bool fl_chunks_are_used(const fl_chunks *self) {
    return self->are_used;
}

/* It cannot wait for a chunk that is on its way, as that may need this very thread to decode it. */
static fl_status load_here(fl_chunks *self, fl_chunk_use *use, fl_io *io, fl_error *err) {
    size_t size_bytes;
    FL_TRY(fl_load_own_chunk(use, &size_bytes, io, err));
    follow_up later;
    lock(self, &later);
    chunk *added = use->shared || *link_of(self, use->key)
                       ? NULL
                       : add_chunk(self, use->key, (int64_t)size_bytes, &later);
    if (added) {
        start_using(self, use, added);
        added->is_loaded = true;
        added->decoded = use->decoded;
        use->is_own = false;
    }
    unlock(self, &later);
    return FL_OK;
}

fl_status fl_chunks_take(fl_chunks *self, fl_sample *sample, bool may_wait, fl_io *io,
                         fl_error *err) {
    const chunk *failed = NULL;
    bool is_whole = true;
    if (!self->are_used)
        self->are_used = true;
    fl_lock(&self->lock);
    use_existing(self, sample, may_wait);
    for (fl_chunk_use *use = sample->chunks; use && !failed; use = use->next) {
        if (use->is_ready)
            continue;
        if (!use->shared || !use->shared->is_loaded) {
            is_whole = false;
        } else if (!use->shared->loading) {
            use->decoded = use->shared->decoded;
            use->is_ready = true;
        } else if (is_whole) {
            failed = use->shared;
        }
    }
    fl_unlock(&self->lock);
    if (failed) {
        *err = failed->loading->read.request.error;
        return failed->loading->read.request.status;
    }
    if (!is_whole && !may_wait)
        return FL_PENDING;
    for (fl_chunk_use *use = sample->chunks; use; use = use->next)
        if (!use->is_ready)
            FL_TRY(load_here(self, use, io, err));
    return FL_OK;
}

fl_status fl_chunks_await(fl_chunks *self, fl_chunk_waiter *waiter, fl_error *err) {
    /* One that has chunks from an earlier round must not wait for room while it keeps them. */
    bool has_chunks = false, is_placed = true;
    for (const fl_chunk_use *use = waiter->sample->chunks; use; use = use->next)
        has_chunks |= use->shared != NULL;
    follow_up later;
    lock(self, &later);
    if (has_chunks || !use_existing(self, waiter->sample, false) ||
        (!self->queue && has_room_for(self, waiter->sample))) {
        is_placed = admit(self, waiter, &later);
    } else {
        waiter->next = NULL;
        *self->queue_end = waiter;
        self->queue_end = &waiter->next;
    }
    unlock(self, &later);
    return is_placed ? FL_OK : fl_fail_memory(err);
}

bool fl_chunks_prefetch(fl_chunks *self, const fl_sample *sample) {
    bool are_ready = true;
    follow_up later;
    lock(self, &later);
    for (const fl_chunk_use *use = sample->chunks; use; use = use->next) {
        chunk *found = *link_of(self, use->key);
        are_ready &= found && found->is_loaded;
        /* The chunk that was used last may be between two of its samples. */
        const chunk *latest = self->idle[false].newest;
        int64_t size_bytes = (int64_t)use->expected_bytes;
        int64_t spare_bytes = self->idle_bytes[false] - (latest ? latest->size_bytes : 0);
        if (found || self->queue || self->prefetched_bytes + size_bytes > self->limit_bytes / 2 ||
            self->total_bytes - spare_bytes + size_bytes > self->limit_bytes ||
            !(found = start_loading(self, use, &later)))
            continue;
        found->is_prefetched = true;
        self->prefetched_bytes += size_bytes;
    }
    unlock(self, &later);
    return are_ready;
}

void fl_chunks_release(fl_chunks *self, fl_sample *sample) {
    fl_release_own_chunks(sample);
    follow_up later;
    lock(self, &later);
    for (fl_chunk_use *use = sample->chunks; use; use = use->next) {
        chunk *used = use->shared;
        if (!used || --used->users)
            continue;
        self->used_count--;
        if (used->is_loaded)
            put_down(self, used, &later);
    }
    /* Chunks that are too large for the limit stay until the next ones come, or each of their
     * samples would load them again. */
    admit_queued(self, false, &later);
    unlock(self, &later);
    sample->chunks = NULL;
}

void fl_chunks_decode(fl_chunks *self, fl_chunk_read *read) {
    loading *load = (loading *)read;
    chunk *loaded = load->chunk;
    fl_chunk_key key = loaded->key;
    fl_status status = read->request.status;
    size_t size_bytes;
    if (status == FL_OK)
        status = read->request.status =
            key.type->decode(key.owner, key.number, &load->stored, &loaded->decoded, &size_bytes,
                             &read->request.error);
    fl_arena_free(&load->arena);
    if (status == FL_OK)
        fl_free(load);
    else
        size_bytes = sizeof *load;

    follow_up later;
    lock(self, &later);
    /* Bad bytes fail all their samples without another try. Any other cause may pass. */
    if (status == FL_OK)
        loaded->loading = NULL;
    else if (status != FL_ERR_CORRUPT && status != FL_ERR_UNSUPPORTED && status != FL_ERR_LIMIT)
        unlist(self, loaded);
    int64_t growth_bytes = (int64_t)size_bytes - loaded->size_bytes;
    make_room(self, growth_bytes, &later);
    self->total_bytes += growth_bytes;
    self->prefetched_bytes += loaded->is_prefetched ? growth_bytes : 0;
    loaded->size_bytes += growth_bytes;
    loaded->is_loaded = true;
    later.resumed = loaded->waiters;
    loaded->waiters = NULL;
    if (!loaded->users)
        put_down(self, loaded, &later);
    admit_queued(self, false, &later);
    unlock(self, &later);
}

void fl_chunks_cancel(fl_chunks *self) {
    if (!self->are_used)
        return;
    follow_up later;
    lock(self, &later);
    admit_queued(self, true, &later);
    for (chunk *unwanted; (unwanted = self->idle[true].oldest);) {
        stop_idling(self, unwanted);
        end_prefetch(self, unwanted);
        start_idling(self, unwanted);
    }
    unlock(self, &later);
}
