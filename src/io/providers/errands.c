/* Waiting for transfers, and the simplest calls that need it. */
#ifdef FL_HAVE_REMOTE

#include "base/interrupt.h"
#include "io/providers/network.h"

void fl_errands_open(fl_errands *group) {
    *group = (fl_errands){0};
    pthread_mutex_init(&group->lock, NULL);
    fl_cond_init(&group->changed);
}

static void on_done(fl_transfer *transfer) {
    fl_errand *errand = (fl_errand *)transfer;
    fl_errands *group = errand->group;
    fl_lock(&group->lock);
    errand->has_ended = true;
    pthread_cond_signal(&group->changed);
    fl_unlock(&group->lock);
}

fl_status fl_errands_start(fl_errands *group, fl_errand *errand, fl_error *err) {
    fl_call *call = errand->call.method ? &errand->call : NULL;
    if (call && call->body.size && !fl_sha256_text(call->body, call->body_hash))
        return fl_fail_memory(err);
    if (call)
        errand->transfer.extent.size_bytes = FL_WHOLE_OBJECT;
    errand->transfer.done = on_done;
    errand->group = group;
    FL_TRY(fl_network_submit(&errand->transfer, call, err));
    errand->next = group->first;
    group->first = errand;
    group->count++;
    return FL_OK;
}

static fl_errand *wait_for_one(fl_errands *group, int64_t deadline_ns) {
    fl_errand *found = NULL;
    fl_lock(&group->lock);
    do {
        fl_errand **link = &group->first;
        while (*link && !(*link)->has_ended)
            link = &(*link)->next;
        found = *link;
        if (found) {
            *link = found->next;
            group->count--;
        }
    } while (!found && fl_cond_wait_until(&group->changed, &group->lock, deadline_ns));
    fl_unlock(&group->lock);
    return found;
}

fl_status fl_errands_take(fl_errands *group, fl_errand **out, fl_error *err) {
    *out = NULL;
    /* The check may wait for the GIL, so a quick errand goes without one. */
    if (group->check_ns && fl_now_ns() >= group->check_ns) {
        group->check_ns = 0;
        FL_TRY(fl_check_interrupt(err));
    }
    if (!group->check_ns)
        group->check_ns = fl_now_ns() + FL_INTERRUPT_POLL_NS;
    *out = wait_for_one(group, group->check_ns);
    if (!*out)
        return FL_PENDING;
    const fl_transfer *transfer = &(*out)->transfer;
    if (transfer->status != FL_OK && err)
        *err = transfer->error;
    return transfer->status;
}

void fl_errands_close(fl_errands *group) {
    for (fl_errand *errand = group->first; errand; errand = errand->next)
        fl_remote_cancel(&errand->transfer);
    while (group->count) {
        fl_errand *errand = wait_for_one(group, FL_NEVER);
        if (errand) {
            fl_free(errand->transfer.data);
            errand->transfer.data = NULL;
        }
    }
    pthread_cond_destroy(&group->changed);
    pthread_mutex_destroy(&group->lock);
}

fl_status fl_errand_run(fl_errand *errand, fl_error *err) {
    fl_errands group;
    fl_errands_open(&group);
    fl_status status = fl_errands_start(&group, errand, err);
    if (status == FL_OK) {
        fl_errand *ended;
        do
            status = fl_errands_take(&group, &ended, err);
        while (status == FL_PENDING);
    }
    fl_errands_close(&group);
    errand->group = NULL;
    return status;
}

fl_status fl_remote_stat(const char *uri, fl_revision *out, fl_error *err) {
    fl_errand errand = {.transfer.extent.uri = uri};
    FL_TRY(fl_errand_run(&errand, err));
    fl_free(errand.transfer.data);
    *out = errand.transfer.revision;
    return FL_OK;
}

#endif
