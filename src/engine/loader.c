/* Epochs, passes and resuming: it tells the supply which batch comes next. */
#include "engine/loader.h"

#include "engine/contract.h"
#include "engine/replay.h"
#include "engine/setup.h"
#include "engine/state.h"
#include "engine/stats.h"

#include <inttypes.h>

/* A pass gives up when more than this many, and more than this share of its samples, have failed.
 */
enum {
    TOLERATED_FAILURES = 16,
    TOLERATED_PERCENT = 25,
    TOLERATED_STREAM_FAILURES = 1000 /* a stream has no length to take a share of */
};
enum {
    RESTARTS_BEFORE_NOTICE = 3
};

struct fl_loader {
    fl_supply supply;
    uint64_t fingerprint;
    bool chooses_lanes;
    bool never_gives_up;
    fl_error last_failure; /* that was passed over */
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
};

static const fl_schedule *schedule_of(const fl_loader *loader) {
    return &loader->supply.schedule;
}

static fl_cursor going_on_from(const fl_loader *loader, fl_cursor at) {
    return fl_schedule_going_on(schedule_of(loader), at);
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
    loader->supply.pool = pool;
    loader->fingerprint = fl_dataset_fingerprint(data);
    loader->chooses_lanes = data->order && !data->order->lanes;
    fl_status status = fl_supply_set_up(&loader->supply, data, &complete, err);
    if (status == FL_OK)
        *out = loader;
    else
        fl_loader_destroy(loader);
    return status;
}

void fl_loader_stop(fl_loader *loader) {
    fl_supply_stop(&loader->supply);
}

void fl_loader_destroy(fl_loader *loader) {
    if (!loader)
        return;
    fl_supply_free(&loader->supply);
    fl_stats_free(&loader->stats);
    fl_free(loader);
}

void fl_loader_cancel(fl_loader *loader) {
    fl_supply_cancel(&loader->supply);
}

void fl_loader_never_give_up(fl_loader *loader) {
    loader->never_gives_up = true;
}

static bool is_shuffled(const fl_dataset *data) {
    return data->order || (data->is_stream && data->parts->window);
}

static void bind(fl_loader *loader, fl_pass *pass) {
    fl_cursor start = loader->start;
    loader->restarts += loader->is_left_early;
    if (loader->is_left_early && is_shuffled(loader->supply.data) &&
        loader->restarts == RESTARTS_BEFORE_NOTICE)
        fl_notice("epoch %" PRId64 " was left early and restarted %d times, and gives the same "
                  "batches each time. For short epochs, pass steps_per_epoch",
                  start.epoch, loader->restarts);
    loader->is_left_early = false;
    loader->stats.starts_pass = true;
    loader->saved = loader->saved_start = start;
    *pass = (fl_pass){true, loader->turn, loader->loads, start, start, 0, start, 0};
}

void fl_loader_follow(fl_loader *loader, const fl_pass *pass) {
    if (!pass->is_bound || pass->turn != loader->turn)
        return;
    loader->saved_start = pass->start;
    loader->saved = pass->at;
    bool is_over = fl_schedule_is_over(schedule_of(loader), pass->at);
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
    if (!pass->at.is_end && !schedule_of(loader)->steps_per_epoch &&
        loader->turn == pass->turn + 1 && fl_same_point(loader->saved, pass->at) &&
        loader->start.epoch > pass->at.epoch)
        loader->saved.position = schedule_of(loader)->length;
}

/* The samples that the share of failures is taken of. */
static int64_t expected_samples(const fl_loader *loader, fl_cursor next) {
    const fl_schedule *schedule = schedule_of(loader);
    const fl_dataset *data = loader->supply.data;
    if (schedule->steps_per_epoch)
        return schedule->steps_per_epoch * FL_MAX(data->batch_size, 1);
    if (!data->is_stream)
        return (fl_dataset_length(data) - 1) / schedule->world_size + 1;
    return next.is_end ? next.position
                       : FL_MAX(next.position, TOLERATED_STREAM_FAILURES * 100 / TOLERATED_PERCENT);
}

static fl_status count_failures(fl_loader *loader, fl_pass *pass, fl_cursor next, int64_t added,
                                const fl_error *last, fl_error *err) {
    if (added)
        loader->last_failure = *last;
    int64_t count = pass->failure_count + added, samples = expected_samples(loader, next);
    /* A stream's share is known only at its end. */
    if (!(added || next.is_end) || count <= TOLERATED_FAILURES || loader->never_gives_up ||
        (double)count * 100 <= (double)samples * TOLERATED_PERCENT) {
        pass->next = next;
        pass->next_failure_count = count;
        return FL_OK;
    }
    if (err)
        *err = loader->last_failure;
    fl_error_prefix(err,
                    "giving up, as %" PRId64 " of this epoch's %" PRId64
                    " samples have failed, which is more than %d%%. The last was ",
                    count, samples, TOLERATED_PERCENT);
    return loader->last_failure.status;
}

