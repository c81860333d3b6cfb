#include "io/fetch.h"

#include "base/interrupt.h"
#include "base/thread_group.h"
#include "data/pointer.h"
#include "io/depth.h"
#include "io/providers/uri.h"
#include "io/store.h"
#include "io/tiers/range_read.h"
#include "local/file.h"

#include <string.h>

enum {
    MOST_READERS = 128,
    MERGED_GAP_BYTES = 16 << 10,
    /* On a network file system, even a try that does not wait for data costs a round trip. */
    RETRY_AT_ONCE_EVERY = 8
};

/* ---- Samples ---- */

bool fl_sample_needs_fetch(const fl_sample *sample) {
    for (size_t i = 0; i < sample->count; i++)
        if (sample->fields[i].extent.uri)
            return true;
    return false;
}

static bool is_mergeable(const fl_extent *extent) {
    return extent->uri && extent->size_bytes <= FL_MAX_EXTENT_BYTES / 2 &&
           extent->offset <= INT64_MAX;
}

static bool are_of_one_object(const fl_extent *a, const fl_extent *b) {
    return is_mergeable(a) && is_mergeable(b) && a->revision.tag == b->revision.tag &&
           (a->uri == b->uri || strcmp(a->uri, b->uri) == 0);
}

/* The first field that has yet to be fetched, or NULL. *span also covers the fields near it. */
static fl_field *next_span(const fl_sample *sample, fl_extent *span) {
    fl_field *first = sample->fields, *end = sample->fields + sample->count;
    while (first < end && !first->extent.uri)
        first++;
    if (first == end)
        return NULL;
    *span = first->extent;
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (const fl_field *field = first + 1; field < end; field++) {
            const fl_extent *other = &field->extent;
            if (!are_of_one_object(span, other))
                continue;
            uint64_t begin = FL_MIN(span->offset, other->offset);
            uint64_t size_bytes =
                FL_MAX(span->offset + span->size_bytes, other->offset + other->size_bytes) - begin;
            if (size_bytes > span->size_bytes && size_bytes <= FL_MAX_EXTENT_BYTES / 2 &&
                size_bytes <= span->size_bytes + other->size_bytes + MERGED_GAP_BYTES) {
                span->offset = begin;
                span->size_bytes = size_bytes;
                has_grown = true;
            }
        }
    }
    return first;
}

/* Gives the span's bytes to its fields, each aligned as if it had been read alone. */
static fl_status share_out(fl_sample *sample, fl_field *first, const fl_extent *span,
                           fl_bytes bytes, fl_io *io, fl_error *err) {
    for (fl_field *field = first; field < sample->fields + sample->count; field++) {
        const fl_extent *own = &field->extent;
        fl_bytes part = bytes;
        if (are_of_one_object(span, own) && own->offset >= span->offset &&
            own->offset + own->size_bytes <= span->offset + span->size_bytes)
            part = (fl_bytes){bytes.data + (own->offset - span->offset), own->size_bytes};
        else if (field != first)
            continue;
        if (own->size_bytes == FL_WHOLE_OBJECT)
            FL_TRY(fl_refuse_pointer(part, err));
        if ((uintptr_t)part.data % 16)
            part.data = (const uint8_t *)fl_arena_copy(sample->arena, part.data, part.size);
        if (!part.data)
            return fl_fail_memory(err);
        field->value = fl_bytes_value(FL_KIND_BYTES, part.data, part.size);
        field->extent.uri = NULL;
        io->bytes += (int64_t)part.size;
    }
    return FL_OK;
}

/* The caller names a sample by its first file, so an error in another has to name that. */
static fl_status blame(const fl_sample *sample, const fl_field *failed, fl_status status,
                       fl_error *err) {
    bool is_other = false;
    for (const fl_field *field = sample->fields; field < failed; field++)
        is_other = is_other || field->extent.size_bytes;
    if (status != FL_PENDING && is_other && failed->extent.size_bytes == FL_WHOLE_OBJECT)
        fl_name_uri(err, failed->extent.uri);
    return status;
}

