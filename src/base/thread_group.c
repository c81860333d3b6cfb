#include "base/thread_group.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/thread.h"

typedef struct member {
    fl_thread_group *crew;
    pthread_t thread;
    void (*last)(void);
    bool has_returned;
} member;

static _Thread_local member *running;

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
    fl_thread_group *crew = fl_alloc_zeroed(1, sizeof *crew + (size_t)capacity * sizeof(member));
    if (!crew)
        return NULL;
    crew->refs = 1;
    crew->name = name;
    crew->run = run;
    crew->user = user;
    crew->capacity = capacity;
    pthread_mutex_init(&crew->lock, NULL);
    fl_cond_init(&crew->returned);
    return crew;
}

int fl_thread_group_size(const fl_thread_group *crew) {
    return crew->size;
}

static void leave(fl_thread_group *crew) {
    if (!fl_unref(&crew->refs))
        return;
    crew->then(crew->user);
    pthread_cond_destroy(&crew->returned);
    pthread_mutex_destroy(&crew->lock);
    fl_free(crew);
}

bool fl_thread_group_at_return(void (*last)(void)) {
    if (running)
        running->last = last;
    return running;
}

static void *run_member(void *argument) {
    member *self = argument;
    fl_thread_group *crew = self->crew;
    running = self;
    crew->run(crew->user, (int)(self - crew->members));
    running = NULL;
    if (self->last)
        self->last();
    fl_lock(&crew->lock);
    self->has_returned = true;
    pthread_cond_signal(&crew->returned);
    fl_unlock(&crew->lock);
    leave(crew);
    return NULL;
}

fl_status fl_thread_group_grow(fl_thread_group *crew, fl_error *err) {
    if (crew->size == crew->capacity)
        return FL_OK;
    member *added = &crew->members[crew->size];
    added->crew = crew;
    fl_ref(&crew->refs);
    fl_status status = fl_thread_start(&added->thread, crew->name, run_member, added, err);
    if (status == FL_OK)
        crew->size++;
    else
        fl_unref(&crew->refs);
    return status;
}

void fl_thread_group_dismiss(fl_thread_group *crew, int64_t deadline_ns, void (*then)(void *user)) {
    crew->then = then;
    for (member *each = crew->members; each < crew->members + crew->size; each++) {
        bool waiting = !pthread_equal(each->thread, pthread_self());
        fl_lock(&crew->lock);
        while (waiting && !each->has_returned)
            waiting = fl_cond_wait_until(&crew->returned, &crew->lock, deadline_ns);
        bool has_returned = each->has_returned;
        fl_unlock(&crew->lock);
        if (has_returned)
            pthread_join(each->thread, NULL);
        else
            pthread_detach(each->thread);
    }
    leave(crew);
}
