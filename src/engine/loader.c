/* Epochs, passes and resuming: it tells the prefetch queue which batch comes next. */
#include "engine/loader.h"

#include "base/interrupt.h"
#include "engine/contract.h"
#include "engine/stats.h"

#include <inttypes.h>

/* A pass gives up when over this many of its samples, and over this share of them, have failed. */
enum {
    TOLERATED_FAILURES = 16,
    TOLERATED_PERCENT = 25,
    TOLERATED_STREAM_FAILURES = 1000 /* a stream has no length to take a share of */
};

struct fl_loader {
    fl_job_source *source;
    const fl_schedule *schedule; /* the source's */
    fl_prefetch_queue queue;
    fl_contract *contract;
    bool never_gives_up;
    fl_error last_failure; /* that was skipped or replaced */
    fl_stats stats;
    fl_pass own_pass; /* of fl_loader_next() */

    fl_cursor start;              /* of the current epoch, or the loaded position in it */
    fl_cursor next_start;         /* where a new pass begins */
    fl_cursor saved, saved_start; /* what a saved state says, and where that pass began */
    fl_cursor loaded;             /* from the last state, which also fixes where epochs begin */
    bool is_resuming;             /* set_epoch() with the loaded epoch still means its position */
    bool was_set_since_load;      /* these two by set_epoch() */
    bool was_set_since_pass;
    bool has_delivered; /* since it was made or loaded */
    uint64_t generation, load_count;
    uint64_t pass_count, leader; /* the number of the pass that moved the loader last */
};

static fl_status check_epoch(const fl_loader *loader, fl_error *err) {
    const fl_dataset *data = loader->source->data;
    const fl_loader_options *options = &loader->source->options;
    bool has_own_batches = data->order && data->order->largest_batch;
    int64_t length = has_own_batches ? data->rows : fl_dataset_length(data); /* with all dropped */
    fl_epoch_facts facts = {length, has_own_batches ? 0 : loader->schedule->batch_size,
                            data->drop_last, options};
    FL_TRY(fl_contract_admit(loader->contract, &data->schema, &facts, err));
    if (data->rows > 0 && options->uneven != FL_UNEVEN_EXACT &&
        fl_schedule_is_over(loader->schedule, (fl_cursor){0}))
        fl_notice("this loader has no steps: all %" PRId64 " samples are dropped, as they do not "
                  "fill one step on %d rank(s)",
                  length, options->world_size);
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
    complete.allocator = NULL;
    loader->contract = fl_contract_retain(complete.contract);
    fl_status status = fl_job_source_open(data, &complete, &loader->source, err);
    loader->queue = (fl_prefetch_queue){
        .source = loader->source, .pool = pool, .tunes_threads = complete.threads == FL_AUTO};
    if (status == FL_OK) {
        loader->schedule = &loader->source->schedule;
        status = check_epoch(loader, err);
    }
    if (status == FL_OK)
        *out = loader;
    else
        fl_loader_destroy(loader);
    return status;
}

void fl_loader_destroy(fl_loader *loader) {
    if (!loader)
        return;
    fl_prefetch_set_remote(&loader->queue, NULL);
    fl_job_source_close(loader->source);
    fl_contract_release(loader->contract);
    fl_pool_release(loader->queue.pool);
    fl_stats_free(&loader->stats);
    fl_free(loader);
}

fl_prefetch_queue *fl_loader_queue(fl_loader *loader) {
    return &loader->queue;
}

void fl_loader_never_give_up(fl_loader *loader) {
    loader->never_gives_up = true;
}

/* ---- Passes ---- */

static void begin_at(fl_loader *loader, fl_pass *pass, fl_cursor start) {
    loader->stats.starts_pass = true;
    loader->was_set_since_pass = false;
    *pass = (fl_pass){.number = ++loader->pass_count,
                      .generation = loader->generation,
                      .load_count = loader->load_count,
                      .start = start,
                      .at = start,
                      .next = start};
}

