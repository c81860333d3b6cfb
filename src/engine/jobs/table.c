/* The jobs of a table: runs of positions in its order, which the schedule gives by arithmetic. */
#include "engine/jobs/source.h"

#include <inttypes.h>

enum {
    USUAL_LANES = 24,  /* the default is the least multiple of this that the world size divides */
    LONGEST_RUN = 256, /* of neighbouring rows that are assigned to one worker */
    RUNS_A_WORKER = 16 /* at least, so that a batch is shared evenly */
};

typedef struct table_jobs {
    fl_job_source source;
    bool chooses_lanes;
    fl_ticketer ticketer; /* while it is started */
    fl_cursor at;         /* of the next job */
} table_jobs;

static bool cuts_own_batches(const fl_dataset *data) {
    return data->order && data->order->batch_count;
}

/* It takes `data` over. */
static void replace_dataset(fl_job_source *source, fl_dataset *data) {
    fl_dataset_release(source->data);
    source->data = data;
    source->fingerprint = fl_dataset_fingerprint(data);
    if (cuts_own_batches(data))
        source->schedule.length = data->order->batch_count;
}

static fl_status set_lanes(fl_job_source *source, int64_t lanes, fl_error *err) {
    fl_order *order;
    fl_dataset *data;
    FL_TRY(fl_order_choose_lanes(source->data->order, lanes, &order, err));
    FL_TRY(fl_dataset_adopt_order(source->data, order, &data, err));
    replace_dataset(source, data);
    return FL_OK;
}

static bool has_lanes(const fl_job_source *source) {
    return source->data->order && source->data->order->is_shard_local;
}

static fl_status open_table(fl_job_source *source, fl_error *err) {
    const fl_order *order = source->data->order;
    fl_schedule *schedule = &source->schedule;
    schedule->length = fl_dataset_length(source->data);
    if (schedule->steps_per_epoch && schedule->length == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "steps_per_epoch needs a dataset that is not empty");
    if (order && order->largest_batch) {
        schedule->length = order->batch_count;
        schedule->batch_size = 1;
    }
    schedule->takes_turns = has_lanes(source) || (order && order->ranks_take_turns);
    if (!has_lanes(source))
        return FL_OK;
    int64_t lanes = order->lanes, ranks = schedule->world_size;
    if (lanes % ranks)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%" PRId64 " ranks cannot share %" PRId64
                       " lanes; give shuffle() a multiple of the world size as lanes=",
                       ranks, lanes);
    if (lanes)
        return FL_OK;
    ((table_jobs *)source)->chooses_lanes = true;
    for (lanes = ranks; lanes % USUAL_LANES;)
        lanes += ranks;
    FL_TRY(fl_check_range("the number of lanes", lanes, 1, FL_MAX_LANES, err));
    return set_lanes(source, lanes, err);
}

static void init_ticketer(const fl_job_source *source, fl_ticketer *ticketer) {
    fl_ticketer_init(ticketer, source->data->order, fl_dataset_length(source->data),
                     source->options.seed);
}

static fl_status start(fl_job_source *source, fl_error *err) {
    (void)err;
    init_ticketer(source, &((table_jobs *)source)->ticketer);
    return FL_OK;
}

static void stop(fl_job_source *source, int64_t deadline_ns) {
    (void)deadline_ns;
    fl_ticketer_free(&((table_jobs *)source)->ticketer);
}

static void seek(fl_job_source *source, fl_cursor at) {
    ((table_jobs *)source)->at = at;
}

static fl_status next_job(fl_job_source *source, int64_t until_ns, fl_job *job, fl_error *err) {
    (void)until_ns;
    table_jobs *self = (table_jobs *)source;
    fl_cursor end;
    /* A rank may have no step in one epoch, and yet one in the next. */
    if (!fl_schedule_step(&source->schedule, self->at, job, &end))
        return FL_END;
    if (cuts_own_batches(source->data))
        FL_TRY(fl_ticketer_expand(&self->ticketer, job, err));
    self->at = fl_job_source_following(source, end);
    return FL_OK;
}

