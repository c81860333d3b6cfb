#include "sources/shards/parallel.h"

#include "base/interrupt.h"
#include "base/memory.h"

typedef struct worker {
    struct team *team;
    pthread_t thread;
    size_t task;
    atomic_bool is_stopped;
} worker;

typedef struct team {
    const fl_tasks *tasks;
    pthread_mutex_t lock;
    pthread_cond_t idle;
    size_t next, end; /* tasks from `end` on no longer matter */
    size_t size, busy_count;
    fl_status status;
    fl_error error;
    worker workers[];
} team;

/* With the lock held. */
static void fail_from(team *all, size_t task, fl_status status, const fl_error *error) {
    all->end = task;
    all->status = status;
    all->error = *error;
    for (size_t i = 0; i < all->size; i++)
        if (all->workers[i].task >= task)
            all->workers[i].is_stopped = true;
}

static void *work(void *argument) {
    worker *self = argument;
    team *all = self->team;
    fl_interrupt_on(&self->is_stopped);
    fl_lock(&all->lock);
    while (all->next < all->end) {
        size_t task = self->task = all->next++;
        fl_unlock(&all->lock);
        fl_error error;
        fl_status status = all->tasks->run(all->tasks->user, task, &error);
        fl_lock(&all->lock);
        if (status != FL_OK && task < all->end)
            fail_from(all, task, status, &error);
    }
    if (!--all->busy_count)
        pthread_cond_signal(&all->idle);
    fl_unlock(&all->lock);
    return NULL;
}

static void lead(team *all, size_t threads) {
    fl_error error;
    fl_status status = FL_OK;
    fl_lock(&all->lock);
    while (status == FL_OK && all->size < threads) {
        worker *added = &all->workers[all->size];
        added->team = all;
        status = fl_thread_start(&added->thread, "feedline-index", work, added, &error);
        all->busy_count = all->size += status == FL_OK;
    }
    while (status == FL_OK && all->busy_count) {
        if (fl_cond_wait_until(&all->idle, &all->lock, fl_now_ns() + FL_INTERRUPT_POLL_NS))
            continue;
        fl_unlock(&all->lock);
        status = all->tasks->poll(all->tasks->user, &error);
        fl_lock(&all->lock);
    }
    if (status != FL_OK)
        fail_from(all, 0, status, &error);
    fl_unlock(&all->lock);
    for (size_t i = 0; i < all->size; i++)
        pthread_join(all->workers[i].thread, NULL);
}

fl_status fl_run_tasks(const fl_tasks *tasks, fl_error *err) {
    size_t threads = FL_MIN(tasks->count, (size_t)tasks->threads);
    team *all = fl_alloc_zeroed(1, sizeof *all + threads * sizeof(worker));
    if (!all)
        return fl_fail_memory(err);
    all->tasks = tasks;
    all->end = tasks->count;
    pthread_mutex_init(&all->lock, NULL);
    fl_cond_init(&all->idle);
    lead(all, threads);
    fl_status status = all->status;
    if (status != FL_OK && err)
        *err = all->error;
    pthread_cond_destroy(&all->idle);
    pthread_mutex_destroy(&all->lock);
    fl_free(all);
    return status;
}