static void begin(fl_loader *loader, fl_pass *pass) {
    begin_at(loader, pass, loader->next_start);
    pass->is_first = !loader->has_delivered;
    loader->leader = pass->number;
    loader->saved = loader->saved_start = loader->start = pass->start;
}

bool fl_loader_begin_inside(fl_loader *loader, fl_pass *pass, fl_pass *outer) {
    if (!outer->number || outer->has_ended || outer->load_count != loader->load_count)
        return false;
    fl_cursor start =
        loader->source->ops->inner_start(loader->source, outer->at, ++outer->inner_count);
    /* A set_epoch() just before was meant for this pass, so the outer one stays the leader. */
    if (loader->was_set_since_pass && !outer->is_inner) {
        start = loader->next_start;
        outer->generation = loader->generation;
        fl_loader_follow(loader, outer);
        loader->next_start = fl_schedule_next_epoch(loader->schedule, outer->at);
    }
    begin_at(loader, pass, start);
    pass->is_inner = true;
    return true;
}

static bool moves_loader(const fl_loader *loader, const fl_pass *pass) {
    return pass->number && !pass->is_inner && pass->generation == loader->generation;
}

void fl_loader_follow(fl_loader *loader, const fl_pass *pass) {
    if (!moves_loader(loader, pass))
        return;
    loader->leader = pass->number;
    loader->saved_start = pass->start;
    loader->saved = pass->at;
    bool is_over = fl_schedule_is_over(loader->schedule, pass->at);
    loader->start = is_over ? fl_schedule_next_epoch(loader->schedule, pass->at) : pass->start;
    /* A preview must not discard a loaded position before set_epoch(). */
    if ((is_over || pass->at.epoch != loader->loaded.epoch) &&
        (loader->was_set_since_load || pass->at.step > pass->start.step + 1))
        loader->is_resuming = false;
}

/* A rank with one step less is at the epoch's end only now, so that all ranks' states agree both
 * after each step and after the loop. */
static fl_status end_pass(fl_loader *loader, fl_pass *pass) {
    bool had_ended = pass->has_ended;
    pass->has_ended = true;
    if (had_ended || !moves_loader(loader, pass) || loader->leader != pass->number ||
        (loader->was_set_since_pass && pass->at.step > pass->start.step))
        return FL_END;
    fl_loader_follow(loader, pass);
    loader->next_start = loader->start;
    if (!pass->at.is_end && !loader->schedule->steps_per_epoch &&
        loader->start.epoch > pass->at.epoch)
        loader->saved.position = loader->schedule->length;
    return FL_END;
}

static fl_status end_without_batch(fl_loader *loader, fl_pass *pass, fl_error *err) {
    if (pass->at.position == 0) {
        if (!loader->schedule->drop_last)
            FL_TRY(fl_contract_check_length(loader->contract, 0, err));
        if (loader->source->options.world_size == 1)
            fl_notice("epoch %" PRId64 " has no steps, as the stream has too few samples for one",
                      pass->at.epoch);
    }
    pass->at.is_end = true;
    return end_pass(loader, pass);
}

/* The samples that the share of failures is taken of. */
static int64_t expected_samples(const fl_loader *loader, fl_cursor next) {
    const fl_dataset *data = loader->source->data;
    if (loader->schedule->steps_per_epoch)
        return loader->schedule->steps_per_epoch * FL_MAX(data->batch_size, 1);
    if (fl_dataset_length(data) != FL_NO_LENGTH)
        return (fl_dataset_length(data) - 1) / loader->schedule->world_size + 1;
    return next.is_end ? next.position
                       : FL_MAX(next.position, TOLERATED_STREAM_FAILURES * 100 / TOLERATED_PERCENT);
}

