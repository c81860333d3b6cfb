#include "engine/stream/flow.h"

#include <inttypes.h>
#include <string.h>

/* A lap's first block is this small, so that it starts at once, and each next is twice the size. */
#define FIRST_BLOCK_BYTES (INT64_C(16) << 20)
#define UNSHUFFLED_BLOCK_BYTES (INT64_C(1) << 20)
enum {
    UNSHUFFLED_BLOCK_RECORDS = 256,
    RECORD_OVERHEAD_BYTES = 128, /* what a record counts for, besides its bytes */
    SHUFFLED_INTERLEAVE = 8,
    LEAST_UPCOMING = 4,
};

typedef struct block {
    fl_mark start;
    fl_record **records;
    size_t count, capacity;
    int64_t size_bytes;
    bool is_whole, ends_cycle;
    fl_counters counters;
} block;

/* What a rank reads in one cycle: every `ranks`-th shard from `first`, and of their records, those
 * whose number is `phase` modulo `stride`. */
typedef struct share {
    int64_t first, count, stride, phase;
} share;

struct fl_flow {
    const fl_part *part;
    const fl_loader_options *options;
    fl_readers *readers;
    fl_marks *marks;
    uint64_t order_key, draw_key;
    int64_t batch_size;

    const fl_plan *plans;
    fl_reading reading;
    int64_t shard_count, interleave;
    int64_t rank, ranks;  /* 0 of 1 if the records are this rank's own already */
    bool follows_cycles;  /* one of its sources is told the cycle */
    int64_t empty_cycles; /* in a row */

    fl_mark at; /* after the last record that was dealt into a block */
    fl_tap *taps[FL_MAX_INTERLEAVE];
    /* The shards after those, opened early, on into the next cycle. */
    fl_tap *upcoming[FL_MAX_INTERLEAVE];
    int64_t upcoming_count;
    fl_status status; /* of the dealing */
    fl_error error;

    block current, next;
    int64_t place;                        /* of the record to give next */
    fl_record *earlier[FL_SPARE_RECORDS]; /* from the block before `current` */
    size_t earlier_count;
    bool has_place;
};

/* ---- The rank's shards ---- */

static void count_shards(fl_flow *self) {
    for (size_t i = 0; i < self->part->plan_count; i++) {
        self->shard_count += (int64_t)self->plans[i].table->shard_count;
        self->interleave = FL_MAX(self->interleave, self->plans[i].table->interleave);
        self->follows_cycles |= self->plans[i].table->ops->stream->open_cycle != NULL;
    }
    if (!self->interleave)
        self->interleave = self->part->window ? SHUFFLED_INTERLEAVE : 1;
    self->interleave = FL_MIN(self->interleave, FL_MAX_INTERLEAVE);
    bool is_own = self->plans->table->sharing == FL_SHARING_DONE;
    self->rank = is_own ? 0 : self->options->rank;
    self->ranks = is_own ? 1 : self->options->world_size;
}

static share share_of(const fl_flow *self, int64_t cycle) {
    int64_t total = self->shard_count, ranks = self->ranks;
    int64_t number = (self->rank + (self->reading.rotates_shards ? cycle : 0)) % ranks;
    if (!total)
        return (share){.stride = 1};
    int64_t first = number % total;
    return (share){first, (total - first - 1) / ranks + 1,
                   total < ranks ? (ranks - first - 1) / total + 1 : 1, number / total};
}

static int64_t own_shards(const fl_flow *self) {
    return share_of(self, self->at.cycle).count;
}

static uint64_t key_of_cycle(const fl_flow *self, int64_t cycle) {
    return fl_hash_add(fl_hash_add(self->order_key, (uint64_t)self->options->rank),
                       (uint64_t)cycle);
}

static fl_status open_tap(fl_flow *self, int64_t cycle, fl_open_shard open, fl_tap **out) {
    share own = share_of(self, cycle);
    uint64_t index = (uint64_t)open.ordinal;
    if (self->part->window)
        index = fl_permute(key_of_cycle(self, cycle), (uint64_t)own.count, index);
    index = (uint64_t)own.first + index * (uint64_t)self->ranks;
    if (self->part->window)
        index =
            fl_permute(fl_hash_text(self->order_key, "ranks"), (uint64_t)self->shard_count, index);
    const fl_plan *plan = self->plans;
    for (; index >= plan->table->shard_count; plan++)
        index -= plan->table->shard_count;
    uint64_t key = fl_hash_add(self->draw_key, (uint64_t)cycle);
    bool has_own_ids = self->ranks != self->options->world_size;
    fl_tap_spec spec = {.plan = plan,
                        .shard = index,
                        .from = open.next,
                        .stride = own.stride,
                        .phase = own.phase,
                        .cycle = {cycle, key},
                        .draw_key =
                            has_own_ids ? fl_hash_add(key, (uint64_t)self->options->rank) : key};
    return fl_tap_open(self->readers, &spec, out, &self->error);
}

