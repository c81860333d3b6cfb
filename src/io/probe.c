#include "io/probe.h"

#include "base/interrupt.h"
#include "base/memory.h"
#include "io/providers/remote.h"
#include "io/store.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#ifndef O_DIRECT
#define O_DIRECT 0
#endif

enum {
    SECTOR_BYTES = 4096, /* what direct reads are aligned to */
    CHUNK_BYTES = 1 << 20
};

typedef struct trial {
    const fl_probe *probe;
    int64_t last_start_ns;
    pthread_mutex_t lock;
    pthread_cond_t lane_ended;
    /* Under the lock. */
    size_t next;
    int running;
    bool is_given_up;
    fl_probe_result result;
    fl_status status;
    fl_error error;
} trial;

/* One read at a time, on a thread of its own. */
typedef struct lane {
    fl_transfer transfer; /* first, so that its callback finds the lane */
    trial *owner;
    pthread_t thread;
    pthread_cond_t transfer_ended;
    bool is_flying;
    uint8_t *buffer;
} lane;

/* The bytes read, or -1 with errno. */
static int64_t read_file(const fl_extent *extent, int flags, uint8_t *aligned) {
    int fd = open(extent->uri, O_RDONLY | O_CLOEXEC | O_NONBLOCK | flags);
    if (fd < 0)
        return -1;
    uint64_t at = extent->offset / SECTOR_BYTES * SECTOR_BYTES;
    uint64_t end = extent->offset + extent->size_bytes;
    ssize_t got = 0;
    while (at < end) {
        uint64_t left = (end - at + SECTOR_BYTES - 1) / SECTOR_BYTES * SECTOR_BYTES;
        size_t wanted = left < CHUNK_BYTES ? (size_t)left : CHUNK_BYTES;
        if ((got = pread(fd, aligned, wanted, (off_t)at)) > 0)
            at += (uint64_t)got;
        if (got != (ssize_t)wanted)
            break;
    }
    int os_error = errno;
    close(fd);
    errno = os_error;
    if (got < 0)
        return -1;
    return at <= extent->offset ? 0 : (int64_t)((at < end ? at : end) - extent->offset);
}

static fl_status read_local(lane *self, const fl_extent *extent, fl_probe_result *out,
                            fl_error *err) {
    if (!self->buffer && !(self->buffer = fl_alloc(CHUNK_BYTES + SECTOR_BYTES, 1)))
        return fl_fail_memory(err);
    uint8_t *aligned = self->buffer + (-(uintptr_t)self->buffer & (SECTOR_BYTES - 1));
    out->is_past_cache = O_DIRECT != 0;
    if ((out->bytes = read_file(extent, O_DIRECT, aligned)) < 0 && errno == EINVAL) {
        out->is_past_cache = false;
        out->bytes = read_file(extent, 0, aligned);
    }
    return out->bytes < 0 ? fl_fail_os(err, errno, "%s", extent->uri) : FL_OK;
}

static void on_transferred(fl_transfer *transfer) {
    lane *self = (lane *)transfer;
    trial *owner = self->owner;
    fl_lock(&owner->lock);
    self->is_flying = false;
    pthread_cond_signal(&self->transfer_ended);
    fl_unlock(&owner->lock);
}

static fl_status read_remote(lane *self, const fl_extent *extent, fl_probe_result *out,
                             fl_error *err) {
    trial *owner = self->owner;
    self->transfer = (fl_transfer){.extent = *extent, .done = on_transferred};
    self->is_flying = true;
    FL_TRY(fl_remote_submit(&self->transfer, err));
    fl_lock(&owner->lock);
    for (bool is_cancelled = false; self->is_flying;) {
        if (owner->is_given_up && !is_cancelled) {
            is_cancelled = true;
            fl_unlock(&owner->lock);
            fl_remote_cancel(&self->transfer);
            fl_lock(&owner->lock);
        } else {
            fl_cond_wait_until(&self->transfer_ended, &owner->lock,
                               fl_now_ns() + FL_INTERRUPT_POLL_NS);
        }
    }
    fl_unlock(&owner->lock);
    fl_free(self->transfer.data);
    out->is_past_cache = true;
    out->bytes = (int64_t)self->transfer.size_bytes;
    *err = self->transfer.error;
    return self->transfer.status;
}