/* Readies fl_loader_deliver(), unless the batch breaks the contract or has a failure too many. */
static fl_status accept(fl_loader *loader, fl_pass *pass, const fl_batch *batch, fl_error *err) {
    fl_cursor next = loader->source->ops->after(loader->source, pass->at, batch);
    if (next.is_end)
        FL_TRY(
            fl_contract_check_length(loader->contract, next.position + batch->dropped_tail, err));
    int64_t count = pass->failure_count;
    for (const fl_failure *failure = batch->failures; failure; failure = failure->next, count++)
        loader->last_failure = failure->error;
    /* A stream's share is known only at its end. */
    if ((batch->failures || next.is_end) && count > TOLERATED_FAILURES && !loader->never_gives_up) {
        int64_t samples = expected_samples(loader, next);
        if ((double)count * 100 > (double)samples * TOLERATED_PERCENT) {
            if (err)
                *err = loader->last_failure;
            fl_error_prefix(err,
                            "giving up, as %" PRId64 " of this epoch's %" PRId64
                            " samples have failed, which is more than %d%%. The last was ",
                            count, samples, TOLERATED_PERCENT);
            return loader->last_failure.status;
        }
    }
    pass->next = next;
    pass->next_failure_count = count;
    return FL_OK;
}

static void count_batch(fl_loader *loader, int64_t start_ns, const fl_batch *batch) {
    int64_t now_ns = fl_now_ns();
    fl_stats_add_wait(&loader->stats, now_ns - start_ns);
    if (batch)
        fl_stats_add_batch(&loader->stats, batch, now_ns, fl_pool_bytes(loader->queue.pool));
}

static fl_status take_in_pass(fl_loader *loader, fl_pass *pass, int64_t until_ns, fl_batch **out,
                              fl_error *err) {
    *out = NULL;
    if (!pass->number || (pass->load_count != loader->load_count &&
                          !fl_schedule_is_over(loader->schedule, pass->at)))
        begin(loader, pass);
    if (fl_schedule_is_over(loader->schedule, pass->at))
        return end_pass(loader, pass);
    int64_t start_ns = fl_now_ns();
    fl_status status = fl_prefetch_take(&loader->queue, &pass->at, until_ns, out, err);
    if (status == FL_OK && (status = accept(loader, pass, *out, err)) != FL_OK) {
        fl_batch_release(*out);
        *out = NULL;
    }
    count_batch(loader, start_ns, *out);
    return status == FL_END ? end_without_batch(loader, pass, err) : status;
}

fl_status fl_loader_take(fl_loader *loader, fl_pass *pass, int64_t until_ns, fl_batch **out,
                         fl_error *err) {
    if (pass)
        return take_in_pass(loader, pass, until_ns, out, err);
    int64_t start_ns = fl_now_ns();
    fl_status status = fl_prefetch_take(&loader->queue, NULL, until_ns, out, err);
    count_batch(loader, start_ns, *out);
    return status;
}

void fl_loader_deliver(fl_loader *loader, fl_pass *pass) {
    pass->at = pass->next;
    pass->failure_count = pass->next_failure_count;
    pass->inner_count = 0;
    if (!moves_loader(loader, pass))
        return;
    fl_loader_follow(loader, pass);
    bool is_preview = pass->is_first && pass->at.step == pass->start.step + 1 &&
                      !(pass->is_in_loop && fl_schedule_is_over(loader->schedule, pass->at));
    if (is_preview)
        loader->next_start = loader->start = pass->start; /* even after the epoch's last batch */
    else
        loader->next_start = fl_schedule_next_epoch(loader->schedule, pass->at);
    loader->has_delivered = true;
    loader->was_set_since_pass = false;
}

/* Coming back now and then also lets the queue grow if storage turns out to be slow. */
fl_status fl_loader_wait(fl_loader *loader, fl_status (*on_wait)(void *user, fl_error *err),
                         void *user, fl_batch **out, fl_error *err) {
    fl_pass *pass = &loader->own_pass;
    fl_status status = FL_PENDING;
    *out = NULL;
    while (status == FL_PENDING) {
        FL_TRY(on_wait ? on_wait(user, err) : FL_OK);
        status = take_in_pass(loader, pass, fl_now_ns() + FL_INTERRUPT_POLL_NS, out, err);
    }
    pass->is_in_loop = true;
    if (status == FL_OK)
        fl_loader_deliver(loader, pass);
    else if (status == FL_END)
        *pass = (fl_pass){0};
    return status;
}

