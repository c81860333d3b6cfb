#include "io/tiers/tasks.h"

#include "base/error.h"

#define IDLE_NS (2 * FL_NS_PER_SECOND)

enum {
    MOST_THREADS = 32
};

static _Thread_local bool is_own_thread;

void fl_tasks_init(fl_tasks *tasks, pthread_mutex_t *lock) {
    *tasks = (fl_tasks){.lock = lock, .last = &tasks->first, .watched_ns = FL_NEVER};
    fl_cond_init(&tasks->wake);
}

static void *run_thread(void *argument);

static fl_status add_thread(fl_tasks *tasks, fl_error *err) {
    pthread_t thread;
    FL_TRY(fl_thread_start(&thread, "feedline-cache", run_thread, tasks, err));
    pthread_detach(thread);
    tasks->threads++;
    tasks->is_summoning = true;
    return FL_OK;
}

/* One thread at a time, and it summons the next if need be. So threads multiply when they block,
 * and not when the cores are busy. */
static void summon(fl_tasks *tasks) {
    if (tasks->is_summoning)
        return;
    if (tasks->idle) {
        tasks->is_summoning = true;
        pthread_cond_signal(&tasks->wake);
    } else if (tasks->threads < MOST_THREADS) {
        add_thread(tasks, NULL);
    }
}

static fl_cache_task *take(fl_tasks *tasks) {
    fl_cache_task *task = tasks->timed;
    if (task && task->due_ns <= fl_now_ns()) {
        tasks->timed = task->next;
        return task;
    }
    task = tasks->first;
    if (task)
        tasks->first = task->next;
    if (!tasks->first)
        tasks->last = &tasks->first;
    return task;
}

/* False if the thread is not needed any more. */
static bool rest(fl_tasks *tasks) {
    bool is_watching = tasks->timed && tasks->timed->due_ns < tasks->watched_ns;
    int64_t until_ns = tasks->threads > 1 ? fl_now_ns() + IDLE_NS : FL_NEVER;
    if (is_watching)
        until_ns = tasks->watched_ns = tasks->timed->due_ns;
    tasks->idle++;
    bool is_woken = fl_cond_wait_until(&tasks->wake, tasks->lock, until_ns);
    tasks->idle--;
    tasks->is_summoning = false;
    if (is_watching && tasks->watched_ns == until_ns)
        tasks->watched_ns = FL_NEVER;
    return is_woken || is_watching || tasks->first || tasks->timed || tasks->threads == 1;
}

static void *run_thread(void *argument) {
    fl_tasks *tasks = argument;
    is_own_thread = true;
    fl_lock(tasks->lock);
    tasks->is_summoning = false;
    for (fl_cache_task *task; (task = take(tasks)) || rest(tasks);) {
        if (!task)
            continue;
        if (tasks->first)
            summon(tasks);
        fl_unlock(tasks->lock);
        task->run(task);
        fl_lock(tasks->lock);
    }
    tasks->threads--;
    fl_unlock(tasks->lock);
    return NULL;
}

fl_status fl_tasks_start(fl_tasks *tasks, fl_error *err) {
    return tasks->threads ? FL_OK : add_thread(tasks, err);
}

void fl_tasks_post(fl_tasks *tasks, fl_cache_task *task) {
    /* A task posts its successor as it ends, so its own thread is the nearest. */
    bool is_next_here = is_own_thread && !tasks->first;
    task->next = NULL;
    *tasks->last = task;
    tasks->last = &task->next;
    if (!is_next_here)
        summon(tasks);
}

void fl_tasks_post_at(fl_tasks *tasks, fl_cache_task *task, int64_t due_ns) {
    fl_cache_task **link = &tasks->timed;
    while (*link && (*link)->due_ns <= due_ns)
        link = &(*link)->next;
    task->due_ns = due_ns;
    task->next = *link;
    *link = task;
    if (!is_own_thread && due_ns < tasks->watched_ns)
        summon(tasks);
}