static bool stops_at_cycle(const fl_flow *self) {
    return self->reading.stays_in_epoch && !self->options->steps_per_epoch;
}

/* Between two calls of the consumer's, the taps together should gather more than its next batch. */
static void widen(const fl_flow *self, fl_tap *tap) {
    int64_t taps = FL_MIN(self->interleave, own_shards(self));
    fl_tap_widen(tap, 3 * self->batch_size / taps + 1,
                 self->options->memory_limit_bytes / 8 / taps);
}

static fl_status open_upcoming(fl_flow *self, int64_t wanted) {
    for (; self->upcoming_count < wanted; self->upcoming_count++) {
        int64_t cycle = self->at.cycle, ordinal = self->at.next_ordinal + self->upcoming_count;
        for (; ordinal >= share_of(self, cycle).count; cycle++)
            ordinal -= share_of(self, cycle).count;
        /* A source that is told the cycle can be in only one at a time. */
        if (cycle > self->at.cycle && (stops_at_cycle(self) || self->follows_cycles))
            break;
        FL_TRY(open_tap(self, cycle, (fl_open_shard){.ordinal = ordinal},
                        &self->upcoming[self->upcoming_count]));
    }
    return FL_OK;
}

static fl_status start_shard(fl_flow *self, int64_t index) {
    FL_TRY(open_upcoming(self, 1));
    self->taps[index] = self->upcoming[0];
    memmove(self->upcoming, self->upcoming + 1, (size_t)--self->upcoming_count * sizeof(fl_tap *));
    self->at.shards[index] = (fl_open_shard){.ordinal = self->at.next_ordinal++};
    self->at.count = FL_MAX(self->at.count, index + 1);
    widen(self, self->taps[index]);
    /* A lone shard, such as a Python iterable, is never open twice. */
    return open_upcoming(
        self, FL_MIN(FL_MAX(self->interleave, LEAST_UPCOMING), own_shards(self) - self->at.count));
}

/* Gives the turn of a shard that has ended to the next one, if there is one. */
static fl_status end_shard(fl_flow *self) {
    fl_mark *at = &self->at;
    fl_tap_close(self->taps[at->turn]);
    self->taps[at->turn] = NULL;
    if (at->next_ordinal < own_shards(self))
        return start_shard(self, at->turn);
    size_t later = (size_t)(--at->count - at->turn);
    memmove(self->taps + at->turn, self->taps + at->turn + 1, later * sizeof(fl_tap *));
    memmove(at->shards + at->turn, at->shards + at->turn + 1, later * sizeof *at->shards);
    self->taps[at->count] = NULL;
    return FL_OK;
}

/* Opens the shards that a mark names, and those that a new cycle starts with. */
static fl_status open_shards(fl_flow *self) {
    fl_mark *at = &self->at;
    for (int64_t i = 0; i < at->count; i++) {
        if (self->taps[i])
            continue;
        if (at->shards[i].ordinal >= at->next_ordinal || at->next_ordinal > own_shards(self))
            return fl_fail(&self->error, FL_ERR_STATE,
                           "the state names a shard that this rank lacks");
        FL_TRY(open_tap(self, at->cycle, at->shards[i], &self->taps[i]));
        widen(self, self->taps[i]);
    }
    while (at->count < self->interleave && at->next_ordinal < own_shards(self))
        FL_TRY(start_shard(self, at->count));
    return FL_OK;
}

/* ---- Blocks ---- */

static void empty_block(block *used, const fl_mark *start) {
    for (size_t i = 0; i < used->count; i++)
        fl_record_release(used->records[i]);
    *used = (block){.start = *start, .records = used->records, .capacity = used->capacity};
    used->start.block_hash = 0;
}

static int64_t end_of(const block *whole) {
    return whole->start.place + (int64_t)whole->count;
}

/* A cycle's last block may have too few records to give spares, and borrows those of the one
 * before. So it is never read without that one. */
static bool is_stub(const block *whole) {
    return whole->ends_cycle && whole->count < FL_SPARE_RECORDS &&
           whole->start.place > whole->start.cycle_place;
}

static bool is_full(const fl_flow *self, const block *next) {
    const fl_part *part = self->part;
    if (!part->window)
        return next->count >= UNSHUFFLED_BLOCK_RECORDS ||
               (next->size_bytes >= UNSHUFFLED_BLOCK_BYTES && next->count > 1);
    /* One block is given out while the next is read. */
    return (int64_t)next->count >= part->window ||
           next->size_bytes >=
               FL_MIN(part->window_bytes / 2, FIRST_BLOCK_BYTES << next->start.ramp);
}

