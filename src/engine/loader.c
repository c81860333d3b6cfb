/* Epochs, passes and resuming: it tells the scheduler which batches come next. */
#include "engine/loader.h"

#include "base/cpu.h"
#include "engine/state.h"
#include "engine/stats.h"

#include <inttypes.h>
#include <string.h>

/* A pass gives up when more than this many, and more than this share of its samples, have failed.
 */
enum {
    TOLERATED_FAILURES = 16,
    TOLERATED_PERCENT = 25
};
enum {
    MOST_THREADS = 1024,
    MOST_PREFETCH = 4096,
    RESTARTS_BEFORE_NOTICE = 3
};

struct fl_loader {
    fl_dataset *data;
    fl_loader_options options;
    fl_schedule schedule;
    uint64_t fingerprint;
    fl_pool *pool;
    fl_stats stats;
    fl_pass own_pass; /* of fl_loader_next() */

    fl_cursor start;              /* where the next pass begins */
    fl_cursor saved_start, saved; /* what a saved state says, and where that pass began */
    fl_cursor loaded;             /* from the last state, which also pins where epochs begin */
    bool is_resuming;             /* naming its epoch still means its position */
    bool was_named;               /* by set_epoch, since it was loaded */
    uint64_t turn, loads;
    bool is_left_early; /* if a new pass were to begin now */
    int restarts;

    fl_scheduler *scheduler; /* from the first batch on */
    uint64_t fork_generation;
    bool is_waiting;
    bool has_queue;
    fl_cursor queue_start, queue_end; /* the jobs that the scheduler has */
    fl_batch *ahead;                  /* from fl_loader_look_ahead(), or NULL */
    fl_cursor ahead_at;
};

static bool same_point(fl_cursor a, fl_cursor b) {
    return a.epoch == b.epoch && a.step == b.step && a.position == b.position &&
           a.origin == b.origin;
}

/* The point itself, or the start of the next epoch if its own is over. */
static fl_cursor going_on_from(const fl_loader *loader, fl_cursor at) {
    fl_cursor next;
    return fl_schedule_is_over(&loader->schedule, at) &&
                   fl_schedule_epoch_start(&loader->schedule, at, at.epoch + 1, &next)
               ? next
               : at;
}

/* The passes so far no longer move the loader. */
static void next_turn(fl_loader *loader) {
    loader->turn++;
    loader->restarts = 0;
    loader->is_left_early = false;
}

static void move_to(fl_loader *loader, fl_cursor start, fl_cursor saved) {
    loader->start = start;
    loader->saved = loader->saved_start = saved;
    loader->own_pass = (fl_pass){0};
}

static fl_status check_range(const char *name, int64_t value, int64_t low, int64_t high,
                             fl_error *err) {
    if (value >= low && value <= high)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT, "%s must be from %" PRId64 " to %" PRId64 ", not %" PRId64,
                   name, low, high, value);
}

static fl_status settle_options(fl_loader_options *options, const fl_dataset *data, fl_error *err) {
    if (options->threads == FL_AUTO) {
        int cpus = fl_cpu_share();
        options->threads = FL_MIN(cpus, MOST_THREADS);
    }
    if (options->memory_limit_bytes == FL_AUTO)
        options->memory_limit_bytes = fl_memory_share_bytes() / 4;
    FL_TRY(check_range("threads", options->threads, 0, MOST_THREADS, err));
    if (options->prefetch != FL_AUTO)
        FL_TRY(check_range("prefetch", options->prefetch, 1, MOST_PREFETCH, err));
    FL_TRY(check_range("memory_limit", options->memory_limit_bytes, 1, INT64_MAX, err));
    FL_TRY(check_range("world_size", options->world_size, 1, INT32_MAX, err));
    FL_TRY(check_range("rank", options->rank, 0, options->world_size - 1, err));
    FL_TRY(check_range("uneven", options->uneven, 0, FL_UNEVEN_EXACT, err));
    FL_TRY(check_range("on_error", options->on_error, 0, FL_ON_ERROR_REPLACE, err));
    FL_TRY(check_range("steps_per_epoch", options->steps_per_epoch, 0,
                       FL_MAX_POSITION / options->world_size / FL_MAX(data->batch_size, 1), err));
    if (!(options->timeout_seconds >= 0))
        return fl_fail(err, FL_ERR_ARGUMENT, "timeout cannot be %g", options->timeout_seconds);
    options->timeout_seconds = FL_MIN(options->timeout_seconds, 1e9);
    if (options->steps_per_epoch && fl_dataset_length(data) == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "steps_per_epoch needs a dataset that is not empty");
    return FL_OK;
}

