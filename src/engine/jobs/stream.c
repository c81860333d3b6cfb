/* The jobs of a stream on one rank: it takes records from each part's shuffler in their shares, and
 * cuts them into batches. Each rank is scheduled as if it were alone. */
#include "base/interrupt.h"
#include "engine/jobs/source.h"
#include "engine/stream/shuffler.h"
#include "order/shares.h"

#include <inttypes.h>

typedef struct stream_jobs {
    fl_job_source source;
    fl_checkpoints *checkpoints; /* of each part */
    bool rotates_shards;

    /* While it is started. */
    fl_shard_readers *readers;
    fl_shuffler **shufflers; /* of each part */
    fl_shuffler *last_asked;
    fl_cursor at;  /* of the next job */
    int64_t place; /* in the sequence, of the next record */
    /* Only the records after a batch tell whether it ends its epoch, so it waits here for them. */
    fl_records *whole;
    fl_records *filling;
    fl_counters counters; /* since the last job */
} stream_jobs;

static fl_status check_sharing(const fl_dataset *data, int world_size, fl_error *err) {
    for (const fl_plan *plan = data->plans; plan < data->plans + data->plan_count; plan++)
        if (plan->table->sharing == FL_SHARING_UNKNOWN)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "on %d ranks, from_python must be told how to share %s. Pass "
                           "sharded=True if it gives each rank items of its own, or sharded=False "
                           "if it gives every rank the same items in the same order",
                           world_size, plan->table->location);
    for (const fl_part *part = data->parts; part < data->parts + data->part_count; part++)
        for (size_t i = 1; i < part->plan_count; i++)
            if (data->plans[part->first_plan + i].table->sharing !=
                data->plans[part->first_plan].table->sharing)
                return fl_fail(err, FL_ERR_ARGUMENT,
                               "concat cannot join an iterable with sharded=True to a stream that "
                               "the ranks must share; use mix");
    return FL_OK;
}

static fl_status open_stream(fl_job_source *source, fl_error *err) {
    stream_jobs *self = (stream_jobs *)source;
    const fl_loader_options *options = &source->options;
    if (options->world_size > 1)
        FL_TRY(check_sharing(source->data, options->world_size, err));
    if (!options->steps_per_epoch && source->data->is_mixed)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "a mix with a stream never ends; give the loader steps_per_epoch");
    if (!options->steps_per_epoch && options->world_size > 1 && options->uneven != FL_UNEVEN_EXACT)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "on %d ranks, a stream needs steps_per_epoch, or one rank would run dry and "
                       "the others hang. To read each sample once, with unequal steps, pass "
                       "uneven='exact'",
                       options->world_size);
    source->schedule.length = FL_MAX_POSITION;
    source->schedule.rank = 0;
    source->schedule.world_size = 1;
    self->rotates_shards = options->steps_per_epoch && options->world_size > 1;
    self->checkpoints = fl_alloc_zeroed(source->data->part_count, sizeof *self->checkpoints);
    return self->checkpoints ? FL_OK : fl_fail_memory(err);
}

static void clear_checkpoints(stream_jobs *self) {
    for (size_t i = 0; self->checkpoints && i < self->source.data->part_count; i++)
        fl_checkpoints_free(&self->checkpoints[i]);
}

static void close_stream(fl_job_source *source) {
    clear_checkpoints((stream_jobs *)source);
    fl_free(((stream_jobs *)source)->checkpoints);
}

static fl_status start(fl_job_source *source, fl_error *err) {
    stream_jobs *self = (stream_jobs *)source;
    self->whole = self->filling = NULL;
    self->readers = fl_shard_readers_create(source->data, source->options.threads);
    self->shufflers = fl_alloc_zeroed(source->data->part_count, sizeof(fl_shuffler *));
    fl_shuffler_spec spec = {source->data, &source->options, self->readers, source->stays_in_epoch,
                             self->rotates_shards};
    bool is_made = self->readers && self->shufflers;
    for (size_t i = 0; is_made && i < source->data->part_count; i++)
        is_made = (self->shufflers[i] = fl_shuffler_create(&spec, i, &self->checkpoints[i]));
    return is_made ? FL_OK : fl_fail_memory(err);
}