static fl_status accept(fl_loader *loader, fl_pass *pass, const fl_batch *batch, fl_error *err) {
    int64_t added = 0;
    const fl_error *last = NULL;
    for (const fl_failure *failure = batch->failures; failure; failure = failure->next, added++)
        last = &failure->error;
    fl_cursor next = fl_supply_after(&loader->supply, pass->at, batch);
    if (next.is_end)
        FL_TRY(fl_contract_check_length(loader->supply.options.contract,
                                        next.position + batch->dropped_tail, err));
    return count_failures(loader, pass, next, added, last, err);
}

fl_status fl_loader_locate(fl_loader *loader, fl_pass *pass) {
    if (!pass->is_bound ||
        (pass->loads != loader->loads && !fl_schedule_is_over(schedule_of(loader), pass->at)))
        bind(loader, pass);
    if (!fl_schedule_is_over(schedule_of(loader), pass->at))
        return FL_OK;
    end_pass(loader, pass);
    return FL_END;
}

static void count_batch(fl_loader *loader, int64_t start_ns, const fl_batch *batch) {
    int64_t now_ns = fl_now_ns();
    fl_stats_add_wait(&loader->stats, now_ns - start_ns);
    if (batch)
        fl_stats_add_batch(&loader->stats, batch, now_ns, fl_pool_bytes(loader->supply.pool));
}

static fl_status end_without_batch(fl_loader *loader, fl_pass *pass, fl_error *err) {
    if (pass->at.position == 0) {
        if (!loader->supply.data->drop_last)
            FL_TRY(fl_contract_check_length(loader->supply.options.contract, 0, err));
        if (loader->supply.options.world_size == 1)
            fl_notice("epoch %" PRId64 " has no steps, as the stream has too few samples for one",
                      pass->at.epoch);
    }
    pass->at.is_end = true;
    end_pass(loader, pass);
    return FL_END;
}

