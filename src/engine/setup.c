#include "engine/setup.h"

#include "base/cpu.h"
#include "engine/contract.h"

#include <inttypes.h>

enum {
    MOST_THREADS = 1024,
    MOST_PREFETCH = 4096,
    /* The default lanes are the least multiple of this that the world size divides. */
    USUAL_LANES = 24
};

fl_status fl_check_range(const char *name, int64_t value, int64_t low, int64_t high,
                         fl_error *err) {
    if (value >= low && value <= high)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT, "%s must be from %" PRId64 " to %" PRId64 ", not %" PRId64,
                   name, low, high, value);
}

static fl_status check_stream(const fl_loader_options *options, const fl_dataset *data,
                              fl_error *err) {
    for (size_t i = 0; options->world_size > 1 && i < data->plan_count; i++)
        if (data->plans[i].table->sharing == FL_SHARING_UNKNOWN)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "on %d ranks, from_python must be told how to share %s. Pass "
                           "sharded=True if it gives each rank items of its own, or sharded=False "
                           "if it gives every rank the same items in the same order",
                           options->world_size, data->plans[i].table->location);
    for (const fl_part *part = data->parts; part < data->parts + data->part_count; part++)
        for (size_t i = 1; options->world_size > 1 && i < part->plan_count; i++)
            if ((data->plans[part->first_plan + i].table->sharing == FL_SHARING_DONE) !=
                (data->plans[part->first_plan].table->sharing == FL_SHARING_DONE))
                return fl_fail(err, FL_ERR_ARGUMENT,
                               "concat cannot join an iterable with sharded=True to a stream that "
                               "the ranks must share; use mix");
    if (options->steps_per_epoch)
        return FL_OK;
    if (data->is_mixed)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "a mix with a stream never ends; give the loader steps_per_epoch");
    if (options->world_size > 1 && options->uneven != FL_UNEVEN_EXACT)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "on %d ranks, a stream needs steps_per_epoch, or one rank would run dry and "
                       "the others hang. To read each sample once, with unequal steps, pass "
                       "uneven='exact'",
                       options->world_size);
    return FL_OK;
}

static fl_status settle_options(fl_loader_options *options, const fl_dataset *data, fl_error *err) {
    if (options->threads == FL_AUTO) {
        int cpus = fl_cpu_share();
        options->threads = FL_MIN(cpus, MOST_THREADS);
    }
    if (options->memory_limit_bytes == FL_AUTO)
        options->memory_limit_bytes = fl_memory_share_bytes() / 4;
    FL_TRY(fl_check_range("threads", options->threads, 0, MOST_THREADS, err));
    if (options->prefetch != FL_AUTO)
        FL_TRY(fl_check_range("prefetch", options->prefetch, 1, MOST_PREFETCH, err));
    FL_TRY(fl_check_range("memory_limit", options->memory_limit_bytes, 1, INT64_MAX, err));
    FL_TRY(fl_check_range("world_size", options->world_size, 1, INT32_MAX, err));
    FL_TRY(fl_check_range("rank", options->rank, 0, options->world_size - 1, err));
    FL_TRY(fl_check_range("uneven", options->uneven, 0, FL_UNEVEN_EXACT, err));
    FL_TRY(fl_check_range("on_error", options->on_error, 0, FL_ON_ERROR_REPLACE, err));
    FL_TRY(fl_check_range("steps_per_epoch", options->steps_per_epoch, 0,
                          FL_MAX_POSITION / options->world_size / FL_MAX(data->batch_size, 1),
                          err));
    if (!(options->timeout_seconds >= 0))
        return fl_fail(err, FL_ERR_ARGUMENT, "timeout cannot be %g", options->timeout_seconds);
    options->timeout_seconds = FL_MIN(options->timeout_seconds, 1e9);
    if (data->is_stream)
        return check_stream(options, data, err);
    if (options->steps_per_epoch && fl_dataset_length(data) == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "steps_per_epoch needs a dataset that is not empty");
    return FL_OK;
}

