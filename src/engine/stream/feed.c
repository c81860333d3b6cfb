#include "engine/stream/feed.h"

#include "order/shares.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    HASH_DIGITS = 16
};

struct fl_feed {
    fl_dataset *data;
    fl_loader_options options;
    fl_schedule schedule;
    fl_reading reading;
    fl_readers *readers;
    fl_flow **flows;

    fl_cursor at;       /* of the job to give next */
    int64_t place;      /* in the lap, of the record to take next */
    fl_flow *last_flow; /* that was asked for a record */
    /* Only the samples after a batch tell whether it ends its epoch, so it waits here for them. */
    fl_records *whole;
    fl_records *filling;
    fl_counters counters; /* since the last job */
};

static int64_t lap_of(const fl_schedule *schedule, fl_cursor at) {
    return schedule->steps_per_epoch ? 0 : at.epoch;
}

/* The records that a part has given when the stream is at `at`. */
static int64_t place_in_part(const fl_dataset *data, size_t part, fl_cursor at) {
    int64_t place = at.origin + at.position;
    if (!data->shares)
        return place;
    return place / FL_SHARE_TOTAL * data->shares[part] +
           fl_share_before(data->shares, FL_SHARE_TOTAL, place % FL_SHARE_TOTAL, part);
}

static void drop_records(fl_feed *self) {
    fl_records_free(self->whole);
    fl_records_free(self->filling);
    self->whole = self->filling = NULL;
}

void fl_feed_seek(fl_feed *self, fl_cursor at) {
    drop_records(self);
    self->at = at;
    self->place = at.origin + at.position;
    self->counters = (fl_counters){0};
    for (size_t i = 0; i < self->data->part_count; i++)
        fl_flow_seek(self->flows[i], lap_of(&self->schedule, at), place_in_part(self->data, i, at));
}

static fl_status take_record(fl_feed *self, int64_t until_ns, fl_error *err) {
    if (!self->filling) {
        size_t room = (size_t)self->schedule.batch_size + FL_SPARE_RECORDS;
        self->filling = fl_alloc(sizeof(fl_records) + room * sizeof(fl_record *), 1);
        if (!self->filling)
            return fl_fail_memory(err);
        *self->filling = (fl_records){0};
    }
    int64_t earlier;
    const int64_t *shares = self->data->shares;
    self->last_flow = self->flows[shares ? fl_share_at(shares, FL_SHARE_TOTAL,
                                                       self->place % FL_SHARE_TOTAL, &earlier)
                                         : 0];
    FL_TRY(fl_flow_take(self->last_flow, until_ns, &self->filling->items[self->filling->count],
                        &self->counters, err));
    self->filling->count++;
    self->place++;
    return FL_OK;
}

static fl_status seal(fl_feed *self, fl_error *err) {
    if (self->options.on_error != FL_ON_ERROR_RAISE)
        FL_TRY(fl_flow_add_spares(self->last_flow, self->filling, err));
    self->whole = self->filling;
    self->filling = NULL;
    return FL_OK;
}

static fl_status give(fl_feed *self, bool is_last, fl_job *job) {
    fl_cursor next;
    fl_schedule_step(&self->schedule, self->at, job, &next);
    job->records = self->whole;
    job->count = self->whole->count;
    job->ends_stream = next.is_end = is_last;
    job->dropped_tail = is_last && self->filling ? self->filling->count : 0;
    job->records->counters = self->counters;
    self->counters = (fl_counters){0};
    self->whole = NULL;
    self->at = self->reading.stays_in_epoch ? next : fl_schedule_going_on(&self->schedule, next);
    if (is_last && !self->reading.stays_in_epoch)
        fl_feed_seek(self, self->at);
    return FL_OK;
}

fl_status fl_feed_take(fl_feed *self, int64_t until_ns, fl_job *job, fl_error *err) {
    const fl_schedule *schedule = &self->schedule;
    if (self->reading.stays_in_epoch && fl_schedule_is_over(schedule, self->at))
        return FL_END;
    /* What it takes to make one more batch. */
    int64_t least = schedule->steps_per_epoch ? 0 : schedule->drop_last ? schedule->batch_size : 1;
    for (;;) {
        int64_t count = self->filling ? self->filling->count : 0;
        if (self->whole && count >= least)
            return give(self, false, job);
        fl_status status =
            count == schedule->batch_size ? seal(self, err) : take_record(self, until_ns, err);
        if (status == FL_END && !self->whole && count >= least)
            FL_TRY(seal(self, err));
        /* A failure waits for the batch that it belongs to, but an interrupt cannot. */
        if (self->whole &&
            (status == FL_END || (status > FL_PENDING && status != FL_ERR_INTERRUPTED)))
            return give(self, status == FL_END, job);
        FL_TRY(status);
    }
}

void fl_feed_top_up(fl_feed *self) {
    for (size_t i = 0; i < self->data->part_count; i++)
        if (!self->data->shares || self->data->shares[i])
            fl_flow_top_up(self->flows[i]);
}

const char *fl_feed_awaited(const fl_feed *self) {
    return fl_flow_awaited(self->last_flow);
}

