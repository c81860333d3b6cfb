#include "base/interrupt.h"
#include "storage/net/remote.h"
#include "storage/store.h"

typedef struct waiter {
    fl_transfer transfer;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool is_done;
} waiter;

static void on_done(fl_transfer *transfer) {
    waiter *self = (waiter *)transfer;
    pthread_mutex_lock(&self->lock);
    self->is_done = true;
    pthread_cond_signal(&self->wake);
    pthread_mutex_unlock(&self->lock);
}

static fl_status read_object(const fl_extent *extent, bool may_wait, fl_arena *arena, fl_bytes *out,
                             fl_error *err) {
    if (!may_wait)
        return FL_PENDING;
    waiter self = {.transfer = {.extent = *extent, .done = on_done}};
    pthread_mutex_init(&self.lock, NULL);
    fl_cond_init(&self.wake);
    FL_TRY(fl_remote_submit(&self.transfer, err));
    pthread_mutex_lock(&self.lock);
    while (!self.is_done) {
        if (fl_cond_wait_until(&self.wake, &self.lock, fl_now_ns() + FL_INTERRUPT_POLL_NS))
            continue;
        pthread_mutex_unlock(&self.lock);
        if (fl_check_interrupt(NULL) != FL_OK)
            fl_remote_cancel(&self.transfer);
        pthread_mutex_lock(&self.lock);
    }
    pthread_mutex_unlock(&self.lock);
    if (self.transfer.status != FL_OK) {
        if (err)
            *err = self.transfer.error;
        return self.transfer.status;
    }
    out->size = self.transfer.size_bytes;
    out->data = (const uint8_t *)fl_arena_copy(arena, self.transfer.data, out->size);
    fl_free(self.transfer.data);
    return out->data ? FL_OK : fl_fail_memory(err);
}

const fl_store_ops fl_remote_stores[3] = {{"s3", read_object, fl_remote_stat},
                                          {"http", read_object, fl_remote_stat},
                                          {"https", read_object, fl_remote_stat}};
