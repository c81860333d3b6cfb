#include "base/crew.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/thread.h"

typedef struct member {
    fl_crew *crew;
    pthread_t thread;
    void (*last)(void);
    bool has_returned;
} member;

static _Thread_local member *running;

struct fl_crew {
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

fl_crew *fl_crew_create(const char *name, int capacity, void (*run)(void *user, int index),
                        void *user) {
    fl_crew *crew = fl_alloc_zeroed(1, sizeof *crew + (size_t)capacity * sizeof(member));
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

int fl_crew_size(const fl_crew *crew) {
    return crew->size;
}

static void leave(fl_crew *crew) {
    if (!fl_unref(&crew->refs))
        return;
    crew->then(crew->user);
    pthread_cond_destroy(&crew->returned);
    pthread_mutex_destroy(&crew->lock);
    fl_free(crew);
}

bool fl_crew_at_return(void (*last)(void)) {
    if (running)
        running->last = last;
    return running;
}

static void *run_member(void *argument) {
    member *self = argument;
    fl_crew *crew = self->crew;
    running = self;
    crew->run(crew->user, (int)(self - crew->members));
    running = NULL;
    if (self->last)
        self->last();
    pthread_mutex_lock(&crew->lock);
    self->has_returned = true;
    pthread_cond_signal(&crew->returned);
    pthread_mutex_unlock(&crew->lock);
    leave(crew);
    return NULL;
}

fl_status fl_crew_grow(fl_crew *crew, fl_error *err) {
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

void fl_crew_dismiss(fl_crew *crew, int64_t deadline_ns, void (*then)(void *user)) {
    crew->then = then;
    for (member *each = crew->members; each < crew->members + crew->size; each++) {
        bool waiting = !pthread_equal(each->thread, pthread_self());
        pthread_mutex_lock(&crew->lock);
        while (waiting && !each->has_returned)
            waiting = fl_cond_wait_until(&crew->returned, &crew->lock, deadline_ns);
        bool has_returned = each->has_returned;
        pthread_mutex_unlock(&crew->lock);
        if (has_returned)
            pthread_join(each->thread, NULL);
        else
            pthread_detach(each->thread);
    }
    leave(crew);
}
