#include "base/thread_group.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/thread.h"

typedef struct member {
    fl_thread_group *group;
    pthread_t thread;
    bool has_returned;
} member;

struct fl_thread_group {
    fl_refs refs; /* the owner and each running thread */
    const char *name;
    void (*run)(void *user, int index);
    void (*then)(void *user);
    void *user;
    pthread_mutex_t lock;
    pthread_cond_t returned;
    int size, capacity;
    member members[];
};

fl_thread_group *fl_thread_group_create(const char *name, int capacity,
                                        void (*run)(void *user, int index), void *user) {
    fl_thread_group *group = fl_alloc_zeroed(1, sizeof *group + (size_t)capacity * sizeof(member));
    if (!group)
        return NULL;
    group->refs = 1;
    group->name = name;
    group->run = run;
    group->user = user;
    group->capacity = capacity;
    pthread_mutex_init(&group->lock, NULL);
    fl_cond_init(&group->returned);
    return group;
}

static void leave(fl_thread_group *group) {
    if (!fl_unref(&group->refs))
        return;
    group->then(group->user);
    pthread_cond_destroy(&group->returned);
    pthread_mutex_destroy(&group->lock);
    fl_free(group);
}

static void run_job(void *user) {
    member *self = user;
    self->group->run(self->group->user, (int)(self - self->group->members));
}

static void *run_member(void *argument) {
    member *self = argument;
    fl_thread_group *group = self->group;
    fl_thread_run_job(run_job, self);
    fl_lock(&group->lock);
    self->has_returned = true;
    pthread_cond_signal(&group->returned);
    fl_unlock(&group->lock);
    leave(group);
    return NULL;
}

fl_status fl_thread_group_grow(fl_thread_group *group, fl_error *err) {
    if (group->size == group->capacity)
        return FL_OK;
    member *added = &group->members[group->size];
    added->group = group;
    fl_ref(&group->refs);
    fl_status status = fl_thread_start(&added->thread, group->name, run_member, added, err);
    if (status == FL_OK)
        group->size++;
    else
        fl_unref(&group->refs);
    return status;
}

void fl_thread_group_dismiss(fl_thread_group *group, int64_t deadline_ns,
                             void (*then)(void *user)) {
    group->then = then;
    for (member *each = group->members; each < group->members + group->size; each++) {
        bool waiting = !pthread_equal(each->thread, pthread_self());
        fl_lock(&group->lock);
        while (waiting && !each->has_returned)
            waiting = fl_cond_wait_until(&group->returned, &group->lock, deadline_ns);
        bool has_returned = each->has_returned;
        fl_unlock(&group->lock);
        if (has_returned)
            pthread_join(each->thread, NULL);
        else
            pthread_detach(each->thread);
    }
    leave(group);
}