static void drop_records(stream_jobs *self) {
    fl_records_free(self->whole);
    fl_records_free(self->filling);
    self->whole = self->filling = NULL;
}

static void stop(fl_job_source *source, int64_t deadline_ns) {
    stream_jobs *self = (stream_jobs *)source;
    drop_records(self);
    for (size_t i = 0; self->shufflers && i < source->data->part_count; i++)
        fl_shuffler_free(self->shufflers[i]);
    fl_free(self->shufflers);
    fl_shard_readers_close(self->readers, deadline_ns);
}

static int64_t sequence_of(const fl_job_source *source, fl_cursor at) {
    return source->schedule.steps_per_epoch ? 0 : at.epoch;
}

/* The records that a part has given when the stream is at `at`. */
static int64_t place_in_part(const fl_dataset *data, size_t part, fl_cursor at) {
    int64_t place = at.origin + at.position;
    if (!data->shares)
        return place;
    return place / FL_SHARE_TOTAL * data->shares[part] +
           fl_share_before(data->shares, FL_SHARE_TOTAL, place % FL_SHARE_TOTAL, part);
}

static void seek(fl_job_source *source, fl_cursor at) {
    stream_jobs *self = (stream_jobs *)source;
    drop_records(self);
    self->at = at;
    self->place = at.origin + at.position;
    self->counters = (fl_counters){0};
    for (size_t i = 0; i < source->data->part_count; i++)
        fl_shuffler_seek(self->shufflers[i], sequence_of(source, at),
                         place_in_part(source->data, i, at));
}

static fl_status take_record(stream_jobs *self, int64_t until_ns, fl_error *err) {
    if (!self->filling) {
        size_t room = (size_t)self->source.schedule.batch_size + FL_REPLACEMENT_RECORDS;
        self->filling = fl_alloc(sizeof(fl_records) + room * sizeof(fl_record *), 1);
        if (!self->filling)
            return fl_fail_memory(err);
        *self->filling = (fl_records){0};
    }
    int64_t earlier;
    const int64_t *shares = self->source.data->shares;
    size_t part =
        shares ? fl_share_at(shares, FL_SHARE_TOTAL, self->place % FL_SHARE_TOTAL, &earlier) : 0;
    self->last_asked = self->shufflers[part];
    FL_TRY(fl_shuffler_take(self->last_asked, until_ns, &self->filling->items[self->filling->count],
                            &self->counters, err));
    self->filling->count++;
    self->place++;
    return FL_OK;
}

static fl_status finish_batch(stream_jobs *self, fl_error *err) {
    if (self->source.options.on_error != FL_ON_ERROR_RAISE)
        FL_TRY(fl_shuffler_add_replacements(self->last_asked, self->filling, err));
    self->whole = self->filling;
    self->filling = NULL;
    return FL_OK;
}

static fl_cursor advance(fl_cursor at, int64_t count, bool is_end) {
    return (fl_cursor){at.epoch, at.step + 1, at.position + count, at.origin, is_end};
}

static fl_status give_job(stream_jobs *self, bool is_last, fl_job *job) {
    *job = fl_schedule_job_at(&self->source.schedule, self->at, self->at.position);
    job->records = self->whole;
    job->count = self->whole->count;
    job->ends_stream = is_last;
    job->dropped_tail = is_last && self->filling ? self->filling->count : 0;
    job->records->counters = self->counters;
    self->counters = (fl_counters){0};
    self->whole = NULL;
    self->at = fl_job_source_following(&self->source, advance(self->at, job->count, is_last));
    if (is_last && !self->source.stays_in_epoch)
        seek(&self->source, self->at);
    return FL_OK;
}

