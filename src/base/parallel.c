#include "base/parallel.h"

#include "base/descriptors.h"
#include "base/interrupt.h"
#include "base/io_pool.h"
#include "base/memory.h"

typedef struct worker {
    fl_task task; /* first, so that its address is this struct's */
    struct loop_state *state;
    size_t index;
    atomic_bool is_stopped;
} worker;

typedef struct loop_state {
    const fl_loop *loop;
    worker *workers;
    size_t worker_count;
    pthread_mutex_t lock;
    size_t next, end; /* iterations from `end` on no longer matter */
    fl_status status;
    fl_error *err;
} loop_state;

/* Under the lock. */
static void fail_from(loop_state *state, size_t index, fl_status status, const fl_error *error) {
    state->end = index;
    state->status = status;
    if (state->err)
        *state->err = *error;
    for (size_t i = 0; i < state->worker_count; i++)
        if (state->workers[i].index >= index)
            state->workers[i].is_stopped = true;
}

static void work(fl_task *task) {
    worker *self = (worker *)task;
    loop_state *state = self->state;
    fl_lock(&state->lock);
    while (state->next < state->end) {
        size_t index = self->index = state->next++;
        fl_unlock(&state->lock);
        fl_error error;
        fl_status status = state->loop->run(state->loop->user, index, &error);
        fl_lock(&state->lock);
        if (status != FL_OK && index < state->end)
            fail_from(state, index, status, &error);
    }
    fl_unlock(&state->lock);
}

static fl_status poll_caller(const fl_loop *loop, fl_error *err) {
    FL_TRY(fl_check_interrupt(err));
    return loop->progress ? loop->progress(loop->user, err) : FL_OK;
}

static void run_on_pool(loop_state *state, fl_task_group *group) {
    for (worker *each = state->workers; each < state->workers + state->worker_count; each++)
        *each = (worker){{.run = work, .group = group, .stop = &each->is_stopped}, .state = state};
    for (size_t i = 0; i < state->worker_count; i++)
        fl_task_submit(&state->workers[i].task);
    fl_error error;
    fl_status status = FL_OK;
    while (status == FL_OK && !fl_task_group_wait(group, fl_now_ns() + FL_INTERRUPT_POLL_NS))
        status = poll_caller(state->loop, &error);
    fl_lock(&state->lock);
    if (status != FL_OK)
        fail_from(state, 0, status, &error);
    fl_unlock(&state->lock);
}

static fl_status run_here(const fl_loop *loop, fl_error *err) {
    for (size_t i = 0; i < loop->count; i++) {
        FL_TRY(loop->run(loop->user, i, err));
        FL_TRY(poll_caller(loop, err));
    }
    return FL_OK;
}

fl_status fl_parallel_for(const fl_loop *loop, fl_error *err) {
    fl_task_group group = {.most_running = fl_descriptor_share(loop->threads)};
    loop_state state = {.loop = loop,
                        .worker_count = FL_MIN(loop->count, (size_t)group.most_running),
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .end = loop->count,
                        .err = err};
    state.workers = fl_alloc(state.worker_count, sizeof *state.workers);
    if (!state.workers)
        return fl_fail_memory(err);
    if (loop->count && fl_task_group_start(&group, NULL) == FL_OK)
        run_on_pool(&state, &group);
    else
        state.status = run_here(loop, err);
    fl_task_group_close(&group, FL_NEVER, NULL, NULL);
    pthread_mutex_destroy(&state.lock);
    fl_free(state.workers);
    return state.status;
}