fl_status fl_supply_set_lanes(fl_supply *supply, int64_t lanes, fl_error *err) {
    fl_order *order;
    fl_dataset *data;
    FL_TRY(fl_order_choose_lanes(supply->data->order, lanes, &order, err));
    FL_TRY(fl_dataset_adopt_order(supply->data, order, &data, err));
    fl_supply_stop(supply);
    fl_dataset_release(supply->data);
    supply->data = data;
    return FL_OK;
}

static fl_status settle_lanes(fl_supply *supply, fl_error *err) {
    int64_t lanes = supply->data->order->lanes, ranks = supply->options.world_size;
    if (lanes % ranks)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%" PRId64 " ranks cannot share %" PRId64
                       " lanes; give shuffle() a multiple of "
                       "the world size as lanes=",
                       ranks, lanes);
    if (lanes)
        return FL_OK;
    for (lanes = ranks; lanes % USUAL_LANES;)
        lanes += ranks;
    FL_TRY(fl_check_range("the number of lanes", lanes, 1, FL_MAX_LANES, err));
    return fl_supply_set_lanes(supply, lanes, err);
}

static fl_schedule make_schedule(const fl_dataset *data, const fl_loader_options *options) {
    fl_schedule schedule = {.length = fl_dataset_length(data),
                            .batch_size = FL_MAX(data->batch_size, 1),
                            .drop_last = data->drop_last,
                            .rank = options->rank,
                            .world_size = options->world_size,
                            .uneven = options->uneven,
                            .steps_per_epoch = options->steps_per_epoch,
                            .has_lanes = data->order && data->order->is_shard_local};
    if (data->is_stream) {
        schedule.length = FL_MAX_POSITION;
        schedule.rank = 0;
        schedule.world_size = 1;
    } else if (data->order && data->order->largest_batch) {
        schedule.length = data->order->batch_count;
        schedule.batch_size = 1;
    }
    return schedule;
}

fl_status fl_supply_set_up(fl_supply *supply, const fl_dataset *data,
                           const fl_loader_options *options, fl_error *err) {
    supply->data = fl_dataset_retain(data);
    supply->options = *options;
    supply->options.allocator = NULL;
    supply->options.contract = fl_contract_retain(options->contract);
    supply->reading.rotates_shards =
        data->is_stream && options->steps_per_epoch && options->world_size > 1;
    supply->tunes_threads = options->threads == FL_AUTO;
    FL_TRY(settle_options(&supply->options, data, err));
    supply->schedule = make_schedule(data, options);
    if (supply->schedule.has_lanes)
        FL_TRY(settle_lanes(supply, err));
    if (data->is_stream &&
        !(supply->marks = fl_alloc_zeroed(data->part_count, sizeof *supply->marks)))
        return fl_fail_memory(err);

    bool has_own_batches = data->order && data->order->largest_batch;
    int64_t length = has_own_batches ? data->rows : fl_dataset_length(data); /* with all dropped */
    fl_epoch_facts facts = {length, has_own_batches ? 0 : supply->schedule.batch_size,
                            data->drop_last, &supply->options};
    FL_TRY(fl_contract_admit(options->contract, &data->schema, &facts, err));
    if (data->rows > 0 && options->uneven != FL_UNEVEN_EXACT &&
        fl_schedule_is_over(&supply->schedule, (fl_cursor){0}))
        fl_notice("this loader has no steps: all %" PRId64 " samples are dropped, as they do not "
                  "fill one step on %d rank(s)",
                  length, options->world_size);
    return FL_OK;
}

void fl_supply_free(fl_supply *supply) {
    fl_supply_stop(supply);
    for (size_t i = 0; supply->marks && i < supply->data->part_count; i++)
        fl_marks_free(&supply->marks[i]);
    fl_free(supply->marks);
    fl_contract_release((fl_contract *)supply->options.contract);
    fl_pool_release(supply->pool);
    fl_dataset_release(supply->data);
}