static fl_status end_cycle(fl_flow *self) {
    fl_mark *at = &self->at;
    if (!self->options->steps_per_epoch) {
        *at = (fl_mark){.lap = at->lap + 1, .cycle = at->cycle + 1};
        return FL_OK;
    }
    self->empty_cycles = at->place == at->cycle_place ? self->empty_cycles + 1 : 0;
    if (self->empty_cycles >= (self->reading.rotates_shards ? self->ranks : 1))
        return fl_fail(&self->error, FL_ERR_ARGUMENT,
                       "the stream has no sample for rank %d of %d, which cannot then take its "
                       "steps; check its shards and its filters",
                       self->options->rank, self->options->world_size);
    *at = (fl_mark){
        .place = at->place, .cycle = at->cycle + 1, .cycle_place = at->place, .ramp = at->ramp};
    return FL_OK;
}

static fl_status close_block(fl_flow *self) {
    block *next = &self->next;
    fl_rng rng = {fl_hash_add(key_of_cycle(self, next->start.cycle), (uint64_t)next->start.place),
                  0};
    for (size_t i = next->count; self->part->window && i > 1; i--) {
        fl_record **other = &next->records[fl_rng_below(&rng, i)], *moved = *other;
        *other = next->records[i - 1];
        next->records[i - 1] = moved;
    }
    self->at.ramp += self->at.ramp < FL_MOST_RAMP;
    next->ends_cycle = self->at.count == 0;
    if (next->ends_cycle)
        FL_TRY(end_cycle(self));
    /* An empty block has the place of the one after it. */
    if (next->count && !is_stub(next) && !fl_marks_add(self->marks, &next->start))
        return fl_fail(&self->error, FL_ERR_STATE,
                       "%s does not give the samples that it gave before at this place, so some "
                       "would be lost or repeated. It has changed, or shuffles itself with no "
                       "seed. Restore it, or start the epoch afresh with set_epoch",
                       self->plans->table->location);
    next->is_whole = true;
    return FL_OK;
}

static fl_status deal_block(fl_flow *self, int64_t until_ns) {
    block *next = &self->next;
    fl_mark *at = &self->at;
    FL_TRY(open_shards(self));
    while (at->count && !(next->count && is_full(self, next))) {
        if (!fl_reserve(&next->records, &next->capacity, next->count + 1, sizeof(fl_record *)))
            return fl_fail_memory(&self->error);
        at->turn %= at->count;
        fl_record *record;
        fl_status status =
            fl_tap_take(self->taps[at->turn], until_ns, &record, &next->counters, &self->error);
        if (status == FL_END) {
            FL_TRY(end_shard(self));
            continue;
        }
        FL_TRY(status);
        next->records[next->count++] = record;
        next->size_bytes += (int64_t)record->size_bytes + RECORD_OVERHEAD_BYTES;
        next->start.block_hash =
            fl_hash_add(next->start.block_hash, (uint64_t)record->after.seal) | 1;
        at->shards[at->turn++].next = record->after;
        at->place++;
    }
    return close_block(self);
}

static fl_status finish_next(fl_flow *self, int64_t until_ns) {
    if (self->next.is_whole || self->status != FL_OK)
        return self->status;
    fl_status status = deal_block(self, until_ns);
    self->status = status == FL_PENDING ? FL_OK : status;
    return status;
}

static size_t pick_spares(const block *from, uint64_t key, fl_record **into, size_t most) {
    size_t count = FL_MIN(from->count, most);
    for (size_t i = 0; i < count; i++)
        fl_ref(&(into[i] = from->records[fl_permute(key, from->count, i)])->refs);
    return count;
}

static void drop_earlier(fl_flow *self) {
    while (self->earlier_count)
        fl_record_release(self->earlier[--self->earlier_count]);
}

static void turn_block(fl_flow *self) {
    block used = self->current;
    drop_earlier(self);
    if (is_stub(&self->next))
        self->earlier_count =
            pick_spares(&used, self->order_key, self->earlier, FL_SPARE_RECORDS - self->next.count);
    self->current = self->next;
    self->next = used;
    empty_block(&self->next, &self->at);
}

/* ---- A table among streams: ranks take turns at its shuffled rows ---- */

static fl_status draw_row(const fl_flow *self, uint64_t draw, fl_record **out, fl_error *err) {
    const fl_dataset *table = self->part->table;
    uint64_t rows = (uint64_t)table->rows;
    *out = fl_record_create((fl_bytes){0});
    if (!*out)
        return fl_fail_memory(err);
    uint64_t row = fl_permute(fl_hash_add(self->order_key, draw / rows), rows, draw % rows);
    (*out)->id = self->part->first_id + fl_dataset_id(table, (int64_t)row);
    (*out)->random_key =
        fl_hash_add(fl_hash_add(self->draw_key, draw / rows), (uint64_t)(*out)->id);
    return FL_OK;
}