fl_status fl_loader_next(fl_loader *loader, fl_batch **out, fl_error *err) {
    return fl_loader_wait(loader, NULL, NULL, out, err);
}

fl_cursor fl_loader_upcoming(const fl_loader *loader, const fl_pass *pass) {
    bool is_current = pass->number && pass->generation == loader->generation && !pass->has_ended;
    return fl_schedule_roll_over(loader->schedule, is_current ? pass->at : loader->next_start);
}

fl_status fl_loader_peek(fl_loader *loader, const fl_pass *pass, int64_t until_ns, fl_batch **out,
                         fl_error *err) {
    *out = NULL;
    fl_cursor at = fl_loader_upcoming(loader, pass);
    return fl_schedule_is_over(loader->schedule, at)
               ? FL_END
               : fl_prefetch_take(&loader->queue, &at, until_ns, out, err);
}

fl_batch *fl_loader_look_ahead(fl_loader *loader, const fl_pass *pass) {
    fl_batch *batch;
    fl_cursor at = fl_job_source_following(loader->source, pass->next);
    /* A failure will come up again when the batch is due. */
    if (!(loader->source->options.threads || loader->queue.remote) ||
        fl_schedule_is_over(loader->schedule, at) ||
        fl_prefetch_take(&loader->queue, &at, 0, &batch, NULL) != FL_OK)
        return NULL;
    fl_prefetch_put_back(&loader->queue, at, batch);
    return batch;
}

fl_status fl_loader_submit_rows(fl_loader *loader, int64_t epoch, int64_t position,
                                const int64_t *rows, int64_t count, fl_error *err) {
    FL_TRY(fl_check_range("the epoch", epoch, 0, INT64_MAX, err));
    FL_TRY(fl_check_range("the position", position, 0, FL_MAX_POSITION, err));
    FL_TRY(fl_check_range("the batch's size", count, 1, FL_MAX_BATCH, err));
    for (int64_t i = 0; i < count; i++)
        FL_TRY(fl_check_range("an index", rows[i], 0, loader->source->data->rows - 1, err));
    if (loader->source->options.on_error != FL_ON_ERROR_RAISE)
        return fl_fail(err, FL_ERR_ARGUMENT, "the caller's own rows cannot be skipped or replaced");
    fl_job job = {.epoch = epoch,
                  .position = position,
                  .cycle = epoch,
                  .place = position,
                  .count = count,
                  .rows = rows};
    return fl_prefetch_submit(&loader->queue, &job, err);
}

/* ---- Epochs and states ---- */

int64_t fl_loader_length(const fl_loader *loader) {
    if (!loader->schedule->steps_per_epoch &&
        fl_dataset_length(loader->source->data) == FL_NO_LENGTH)
        return FL_NO_LENGTH;
    return fl_schedule_steps_left(loader->schedule, (fl_cursor){.epoch = loader->start.epoch});
}

int64_t fl_loader_epoch(const fl_loader *loader) {
    return loader->start.epoch;
}

int64_t fl_loader_next_epoch(const fl_loader *loader) {
    return loader->next_start.epoch;
}

int64_t fl_loader_step(const fl_loader *loader) {
    return loader->saved.epoch == loader->start.epoch ? loader->saved.step : 0;
}

static fl_status find_epoch(const fl_loader *loader, int64_t epoch, fl_cursor *start,
                            fl_error *err) {
    if (fl_schedule_epoch_start(loader->schedule, loader->loaded, epoch, start))
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT, "epoch %" PRId64 " is out of range", epoch);
}

static void move_to(fl_loader *loader, fl_cursor start, fl_cursor saved) {
    loader->start = loader->next_start = start;
    loader->saved = loader->saved_start = saved;
    loader->own_pass = (fl_pass){0};
}