fl_status fl_feed_create(const fl_dataset *data, const fl_loader_options *options,
                         const fl_schedule *schedule, fl_reading reading, fl_marks *marks,
                         fl_feed **out, fl_error *err) {
    fl_feed *self = *out = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    self->data = fl_dataset_retain(data);
    self->options = *options;
    self->schedule = *schedule;
    self->reading = reading;
    self->readers = fl_readers_create(data, options->threads > 0);
    self->flows = fl_alloc_zeroed(data->part_count, sizeof(fl_flow *));
    bool is_made = self->readers && self->flows;
    for (size_t i = 0; is_made && i < data->part_count; i++)
        is_made = (self->flows[i] =
                       fl_flow_create(data, i, &self->options, reading, self->readers, &marks[i]));
    if (is_made)
        return FL_OK;
    fl_feed_close(self, 0);
    *out = NULL;
    return fl_fail_memory(err);
}

void fl_feed_close(fl_feed *self, int64_t deadline_ns) {
    if (!self)
        return;
    drop_records(self);
    for (size_t i = 0; self->flows && i < self->data->part_count; i++)
        fl_flow_free(self->flows[i]);
    fl_free(self->flows);
    fl_readers_close(self->readers, deadline_ns);
    fl_dataset_release(self->data);
    fl_free(self);
}

static uint64_t hash_mark(uint64_t hash, const fl_mark *mark) {
    return fl_hash_bytes(hash, mark,
                         offsetof(fl_mark, shards) + (size_t)mark->count * sizeof *mark->shards);
}

static fl_mark mark_before(const fl_dataset *data, const fl_schedule *schedule,
                           const fl_marks *marks, size_t part, fl_cursor at) {
    return fl_marks_find(&marks[part], lap_of(schedule, at),
                         at.is_end ? 0 : place_in_part(data, part, at));
}

void fl_feed_write_marks(const fl_dataset *data, const fl_schedule *schedule, const fl_marks *marks,
                         fl_cursor at, fl_text *text) {
    uint64_t hash = 0;
    for (size_t i = 0; i < data->part_count; i++) {
        fl_mark mark = mark_before(data, schedule, marks, i, at);
        fl_mark_write(&mark, text);
        fl_text_add(text, ";");
        hash = hash_mark(hash, &mark);
    }
    fl_text_add(text, "%016" PRIx64, hash);
}

void fl_feed_write_blocks(const fl_dataset *data, const fl_schedule *schedule,
                          const fl_marks *marks, fl_cursor at, fl_text *text) {
    for (size_t i = 0; i < data->part_count; i++)
        fl_text_add(text, "%016" PRIx64, mark_before(data, schedule, marks, i, at).block_hash);
}

static bool read_block_hash(fl_slice blocks, size_t part, uint64_t *out) {
    char digits[HASH_DIGITS + 1] = "";
    if (blocks.size < (part + 1) * HASH_DIGITS)
        return false;
    memcpy(digits, blocks.data + part * HASH_DIGITS, HASH_DIGITS);
    *out = strtoull(digits, NULL, 16);
    return strspn(digits, "0123456789abcdef") == HASH_DIGITS;
}

/* Whether the texts are whole. Unless `marks` is NULL, it takes them in. */
static bool walk_marks(const fl_dataset *data, fl_slice text, fl_slice blocks, fl_marks *marks) {
    uint64_t hash = 0;
    for (size_t i = 0; i < data->part_count; i++) {
        const char *end = memchr(text.data, ';', text.size);
        fl_mark mark;
        if (!end || !fl_mark_read((fl_slice){text.data, (size_t)(end - text.data)}, &mark) ||
            (blocks.data && !read_block_hash(blocks, i, &mark.block_hash)))
            return false;
        text = (fl_slice){end + 1, (size_t)(text.data + text.size - end - 1)};
        hash = hash_mark(hash, &mark);
        if (marks) {
            fl_marks_forget(&marks[i], mark.lap);
            fl_marks_add(&marks[i], &mark);
        }
    }
    char digits[HASH_DIGITS + 1];
    snprintf(digits, sizeof digits, "%016" PRIx64, hash);
    return fl_slice_equals(text, fl_slice_of(digits));
}

fl_status fl_feed_read_marks(const fl_dataset *data, fl_slice text, fl_slice blocks,
                             fl_marks *marks, fl_error *err) {
    if (!text.data || !walk_marks(data, text, blocks, NULL))
        return fl_fail(err, FL_ERR_STATE,
                       "the state is damaged: its 'marks' are not as they were saved");
    walk_marks(data, text, blocks, marks);
    return FL_OK;
}

fl_status fl_feed_identify(const fl_dataset *data, fl_shards_identity *out, fl_error *err) {
    bool knows_contents = true;
    *out = (fl_shards_identity){0};
    for (size_t i = 0; i < data->plan_count; i++) {
        const fl_table *table = data->plans[i].table;
        if (!table->ops->stream || !table->ops->stream->identify)
            continue;
        fl_shards_identity own;
        FL_TRY(table->ops->stream->identify(table, &own, err));
        out->sizes = fl_hash_add(out->sizes, own.sizes);
        out->contents = fl_hash_add(out->contents, own.contents);
        knows_contents &= own.contents != 0;
    }
    /* Half of each keeps the state small. */
    *out = (fl_shards_identity){out->sizes >> 32, knows_contents ? out->contents >> 32 : 0};
    return FL_OK;
}
