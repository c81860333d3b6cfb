#include "storage/fetch.h"

#include "base/crew.h"
#include "base/thread.h"
#include "storage/store.h"

enum {
    READERS = 32
};

bool fl_sample_needs_fetch(const fl_sample *sample) {
    for (size_t i = 0; i < sample->count; i++)
        if (sample->fields[i].extent.uri)
            return true;
    return false;
}

fl_status fl_fetch_sample(fl_sample *sample, bool may_wait, fl_io *io, fl_error *err) {
    for (fl_field *field = sample->fields; field < sample->fields + sample->count; field++) {
        if (!field->extent.uri)
            continue;
        fl_bytes bytes;
        FL_TRY(fl_store_read(&field->extent, may_wait, sample->arena, &bytes, io, err));
        field->value = fl_bytes_value(FL_KIND_BYTES, bytes.data, bytes.size);
        field->extent.uri = NULL;
    }
    return FL_OK;
}

struct fl_fetcher {
    void (*done)(void *user, fl_fetch_request *request);
    void (*then)(void *user);
    void *user;
    fl_crew *readers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    fl_fetch_request *first, **last;
    int unfinished; /* requests that wait or are being read */
    bool is_closing;
};

static void serve(fl_fetch_request *request) {
    int64_t start_ns = fl_now_ns();
    fl_sample *sample = request->sample;
    request->status = fl_fetch_sample(sample, false, &request->io, &request->error);
    request->was_cached = request->status != FL_PENDING;
    if (!request->was_cached)
        request->status = fl_fetch_sample(sample, true, &request->io, &request->error);
    request->elapsed_ns = fl_now_ns() - start_ns;
}

/* Ends the calling reader's last request, if it had one, and waits for the next. NULL at the end.
 */
static fl_fetch_request *next_request(fl_fetcher *fetcher, bool had_one, bool *is_closing) {
    pthread_mutex_lock(&fetcher->lock);
    fetcher->unfinished -= had_one;
    while (!fetcher->first && !fetcher->is_closing)
        pthread_cond_wait(&fetcher->wake, &fetcher->lock);
    fl_fetch_request *request = fetcher->first;
    if (request)
        fetcher->first = request->next;
    if (!fetcher->first)
        fetcher->last = &fetcher->first;
    *is_closing = fetcher->is_closing;
    pthread_mutex_unlock(&fetcher->lock);
    return request;
}

static void run_reader(void *user, int index) {
    (void)index;
    fl_fetcher *fetcher = user;
    bool is_closing;
    for (fl_fetch_request *request = next_request(fetcher, false, &is_closing); request;
         request = next_request(fetcher, true, &is_closing)) {
        if (is_closing)
            request->status = fl_fail(&request->error, FL_ERR_INTERRUPTED, "the loader was closed");
        else
            serve(request);
        fetcher->done(fetcher->user, request);
    }
}

fl_fetcher *fl_fetcher_create(void (*done)(void *user, fl_fetch_request *request), void *user) {
    fl_fetcher *fetcher = fl_alloc_zeroed(1, sizeof *fetcher);
    if (!fetcher)
        return NULL;
    fetcher->readers = fl_crew_create("feedline-read", READERS, run_reader, fetcher);
    if (!fetcher->readers) {
        fl_free(fetcher);
        return NULL;
    }
    fetcher->done = done;
    fetcher->user = user;
    fetcher->last = &fetcher->first;
    pthread_mutex_init(&fetcher->lock, NULL);
    fl_cond_init(&fetcher->wake);
    return fetcher;
}

int fl_fetcher_depth(const fl_fetcher *fetcher) {
    (void)fetcher;
    return READERS;
}

fl_status fl_fetcher_submit(fl_fetcher *fetcher, fl_fetch_request *request, fl_error *err) {
    fl_status status = FL_OK;
    pthread_mutex_lock(&fetcher->lock);
    if (fetcher->unfinished >= fl_crew_size(fetcher->readers))
        status = fl_crew_grow(fetcher->readers, err);
    /* One reader is enough to go on with. */
    if (fl_crew_size(fetcher->readers) > 0) {
        status = FL_OK;
        request->next = NULL;
        request->io = (fl_io){0};
        request->elapsed_ns = 0;
        request->was_cached = false;
        *fetcher->last = request;
        fetcher->last = &request->next;
        fetcher->unfinished++;
        pthread_cond_signal(&fetcher->wake);
    }
    pthread_mutex_unlock(&fetcher->lock);
    return status;
}

static void free_fetcher(void *user) {
    fl_fetcher *fetcher = user;
    fetcher->then(fetcher->user);
    pthread_cond_destroy(&fetcher->wake);
    pthread_mutex_destroy(&fetcher->lock);
    fl_free(fetcher);
}

void fl_fetcher_close(fl_fetcher *fetcher, int64_t deadline_ns, void (*then)(void *user)) {
    pthread_mutex_lock(&fetcher->lock);
    fetcher->then = then;
    fetcher->is_closing = true;
    pthread_cond_broadcast(&fetcher->wake);
    pthread_mutex_unlock(&fetcher->lock);
    fl_crew_dismiss(fetcher->readers, deadline_ns, free_fetcher);
}