static fl_cursor after(const fl_job_source *source, fl_cursor at, const fl_batch *batch) {
    (void)batch;
    fl_job job;
    fl_schedule_step(&source->schedule, at, &job, &at);
    return at;
}

/* An epoch far from those of the run, chosen by the outer pass's cursor, so that the nested pass
 * has an order and draws of its own and is the same after a resume. */
static fl_cursor inner_start(const fl_job_source *source, fl_cursor outer, int64_t number) {
    const fl_schedule *schedule = &source->schedule;
    uint64_t hash =
        fl_hash_add(fl_hash_add((uint64_t)outer.epoch, (uint64_t)outer.step), (uint64_t)number);
    int64_t far = 1 + (int64_t)(hash % (FL_MAX_EPOCH / FL_INNER_EPOCHS - 1));
    int64_t cycles = FL_MAX_POSITION / 2 / FL_MAX(schedule->length, 1);
    return (fl_cursor){.epoch = far * FL_INNER_EPOCHS + outer.epoch % FL_INNER_EPOCHS,
                       .origin = schedule->steps_per_epoch && cycles
                                     ? (int64_t)(hash % (uint64_t)cycles) * schedule->length
                                     : 0};
}

static fl_state state_at(const fl_job_source *source, fl_cursor at) {
    fl_state state = fl_job_source_state(source, at);
    state.length = source->schedule.length;
    state.lanes = source->data->order ? source->data->order->lanes : 0;
    return state;
}

static fl_status save(const fl_job_source *source, fl_cursor at, fl_text *json, fl_error *err) {
    (void)err;
    fl_state state = state_at(source, at);
    fl_state_write(&state, json);
    return FL_OK;
}

/* A state may belong to the other version of the order, which the loader then takes. */
static fl_status adopt_order_version(fl_job_source *source, const char *json, fl_error *err) {
    fl_dataset *other;
    FL_TRY(fl_dataset_other_version(source->data, &other, err));
    if (!other)
        return FL_OK;
    fl_state own = state_at(source, (fl_cursor){0}), state;
    own.fingerprint = fl_dataset_fingerprint(other);
    own.length = other->order->batch_count;
    if (fl_state_read(json, &own, &state, NULL) != FL_OK) {
        fl_dataset_release(other);
        return FL_OK;
    }
    replace_dataset(source, other);
    if (fl_order_mixes_groups(other->order))
        fl_notice("this state was saved when group_by put two groups in some batches, and the run "
                  "goes on in that order. To keep groups apart, call set_epoch on a new loader in "
                  "place of loading it");
    return FL_OK;
}

/* Lanes that the loader chose give way to those of the state. */
static fl_status adopt_lanes(fl_job_source *source, int64_t lanes, fl_error *err) {
    if (!((table_jobs *)source)->chooses_lanes)
        return fl_fail(err, FL_ERR_STATE,
                       "the state was saved with lanes=%" PRId64 ", and this dataset has %" PRId64,
                       lanes, source->data->order->lanes);
    if (lanes == 0 || lanes % source->options.world_size)
        return fl_fail(err, FL_ERR_STATE,
                       "the state has %" PRId64 " lanes, which %d ranks cannot share. Use a world "
                       "size that divides them, or start the epoch afresh with set_epoch",
                       lanes, source->options.world_size);
    return set_lanes(source, lanes, err);
}

static fl_status load(fl_job_source *source, const char *json, fl_cursor *at, fl_error *err) {
    FL_TRY(adopt_order_version(source, json, err));
    const fl_schedule *schedule = &source->schedule;
    fl_state own = state_at(source, (fl_cursor){0}), state;
    FL_TRY(fl_state_read(json, &own, &state, err));
    if (state.lanes != own.lanes)
        FL_TRY(adopt_lanes(source, state.lanes, err));
    *at = state.cursor;
    /* The steps are counted as if this loader had taken them. */
    if (!schedule->steps_per_epoch)
        at->step = FL_MAX(fl_schedule_steps_left(schedule, (fl_cursor){.epoch = at->epoch}) -
                              fl_schedule_steps_left(schedule, *at),
                          0);
    return FL_OK;
}