static uint64_t draw_at(const fl_flow *self, int64_t place) {
    return (uint64_t)place * (uint64_t)self->options->world_size + (uint64_t)self->options->rank;
}

/* ---- The consumer ---- */

static bool ends_lap(const fl_flow *self) {
    return self->current.ends_cycle && !self->options->steps_per_epoch;
}

static void start_over(fl_flow *self, const fl_mark *mark) {
    for (int i = 0; i < FL_MAX_INTERLEAVE; i++) {
        fl_tap_close(self->taps[i]);
        self->taps[i] = NULL;
    }
    while (self->upcoming_count)
        fl_tap_close(self->upcoming[--self->upcoming_count]);
    drop_earlier(self);
    empty_block(&self->current, mark);
    empty_block(&self->next, mark);
    self->at = *mark;
    self->empty_cycles = 0;
    self->status = FL_OK;
}

void fl_flow_seek(fl_flow *self, int64_t lap, int64_t place) {
    block *current = &self->current;
    self->place = place;
    if (self->part->table)
        return;
    if (self->has_place && ends_lap(self) && lap == current->start.lap + 1)
        empty_block(current, &self->next.start);
    fl_mark mark = fl_marks_find(self->marks, lap, place);
    if (!self->has_place || self->status != FL_OK || lap != current->start.lap ||
        place < current->start.place || mark.place > end_of(current)) {
        /* From the start, any reading is a whole one. */
        if (place == 0)
            fl_marks_forget(self->marks, lap);
        start_over(self, &mark);
    }
    self->has_place = true;
}

fl_status fl_flow_take(fl_flow *self, int64_t until_ns, fl_record **out, fl_counters *counters,
                       fl_error *err) {
    if (self->part->table) {
        FL_TRY(draw_row(self, draw_at(self, self->place), out, err));
        self->place++;
        return FL_OK;
    }
    block *current = &self->current;
    while (self->place >= end_of(current)) {
        if (ends_lap(self) && self->place > end_of(current))
            return fl_fail(err, FL_ERR_STATE,
                           "position %" PRId64 " is past the end of the stream, which has %" PRId64
                           " samples for this rank",
                           self->place, end_of(current));
        if (ends_lap(self))
            return FL_END;
        fl_status status = finish_next(self, until_ns);
        if (status > FL_PENDING && err)
            *err = self->error;
        FL_TRY(status);
        turn_block(self);
        if (self->place <= end_of(current))
            fl_counters_add(counters, &current->counters);
        else if (fl_now_ns() >= until_ns)
            return FL_PENDING;
    }
    *out = current->records[self->place++ - current->start.place];
    fl_ref(&(*out)->refs);
    return FL_OK;
}

void fl_flow_top_up(fl_flow *self) {
    if (!self->part->table && self->options->threads && !(stops_at_cycle(self) && ends_lap(self)))
        finish_next(self, 0);
}

fl_status fl_flow_add_spares(fl_flow *self, fl_records *records, fl_error *err) {
    fl_record **spares = records->items + records->count;
    uint64_t key = records->items[records->count - 1]->random_key;
    if (self->part->table) {
        for (; records->spare_count < FL_SPARE_RECORDS; records->spare_count++)
            FL_TRY(draw_row(self, key + (uint64_t)records->spare_count,
                            &spares[records->spare_count], err));
        return FL_OK;
    }
    size_t count = pick_spares(&self->current, key, spares, FL_SPARE_RECORDS);
    for (size_t i = 0; is_stub(&self->current) && i < self->earlier_count; i++)
        fl_ref(&(spares[count++] = self->earlier[i])->refs);
    records->spare_count = (int64_t)count;
    return FL_OK;
}

const char *fl_flow_awaited(const fl_flow *self) {
    const fl_tap *tap = self->at.count ? self->taps[self->at.turn % self->at.count] : NULL;
    return tap ? fl_tap_name(tap) : "the stream";
}

fl_flow *fl_flow_create(const fl_dataset *data, size_t part, const fl_loader_options *options,
                        fl_reading reading, fl_readers *readers, fl_marks *marks) {
    fl_flow *self = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return NULL;
    self->part = &data->parts[part];
    self->options = options;
    self->readers = readers;
    self->marks = marks;
    self->order_key = fl_hash_add(fl_hash_text(options->seed, "stream"), part);
    self->draw_key = fl_hash_text(options->seed, "stream draws");
    self->batch_size = FL_MAX(data->batch_size, 1);
    self->plans = data->plans + self->part->first_plan;
    self->reading = reading;
    if (!self->part->table)
        count_shards(self);
    return self;
}

void fl_flow_free(fl_flow *self) {
    if (!self)
        return;
    start_over(self, &(fl_mark){0});
    fl_free(self->current.records);
    fl_free(self->next.records);
    fl_free(self);
}