static fl_status next_job(fl_job_source *source, int64_t until_ns, fl_job *job, fl_error *err) {
    stream_jobs *self = (stream_jobs *)source;
    const fl_schedule *schedule = &source->schedule;
    if (source->stays_in_epoch && fl_schedule_is_over(schedule, self->at))
        return FL_END;
    /* The records that show that one more batch follows. */
    int64_t least = schedule->steps_per_epoch ? 0 : schedule->drop_last ? schedule->batch_size : 1;
    for (;;) {
        int64_t count = self->filling ? self->filling->count : 0;
        if (self->whole && count >= least)
            return give_job(self, false, job);
        fl_status status = count == schedule->batch_size ? finish_batch(self, err)
                                                         : take_record(self, until_ns, err);
        if (status == FL_END && !self->whole && count >= least)
            FL_TRY(finish_batch(self, err));
        /* A failure waits for the batch that it belongs to, but an interrupt cannot. */
        if (self->whole &&
            (status == FL_END || (status > FL_PENDING && status != FL_ERR_INTERRUPTED)))
            return give_job(self, status == FL_END, job);
        FL_TRY(status);
    }
}

static void read_ahead(fl_job_source *source) {
    for (size_t i = 0; i < source->data->part_count; i++)
        if (!source->data->shares || source->data->shares[i])
            fl_shuffler_read_ahead(((stream_jobs *)source)->shufflers[i]);
}

static const char *awaited(const fl_job_source *source) {
    return fl_shuffler_awaited(((const stream_jobs *)source)->last_asked);
}

static fl_cursor after(const fl_job_source *source, fl_cursor at, const fl_batch *batch) {
    (void)source;
    return advance(at, batch->positions, batch->ends_stream);
}

/* A stream cannot go to a far epoch without reading all that lies before it. */
static fl_cursor inner_start(const fl_job_source *source, fl_cursor outer, int64_t number) {
    (void)number;
    return source->schedule.steps_per_epoch
               ? (fl_cursor){.epoch = outer.epoch, .origin = outer.origin}
               : fl_schedule_next_epoch(&source->schedule, outer);
}

/* Of all the dataset's shards. It may wait the first time. */
static fl_status identify_shards(const fl_dataset *data, fl_shards_identity *out, fl_error *err) {
    bool knows_contents = true;
    fl_shards_identity all = {0}, own;
    for (size_t i = 0; i < data->plan_count; i++) {
        const fl_table *table = data->plans[i].table;
        if (!table->ops->stream || !table->ops->stream->identify)
            continue;
        FL_TRY(table->ops->stream->identify(table, &own, err));
        all.sizes = fl_hash_add(all.sizes, own.sizes);
        all.contents = fl_hash_add(all.contents, own.contents);
        knows_contents &= own.contents != 0;
    }
    /* Half of each keeps the state small. */
    *out = (fl_shards_identity){all.sizes >> 32, knows_contents ? all.contents >> 32 : 0};
    return FL_OK;
}

static fl_state state_at(const fl_job_source *source, fl_cursor at) {
    fl_state state = fl_job_source_state(source, at);
    state.rotates_shards = ((const stream_jobs *)source)->rotates_shards;
    state.rank = source->options.rank;
    state.world_size = source->options.world_size;
    return state;
}

static fl_status save(const fl_job_source *source, fl_cursor at, fl_text *json, fl_error *err) {
    const fl_dataset *data = source->data;
    fl_state state = state_at(source, at);
    /* A shard that cannot be read now fails when it is reached, and must not prevent saving. */
    fl_status status = identify_shards(data, &state.shards, err);
    if (status == FL_ERR_MEMORY || status == FL_ERR_INTERRUPTED)
        return status;
    fl_checkpoint *latest = fl_alloc(data->part_count, sizeof *latest);
    if (!latest)
        return fl_fail_memory(err);
    for (size_t i = 0; i < data->part_count; i++)
        latest[i] = fl_checkpoints_find(&((const stream_jobs *)source)->checkpoints[i],
                                        sequence_of(source, at),
                                        at.is_end ? 0 : place_in_part(data, i, at));
    fl_state_write(&state, json);
    fl_checkpoints_write(latest, data->part_count, json);
    fl_free(latest);
    return FL_OK;
}

