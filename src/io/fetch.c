#include "io/fetch.h"

#include "base/descriptors.h"
#include "data/pointer.h"
#include "io/depth.h"
#include "io/providers/uri.h"
#include "io/store.h"

#include <errno.h>
#include <string.h>

enum {
    MOST_READERS = 128,
    MERGED_GAP_BYTES = 16 << 10,
    /* On a network file system, even a try that does not wait for data costs a round trip. */
    RETRY_AT_ONCE_EVERY = 8
};

/* ---- Samples ---- */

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
    while (first < end && !fl_field_needs_fetch(first))
        first++;
    if (first == end)
        return NULL;
    *span = first->extent;
    if (first->fetching == FL_FETCH_REVISION) {
        *span = (fl_extent){span->uri, .gives_revision = true};
        return first;
    }
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (const fl_field *field = first + 1; field < end; field++) {
            const fl_extent *other = &field->extent;
            if (field->fetching != FL_FETCH_BYTES || !are_of_one_object(span, other))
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
static fl_status distribute(fl_sample *sample, fl_field *first, const fl_extent *span,
                            fl_bytes bytes, fl_io *io, fl_error *err) {
    for (fl_field *field = first; field < sample->fields + sample->count; field++) {
        const fl_extent *own = &field->extent;
        fl_bytes part = bytes;
        if (field->fetching == FL_FETCH_BYTES && are_of_one_object(span, own) &&
            own->offset >= span->offset &&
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

static fl_status take_revision(fl_field *field, fl_bytes found, fl_error *err) {
    fl_extent *extent = &field->extent;
    fl_revision revision;
    if (!found.data)
        return fl_fail_memory(err);
    memcpy(&revision, found.data, sizeof revision);
    bool is_as_indexed =
        !extent->revision.size_bytes || extent->revision.size_bytes == revision.size_bytes;
    bool has_ranges = revision.tag && revision.size_bytes > FL_TINY_FILE_BYTES && is_as_indexed;
    field->fetching = has_ranges ? FL_FETCH_NOTHING : FL_FETCH_BYTES;
    if (has_ranges)
        extent->revision = revision;
    return FL_OK;
}

/* The caller names a sample by its first file, so an error in another has to name that. */
static fl_status name_file(const fl_sample *sample, const fl_field *failed, const char *uri,
                           fl_status status, fl_error *err) {
    bool is_other = false;
    for (const fl_field *field = sample->fields; field < failed; field++)
        is_other = is_other || field->extent.size_bytes;
    if (failed->is_extra || (is_other && failed->extent.size_bytes == FL_WHOLE_OBJECT))
        fl_name_uri(err, uri);
    return status;
}

static fl_status fetch_own(fl_sample *sample, bool may_wait, fl_async *async, fl_io *io,
                           fl_error *err) {
    fl_extent span;
    for (fl_field *first; (first = next_span(sample, &span));) {
        fl_bytes bytes;
        fl_status status =
            fl_store_read_async(&span, may_wait, async, sample->arena, &bytes, io, err);
        if (status == FL_PENDING) /* another thread may have the sample by now */
            return status;
        if (status == FL_ERR_IO && first->is_optional && err && err->os_error == ENOENT) {
            *first = (fl_field){.name = first->name, .value = fl_bytes_value(FL_KIND_NULL, "", 0)};
            continue;
        }
        if (status == FL_OK) {
            io->bytes -= (int64_t)bytes.size; /* the gaps do not count */
            status = span.gives_revision ? take_revision(first, bytes, err)
                                         : distribute(sample, first, &span, bytes, io, err);
        }
        if (status != FL_OK)
            return name_file(sample, first, span.uri, status, err);
    }
    return FL_OK;
}

static fl_status fetch(fl_sample *sample, bool may_wait, fl_async *async, fl_io *io,
                       fl_error *err) {
    FL_TRY(fetch_own(sample, may_wait, async, io, err));
    for (fl_sample *partner = sample->partner; partner; partner = partner->partner) {
        partner->arena = sample->arena;
        fl_status status = fetch_own(partner, may_wait, async, io, err);
        if (status != FL_OK) /* after FL_PENDING, another thread may have the sample */
            return status == FL_PENDING ? status : fl_name_partner(partner, status, err);
    }
    return FL_OK;
}

fl_status fl_fetch_sample(fl_sample *sample, bool may_wait, fl_io *io, fl_error *err) {
    return fetch(sample, may_wait, NULL, io ? io : &(fl_io){0}, err);
}

/* ---- The fetcher ---- */

struct fl_fetcher {
    fl_task_group group; /* first, so that its address is this struct's */
    void (*done)(void *user, fl_fetch_request *request);
    void (*then)(void *user);
    void *user;
    atomic_bool is_closing;
    atomic_uint waits_in_a_row;
    atomic_int in_flight;
    fl_depth_tuner tuner;
};

static fl_status begin_request(fl_fetcher *fetcher, fl_fetch_request *request) {
    fl_error *err = &request->error;
    if (fetcher->is_closing)
        return fl_fail(err, FL_ERR_INTERRUPTED, "the loader was closed");
    if (request->load) {
        int64_t start_ns = fl_now_ns();
        fl_status status = request->load(request, err);
        request->was_cached = fl_now_ns() - start_ns < FL_NS_PER_MS / 4;
        if (status != FL_OK || !fl_sample_needs_fetch(request->sample))
            return status;
    }
    fl_status status = fetcher->waits_in_a_row++ % RETRY_AT_ONCE_EVERY == 0
                           ? fetch(request->sample, false, &request->async, &request->io, err)
                           : FL_PENDING;
    request->was_cached = status != FL_PENDING;
    if (!request->was_cached)
        return fetch(request->sample, true, &request->async, &request->io, err);
    fetcher->waits_in_a_row = 0;
    return status;
}

static void run_request(fl_task *task) {
    fl_fetcher *fetcher = (fl_fetcher *)task->group;
    fl_fetch_request *request = (void *)((char *)task - offsetof(fl_fetch_request, async.task));
    fl_status status = request->async.read ? fetch(request->sample, true, &request->async,
                                                   &request->io, &request->error)
                                           : begin_request(fetcher, request);
    if (status == FL_PENDING) /* the store will submit the task again */
        return;
    request->status = status;
    /* Until now, `elapsed_ns` has held the time of submission. */
    int64_t now_ns = fl_now_ns();
    if (!request->was_cached && status == FL_OK)
        fl_depth_tuner_end(&fetcher->tuner, request->elapsed_ns, now_ns);
    request->elapsed_ns = now_ns - request->elapsed_ns;
    fetcher->in_flight--;
    fl_task_group_release(&fetcher->group);
    fl_task_is_ending();
    fetcher->done(fetcher->user, request);
}

fl_fetcher *fl_fetcher_create(void (*done)(void *user, fl_fetch_request *request), void *user) {
    fl_fetcher *fetcher = fl_alloc_zeroed(1, sizeof *fetcher);
    if (!fetcher)
        return NULL;
    fetcher->group.most_running = fl_descriptor_share(MOST_READERS);
    fetcher->done = done;
    fetcher->user = user;
    fl_depth_tuner_init(&fetcher->tuner);
    fl_stores_notify(FL_FETCHER_OPENED);
    return fetcher;
}

int fl_fetcher_depth(const fl_fetcher *fetcher) {
    return fetcher->tuner.depth;
}

static bool has_local_extent(const fl_sample *sample) {
    for (size_t i = 0; i < sample->count; i++)
        if (fl_field_needs_fetch(&sample->fields[i]) && !fl_is_remote(sample->fields[i].extent.uri))
            return true;
    return sample->partner && has_local_extent(sample->partner);
}

fl_status fl_fetcher_submit(fl_fetcher *fetcher, fl_fetch_request *request, fl_error *err) {
    request->io = (fl_io){0};
    request->was_cached = false;
    request->elapsed_ns = 0;
    FL_TRY(fl_task_group_start(&fetcher->group, err));
    request->elapsed_ns = fl_now_ns();
    request->async = (fl_async){
        .task = {.run = run_request, .group = &fetcher->group, .stop = &fetcher->is_closing}};
    request->async.task.will_block = request->load || has_local_extent(request->sample);
    fl_depth_tuner_begin(&fetcher->tuner, ++fetcher->in_flight);
    fl_task_group_hold(&fetcher->group);
    fl_task_submit(&request->async.task);
    return FL_OK;
}

static void free_fetcher(void *user) {
    fl_fetcher *fetcher = user;
    if (fetcher->then)
        fetcher->then(fetcher->user);
    fl_free(fetcher);
}

void fl_fetcher_close(fl_fetcher *fetcher, int64_t deadline_ns, void (*then)(void *user)) {
    fetcher->then = then;
    fetcher->is_closing = true;
    fl_stores_notify(FL_FETCHER_STOPPED);
    fl_task_group_wait(&fetcher->group, deadline_ns);
    fl_stores_notify(FL_FETCHER_CLOSED);
    fl_task_group_close(&fetcher->group, deadline_ns, free_fetcher, fetcher);
}