static fl_status replay(const fl_job_source *source, fl_cursor epoch_start, int64_t position,
                        fl_sample **out, fl_error *err) {
    const fl_dataset *data = source->data;
    const fl_schedule *schedule = &source->schedule;
    int64_t length = fl_dataset_length(data);
    if (length == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "the dataset is empty");
    /* Fillers lie just past the end. */
    int64_t spacing = data->order ? FL_MAX(data->order->largest_batch, 1) : 1;
    int64_t end = schedule->steps_per_epoch ? FL_MAX_POSITION - 1
                                            : length + (schedule->world_size - 1) * spacing;
    FL_TRY(fl_check_range("position", position, 0, end - 1, err));
    fl_ticketer ticketer;
    fl_ticket ticket;
    init_ticketer(source, &ticketer);
    fl_job job = fl_schedule_job_at(schedule, epoch_start, 0);
    fl_status status = cuts_own_batches(data) ? fl_ticketer_expand(&ticketer, &job, err) : FL_OK;
    job.position += position;
    job.place += position;
    if (status == FL_OK)
        status = fl_ticketer_issue(&ticketer, NULL, &job, 0, &ticket, err);
    fl_ticketer_free(&ticketer);
    return status == FL_OK ? fl_dataset_compute(data, &ticket, out, err) : status;
}

const fl_job_source_ops fl_table_jobs = {.size_bytes = sizeof(table_jobs),
                                         .open = open_table,
                                         .start = start,
                                         .stop = stop,
                                         .seek = seek,
                                         .next = next_job,
                                         .after = after,
                                         .inner_start = inner_start,
                                         .save = save,
                                         .load = load,
                                         .replay = replay};

int64_t fl_table_order_variant(const fl_job_source *source) {
    const fl_order *order = source->data->order;
    return fl_order_mixes_groups(order) ? 1 : order ? order->lanes : 0;
}

fl_status fl_table_set_order_variant(fl_job_source *source, int64_t variant, fl_error *err) {
    if (has_lanes(source))
        return set_lanes(source, variant, err);
    fl_dataset *other;
    FL_TRY(fl_dataset_other_version(source->data, &other, err));
    if (!other)
        return fl_fail(err, FL_ERR_STATE, "this worker's dataset has another order");
    replace_dataset(source, other);
    return FL_OK;
}

fl_status fl_table_assign(fl_job_source *source, const fl_job *job, int64_t workers,
                          fl_assignment *out, fl_error *err) {
    const fl_dataset *data = source->data;
    int64_t run = FL_MAX(FL_MIN(data->rows / (workers * RUNS_A_WORKER), LONGEST_RUN), 1);
    for (int64_t i = 0; i < job->count; i++) {
        fl_ticket ticket;
        FL_TRY(fl_ticketer_issue(&((table_jobs *)source)->ticketer, NULL, job, i, &ticket, err));
        int64_t worker = ticket.row / run % workers;
        /* The rank's lanes, end to end, are cut into equal shares. Only a lane that lies across a
         * cut has its runs of rows shared by several workers. */
        if (has_lanes(source)) {
            int64_t lanes = data->order->lanes, ranks = source->schedule.world_size;
            int64_t place = job->place + ticket.position - job->position;
            int64_t lane = (job->cycle % lanes * (data->order->length % lanes) + place) % lanes;
            worker = (lane / ranks * workers + worker) / (lanes / ranks);
        }
        out[i] = (fl_assignment){worker, fl_dataset_id(data, ticket.row), ticket.position};
    }
    return FL_OK;
}