/* With the lock. */
static void give_up(trial *self, fl_status status, const fl_error *error) {
    if (!self->is_given_up && status != FL_OK) {
        self->status = status;
        self->error = *error;
    }
    self->is_given_up = true;
}

static void *run_lane(void *argument) {
    lane *self = argument;
    trial *owner = self->owner;
    const fl_probe *probe = owner->probe;
    fl_lock(&owner->lock);
    for (bool is_first = true;
         !owner->is_given_up && (is_first || fl_now_ns() < owner->last_start_ns);
         is_first = false) {
        fl_extent extent = probe->extents[owner->next++ % probe->count];
        fl_unlock(&owner->lock);
        if (extent.size_bytes > probe->most_bytes)
            extent.size_bytes = probe->most_bytes;
        fl_probe_result one = {0};
        fl_error error;
        int64_t start_ns = fl_now_ns();
        fl_status status = fl_is_remote(extent.uri) ? read_remote(self, &extent, &one, &error)
                                                    : read_local(self, &extent, &one, &error);
        int64_t read_ns = fl_now_ns() - start_ns;
        fl_lock(&owner->lock);
        if (status != FL_OK) {
            give_up(owner, status, &error);
            break;
        }
        owner->result.reads++;
        owner->result.bytes += one.bytes;
        owner->result.read_ns += read_ns;
        owner->result.is_past_cache &= one.is_past_cache;
    }
    owner->running--;
    pthread_cond_signal(&owner->lane_ended);
    fl_unlock(&owner->lock);
    return NULL;
}

/* With the lock. */
static void await_lanes(trial *self, int64_t deadline_ns) {
    while (self->running && !self->is_given_up) {
        fl_cond_wait_until(&self->lane_ended, &self->lock, fl_now_ns() + FL_INTERRUPT_POLL_NS);
        fl_unlock(&self->lock);
        fl_error error;
        fl_status status = fl_check_interrupt(&error);
        fl_lock(&self->lock);
        if (status != FL_OK || fl_now_ns() >= deadline_ns)
            give_up(self, status, &error);
    }
}

fl_status fl_probe_run(const fl_probe *probe, fl_probe_result *out, fl_error *err) {
    if (!probe->count || probe->depth < 1 || probe->depth > FL_MOST_PROBE_DEPTH ||
        !probe->most_bytes || probe->most_bytes > FL_MOST_PROBE_BYTES)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "a probe takes some extents, a depth of 1 to %d and reads of 1 to %d bytes",
                       FL_MOST_PROBE_DEPTH, FL_MOST_PROBE_BYTES);
    lane *lanes = fl_alloc((size_t)probe->depth, sizeof *lanes);
    if (!lanes)
        return fl_fail_memory(err);
    trial self = {.probe = probe, .result.is_past_cache = true};
    pthread_mutex_init(&self.lock, NULL);
    fl_cond_init(&self.lane_ended);

    /* The lanes wait for the lock, so the clock starts when all of them exist. */
    fl_lock(&self.lock);
    while (self.running < probe->depth && !self.is_given_up) {
        lane *added = &lanes[self.running];
        *added = (lane){.owner = &self};
        fl_cond_init(&added->transfer_ended);
        fl_error error;
        fl_status status = fl_thread_start(&added->thread, "fl-probe", run_lane, added, &error);
        if (status == FL_OK) {
            self.running++;
        } else {
            pthread_cond_destroy(&added->transfer_ended);
            give_up(&self, status, &error);
        }
    }
    int started = self.running;
    int64_t start_ns = fl_now_ns();
    self.last_start_ns = start_ns + probe->duration_ns;
    await_lanes(&self, start_ns + probe->patience_ns);
    self.result.elapsed_ns = fl_now_ns() - start_ns;
    fl_unlock(&self.lock);

    for (int i = 0; i < started; i++) {
        pthread_join(lanes[i].thread, NULL);
        pthread_cond_destroy(&lanes[i].transfer_ended);
        fl_free(lanes[i].buffer);
    }
    fl_free(lanes);
    pthread_cond_destroy(&self.lane_ended);
    pthread_mutex_destroy(&self.lock);
    *out = self.result;
    if (self.status != FL_OK && err)
        *err = self.error;
    return self.status;
}
