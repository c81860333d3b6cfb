#include "base/io_pool.h"

#include "base/environment.h"
#include "base/interrupt.h"

#include <string.h>

#define IDLE_NS FL_NS_PER_SECOND
#define STANDSTILL_NS (10 * FL_NS_PER_SECOND)

enum {
    MOST_THREADS = 2048
};

static struct {
    pthread_mutex_t lock; /* also over what is not atomic in the groups */
    pthread_cond_t has_work, has_changed;
    fl_task_queue ready, timed; /* the latter by due time */
    int64_t watched_ns;         /* when an idle thread will look at the timed tasks */
    int open_groups;
    int threads, starting, idle; /* one that is starting counts in all three */
    bool is_waking;              /* a thread is on its way to the queues */
    _Atomic int64_t stalled_ns; /* when a thread failed to start; 0 if one has taken a task since */
    int dismissed;              /* idle threads that were told to end, and have yet to wake */
    int ended_count;
    pthread_t ended[MOST_THREADS]; /* for whoever dismissed them to join */
} pool;

static _Thread_local fl_task_group *own_group;
static _Thread_local bool is_ending;

static void reset(void) {
    memset(&pool, 0, offsetof(__typeof__(pool), ended));
    pthread_mutex_init(&pool.lock, NULL);
    fl_cond_init(&pool.has_work);
    fl_cond_init(&pool.has_changed);
    pool.watched_ns = FL_NEVER;
}

static void set_up(void) {
    reset();
    pthread_atfork(NULL, NULL, reset);
}

/* ---- Queues, under the lock ---- */

static fl_task *pop(fl_task_queue *queue) {
    fl_task *task = queue->first;
    if (task)
        queue->first = task->next;
    return task;
}

static void add_timed(fl_task *task) {
    fl_task **link = &pool.timed.first;
    if (!*link || pool.timed.last->due_ns <= task->due_ns) {
        fl_task_queue_push(&pool.timed, task);
        return;
    }
    while ((*link)->due_ns <= task->due_ns)
        link = &(*link)->next;
    task->next = *link;
    *link = task;
}

static void add_due(fl_task *task) {
    fl_task_group *group = task->group;
    bool has_room = group->running < group->most_running;
    group->running += has_room;
    task->due_ns = 0;
    fl_task_queue_push(has_room ? &pool.ready : &group->waiting, task);
}

static bool has_unwatched_timer(void) {
    return pool.timed.first && pool.timed.first->due_ns < pool.watched_ns;
}

/* ---- Threads. These are called under the lock. ---- */

/* An idle thread stops being so. True if it was told to end. */
static bool note_awake(void) {
    pool.idle--;
    pool.is_waking = false;
    if (!pool.dismissed)
        return false;
    if (--pool.dismissed == 0)
        pthread_cond_broadcast(&pool.has_changed);
    return true;
}

static void *run_thread(void *unused);

static fl_status unlock_and_add_thread(fl_error *err) {
    pool.threads++;
    pool.starting++;
    pool.idle++;
    fl_unlock(&pool.lock);
    pthread_t thread;
    fl_status status = fl_thread_start(&thread, "feedline-io", run_thread, NULL, err);
    if (status != FL_OK) {
        fl_lock(&pool.lock);
        pool.threads--;
        pool.starting--;
        if (!pool.stalled_ns && (pool.ready.first || pool.timed.first))
            pool.stalled_ns = fl_now_ns();
        note_awake();
        fl_unlock(&pool.lock);
        pthread_cond_signal(&pool.has_work); /* for tasks that counted on this thread */
    }
    return status;
}

/* One thread is woken at a time, and it wakes the next if need be. So threads multiply when they
 * block, and not when the cores are busy. */
static void unlock_and_wake(bool is_urgent) {
    bool is_wanted = (!pool.is_waking || (is_urgent && pool.idle)) &&
                     (pool.ready.first || has_unwatched_timer()) &&
                     (pool.idle || pool.threads < MOST_THREADS);
    pool.is_waking |= is_wanted;
    if (is_wanted && !pool.idle) {
        unlock_and_add_thread(NULL);
        return;
    }
    fl_unlock(&pool.lock);
    if (is_wanted)
        pthread_cond_signal(&pool.has_work);
}

static void call_task(void *task) {
    ((fl_task *)task)->run(task);
}

static void run_task(fl_task *task) {
    static const atomic_bool never;
    fl_task_group *group = task->group;
    atomic_store_explicit(&pool.stalled_ns, 0, memory_order_relaxed);
    unlock_and_wake(false);
    own_group = group;
    fl_interrupt_on(task->stop ? task->stop : &never);
    fl_thread_run_job(call_task, task);
    fl_interrupt_on(&never);
    own_group = NULL;
    is_ending = false;

    fl_lock(&pool.lock);
    group->running--;
    if (group->waiting.first)
        add_due(pop(&group->waiting));
    int unfinished = --group->unfinished;
    if (group->is_awaited && unfinished <= 1)
        pthread_cond_broadcast(&pool.has_changed);
    if (!unfinished && group->then) {
        pool.open_groups--;
        unlock_and_wake(false);
        group->then(group->user);
        fl_lock(&pool.lock);
    }
}

