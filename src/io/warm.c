#include "io/warm.h"

#include "base/interrupt.h"
#include "io/fetch.h"
#include "io/object.h"
#include "io/providers/remote.h"
#include "io/store.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define MOST_IN_FLIGHT_BYTES (UINT64_C(128) << 20)

typedef struct warmer {
    fl_fetcher *fetcher;
    fl_progress_fn progress;
    void *user;
    int64_t polled_ns;
    pthread_mutex_t lock;
    pthread_cond_t read_ended;
    int in_flight;
    uint64_t in_flight_bytes;
    int64_t done_bytes;
    fl_status status;
    fl_error error;
} warmer;

typedef struct block_read {
    fl_fetch_request request; /* first, so that it leads back here */
    fl_sample sample;
    fl_field field;
    fl_arena arena;
    char uri[];
} block_read;

static void on_warmed(void *user, fl_fetch_request *request) {
    warmer *self = user;
    block_read *part = (block_read *)request;
    fl_lock(&self->lock);
    if (request->status != FL_OK && self->status == FL_OK) {
        self->error = request->error;
        self->status = fl_object_blame(part->uri, request->status, &self->error);
    }
    self->done_bytes += request->io.bytes;
    self->in_flight--;
    self->in_flight_bytes -= part->field.extent.size_bytes;
    pthread_cond_signal(&self->read_ended);
    fl_unlock(&self->lock);
    fl_arena_free(&part->arena);
    fl_free(part);
}

/* Waits until another block may be read, or if `is_last`, until all are done. */
static fl_status await(warmer *self, bool is_last, fl_error *err) {
    for (bool is_ready = false; !is_ready;) {
        fl_lock(&self->lock);
        is_ready = is_last ? !self->in_flight
                           : self->in_flight < fl_fetcher_depth(self->fetcher) &&
                                 self->in_flight_bytes < MOST_IN_FLIGHT_BYTES;
        if (!is_ready)
            fl_cond_wait_until(&self->read_ended, &self->lock, fl_now_ns() + FL_INTERRUPT_POLL_NS);
        fl_status status = self->status;
        int64_t done_bytes = self->done_bytes;
        if (status != FL_OK && err)
            *err = self->error;
        fl_unlock(&self->lock);
        FL_TRY(status);
        if (fl_now_ns() - self->polled_ns < FL_INTERRUPT_POLL_NS)
            continue;
        self->polled_ns = fl_now_ns();
        FL_TRY(fl_check_interrupt(err));
        if (self->progress && !self->progress(self->user, done_bytes))
            return fl_fail(err, FL_ERR_INTERRUPTED, "the warming was interrupted");
    }
    return FL_OK;
}

static fl_status warm_object(warmer *self, const char *folder, const char *name,
                             fl_revision revision, fl_error *err) {
    size_t uri_bytes = strlen(folder) + strlen(name) + 1;
    for (uint64_t offset = 0; offset < revision.size_bytes; offset += FL_BLOCK_BYTES) {
        FL_TRY(await(self, false, err));
        block_read *part = fl_alloc_zeroed(1, sizeof *part + uri_bytes);
        if (!part)
            return fl_fail_memory(err);
        snprintf(part->uri, uri_bytes, "%s%s", folder, name);
        uint64_t size_bytes = FL_MIN(revision.size_bytes - offset, FL_BLOCK_BYTES);
        part->field.extent =
            (fl_extent){part->uri, offset, size_bytes, revision, .is_sequential = false};
        part->sample = (fl_sample){.arena = &part->arena, .fields = &part->field, .count = 1};
        part->request.sample = &part->sample;
        fl_lock(&self->lock);
        self->in_flight++;
        self->in_flight_bytes += size_bytes;
        fl_unlock(&self->lock);
        fl_status status = fl_fetcher_submit(self->fetcher, &part->request, err);
        if (status != FL_OK) {
            fl_free(part);
            return status;
        }
    }
    return FL_OK;
}

static fl_status warm_folder(warmer *self, const char *uri, fl_warming *out, fl_error *err) {
    size_t length = strlen(uri);
    char *folder = fl_alloc(length + 2, 1);
    if (!folder)
        return fl_fail_memory(err);
    snprintf(folder, length + 2, "%s%s", uri, uri[length - 1] == '/' ? "" : "/");
    fl_objects objects = {0};
    fl_status status = fl_remote_list(folder, NULL, NULL, &objects, err);
    if (status == FL_OK && !objects.names.count)
        status = fl_fail_os(err, ENOENT, "there is no such object, and none under that prefix");
    fl_object_blame(uri, status, err);
    for (size_t i = 0; i < objects.names.count && status == FL_OK; i++) {
        out->objects++;
        out->total_bytes += (int64_t)objects.revisions[i].size_bytes;
        status = warm_object(self, folder, fl_strings_get(&objects.names, i).data,
                             objects.revisions[i], err);
    }
    fl_objects_free(&objects);
    fl_free(folder);
    return status;
}

static fl_status warm(warmer *self, const char *uri, fl_warming *out, fl_error *err) {
    bool can_list = fl_remote_can_list(uri);
    if (can_list && (uri[strlen(uri) - 1] == '/' || !fl_uri_split(uri).path.size))
        return warm_folder(self, uri, out, err);
    fl_revision revision;
    fl_error error;
    fl_status status = fl_store_stat(uri, &revision, &error);
    if (status == FL_ERR_IO && error.os_error == ENOENT && can_list)
        return warm_folder(self, uri, out, err);
    if (status != FL_OK && err)
        *err = error;
    FL_TRY(fl_object_blame(uri, status, err));
    out->objects++;
    out->total_bytes += (int64_t)revision.size_bytes;
    return warm_object(self, uri, "", revision, err);
}

fl_status fl_cache_warm(const char *uri, fl_progress_fn progress, void *user, fl_warming *out,
                        fl_error *err) {
    if (!fl_is_remote(uri))
        return fl_fail(err, FL_ERR_ARGUMENT, "%s is local, and only remote data is cached", uri);
    warmer self = {.progress = progress, .user = user};
    self.fetcher = fl_fetcher_create(on_warmed, &self);
    if (!self.fetcher)
        return fl_fail_memory(err);
    pthread_mutex_init(&self.lock, NULL);
    fl_cond_init(&self.read_ended);
    fl_status status = warm(&self, uri, out, err);
    if (status == FL_OK)
        status = await(&self, true, err);
    fl_fetcher_close(self.fetcher, FL_NEVER, NULL);
    pthread_cond_destroy(&self.read_ended);
    pthread_mutex_destroy(&self.lock);
    return status;
}