static fl_status set_up(fl_loader *loader, const fl_dataset *data, const fl_loader_options *options,
                        fl_error *err) {
    loader->data = fl_dataset_retain(data);
    loader->options = *options;
    loader->options.allocator = NULL;
    FL_TRY(settle_options(&loader->options, data, err));
    loader->fingerprint = fl_dataset_fingerprint(data);
    loader->schedule = (fl_schedule){.length = fl_dataset_length(data),
                                     .batch_size = FL_MAX(data->batch_size, 1),
                                     .drop_last = data->drop_last,
                                     .rank = options->rank,
                                     .world_size = options->world_size,
                                     .uneven = options->uneven,
                                     .steps_per_epoch = options->steps_per_epoch};
    if (fl_loader_length(loader) == 0 && options->uneven != FL_UNEVEN_EXACT &&
        loader->schedule.length > 0)
        fl_notice("this loader has no steps: all %" PRId64 " samples are dropped, as they do not "
                  "fill one step on %d rank(s)",
                  loader->schedule.length, options->world_size);
    return FL_OK;
}

fl_status fl_loader_create(const fl_dataset *data, const fl_loader_options *options,
                           fl_loader **out, fl_error *err) {
    *out = NULL;
    fl_loader_options complete = FL_LOADER_OPTIONS_INIT;
    FL_TRY(fl_read_options(&complete, options, err));
    fl_pool *pool = fl_pool_create(complete.allocator);
    if (!pool && complete.allocator && complete.allocator->done)
        complete.allocator->done(complete.allocator->user);
    fl_loader *loader = pool ? fl_alloc_zeroed(1, sizeof *loader) : NULL;
    if (!loader) {
        fl_pool_release(pool);
        return fl_fail_memory(err);
    }
    loader->pool = pool;
    fl_status status = set_up(loader, data, &complete, err);
    if (status == FL_OK)
        *out = loader;
    else
        fl_loader_destroy(loader);
    return status;
}

/* A scheduler from before a fork has no threads and may have its locks held, so it is left alone.
 */
static fl_scheduler *live_scheduler(fl_loader *loader) {
    if (loader->scheduler && loader->fork_generation != fl_fork_generation()) {
        loader->scheduler = NULL;
        loader->has_queue = loader->is_waiting = false;
    }
    return loader->scheduler;
}

static fl_status start_scheduler(fl_loader *loader, fl_error *err) {
    if (live_scheduler(loader))
        return loader->is_waiting
                   ? fl_fail(err, FL_ERR_ARGUMENT, "a loader serves one consumer at a time")
                   : FL_OK;
    loader->fork_generation = fl_fork_generation();
    return fl_scheduler_create(loader->data, &loader->options, loader->pool, &loader->scheduler,
                               err);
}

static fl_scheduler_stats scheduler_stats(fl_loader *loader) {
    if (!live_scheduler(loader))
        return loader->stats.stopped;
    fl_scheduler_stats stats = fl_scheduler_read_stats(loader->scheduler);
    fl_counters_add(&stats.counters, &loader->stats.stopped.counters);
    return stats;
}

void fl_loader_stop(fl_loader *loader) {
    fl_scheduler *scheduler = live_scheduler(loader);
    if (loader->is_waiting)
        return;
    loader->stats.stopped = scheduler_stats(loader);
    loader->scheduler = NULL;
    loader->has_queue = false;
    fl_batch_release(loader->ahead);
    loader->ahead = NULL;
    fl_scheduler_close(scheduler);
    fl_pool_keep(loader->pool, 0);
}

void fl_loader_destroy(fl_loader *loader) {
    if (!loader)
        return;
    fl_loader_stop(loader);
    fl_pool_release(loader->pool);
    fl_stats_free(&loader->stats);
    fl_dataset_release(loader->data);
    fl_free(loader);
}

void fl_loader_cancel(fl_loader *loader) {
    if (live_scheduler(loader) && !loader->is_waiting)
        fl_scheduler_cancel(loader->scheduler);
    loader->has_queue = false;
}

static fl_status take(fl_loader *loader, int64_t until_ns, fl_batch **out, fl_error *err) {
    loader->is_waiting = true;
    fl_status status = fl_scheduler_take(loader->scheduler, until_ns, out, err);
    loader->is_waiting = false;
    return status;
}

