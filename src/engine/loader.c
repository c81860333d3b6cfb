/* Epochs, passes and resuming: it tells the supply which batch comes next. */
#include "engine/loader.h"

#include "base/hash.h"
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

struct fl_loader {
    fl_supply supply;
    uint64_t fingerprint;
    bool chooses_lanes;
    bool never_gives_up;
    fl_error last_failure; /* that was passed over */
    fl_stats stats;
    fl_pass own_pass; /* of fl_loader_next() */

    fl_cursor start;              /* of the current epoch, or the loaded position in it */
    fl_cursor fresh;              /* where a new pass begins */
    fl_cursor saved_start, saved; /* what a saved state says, and where that pass began */
    fl_cursor loaded;             /* from the last state, which also pins where epochs begin */
    bool is_resuming;             /* naming its epoch still means its position */
    bool was_named;               /* by set_epoch, since it was loaded */
    bool is_chosen;               /* by set_epoch, since a pass last began */
    bool has_delivered;           /* since it was made or loaded */
    uint64_t turn, loads;
    uint64_t passes, leader; /* how many have begun, and the one that moved the loader last */
};

static const fl_schedule *schedule_of(const fl_loader *loader) {
    return &loader->supply.schedule;
}

static fl_cursor going_on_from(const fl_loader *loader, fl_cursor at) {
    return fl_schedule_going_on(schedule_of(loader), at);
}