fl_status fl_loader_take(fl_loader *loader, fl_pass *pass, int64_t until_ns, fl_batch **out,
                         fl_error *err) {
    *out = NULL;
    FL_TRY(fl_loader_locate(loader, pass));
    int64_t start_ns = fl_now_ns();
    fl_status status = fl_supply_make(&loader->supply, pass->at, until_ns, out, err);
    if (status == FL_OK)
        status = accept(loader, pass, *out, err);
    if (status != FL_OK) {
        fl_batch_release(*out);
        *out = NULL;
    }
    count_batch(loader, start_ns, *out);
    return status == FL_END ? end_without_batch(loader, pass, err) : status;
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

fl_cursor fl_loader_upcoming(const fl_loader *loader, const fl_pass *pass) {
    bool is_current = pass->is_bound && pass->turn == loader->turn;
    return going_on_from(loader, is_current ? pass->at : loader->start);
}

fl_status fl_loader_peek(fl_loader *loader, const fl_pass *pass, int64_t until_ns, fl_batch **out,
                         fl_error *err) {
    *out = NULL;
    fl_cursor at = fl_loader_upcoming(loader, pass);
    return fl_schedule_is_over(schedule_of(loader), at)
               ? FL_END
               : fl_supply_make(&loader->supply, at, until_ns, out, err);
}

const fl_batch *fl_loader_look_ahead(fl_loader *loader, const fl_pass *pass) {
    fl_batch *batch;
    fl_cursor at = going_on_from(loader, pass->next);
    /* A failure will come up again when the batch is due. */
    if (!loader->supply.options.threads || fl_schedule_is_over(schedule_of(loader), at) ||
        fl_supply_make(&loader->supply, at, 0, &batch, NULL) != FL_OK)
        return NULL;
    fl_supply_put_back(&loader->supply, at, batch);
    return batch;
}

fl_supply *fl_loader_supply(fl_loader *loader) {
    return &loader->supply;
}

fl_status fl_loader_accept(fl_loader *loader, fl_pass *pass, int64_t failures, const fl_error *last,
                           fl_error *err) {
    fl_job job;
    fl_cursor next;
    if (loader->supply.data->is_stream ||
        !fl_schedule_step(schedule_of(loader), pass->at, &job, &next))
        return fl_fail(err, FL_ERR_ARGUMENT, "the pass is at no batch of a table");
    return count_failures(loader, pass, next, failures, last, err);
}

fl_status fl_loader_wants_rows(fl_loader *loader, bool *out, fl_error *err) {
    return fl_supply_wants_job(&loader->supply, out, err);
}

fl_status fl_loader_submit_rows(fl_loader *loader, int64_t epoch, int64_t position,
                                const int64_t *rows, int64_t count, fl_error *err) {
    FL_TRY(fl_check_range("the epoch", epoch, 0, INT64_MAX, err));
    FL_TRY(fl_check_range("the position", position, 0, FL_MAX_POSITION, err));
    FL_TRY(fl_check_range("the batch's size", count, 1, FL_MAX_BATCH, err));
    for (int64_t i = 0; i < count; i++)
        FL_TRY(fl_check_range("an index", rows[i], 0, loader->supply.data->rows - 1, err));
    if (loader->supply.options.on_error != FL_ON_ERROR_RAISE)
        return fl_fail(err, FL_ERR_ARGUMENT, "the caller's own rows cannot be skipped or replaced");
    fl_job job = {.epoch = epoch,
                  .position = position,
                  .cycle = epoch,
                  .place = position,
                  .count = count,
                  .rows = rows};
    return fl_supply_submit(&loader->supply, &job, err);
}

fl_status fl_loader_take_rows(fl_loader *loader, int64_t until_ns, fl_batch **out, fl_error *err) {
    int64_t start_ns = fl_now_ns();
    fl_status status = fl_supply_take(&loader->supply, until_ns, out, err);
    count_batch(loader, start_ns, *out);
    return status;
}

int64_t fl_loader_length(const fl_loader *loader) {
    if (loader->supply.data->is_stream && !schedule_of(loader)->steps_per_epoch)
        return FL_NO_LENGTH;
    return fl_schedule_steps_left(schedule_of(loader), (fl_cursor){.epoch = loader->start.epoch});
}

int64_t fl_loader_epoch(const fl_loader *loader) {
    return loader->start.epoch;
}

int64_t fl_loader_step(const fl_loader *loader) {
    return loader->saved.epoch == loader->start.epoch ? loader->saved.step : 0;
}

static fl_status find_epoch(const fl_loader *loader, int64_t epoch, fl_cursor *start,
                            fl_error *err) {
    if (fl_schedule_epoch_start(schedule_of(loader), loader->loaded, epoch, start))
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT, "epoch %" PRId64 " is out of range", epoch);
}

fl_status fl_loader_set_epoch(fl_loader *loader, int64_t epoch, fl_error *err) {
    fl_cursor start = loader->loaded;
    if (!loader->is_resuming || epoch != start.epoch)
        FL_TRY(find_epoch(loader, epoch, &start, err));
    loader->was_named = true;
    /* A pass that is under way in that epoch may go on moving the loader. */
    bool is_under_way = fl_same_point(start, loader->start) && loader->saved.epoch == epoch;
    if (!is_under_way)
        next_turn(loader);
    move_to(loader, start, start);
    return FL_OK;
}

static fl_state own_state(const fl_loader *loader) {
    const fl_supply *supply = &loader->supply;
    return (fl_state){.seed = supply->options.seed,
                      .fingerprint = loader->fingerprint,
                      .length = supply->data->is_stream ? 0 : supply->schedule.length,
                      .has_fixed_steps = supply->schedule.steps_per_epoch != 0,
                      .cursor = loader->saved,
                      .lanes = supply->data->order ? supply->data->order->lanes : 0,
                      .is_stream = supply->data->is_stream,
                      .rank = supply->options.rank,
                      .world_size = supply->options.world_size};
}

fl_status fl_loader_save_state(const fl_loader *loader, int64_t steps, char *json, size_t capacity,
                               fl_error *err) {
    const fl_supply *supply = &loader->supply;
    fl_state state = own_state(loader);
    fl_cursor start = loader->saved_start;
    if (steps != FL_AUTO && steps != loader->saved.step) {
        FL_TRY(fl_check_range("steps", steps, start.step, loader->saved.step, err));
        state.cursor = fl_schedule_skip(schedule_of(loader), start, steps - start.step);
    }
    fl_text text = fl_text_over(json, capacity);
    fl_state_begin(&state, &text);
    if (state.is_stream)
        fl_feed_write_marks(supply->data, &supply->schedule, supply->marks, state.cursor, &text);
    fl_state_end(&state, &text);
    if (text.length >= capacity)
        return fl_fail(err, FL_ERR_ARGUMENT, "the state needs %zu bytes", text.length + 1);
    return FL_OK;
}

