/* The process's threads for work that may wait for storage. They start as tasks pile up, so a stuck
 * task holds up no other, and they end when idle. Any thread may call these, with no lock held.
 * A forked child starts with an empty pool, and must leave its parent's groups alone. */
#ifndef FL_BASE_IO_POOL_H
#define FL_BASE_IO_POOL_H

#include "base/error.h"
#include "base/thread.h"

#include <stdatomic.h>

typedef struct fl_task_group fl_task_group;

/* It belongs to the pool from its submission until `run` is called, which may free it or submit it
 * again. It runs with signals blocked, and sees the environment as its submitter did. */
typedef struct fl_task {
    void (*run)(struct fl_task *task);
    fl_task_group *group;
    const atomic_bool *stop; /* NULL, or once this is set, fl_check_interrupt() fails in `run` */
    int64_t due_ns;          /* 0, or it does not run before this time; the pool resets it */
    bool will_block;         /* so it wakes an idle thread at once, even if another is waking */
    struct fl_task *next;
} fl_task;

typedef struct fl_task_queue {
    fl_task *first, *last;
} fl_task_queue;

static inline void fl_task_queue_push(fl_task_queue *queue, fl_task *task) {
    task->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = task;
    queue->last = task;
}

/* The tasks of one owner. Set `most_running`, and zero the rest. */
struct fl_task_group {
    int most_running; /* more than this wait their turn, in order */

    atomic_bool is_started;
    atomic_int unfinished;
    int running;
    fl_task_queue waiting;
    bool is_open, is_awaited;
    void (*then)(void *user);
    void *user;
};

/* Makes sure of one thread until the group is closed. Once it has succeeded, it costs nothing. */
fl_status fl_task_group_start(fl_task_group *group, fl_error *err);
/* The task's group has been started. It never waits, and the task is sure to run. */
void fl_task_submit(fl_task *task);
/* For a task that will return without waiting again: the next task that it submits is left for this
 * thread, which saves waking another. */
void fl_task_is_ending(void);

/* For fl_check_interrupt(). A task may wait for another that no thread could be started for, so
 * this tries again. It fails in a task once the pool has been at a standstill for a while. */
fl_status fl_io_pool_check(fl_error *err);

/* Between these two the group counts as busy, for a task that something else will submit. Only a
 * running task of the group may release it. */
static inline void fl_task_group_hold(fl_task_group *group) {
    group->unfinished++;
}

static inline void fl_task_group_release(fl_task_group *group) {
    group->unfinished--;
}

/* Waits for the group's tasks, other than the calling one. False if the deadline came first. */
bool fl_task_group_wait(fl_task_group *group, int64_t deadline_ns);
/* Waits likewise, and ends the pool's idle threads. From here on only the group's own tasks may
 * submit to it. `then(user)` runs once none is left, here or on the thread of the last, and may
 * free the group. It may be NULL if the deadline is FL_NEVER. */
void fl_task_group_close(fl_task_group *group, int64_t deadline_ns, void (*then)(void *user),
                         void *user);

/* The first failure among some tasks. `is_set` serves as their `stop`. Zeroed, there is none. */
typedef struct fl_first_error {
    atomic_bool is_set;
    fl_status status;
    fl_error error;
} fl_first_error;

static inline void fl_first_error_note(fl_first_error *first, fl_status status,
                                       const fl_error *error) {
    if (status != FL_OK && !atomic_exchange(&first->is_set, true)) {
        first->status = status;
        first->error = *error;
    }
}

/* Once the tasks have ended. */
static inline fl_status fl_first_error_get(const fl_first_error *first, fl_error *err) {
    if (first->status != FL_OK && err)
        *err = first->error;
    return first->status;
}

#endif