fl_status fl_loader_set_epoch(fl_loader *loader, int64_t epoch, fl_error *err) {
    fl_cursor start = loader->loaded;
    if (!loader->is_resuming || epoch != start.epoch)
        FL_TRY(find_epoch(loader, epoch, &start, err));
    loader->was_set_since_load = loader->was_set_since_pass = true;
    /* A pass that is under way in that epoch may go on moving the loader. */
    bool is_under_way = fl_cursor_equals(start, loader->start) && loader->saved.epoch == epoch;
    loader->generation += !is_under_way;
    move_to(loader, start, start);
    return FL_OK;
}

fl_status fl_loader_save_state(const fl_loader *loader, int64_t steps, char *json, size_t capacity,
                               fl_error *err) {
    fl_cursor at = loader->saved, start = loader->saved_start;
    if (steps != FL_AUTO && steps != at.step) {
        FL_TRY(fl_check_range("steps", steps, start.step, at.step, err));
        at = fl_schedule_skip(loader->schedule, start, steps - start.step);
    }
    fl_text text = fl_text_over(json, capacity);
    FL_TRY(loader->source->ops->save(loader->source, at, &text, err));
    fl_text_add(&text, "}");
    if (text.length >= capacity)
        return fl_fail(err, FL_ERR_ARGUMENT, "the state needs %zu bytes", text.length + 1);
    return FL_OK;
}

fl_status fl_loader_load_state(fl_loader *loader, const char *json, fl_error *err) {
    /* What was made ahead may be in another order than the state's. */
    fl_prefetch_stop(&loader->queue);
    if (loader->queue.is_started)
        return fl_fail(err, FL_ERR_ARGUMENT, "a state cannot be loaded while a batch is awaited");
    fl_cursor at;
    FL_TRY(loader->source->ops->load(loader->source, json, &at, err));
    loader->loaded = at;
    loader->is_resuming = true;
    loader->was_set_since_load = loader->was_set_since_pass = loader->has_delivered = false;
    loader->load_count++;
    loader->generation++;
    /* While one rank has a step left, the others stay in its epoch. */
    bool is_over = fl_schedule_is_over_for_all(loader->schedule, at);
    move_to(loader, is_over ? fl_schedule_roll_over(loader->schedule, at) : at, at);
    return FL_OK;
}

fl_status fl_loader_replay(fl_loader *loader, int64_t epoch, int64_t position, fl_sample **out,
                           fl_error *err) {
    *out = NULL;
    fl_cursor start;
    FL_TRY(find_epoch(loader, epoch, &start, err));
    return loader->source->ops->replay(loader->source, start, position, out, err);
}

size_t fl_loader_stats(fl_loader *loader, char *json, size_t capacity) {
    const fl_job_source *source = loader->source;
    fl_executor_stats running = fl_prefetch_stats(&loader->queue);
    fl_text text = fl_text_over(json, capacity);
    fl_text_add(&text,
                "{\"kernels\": \"%s\", \"threads\": %d, \"active_threads\": %d, \"prefetch\": %d, "
                "\"index_bytes\": %zu, \"buffer_bytes\": %zu, \"memory_limit\": %" PRId64
                ", \"filtered\": %" PRId64 ", ",
                fl_kernels_name(), source->options.threads, running.active_threads,
                running.prefetch, fl_dataset_index_bytes(source->data),
                FL_MAX(fl_pool_bytes(loader->queue.pool), (size_t)running.batch_bytes),
                source->options.memory_limit_bytes,
                source->data->filtered_rows + loader->stats.counters.filtered);
    fl_text_add(&text,
                "\"scratch_bytes\": %" PRId64 ", \"read_ahead_bytes\": %" PRId64
                ", \"chunk_bytes\": %" PRId64 ", ",
                running.scratch_bytes, running.read_ahead_bytes, running.chunk_bytes);
    fl_stats_write(&loader->stats,
                   loader->queue.remote ? &loader->stats.counters : &running.counters, &text);
    fl_text_add(&text, "}");
    return text.length;
}