static void move_to(fl_loader *loader, fl_cursor start, fl_cursor saved) {
    loader->start = loader->fresh = start;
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

static void bind_at(fl_loader *loader, fl_pass *pass, fl_cursor start) {
    loader->stats.starts_pass = true;
    loader->is_chosen = false;
    *pass = (fl_pass){.number = ++loader->passes,
                      .turn = loader->turn,
                      .loads = loader->loads,
                      .start = start,
                      .at = start,
                      .next = start};
}

static void bind(fl_loader *loader, fl_pass *pass) {
    bind_at(loader, pass, loader->fresh);
    pass->may_be_look = !loader->has_delivered;
    loader->leader = pass->number;
    loader->saved = loader->saved_start = loader->start = pass->start;
}

static fl_cursor epoch_after(const fl_loader *loader, fl_cursor at) {
    fl_cursor next;
    return fl_schedule_epoch_start(schedule_of(loader), at, at.epoch + 1, &next) ? next : at;
}

/* An inner pass over a table has an epoch far from those of the run, chosen by the outer one's
 * place, so that it has an order and draws of its own and is the same after a resume. A stream
 * cannot go to such a place without reading all that lies before it. */
static fl_cursor inner_start(const fl_loader *loader, const fl_pass *outer) {
    const fl_schedule *schedule = schedule_of(loader);
    fl_cursor at = outer->at;
    if (loader->supply.data->is_stream)
        return schedule->steps_per_epoch ? (fl_cursor){.epoch = at.epoch, .origin = at.origin}
                                         : epoch_after(loader, at);
    uint64_t hash = fl_hash_add(fl_hash_add((uint64_t)at.epoch, (uint64_t)at.step),
                                (uint64_t)outer->inner_count);
    int64_t far = 1 + (int64_t)(hash % (FL_MAX_EPOCH / FL_INNER_EPOCHS - 1));
    int64_t cycles = FL_MAX_POSITION / 2 / FL_MAX(schedule->length, 1);
    return (fl_cursor){.epoch = far * FL_INNER_EPOCHS + at.epoch % FL_INNER_EPOCHS,
                       .origin = schedule->steps_per_epoch && cycles
                                     ? (int64_t)(hash % (uint64_t)cycles) * schedule->length
                                     : 0};
}

bool fl_loader_begin_inside(fl_loader *loader, fl_pass *pass, fl_pass *outer) {
    if (!outer->number || outer->has_ended || outer->loads != loader->loads)
        return false;
    outer->inner_count++;
    fl_cursor start = inner_start(loader, outer);
    if (loader->is_chosen && !outer->is_inner) {
        start = loader->fresh;
        outer->turn = loader->turn;
        fl_loader_follow(loader, outer);
        loader->fresh = epoch_after(loader, outer->at);
    }
    bind_at(loader, pass, start);
    pass->is_inner = true;
    return true;
}

static bool moves_loader(const fl_loader *loader, const fl_pass *pass) {
    return pass->number && !pass->is_inner && pass->turn == loader->turn;
}

void fl_loader_follow(fl_loader *loader, const fl_pass *pass) {
    if (!moves_loader(loader, pass))
        return;
    loader->leader = pass->number;
    loader->saved_start = pass->start;
    loader->saved = pass->at;
    bool is_over = fl_schedule_is_over(schedule_of(loader), pass->at);
    loader->start = is_over ? going_on_from(loader, pass->at) : pass->start;
    /* A look at one batch must not discard a loaded position before set_epoch() names it. */
    if ((is_over || pass->at.epoch != loader->loaded.epoch) &&
        (loader->was_named || pass->at.step > pass->start.step + 1))
        loader->is_resuming = false;
}

/* A rank with one step less is at the epoch's end only now, so that all ranks' states agree both
 * after each step and after the loop. */
static void end_pass(fl_loader *loader, fl_pass *pass) {
    bool had_ended = pass->has_ended;
    pass->has_ended = true;
    if (had_ended || !moves_loader(loader, pass) || loader->leader != pass->number ||
        (loader->is_chosen && pass->at.step > pass->start.step))
        return;
    fl_loader_follow(loader, pass);
    loader->fresh = loader->start;
    if (!pass->at.is_end && !schedule_of(loader)->steps_per_epoch &&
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
    if (!pass->number ||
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
    pass->inner_count = 0;
    if (!moves_loader(loader, pass))
        return;
    fl_loader_follow(loader, pass);
    bool is_look = pass->may_be_look && pass->at.step == pass->start.step + 1 &&
                   !(pass->is_in_loop && fl_schedule_is_over(schedule_of(loader), pass->at));
    loader->fresh = is_look ? pass->start : epoch_after(loader, pass->at);
    if (is_look)
        loader->start = pass->start; /* even if that batch was the epoch's last */
    loader->has_delivered = true;
    loader->is_chosen = false;
}

fl_status fl_loader_next(fl_loader *loader, fl_batch **out, fl_error *err) {
    fl_status status = FL_PENDING;
    /* Coming back now and then lets the queue grow if storage turns out to be slow. */
    while (status == FL_PENDING)
        status =
            fl_loader_take(loader, &loader->own_pass, fl_now_ns() + 50 * FL_NS_PER_MS, out, err);
    loader->own_pass.is_in_loop = true;
    if (status == FL_OK)
        fl_loader_deliver(loader, &loader->own_pass);
    else if (status == FL_END)
        loader->own_pass = (fl_pass){0};
    return status;
}

fl_cursor fl_loader_upcoming(const fl_loader *loader, const fl_pass *pass) {
    bool is_current = pass->number && pass->turn == loader->turn && !pass->has_ended;
    return going_on_from(loader, is_current ? pass->at : loader->fresh);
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
    fl_cursor at =
        loader->supply.reading.stays_in_epoch ? pass->next : going_on_from(loader, pass->next);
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

int64_t fl_loader_next_epoch(const fl_loader *loader) {
    return loader->fresh.epoch;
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
    loader->was_named = loader->is_chosen = true;
    /* A pass that is under way in that epoch may go on moving the loader. */
    bool is_under_way = fl_same_point(start, loader->start) && loader->saved.epoch == epoch;
    loader->turn += !is_under_way;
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
                      .rotates_shards = supply->reading.rotates_shards,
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
    if (state.is_stream) {
        /* A shard that cannot be read now fails in its turn, and must not cost a checkpoint. */
        fl_status status = fl_feed_identify(supply->data, &state.shards, err);
        if (status == FL_ERR_MEMORY || status == FL_ERR_INTERRUPTED)
            return status;
        if (status != FL_OK)
            state.shards = (fl_shards_identity){0};
    }
    fl_text text = fl_text_over(json, capacity);
    fl_state_begin(&state, &text);
    if (state.is_stream) {
        fl_feed_write_marks(supply->data, &supply->schedule, supply->marks, state.cursor, &text);
        fl_state_begin_blocks(&text);
        fl_feed_write_blocks(supply->data, &supply->schedule, supply->marks, state.cursor, &text);
    }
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
        return fl_feed_read_marks(supply->data, state->marks, state->blocks, supply->marks, err);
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

static bool differ(uint64_t saved, uint64_t own) {
    return saved && own && saved != own;
}

static fl_status adopt_stream(fl_loader *loader, const fl_state *state, fl_error *err) {
    fl_supply *supply = &loader->supply;
    fl_shards_identity own = {0};
    if (state->shards.sizes)
        FL_TRY(fl_feed_identify(supply->data, &own, err));
    if (differ(state->shards.sizes, own.sizes) || differ(state->shards.contents, own.contents))
        return fl_fail(err, FL_ERR_STATE,
                       "%s: a shard has changed since the state was saved, so samples would be "
                       "lost or repeated. Put the old shards back, or start the epoch afresh with "
                       "set_epoch",
                       supply->data->plans->table->location);
    /* What was read so far may be another dealing's, and was not compared with the state. */
    fl_supply_stop(supply);
    for (size_t i = 0;
         state->rotates_shards != supply->reading.rotates_shards && i < supply->data->part_count;
         i++)
        fl_marks_free(&supply->marks[i]);
    FL_TRY(adopt_marks(loader, state, err));
    supply->reading.rotates_shards = state->rotates_shards;
    return FL_OK;
}

/* A state may belong to the other version of the order, which the loader then takes. */
static fl_status adopt_order_version(fl_loader *loader, const char *json, fl_error *err) {
    fl_supply *supply = &loader->supply;
    fl_dataset *other;
    FL_TRY(fl_dataset_other_version(supply->data, &other, err));
    if (!other)
        return FL_OK;
    fl_state own = own_state(loader), state;
    own.fingerprint = fl_dataset_fingerprint(other);
    own.length = other->order->batch_count;
    if (fl_state_read(json, &own, &state, NULL) != FL_OK) {
        fl_dataset_release(other);
        return FL_OK;
    }
    fl_supply_stop(supply);
    fl_dataset_release(supply->data);
    supply->data = other;
    supply->schedule.length = own.length;
    loader->fingerprint = own.fingerprint;
    if (fl_order_mixes_groups(other->order))
        fl_notice("this state was saved when group_by put two groups in some batches, and the run "
                  "goes on in that order. To keep groups apart, call set_epoch on a new loader in "
                  "place of loading it");
    return FL_OK;
}

fl_status fl_loader_load_state(fl_loader *loader, const char *json, fl_error *err) {
    FL_TRY(adopt_order_version(loader, json, err));
    const fl_schedule *schedule = schedule_of(loader);
    fl_state own = own_state(loader), state;
    FL_TRY(fl_state_read(json, &own, &state, err));
    if (own.lanes)
        FL_TRY(adopt_lanes(loader, state.lanes, err));
    if (own.is_stream)
        FL_TRY(adopt_stream(loader, &state, err));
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
    loader->was_named = loader->is_chosen = loader->has_delivered = false;
    loader->loads++;
    loader->turn++;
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
    fl_executor_stats running = fl_supply_stats(supply);
    fl_text text = fl_text_over(json, capacity);
    fl_text_add(&text,
                "{\"kernels\": \"%s\", \"threads\": %d, \"active_threads\": %d, \"prefetch\": %d, "
                "\"index_bytes\": %zu, \"buffer_bytes\": %zu, \"memory_limit\": %" PRId64
                ", \"filtered\": %" PRId64 ", ",
                fl_kernels_name(), supply->options.threads, running.active_threads,
                running.prefetch, fl_dataset_index_bytes(supply->data), fl_pool_bytes(supply->pool),
                supply->options.memory_limit_bytes,
                supply->data->filtered_rows + loader->stats.filtered);
    fl_text_add(&text,
                "\"scratch_bytes\": %" PRId64 ", \"read_ahead_bytes\": %" PRId64
                ", \"chunk_bytes\": %" PRId64 ", ",
                running.scratch_bytes, running.read_ahead_bytes, running.chunk_bytes);
    fl_stats_write(&loader->stats, &running.counters, &text);
    fl_text_add(&text, "}");
    return text.length;
}