/* The batch at a point that has one. The scheduler is kept supplied with the jobs after it, on into
 * the next epoch, and starts again if the consumer has gone anywhere else. */
static fl_status make_batch(fl_loader *loader, fl_cursor at, int64_t until_ns, fl_batch **out,
                            fl_error *err) {
    FL_TRY(start_scheduler(loader, err));
    fl_batch *ahead = loader->ahead;
    loader->ahead = NULL;
    if (ahead && same_point(loader->ahead_at, at)) {
        *out = ahead;
        return FL_OK;
    }
    fl_batch_release(ahead);
    if (!loader->has_queue || !same_point(loader->queue_start, at)) {
        fl_scheduler_cancel(loader->scheduler);
        loader->queue_start = loader->queue_end = at;
        loader->has_queue = true;
    }
    fl_job job;
    fl_cursor next;
    while (fl_scheduler_wants_job(loader->scheduler) &&
           fl_schedule_step(&loader->schedule, loader->queue_end, &job, &next)) {
        FL_TRY(fl_scheduler_submit(loader->scheduler, &job, err));
        loader->queue_end = going_on_from(loader, next);
    }
    fl_status status = take(loader, until_ns, out, err);
    if (status == FL_OK && fl_schedule_step(&loader->schedule, at, &job, &next))
        loader->queue_start = going_on_from(loader, next);
    else if (status != FL_PENDING && status != FL_ERR_TIMEOUT)
        fl_loader_cancel(loader);
    return status;
}

static void bind(fl_loader *loader, fl_pass *pass) {
    fl_cursor start = loader->start;
    loader->restarts += loader->is_left_early;
    if (loader->is_left_early && loader->data->order && loader->restarts == RESTARTS_BEFORE_NOTICE)
        fl_notice("epoch %" PRId64 " was left early and restarted %d times, and gives the same "
                  "batches each time. For short epochs, pass steps_per_epoch",
                  start.epoch, loader->restarts);
    loader->is_left_early = false;
    loader->saved = loader->saved_start = start;
    *pass = (fl_pass){true, loader->turn, loader->loads, start, start, 0, start, 0};
}

void fl_loader_follow(fl_loader *loader, const fl_pass *pass) {
    if (!pass->is_bound || pass->turn != loader->turn)
        return;
    loader->saved_start = pass->start;
    loader->saved = pass->at;
    bool is_over = fl_schedule_is_over(&loader->schedule, pass->at);
    /* One batch may be a look, which must not cost a loaded position that has yet to be named. */
    if ((is_over || pass->at.epoch != loader->loaded.epoch) &&
        (loader->was_named || pass->at.step > pass->start.step + 1))
        loader->is_resuming = false;
    loader->is_left_early = true;
    if (is_over) {
        loader->start = going_on_from(loader, pass->at);
        next_turn(loader);
    }
}

/* A rank with one step less is at the epoch's end only now, so that all ranks' states agree both
 * after each step and after the loop. */
static void end_pass(fl_loader *loader, const fl_pass *pass) {
    fl_loader_follow(loader, pass);
    if (!loader->schedule.steps_per_epoch && loader->turn == pass->turn + 1 &&
        same_point(loader->saved, pass->at) && loader->start.epoch > pass->at.epoch)
        loader->saved.position = loader->schedule.length;
}

static fl_status count_failures(const fl_loader *loader, fl_pass *pass, const fl_batch *batch,
                                fl_error *err) {
    const fl_schedule *schedule = &loader->schedule;
    int64_t count = pass->failure_count;
    for (const fl_failure *failure = batch->failures; failure; failure = failure->next) {
        int64_t samples = schedule->steps_per_epoch
                              ? schedule->steps_per_epoch * schedule->batch_size
                              : (schedule->length - 1) / schedule->world_size + 1;
        if (++count <= TOLERATED_FAILURES ||
            (double)count * 100 <= (double)samples * TOLERATED_PERCENT)
            continue;
        if (err)
            *err = failure->error;
        fl_error_prefix(err,
                        "giving up, as %" PRId64 " of this epoch's %" PRId64
                        " samples have failed, which is more than %d%%. The last was ",
                        count, samples, TOLERATED_PERCENT);
        return failure->error.status;
    }
    pass->next_failure_count = count;
    return FL_OK;
}