fl_status fl_fetch_sample(fl_sample *sample, bool may_wait, fl_io *io, fl_error *err) {
    fl_io unwanted = {0};
    io = io ? io : &unwanted;
    fl_extent span;
    for (fl_field *first; (first = next_span(sample, &span));) {
        fl_bytes bytes;
        fl_status status = fl_store_read(&span, may_wait, sample->arena, &bytes, io, err);
        if (status != FL_OK)
            return blame(sample, first, status, err);
        io->bytes -= (int64_t)bytes.size; /* the gaps do not count */
        if ((status = share_out(sample, first, &span, bytes, io, err)) != FL_OK)
            return blame(sample, first, status, err);
    }
    return FL_OK;
}

/* ---- The fetcher ---- */

/* A request whose extents are all remote. It lies in the sample's arena. */
typedef struct errand {
    fl_cache_task task; /* first, so that it leads back here */
    fl_fetcher *fetcher;
    fl_fetch_request *request;
    struct errand *next, **link;
    fl_waiter waiter;
    fl_range_read range;
    fl_field *field; /* the first that the range is for; NULL between needs */
} errand;

struct fl_fetcher {
    void (*done)(void *user, fl_fetch_request *request);
    void (*then)(void *user);
    void *user;
    fl_thread_group *readers;
    atomic_int depth;
    atomic_uint waits_in_a_row;
    atomic_bool is_closing;

    pthread_mutex_t lock;
    pthread_cond_t wake, settled;
    fl_depth_tuner tuner;
    int flying;
    fl_fetch_request *first, **last;
    int unfinished; /* requests that wait for a reader or have one */
    errand *errands;
    int unsettled; /* errands that may still touch the fetcher */
    bool has_lost_readers;
};

static atomic_int open_fetchers;

static void free_fetcher(fl_fetcher *fetcher) {
    fetcher->then(fetcher->user);
    pthread_cond_destroy(&fetcher->wake);
    pthread_cond_destroy(&fetcher->settled);
    pthread_mutex_destroy(&fetcher->lock);
    fl_free(fetcher);
}

/* Under the lock. Until now, `elapsed_ns` has held the time of submission. */
static void clock_out(fl_fetcher *fetcher, fl_fetch_request *request) {
    int64_t now_ns = fl_now_ns();
    if (!request->was_cached && request->status == FL_OK)
        fl_depth_tuner_end(&fetcher->tuner, request->elapsed_ns, now_ns);
    request->elapsed_ns = now_ns - request->elapsed_ns;
    fetcher->flying--;
    atomic_store_explicit(&fetcher->depth, fetcher->tuner.depth, memory_order_relaxed);
}

static bool should_try_at_once(fl_fetcher *fetcher) {
    return fetcher->waits_in_a_row++ % RETRY_AT_ONCE_EVERY == 0;
}

/* Local reads */

static void serve(fl_fetcher *fetcher, fl_fetch_request *request) {
    fl_sample *sample = request->sample;
    if (request->load) {
        int64_t start_ns = fl_now_ns();
        request->status = request->load(request, &request->error);
        request->was_cached = fl_now_ns() - start_ns < FL_NS_PER_MS / 4;
        if (request->status != FL_OK || !fl_sample_needs_fetch(sample))
            return;
    }
    request->status = should_try_at_once(fetcher)
                          ? fl_fetch_sample(sample, false, &request->io, &request->error)
                          : FL_PENDING;
    request->was_cached = request->status != FL_PENDING;
    if (request->was_cached)
        fetcher->waits_in_a_row = 0;
    else
        request->status = fl_fetch_sample(sample, true, &request->io, &request->error);
}

