#include "io/providers/calls.h"

#include "base/interrupt.h"

void fl_wait_group_open(fl_wait_group *group) {
    *group = (fl_wait_group){0};
    pthread_mutex_init(&group->lock, NULL);
    fl_cond_init(&group->changed);
}

static void on_done(fl_transfer *transfer) {
    fl_awaited *awaited = (fl_awaited *)transfer;
    fl_wait_group *group = awaited->group;
    fl_lock(&group->lock);
    awaited->has_ended = true;
    pthread_cond_signal(&group->changed);
    fl_unlock(&group->lock);
}

fl_status fl_wait_group_start(fl_wait_group *group, fl_awaited *awaited, fl_error *err) {
    awaited->transfer.done = on_done;
    awaited->group = group;
    FL_TRY(fl_remote_call(&awaited->transfer, awaited->call.method ? &awaited->call : NULL, err));
    awaited->next = group->first;
    group->first = awaited;
    group->count++;
    return FL_OK;
}

static fl_awaited *wait_for_one(fl_wait_group *group, int64_t deadline_ns) {
    fl_awaited *found = NULL;
    fl_lock(&group->lock);
    do {
        fl_awaited **link = &group->first;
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

fl_status fl_wait_group_take(fl_wait_group *group, fl_awaited **out, fl_error *err) {
    *out = NULL;
    /* The check may wait for the GIL, so a quick transfer goes without one. */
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

void fl_wait_group_close(fl_wait_group *group) {
    for (fl_awaited *awaited = group->first; awaited; awaited = awaited->next)
        fl_remote_cancel(&awaited->transfer);
    while (group->count) {
        fl_awaited *awaited = wait_for_one(group, FL_NEVER);
        if (awaited)
            fl_awaited_free(awaited);
    }
    pthread_cond_destroy(&group->changed);
    pthread_mutex_destroy(&group->lock);
}

fl_status fl_awaited_run(fl_awaited *awaited, fl_error *err) {
    fl_wait_group group;
    fl_wait_group_open(&group);
    fl_status status = fl_wait_group_start(&group, awaited, err);
    if (status == FL_OK) {
        fl_awaited *ended;
        do
            status = fl_wait_group_take(&group, &ended, err);
        while (status == FL_PENDING);
    }
    fl_wait_group_close(&group);
    awaited->group = NULL;
    return status;
}

void fl_awaited_free(fl_awaited *awaited) {
    fl_free(awaited->transfer.data);
    awaited->transfer.data = NULL;
    fl_strings_free(&awaited->call.reply_headers);
}

fl_status fl_remote_stat(const char *uri, fl_revision *out, fl_error *err) {
    fl_awaited awaited = {.transfer.extent.uri = uri};
    FL_TRY(fl_awaited_run(&awaited, err));
    fl_awaited_free(&awaited);
    *out = awaited.transfer.revision;
    return FL_OK;
}