fl_status fl_loader_take(fl_loader *loader, fl_pass *pass, int64_t until_ns, fl_batch **out,
                         fl_error *err) {
    *out = NULL;
    if (!pass->is_bound ||
        (pass->loads != loader->loads && !fl_schedule_is_over(&loader->schedule, pass->at)))
        bind(loader, pass);
    fl_job job;
    fl_cursor next;
    if (!fl_schedule_step(&loader->schedule, pass->at, &job, &next)) {
        end_pass(loader, pass);
        return FL_END;
    }
    int64_t start_ns = fl_now_ns();
    fl_status status = make_batch(loader, pass->at, until_ns, out, err);
    loader->stats.wait_ns += fl_now_ns() - start_ns;
    if (status == FL_OK)
        status = count_failures(loader, pass, *out, err);
    if (status != FL_OK) {
        fl_batch_release(*out);
        *out = NULL;
        return status;
    }
    fl_stats_add_batch(&loader->stats, *out);
    pass->next = next;
    return FL_OK;
}

void fl_loader_deliver(fl_loader *loader, fl_pass *pass) {
    pass->at = pass->next;
    pass->failure_count = pass->next_failure_count;
    fl_loader_follow(loader, pass);
}

fl_status fl_loader_next(fl_loader *loader, fl_batch **out, fl_error *err) {
    fl_status status = FL_PENDING;
    /* Coming back now and then lets the queue grow if storage turns out to be slow. */
    while (status == FL_PENDING)
        status =
            fl_loader_take(loader, &loader->own_pass, fl_now_ns() + 50 * FL_NS_PER_MS, out, err);
    if (status == FL_OK)
        fl_loader_deliver(loader, &loader->own_pass);
    else if (status == FL_END)
        loader->own_pass = (fl_pass){0};
    return status;
}

fl_status fl_loader_peek(fl_loader *loader, const fl_pass *pass, int64_t until_ns, fl_batch **out,
                         fl_error *err) {
    *out = NULL;
    bool is_current = pass->is_bound && pass->turn == loader->turn;
    fl_cursor at = going_on_from(loader, is_current ? pass->at : loader->start);
    return fl_schedule_is_over(&loader->schedule, at) ? FL_END
                                                      : make_batch(loader, at, until_ns, out, err);
}

const fl_batch *fl_loader_look_ahead(fl_loader *loader, const fl_pass *pass) {
    fl_batch *batch;
    fl_cursor at = going_on_from(loader, pass->next);
    /* A failure will come up again when the batch is due. */
    if (!loader->options.threads || fl_schedule_is_over(&loader->schedule, at) ||
        make_batch(loader, at, 0, &batch, NULL) != FL_OK)
        return NULL;
    loader->ahead_at = at;
    return loader->ahead = batch;
}

fl_status fl_loader_wants_rows(fl_loader *loader, bool *out, fl_error *err) {
    FL_TRY(start_scheduler(loader, err));
    *out = fl_scheduler_wants_job(loader->scheduler);
    return FL_OK;
}

fl_status fl_loader_submit_rows(fl_loader *loader, int64_t epoch, int64_t position,
                                const int64_t *rows, int64_t count, fl_error *err) {
    FL_TRY(check_range("the epoch", epoch, 0, INT64_MAX, err));
    FL_TRY(check_range("the position", position, 0, FL_MAX_POSITION, err));
    FL_TRY(check_range("the batch's size", count, 1, FL_MAX_BATCH, err));
    for (int64_t i = 0; i < count; i++)
        FL_TRY(check_range("an index", rows[i], 0, loader->data->rows - 1, err));
    if (loader->options.on_error != FL_ON_ERROR_RAISE)
        return fl_fail(err, FL_ERR_ARGUMENT, "the caller's own rows cannot be skipped or replaced");
    FL_TRY(start_scheduler(loader, err));
    if (loader->has_queue)
        fl_loader_cancel(loader);
    fl_job job = {epoch, position, epoch, position, count, false, rows};
    return fl_scheduler_submit(loader->scheduler, &job, err);
}

fl_status fl_loader_take_rows(fl_loader *loader, int64_t until_ns, fl_batch **out, fl_error *err) {
    *out = NULL;
    FL_TRY(start_scheduler(loader, err));
    int64_t start_ns = fl_now_ns();
    fl_status status = take(loader, until_ns, out, err);
    loader->stats.wait_ns += fl_now_ns() - start_ns;
    if (status == FL_OK)
        fl_stats_add_batch(&loader->stats, *out);
    return status;
}

int64_t fl_loader_length(const fl_loader *loader) {
    return fl_schedule_steps_left(&loader->schedule, (fl_cursor){0});
}

int64_t fl_loader_epoch(const fl_loader *loader) {
    return loader->start.epoch;
}