static void run_reader(void *user, int index) {
    (void)index;
    fl_fetcher *fetcher = user;
    fl_interrupt_on(&fetcher->is_closing);
    fl_lock(&fetcher->lock);
    while (fetcher->first || !fetcher->is_closing) {
        fl_fetch_request *request = fetcher->first;
        if (!request) {
            fl_cond_wait(&fetcher->wake, &fetcher->lock);
            continue;
        }
        fetcher->first = request->next;
        if (!fetcher->first)
            fetcher->last = &fetcher->first;
        fl_unlock(&fetcher->lock);
        if (fetcher->is_closing)
            request->status = fl_fail(&request->error, FL_ERR_INTERRUPTED, "the loader was closed");
        else
            serve(fetcher, request);
        fl_lock(&fetcher->lock);
        clock_out(fetcher, request);
        fl_unlock(&fetcher->lock);
        fetcher->done(fetcher->user, request);
        fl_lock(&fetcher->lock);
        fetcher->unfinished--;
    }
    fl_unlock(&fetcher->lock);
    fl_interrupt_on(NULL);
}

/* Under the lock. */
static fl_status queue_for_reader(fl_fetcher *fetcher, fl_fetch_request *request, fl_error *err) {
    int readers = fl_thread_group_size(fetcher->readers);
    if (fetcher->unfinished >= readers && readers < fetcher->tuner.depth) {
        fl_status status = fl_thread_group_grow(fetcher->readers, err);
        if (status != FL_OK && !readers) /* one reader is enough to go on with */
            return status;
    }
    request->next = NULL;
    *fetcher->last = request;
    fetcher->last = &request->next;
    fetcher->unfinished++;
    pthread_cond_signal(&fetcher->wake);
    return FL_OK;
}

/* Remote reads */

static void settle(errand *self, fl_status status) {
    fl_fetcher *fetcher = self->fetcher;
    fl_fetch_request *request = self->request;
    request->status = status;
    fl_lock(&fetcher->lock);
    *self->link = self->next;
    if (self->next)
        self->next->link = self->link;
    clock_out(fetcher, request);
    fl_unlock(&fetcher->lock);

    fetcher->done(fetcher->user, request);

    fl_lock(&fetcher->lock);
    bool is_last = --fetcher->unsettled == 0 && fetcher->has_lost_readers;
    if (!fetcher->unsettled)
        pthread_cond_signal(&fetcher->settled);
    fl_unlock(&fetcher->lock);
    if (is_last)
        free_fetcher(fetcher);
}

static void run_errand(fl_cache_task *task) {
    errand *self = (errand *)task;
    fl_fetch_request *request = self->request;
    fl_range_read *range = &self->range;
    fl_status status = FL_OK;
    while (status == FL_OK) {
        status = FL_PENDING;
        if (!self->field) {
            *range = (fl_range_read){.arena = request->sample->arena, .waiter = &self->waiter};
            self->field = next_span(request->sample, &range->extent);
            if (!self->field) {
                status = FL_OK;
                break;
            }
            if (should_try_at_once(self->fetcher))
                status = fl_range_read_step(range, false, &request->error);
            if (status == FL_PENDING)
                request->was_cached = false;
            else
                self->fetcher->waits_in_a_row = 0;
        }
        if (status == FL_PENDING)
            status = fl_range_read_step(range, true, &request->error);
        if (status == FL_PENDING)
            return;
        fl_range_read_free(range);
        fl_io_add(&request->io, &range->io);
        if (status == FL_OK)
            status = share_out(request->sample, self->field, &range->extent, range->bytes,
                               &request->io, &request->error);
        else
            blame(request->sample, self->field, status, &request->error);
        self->field = NULL;
    }
    settle(self, status);
}

/* Under the lock. */
static fl_status send_errand(fl_fetcher *fetcher, fl_fetch_request *request, fl_error *err) {
    fl_remote_cache *cache = fl_remote_cache_get();
    errand *self = cache ? fl_arena_alloc(request->sample->arena, 1, sizeof *self) : NULL;
    if (!self)
        return fl_fail_memory(err);
    *self = (errand){.task.run = run_errand,
                     .fetcher = fetcher,
                     .request = request,
                     .next = fetcher->errands,
                     .link = &fetcher->errands,
                     .waiter.task = &self->task};
    request->was_cached = true;
    fl_lock(&cache->lock);
    fl_status status = fl_tasks_start(&cache->tasks, err);
    if (status == FL_OK)
        fl_tasks_post(&cache->tasks, &self->task);
    fl_unlock(&cache->lock);
    FL_TRY(status);
    if (self->next)
        self->next->link = &self->next;
    fetcher->errands = self;
    fetcher->unsettled++;
    return FL_OK;
}