/* Lanes that the loader chose give way to those of the state. */
static fl_status adopt_lanes(fl_loader *loader, int64_t lanes, fl_error *err) {
    fl_supply *supply = &loader->supply;
    if (lanes == supply->data->order->lanes)
        return FL_OK;
    if (!loader->chooses_lanes)
        return fl_fail(err, FL_ERR_STATE,
                       "the state was saved with lanes=%" PRId64 ", and this dataset has %" PRId64,
                       lanes, supply->data->order->lanes);
    if (lanes == 0 || lanes % supply->options.world_size)
        return fl_fail(err, FL_ERR_STATE,
                       "the state has %" PRId64
                       " lanes, which %d ranks cannot share. Use a world size "
                       "that divides them, or start the epoch afresh with set_epoch",
                       lanes, supply->options.world_size);
    return fl_supply_set_lanes(supply, lanes, err);
}

/* Under steps_per_epoch, all ranks are at the same place, and only their shortcuts to it differ. */
static fl_status adopt_marks(fl_loader *loader, const fl_state *state, fl_error *err) {
    fl_supply *supply = &loader->supply;
    if (state->rank == supply->options.rank)
        return fl_feed_read_marks(supply->data, state->marks, supply->marks, err);
    if (!state->has_fixed_steps)
        return fl_fail(err, FL_ERR_STATE,
                       "the state is that of rank %" PRId64 ", and this is rank %d; each rank of a "
                       "stream saves and loads its own",
                       state->rank, supply->options.rank);
    fl_notice("rank %d was given the stream's state of rank %" PRId64
              ", and must read its shards from "
              "the start to find its place. To go on at once, let each rank save and load its own",
              supply->options.rank, state->rank);
    return FL_OK;
}

fl_status fl_loader_load_state(fl_loader *loader, const char *json, fl_error *err) {
    const fl_schedule *schedule = schedule_of(loader);
    fl_state own = own_state(loader), state;
    FL_TRY(fl_state_read(json, &own, &state, err));
    if (own.lanes)
        FL_TRY(adopt_lanes(loader, state.lanes, err));
    if (own.is_stream)
        FL_TRY(adopt_marks(loader, &state, err));
    /* The steps are counted as if this loader had taken them. */
    fl_cursor at = state.cursor;
    if (!schedule->steps_per_epoch && own.is_stream)
        at.step = (at.position + schedule->batch_size - 1) / schedule->batch_size;
    else if (!schedule->steps_per_epoch)
        at.step = FL_MAX(fl_schedule_steps_left(schedule, (fl_cursor){.epoch = at.epoch}) -
                             fl_schedule_steps_left(schedule, at),
                         0);
    loader->loaded = at;
    loader->is_resuming = true;
    loader->was_named = false;
    loader->loads++;
    next_turn(loader);
    /* While one rank has a step left, the others stay in its epoch. */
    move_to(loader, fl_schedule_is_over_for_all(schedule, at) ? going_on_from(loader, at) : at, at);
    return FL_OK;
}

fl_status fl_loader_replay(fl_loader *loader, int64_t epoch, int64_t position, fl_sample **out,
                           fl_error *err) {
    *out = NULL;
    fl_cursor start;
    FL_TRY(find_epoch(loader, epoch, &start, err));
    return fl_replay(&loader->supply, start, position, out, err);
}

size_t fl_loader_stats(fl_loader *loader, char *json, size_t capacity) {
    fl_supply *supply = &loader->supply;
    fl_scheduler_stats running = fl_supply_stats(supply);
    fl_text text = fl_text_over(json, capacity);
    fl_text_add(&text,
                "{\"kernels\": \"%s\", \"threads\": %d, \"active_threads\": %d, \"prefetch\": %d, "
                "\"index_bytes\": %zu, \"buffer_bytes\": %zu, \"memory_limit\": %" PRId64
                ", \"filtered\": %" PRId64 ", ",
                fl_kernels_name(), supply->options.threads, running.active_threads,
                running.prefetch, fl_dataset_index_bytes(supply->data), fl_pool_bytes(supply->pool),
                supply->options.memory_limit_bytes,
                supply->data->filtered_rows + loader->stats.filtered);
    fl_stats_write(&loader->stats, &running.counters, &text);
    fl_text_add(&text, "}");
    return text.length;
}
