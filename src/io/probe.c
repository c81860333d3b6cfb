#include "io/probe.h"

#include "base/interrupt.h"
#include "base/io_pool.h"
#include "io/providers/remote.h"
#include "io/store.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum {
    SECTOR_BYTES = 4096, /* what direct reads are aligned to */
    CHUNK_BYTES = 1 << 20
};

/* Makes one read at a time, on the I/O pool. */
typedef struct lane {
    fl_task task; /* first, so that it leads back here */
    struct probe_run *owner;
    uint8_t *buffer;
    fl_probe_result result;
} lane;

typedef struct probe_run {
    const fl_probe *probe;
    pthread_mutex_t lock;
    pthread_cond_t all_ready;
    int ready_count; /* under the lock */
    _Atomic int64_t start_ns;
    atomic_size_t next;
    fl_first_error failure; /* it is set with no status at the timeout */
} probe_run;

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

static fl_status read_local(lane *self, const fl_extent *extent, fl_error *err) {
    if (!self->buffer && !(self->buffer = fl_alloc(CHUNK_BYTES + SECTOR_BYTES, 1)))
        return fl_fail_memory(err);
    uint8_t *aligned = self->buffer + (-(uintptr_t)self->buffer & (SECTOR_BYTES - 1));
    int64_t bytes = read_file(extent, O_DIRECT, aligned);
    if (bytes < 0 && errno == EINVAL) {
        self->result.is_past_cache = false;
        bytes = read_file(extent, 0, aligned);
    }
    if (bytes < 0)
        return fl_fail_os(err, errno, "%s", extent->uri);
    self->result.bytes += bytes;
    return FL_OK;
}

static fl_status read_remote(lane *self, const fl_extent *extent, fl_error *err) {
    fl_awaited read = {.transfer.extent = *extent};
    FL_TRY(fl_awaited_run(&read, err));
    self->result.bytes += (int64_t)read.transfer.size_bytes;
    fl_awaited_free(&read);
    return FL_OK;
}

/* The pool adds its threads one by one, so the clock starts when every lane has one. */
static void await_other_lanes(probe_run *self) {
    fl_lock(&self->lock);
    if (++self->ready_count == self->probe->depth) {
        self->start_ns = fl_now_ns();
        pthread_cond_broadcast(&self->all_ready);
    }
    while (self->ready_count < self->probe->depth && !self->failure.is_set)
        fl_cond_wait_until(&self->all_ready, &self->lock, fl_now_ns() + FL_INTERRUPT_POLL_NS);
    fl_unlock(&self->lock);
}

static void run_lane(fl_task *task) {
    lane *self = (lane *)task;
    probe_run *owner = self->owner;
    const fl_probe *probe = owner->probe;
    await_other_lanes(owner);
    do {
        fl_extent extent = probe->extents[owner->next++ % probe->count];
        extent.size_bytes = FL_MIN(extent.size_bytes, probe->most_bytes);
        fl_error error;
        int64_t start_ns = fl_now_ns();
        fl_status status = fl_is_remote(extent.uri) ? read_remote(self, &extent, &error)
                                                    : read_local(self, &extent, &error);
        if (status != FL_OK) {
            fl_first_error_note(&owner->failure, status, &error);
            return;
        }
        self->result.reads++;
        self->result.read_ns += fl_now_ns() - start_ns;
    } while (!owner->failure.is_set && fl_now_ns() < owner->start_ns + probe->duration_ns);
}

fl_status fl_probe_run(const fl_probe *probe, fl_probe_result *out, fl_error *err) {
    if (!probe->count || probe->depth < 1 || probe->depth > FL_MOST_PROBE_DEPTH ||
        !probe->most_bytes || probe->most_bytes > FL_MOST_PROBE_BYTES)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "a probe takes some extents, a depth of 1 to %d and reads of 1 to %d bytes",
                       FL_MOST_PROBE_DEPTH, FL_MOST_PROBE_BYTES);
    fl_task_group tasks = {.most_running = probe->depth};
    lane *lanes = fl_alloc((size_t)probe->depth, sizeof *lanes);
    fl_status status = lanes ? fl_task_group_start(&tasks, err) : fl_fail_memory(err);
    int count = status == FL_OK ? probe->depth : 0;
    probe_run self = {.probe = probe, .lock = PTHREAD_MUTEX_INITIALIZER, .start_ns = fl_now_ns()};
    fl_cond_init(&self.all_ready);
    for (int i = 0; i < count; i++) {
        lanes[i] = (lane){{.run = run_lane, .group = &tasks, .stop = &self.failure.is_set},
                          &self,
                          .result.is_past_cache = true};
        fl_task_submit(&lanes[i].task);
    }
    while (!self.failure.is_set &&
           !fl_task_group_wait(&tasks, fl_now_ns() + FL_INTERRUPT_POLL_NS)) {
        fl_error error;
        fl_first_error_note(&self.failure, fl_check_interrupt(&error), &error);
        if (fl_now_ns() >= self.start_ns + probe->patience_ns)
            self.failure.is_set = true;
    }
    *out = (fl_probe_result){.elapsed_ns = fl_now_ns() - self.start_ns, .is_past_cache = true};
    fl_task_group_close(&tasks, FL_NEVER, NULL, NULL);
    for (int i = 0; i < count; i++) {
        out->reads += lanes[i].result.reads;
        out->bytes += lanes[i].result.bytes;
        out->read_ns += lanes[i].result.read_ns;
        out->is_past_cache &= lanes[i].result.is_past_cache;
        fl_free(lanes[i].buffer);
    }
    fl_free(lanes);
    pthread_cond_destroy(&self.all_ready);
    pthread_mutex_destroy(&self.lock);
    return status == FL_OK ? fl_first_error_get(&self.failure, err) : status;
}