static bool is_all_remote(const fl_sample *sample) {
    bool is_any = false;
    for (size_t i = 0; i < sample->count; i++) {
        const char *uri = sample->fields[i].extent.uri;
        if (uri && (!fl_is_remote(uri) || fl_store_check(uri, NULL) != FL_OK))
            return false;
        is_any = is_any || uri;
    }
    return is_any;
}

fl_fetcher *fl_fetcher_create(void (*done)(void *user, fl_fetch_request *request), void *user) {
    fl_fetcher *fetcher = fl_alloc_zeroed(1, sizeof *fetcher);
    if (!fetcher)
        return NULL;
    fetcher->readers = fl_thread_group_create("feedline-read", MOST_READERS, run_reader, fetcher);
    if (!fetcher->readers) {
        fl_free(fetcher);
        return NULL;
    }
    fetcher->done = done;
    fetcher->user = user;
    fetcher->last = &fetcher->first;
    fl_depth_tuner_init(&fetcher->tuner);
    fetcher->depth = fetcher->tuner.depth;
    pthread_mutex_init(&fetcher->lock, NULL);
    fl_cond_init(&fetcher->wake);
    fl_cond_init(&fetcher->settled);
    open_fetchers++;
    fl_files_hold();
    fl_remote_cache *cache = fl_remote_cache_peek();
    if (cache)
        fl_remote_cache_refresh(cache);
    return fetcher;
}

int fl_fetcher_depth(const fl_fetcher *fetcher) {
    return atomic_load_explicit(&fetcher->depth, memory_order_relaxed);
}

fl_status fl_fetcher_submit(fl_fetcher *fetcher, fl_fetch_request *request, fl_error *err) {
    bool is_remote = !request->load && is_all_remote(request->sample);
    request->io = (fl_io){0};
    request->was_cached = false;
    request->elapsed_ns = fl_now_ns();
    fl_lock(&fetcher->lock);
    fl_status status =
        is_remote ? send_errand(fetcher, request, err) : queue_for_reader(fetcher, request, err);
    if (status == FL_OK)
        fl_depth_tuner_begin(&fetcher->tuner, ++fetcher->flying);
    else
        request->elapsed_ns = 0;
    fl_unlock(&fetcher->lock);
    return status;
}

static void on_readers_gone(void *user) {
    fl_fetcher *fetcher = user;
    fl_files_let_go();
    fl_lock(&fetcher->lock);
    fetcher->has_lost_readers = true;
    bool is_last = !fetcher->unsettled;
    fl_unlock(&fetcher->lock);
    if (is_last)
        free_fetcher(fetcher);
}

void fl_fetcher_close(fl_fetcher *fetcher, int64_t deadline_ns, void (*then)(void *user)) {
    fl_lock(&fetcher->lock);
    fl_remote_cache *cache = fl_remote_cache_peek();
    fetcher->then = then;
    fetcher->is_closing = true;
    pthread_cond_broadcast(&fetcher->wake);
    for (errand *each = fetcher->errands; each; each = each->next)
        fl_waiter_stop(cache, &each->waiter);
    while (fetcher->unsettled && fl_cond_wait_until(&fetcher->settled, &fetcher->lock, deadline_ns))
        continue;
    fl_unlock(&fetcher->lock);
    /* Read-ahead belongs to no loader, so it ends with the last. */
    if (--open_fetchers == 0 && cache)
        fl_drop_read_ahead(cache);
    fl_thread_group_dismiss(fetcher->readers, deadline_ns, on_readers_gone);
}