static bool is_last_needed(void) {
    return pool.open_groups && pool.threads - pool.starting == 1;
}

/* Waits for work. True if none came for long. */
static bool idle(void) {
    bool is_watching = has_unwatched_timer();
    int64_t until_ns = is_last_needed() ? FL_NEVER : fl_now_ns() + IDLE_NS;
    if (is_watching)
        until_ns = pool.watched_ns = pool.timed.first->due_ns;
    pool.idle++;
    bool is_woken = fl_cond_wait_until(&pool.has_work, &pool.lock, until_ns);
    if (is_watching && pool.watched_ns == until_ns)
        pool.watched_ns = FL_NEVER;
    return !is_woken && !is_watching;
}

static void *run_thread(void *unused) {
    fl_lock(&pool.lock);
    pool.starting--;
    bool is_dismissed = note_awake(), is_spare = false;
    for (;;) {
        while (pool.timed.first && pool.timed.first->due_ns <= fl_now_ns())
            add_due(pop(&pool.timed));
        if (pool.ready.first) {
            run_task(pop(&pool.ready));
            is_dismissed = is_spare = false;
        } else if ((is_dismissed || is_spare) && !has_unwatched_timer() && !is_last_needed()) {
            break;
        } else {
            is_spare = idle();
            is_dismissed = note_awake();
        }
    }
    pool.threads--;
    bool is_joined = is_dismissed && pool.ended_count < MOST_THREADS;
    if (is_joined)
        pool.ended[pool.ended_count++] = pthread_self();
    fl_unlock(&pool.lock);
    if (!is_joined)
        pthread_detach(pthread_self());
    return unused;
}

static void end_idle_threads(void) {
    pool.dismissed = pool.idle;
    pthread_cond_broadcast(&pool.has_work);
    while (pool.dismissed)
        fl_cond_wait(&pool.has_changed, &pool.lock);
    while (pool.ended_count) {
        pthread_t thread = pool.ended[--pool.ended_count];
        fl_unlock(&pool.lock);
        pthread_join(thread, NULL);
        fl_lock(&pool.lock);
    }
}

/* ---- Tasks and groups ---- */

fl_status fl_task_group_start(fl_task_group *group, fl_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (group->is_started)
        return FL_OK;
    pthread_once(&once, set_up);
    fl_lock(&pool.lock);
    pool.open_groups += !group->is_open;
    group->is_open = true;
    if (pool.threads == pool.starting)
        FL_TRY(unlock_and_add_thread(err));
    else
        fl_unlock(&pool.lock);
    group->is_started = true;
    return FL_OK;
}

void fl_task_submit(fl_task *task) {
    fl_environment(); /* so that the task sees the variables of now */
    task->group->unfinished++;
    fl_lock(&pool.lock);
    bool is_for_this_thread = is_ending && !pool.ready.first;
    is_ending = false;
    if (task->due_ns)
        add_timed(task);
    else
        add_due(task);
    if (is_for_this_thread)
        fl_unlock(&pool.lock);
    else
        unlock_and_wake(task->will_block);
}

void fl_task_is_ending(void) {
    is_ending = own_group;
}

fl_status fl_io_pool_check(fl_error *err) {
    int64_t stalled_ns = pool.stalled_ns;
    if (!stalled_ns)
        return FL_OK;
    fl_lock(&pool.lock);
    unlock_and_wake(false);
    return own_group && fl_now_ns() - stalled_ns > STANDSTILL_NS
               ? fl_fail(err, FL_ERR_MEMORY,
                         "cannot start a thread to read with; try fewer threads")
               : FL_OK;
}

bool fl_task_group_wait(fl_task_group *group, int64_t deadline_ns) {
    if (!group->is_open)
        return true;
    int own = own_group == group;
    fl_lock(&pool.lock);
    group->is_awaited = true;
    while (group->unfinished > own &&
           fl_cond_wait_until(&pool.has_changed, &pool.lock, deadline_ns))
        continue;
    group->is_awaited = false;
    bool is_done = group->unfinished == own;
    fl_unlock(&pool.lock);
    return is_done;
}

void fl_task_group_close(fl_task_group *group, int64_t deadline_ns, void (*then)(void *user),
                         void *user) {
    bool is_done = true;
    if (group->is_open) {
        fl_task_group_wait(group, deadline_ns);
        fl_lock(&pool.lock);
        is_done = !group->unfinished;
        pool.open_groups -= is_done;
        group->then = then;
        group->user = user;
        end_idle_threads();
        fl_unlock(&pool.lock);
    }
    if (is_done && then)
        then(user);
}