static bool differ(uint64_t saved, uint64_t own) {
    return saved && own && saved != own;
}

static fl_status load(fl_job_source *source, const char *json, fl_cursor *at, fl_error *err) {
    stream_jobs *self = (stream_jobs *)source;
    const fl_dataset *data = source->data;
    fl_state own = state_at(source, (fl_cursor){0}), state;
    FL_TRY(fl_state_read(json, &own, &state, err));
    if (state.shards.sizes)
        FL_TRY(identify_shards(data, &own.shards, err));
    if (differ(state.shards.sizes, own.shards.sizes) ||
        differ(state.shards.contents, own.shards.contents))
        return fl_fail(err, FL_ERR_STATE,
                       "%s: a shard has changed since the state was saved, so samples would be "
                       "lost or repeated. Put the old shards back, or start the epoch afresh with "
                       "set_epoch",
                       data->plans->table->location);
    if (state.rotates_shards != self->rotates_shards)
        clear_checkpoints(self);
    /* Under steps_per_epoch, all ranks are at the same cursor, and only their checkpoints differ.
     */
    if (state.rank == own.rank)
        FL_TRY(fl_checkpoints_read(state.marks, state.blocks, self->checkpoints, data->part_count,
                                   err));
    else if (state.has_fixed_steps)
        fl_notice("rank %" PRId64 " was given the stream's state of rank %" PRId64
                  ", and must read its shards from the start to find its place. To go on at once, "
                  "let each rank save and load its own",
                  own.rank, state.rank);
    else
        return fl_fail(err, FL_ERR_STATE,
                       "the state is that of rank %" PRId64 ", and this is rank %" PRId64
                       "; each rank of a stream saves and loads its own",
                       state.rank, own.rank);
    self->rotates_shards = state.rotates_shards;
    *at = state.cursor;
    /* The steps are counted as if this loader had taken them. */
    if (!state.has_fixed_steps)
        at->step = (at->position + source->schedule.batch_size - 1) / source->schedule.batch_size;
    return FL_OK;
}

/* A second source, with no threads, reads again from the last checkpoint before the sample. */
static fl_status replay(const fl_job_source *source, fl_cursor at, int64_t position,
                        fl_sample **out, fl_error *err) {
    FL_TRY(fl_check_range("position", position, 0, FL_MAX_POSITION - 2, err));
    stream_jobs single = *(const stream_jobs *)source;
    single.source.options.threads = 0;
    single.source.options.on_error = FL_ON_ERROR_RAISE;
    single.source.schedule.batch_size = 1;
    at.position = position;
    fl_job job = {0};
    fl_status status = start(&single.source, err);
    if (status == FL_OK) {
        seek(&single.source, at);
        do
            status = next_job(&single.source, fl_now_ns() + FL_INTERRUPT_POLL_NS, &job, err);
        while (status == FL_PENDING && (status = fl_check_interrupt(err)) == FL_OK);
    }
    stop(&single.source, 0);
    if (status == FL_END)
        return fl_fail(err, FL_ERR_ARGUMENT, "position %" PRId64 " is past the end of the stream",
                       position);
    FL_TRY(status);
    fl_ticket ticket;
    fl_ticketer_issue(NULL, NULL, &job, 0, &ticket, err);
    status = fl_dataset_compute(source->data, &ticket, out, err);
    fl_records_free(job.records);
    return status;
}

const fl_job_source_ops fl_stream_jobs = {.size_bytes = sizeof(stream_jobs),
                                          .open = open_stream,
                                          .close = close_stream,
                                          .start = start,
                                          .stop = stop,
                                          .seek = seek,
                                          .next = next_job,
                                          .read_ahead = read_ahead,
                                          .awaited = awaited,
                                          .after = after,
                                          .inner_start = inner_start,
                                          .save = save,
                                          .load = load,
                                          .replay = replay};