int64_t fl_loader_step(const fl_loader *loader) {
    return loader->saved.epoch == loader->start.epoch ? loader->saved.step : 0;
}

static fl_status find_epoch(const fl_loader *loader, int64_t epoch, fl_cursor *start,
                            fl_error *err) {
    if (fl_schedule_epoch_start(&loader->schedule, loader->loaded, epoch, start))
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT, "epoch %" PRId64 " is out of range", epoch);
}

fl_status fl_loader_set_epoch(fl_loader *loader, int64_t epoch, fl_error *err) {
    fl_cursor start = loader->loaded;
    if (!loader->is_resuming || epoch != start.epoch)
        FL_TRY(find_epoch(loader, epoch, &start, err));
    loader->was_named = true;
    /* A pass that is under way in that epoch may go on moving the loader. */
    bool is_under_way = same_point(start, loader->start) && loader->saved.epoch == epoch;
    if (!is_under_way)
        next_turn(loader);
    move_to(loader, start, start);
    return FL_OK;
}

static fl_state own_state(const fl_loader *loader) {
    return (fl_state){loader->options.seed, loader->fingerprint, loader->schedule.length,
                      loader->schedule.steps_per_epoch != 0, loader->saved};
}

fl_status fl_loader_save_state(const fl_loader *loader, int64_t steps, char *json, size_t capacity,
                               fl_error *err) {
    fl_state state = own_state(loader);
    fl_cursor start = loader->saved_start;
    if (steps != FL_AUTO && steps != loader->saved.step) {
        FL_TRY(check_range("steps", steps, start.step, loader->saved.step, err));
        state.cursor = fl_schedule_skip(&loader->schedule, start, steps - start.step);
    }
    return fl_state_write(&state, json, capacity, err);
}

fl_status fl_loader_load_state(fl_loader *loader, const char *json, fl_error *err) {
    const fl_schedule *schedule = &loader->schedule;
    fl_state own = own_state(loader);
    fl_cursor at;
    FL_TRY(fl_state_read(json, &own, &at, err));
    /* The steps are counted as if this loader had taken them. */
    if (!schedule->steps_per_epoch)
        at.step = FL_MAX(fl_loader_length(loader) - fl_schedule_steps_left(schedule, at), 0);
    loader->loaded = at;
    loader->is_resuming = true;
    loader->was_named = false;
    loader->loads++;
    next_turn(loader);
    /* Rank 0 has every step. While it has one left, the other ranks stay in its epoch. */
    fl_schedule first_rank = *schedule;
    first_rank.rank = 0;
    move_to(loader, fl_schedule_is_over(&first_rank, at) ? going_on_from(loader, at) : at, at);
    return FL_OK;
}

fl_status fl_loader_replay(fl_loader *loader, int64_t epoch, int64_t position, fl_sample **out,
                           fl_error *err) {
    *out = NULL;
    const fl_schedule *schedule = &loader->schedule;
    fl_cursor start;
    FL_TRY(find_epoch(loader, epoch, &start, err));
    if (schedule->length == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "the dataset is empty");
    /* Fillers lie just past the end. */
    int64_t end =
        schedule->steps_per_epoch ? FL_MAX_POSITION : schedule->length + schedule->world_size - 1;
    FL_TRY(check_range("position", position, 0, end - 1, err));

    fl_job job = fl_schedule_job_at(schedule, start, position);
    fl_ticketer ticketer;
    fl_ticket ticket;
    fl_ticketer_init(&ticketer, loader->data->order, schedule->length, loader->options.seed);
    fl_status status = fl_ticketer_issue(&ticketer, &job, 0, &ticket, err);
    fl_ticketer_free(&ticketer);
    return status == FL_OK ? fl_dataset_compute(loader->data, &ticket, out, err) : status;
}

size_t fl_loader_stats(fl_loader *loader, char *json, size_t capacity) {
    fl_scheduler_stats running = scheduler_stats(loader);
    fl_text text = fl_text_over(json, capacity);
    fl_text_add(&text,
                "{\"kernels\": \"%s\", \"threads\": %d, \"prefetch\": %d, \"index_bytes\": %zu, "
                "\"buffer_bytes\": %zu, ",
                fl_kernels_name(), loader->options.threads, running.prefetch,
                fl_dataset_index_bytes(loader->data), fl_pool_bytes(loader->pool));
    fl_stats_write(&loader->stats, &running.counters, &text);
    fl_text_add(&text, "}");
    return text.length;
}
