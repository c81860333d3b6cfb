#include "engine/stream/shuffler.h"

#include "base/descriptors.h"

#include <inttypes.h>
#include <string.h>

/* A sequence's first block is this small, so that it starts at once, and each next is twice the
 * size. */
#define FIRST_BLOCK_BYTES (INT64_C(16) << 20)
/* A derived stream's bytes, such as tokens, come much more slowly. */
#define FIRST_DERIVED_BLOCK_BYTES (INT64_C(1) << 20)
#define UNSHUFFLED_BLOCK_BYTES (INT64_C(1) << 20)
enum {
    UNSHUFFLED_BLOCK_RECORDS = 256,
    RECORD_OVERHEAD_BYTES = 128, /* what a record counts for, besides its bytes */
    SHUFFLED_INTERLEAVE = 8,
    LEAST_UPCOMING = 4,
};

typedef struct block {
    fl_checkpoint start;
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

struct fl_shuffler {
    fl_shuffler_spec spec;
    const fl_part *part;
    fl_checkpoints *checkpoints;
    uint64_t order_key, draw_key;

    const fl_plan *plans;
    int64_t shard_count, interleave;
    int64_t rank, ranks;  /* 0 of 1 if the records are this rank's own already */
    bool follows_cycles;  /* one of its sources is told the cycle */
    bool is_derived;      /* one of them is */
    int64_t empty_cycles; /* in a row */

    fl_checkpoint at; /* after the last record that was put into a block */
    fl_shard_reader *open[FL_MAX_INTERLEAVE];
    /* The shards after those, opened early, on into the next cycle. */
    fl_shard_reader *upcoming[FL_MAX_INTERLEAVE];
    int64_t upcoming_count, most_upcoming;
    fl_status status; /* of filling the blocks */
    fl_error error;

    block current, next;
    int64_t place;                               /* of the record to give next */
    fl_record *borrowed[FL_REPLACEMENT_RECORDS]; /* from the block before `current` */
    size_t borrowed_count;
    bool is_positioned;
};

/* ---- The rank's shards ---- */

static void count_shards(fl_shuffler *self) {
    for (size_t i = 0; i < self->part->plan_count; i++) {
        self->shard_count += (int64_t)self->plans[i].table->shard_count;
        self->interleave = FL_MAX(self->interleave, self->plans[i].table->interleave);
        self->follows_cycles |=
            fl_bottom_table(self->plans[i].table)->ops->stream->open_cycle != NULL;
        self->is_derived |= fl_is_derived_stream(self->plans[i].table);
    }
    if (!self->interleave)
        self->interleave = self->part->window ? SHUFFLED_INTERLEAVE : 1;
    self->interleave = FL_MIN(self->interleave, FL_MAX_INTERLEAVE);
    int most_open = (int)(self->interleave + FL_MAX(self->interleave, LEAST_UPCOMING));
    self->most_upcoming = fl_descriptor_share(most_open) - self->interleave;
    bool is_own = self->plans->table->sharing == FL_SHARING_DONE;
    self->rank = is_own ? 0 : self->spec.options->rank;
    self->ranks = is_own ? 1 : self->spec.options->world_size;
}

static share share_of(const fl_shuffler *self, int64_t cycle) {
    int64_t total = self->shard_count, ranks = self->ranks;
    int64_t number = (self->rank + (self->spec.rotates_shards ? cycle : 0)) % ranks;
    if (!total)
        return (share){.stride = 1};
    int64_t first = number % total;
    return (share){first, (total - first - 1) / ranks + 1,
                   total < ranks ? (ranks - first - 1) / total + 1 : 1, number / total};
}

static int64_t own_shard_count(const fl_shuffler *self) {
    return share_of(self, self->at.cycle).count;
}

static uint64_t key_of_cycle(const fl_shuffler *self, int64_t cycle) {
    return fl_hash_add(fl_hash_add(self->order_key, (uint64_t)self->spec.options->rank),
                       (uint64_t)cycle);
}

static fl_status open_reader(fl_shuffler *self, int64_t cycle, fl_open_shard shard,
                             fl_shard_reader **out) {
    share own = share_of(self, cycle);
    uint64_t index = (uint64_t)shard.ordinal;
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
    bool has_own_ids = self->ranks != self->spec.options->world_size;
    fl_shard_reader_spec spec = {
        .plan = plan,
        .shard = index,
        .from = shard.next,
        .stride = own.stride,
        .phase = own.phase,
        .cycle = {cycle, key},
        .draw_key = has_own_ids ? fl_hash_add(key, (uint64_t)self->spec.options->rank) : key};
    return fl_shard_reader_open(self->spec.readers, &spec, out, &self->error);
}

static bool stops_at_cycle(const fl_shuffler *self) {
    return self->spec.stays_in_epoch && !self->spec.options->steps_per_epoch;
}

/* Between two calls of the consumer's, the readers together should gather more than its next batch.
 */
static void set_window(const fl_shuffler *self, fl_shard_reader *reader) {
    fl_shard_reader_set_window(reader, FL_MIN(self->interleave, own_shard_count(self)),
                               3 * FL_MAX(self->spec.data->batch_size, 1),
                               self->spec.options->memory_limit_bytes / 8);
}

static fl_status open_upcoming(fl_shuffler *self, int64_t wanted) {
    for (; self->upcoming_count < wanted; self->upcoming_count++) {
        int64_t cycle = self->at.cycle, ordinal = self->at.next_ordinal + self->upcoming_count;
        for (; ordinal >= share_of(self, cycle).count; cycle++)
            ordinal -= share_of(self, cycle).count;
        /* A source that is told the cycle can be in only one at a time. */
        if (cycle > self->at.cycle && (stops_at_cycle(self) || self->follows_cycles))
            break;
        FL_TRY(open_reader(self, cycle, (fl_open_shard){.ordinal = ordinal},
                           &self->upcoming[self->upcoming_count]));
    }
    return FL_OK;
}

static fl_status start_shard(fl_shuffler *self, int64_t index) {
    FL_TRY(open_upcoming(self, 1));
    self->open[index] = self->upcoming[0];
    memmove(self->upcoming, self->upcoming + 1,
            (size_t)--self->upcoming_count * sizeof(fl_shard_reader *));
    self->at.shards[index] = (fl_open_shard){.ordinal = self->at.next_ordinal++};
    self->at.count = FL_MAX(self->at.count, index + 1);
    set_window(self, self->open[index]);
    /* A lone shard, such as a Python iterable, is never open twice. */
    return open_upcoming(self, FL_MIN(self->most_upcoming, own_shard_count(self) - self->at.count));
}

/* Replaces a shard that has ended with the next one, if there is one. */
static fl_status end_shard(fl_shuffler *self) {
    fl_checkpoint *at = &self->at;
    fl_shard_reader_close(self->open[at->turn]);
    self->open[at->turn] = NULL;
    if (at->next_ordinal < own_shard_count(self))
        return start_shard(self, at->turn);
    size_t later = (size_t)(--at->count - at->turn);
    memmove(self->open + at->turn, self->open + at->turn + 1, later * sizeof(fl_shard_reader *));
    memmove(at->shards + at->turn, at->shards + at->turn + 1, later * sizeof *at->shards);
    self->open[at->count] = NULL;
    return FL_OK;
}

/* Opens the shards that a checkpoint names, and those that a new cycle starts with. */
static fl_status open_shards(fl_shuffler *self) {
    fl_checkpoint *at = &self->at;
    for (int64_t i = 0; i < at->count; i++) {
        if (self->open[i])
            continue;
        if (at->shards[i].ordinal >= at->next_ordinal || at->next_ordinal > own_shard_count(self))
            return fl_fail(&self->error, FL_ERR_STATE,
                           "the state names a shard that this rank lacks");
        FL_TRY(open_reader(self, at->cycle, at->shards[i], &self->open[i]));
        set_window(self, self->open[i]);
    }
    while (at->count < self->interleave && at->next_ordinal < own_shard_count(self))
        FL_TRY(start_shard(self, at->count));
    return FL_OK;
}

/* ---- Blocks ---- */

static void empty_block(block *used, const fl_checkpoint *start) {
    for (size_t i = 0; i < used->count; i++)
        fl_record_release(used->records[i]);
    *used = (block){.start = *start, .records = used->records, .capacity = used->capacity};
    used->start.block_hash = 0;
}

static int64_t end_of(const block *whole) {
    return whole->start.place + (int64_t)whole->count;
}

/* A cycle's last block may have too few records to give replacements, and borrows those of the one
 * before. So it is never read without that one. */
static bool is_short_tail(const block *whole) {
    return whole->ends_cycle && whole->count < FL_REPLACEMENT_RECORDS &&
           whole->start.place > whole->start.cycle_place;
}

static bool is_full(const fl_shuffler *self, const block *next) {
    const fl_part *part = self->part;
    if (!part->window)
        return next->count >= UNSHUFFLED_BLOCK_RECORDS ||
               (next->size_bytes >= UNSHUFFLED_BLOCK_BYTES && next->count > 1);
    int64_t first_bytes = self->is_derived ? FIRST_DERIVED_BLOCK_BYTES : FIRST_BLOCK_BYTES;
    /* Two blocks are in memory: one is consumed while the next is read. */
    return (int64_t)next->count >= part->window ||
           next->size_bytes >=
               FL_MIN(part->window_bytes / 2, first_bytes << next->start.earlier_blocks);
}

static fl_status end_cycle(fl_shuffler *self) {
    fl_checkpoint *at = &self->at;
    if (!self->spec.options->steps_per_epoch) {
        *at = (fl_checkpoint){.sequence = at->sequence + 1, .cycle = at->cycle + 1};
        return FL_OK;
    }
    self->empty_cycles = at->place == at->cycle_place ? self->empty_cycles + 1 : 0;
    if (self->empty_cycles >= (self->spec.rotates_shards ? self->ranks : 1))
        return fl_fail(&self->error, FL_ERR_ARGUMENT,
                       "the stream has no sample for rank %d of %d, which cannot then take its "
                       "steps; check its shards and its filters",
                       self->spec.options->rank, self->spec.options->world_size);
    *at = (fl_checkpoint){.place = at->place,
                          .cycle = at->cycle + 1,
                          .cycle_place = at->place,
                          .earlier_blocks = at->earlier_blocks};
    return FL_OK;
}

static fl_status close_block(fl_shuffler *self) {
    block *next = &self->next;
    fl_rng rng = {fl_hash_add(key_of_cycle(self, next->start.cycle), (uint64_t)next->start.place),
                  0};
    for (size_t i = next->count; self->part->window && i > 1; i--) {
        fl_record **other = &next->records[fl_rng_below(&rng, i)], *moved = *other;
        *other = next->records[i - 1];
        next->records[i - 1] = moved;
    }
    self->at.earlier_blocks += self->at.earlier_blocks < FL_MOST_EARLIER_BLOCKS;
    next->ends_cycle = self->at.count == 0;
    if (next->ends_cycle)
        FL_TRY(end_cycle(self));
    /* An empty block has the place of the one after it. */
    if (next->count && !is_short_tail(next) && !fl_checkpoints_add(self->checkpoints, &next->start))
        return fl_fail(&self->error, FL_ERR_STATE,
                       "%s does not give the samples that it gave before at this place, so some "
                       "would be lost or repeated. It has changed, or shuffles itself with no "
                       "seed. Restore it, or start the epoch afresh with set_epoch",
                       self->plans->table->location);
    next->is_whole = true;
    return FL_OK;
}

/* A derived record's place shows whether as much has come of the records before it. */
static uint64_t add_to_block_hash(uint64_t hash, const fl_record_place *after) {
    if (fl_place_is_derived(after))
        hash = fl_hash_add(fl_hash_add(hash, (uint64_t)after->source_number),
                           (uint64_t)after->skipped);
    return fl_hash_add(hash, (uint64_t)after->signature) | 1;
}

static fl_status fill_block(fl_shuffler *self, int64_t until_ns) {
    block *next = &self->next;
    fl_checkpoint *at = &self->at;
    FL_TRY(open_shards(self));
    while (at->count && !(next->count && is_full(self, next))) {
        if (!fl_reserve(&next->records, &next->capacity, next->count + 1, sizeof(fl_record *)))
            return fl_fail_memory(&self->error);
        at->turn %= at->count;
        fl_record *record;
        fl_status status = fl_shard_reader_take(self->open[at->turn], until_ns, &record,
                                                &next->counters, &self->error);
        if (status == FL_END) {
            FL_TRY(end_shard(self));
            continue;
        }
        FL_TRY(status);
        next->records[next->count++] = record;
        next->size_bytes += (int64_t)record->counted_bytes + RECORD_OVERHEAD_BYTES;
        next->start.block_hash = add_to_block_hash(next->start.block_hash, &record->after);
        at->shards[at->turn++].next = record->after;
        at->place++;
    }
    return close_block(self);
}

static fl_status finish_next(fl_shuffler *self, int64_t until_ns) {
    if (self->next.is_whole || self->status != FL_OK)
        return self->status;
    fl_status status = fill_block(self, until_ns);
    self->status = status == FL_PENDING ? FL_OK : status;
    return status;
}

static size_t pick_replacements(const block *from, uint64_t key, fl_record **into, size_t most) {
    size_t count = FL_MIN(from->count, most);
    for (size_t i = 0; i < count; i++)
        fl_ref(&(into[i] = from->records[fl_permute(key, from->count, i)])->refs);
    return count;
}

static void drop_borrowed(fl_shuffler *self) {
    while (self->borrowed_count)
        fl_record_release(self->borrowed[--self->borrowed_count]);
}

static void advance_block(fl_shuffler *self) {
    block used = self->current;
    drop_borrowed(self);
    if (is_short_tail(&self->next))
        self->borrowed_count = pick_replacements(&used, self->order_key, self->borrowed,
                                                 FL_REPLACEMENT_RECORDS - self->next.count);
    self->current = self->next;
    self->next = used;
    empty_block(&self->next, &self->at);
}

/* ---- A table among streams: ranks take its shuffled rows round-robin ---- */

static fl_status draw_row(const fl_shuffler *self, uint64_t draw, fl_record **out, fl_error *err) {
    const fl_dataset *table = self->part->table;
    uint64_t rows = (uint64_t)table->rows;
    *out = fl_record_create((fl_bytes){0});
    if (!*out)
        return fl_fail_memory(err);
    uint64_t row = fl_permute(fl_hash_add(self->order_key, draw / rows), rows, draw % rows);
    (*out)->id = self->part->first_id + fl_dataset_id(table, (int64_t)row);
    (*out)->cycle_key = fl_hash_add(self->draw_key, draw / rows);
    (*out)->random_key = fl_hash_add((*out)->cycle_key, (uint64_t)(*out)->id);
    return FL_OK;
}

static uint64_t draw_at(const fl_shuffler *self, int64_t place) {
    return (uint64_t)place * (uint64_t)self->spec.options->world_size +
           (uint64_t)self->spec.options->rank;
}

/* ---- The consumer ---- */

static bool ends_sequence(const fl_shuffler *self) {
    return self->current.ends_cycle && !self->spec.options->steps_per_epoch;
}

static void restart_at(fl_shuffler *self, const fl_checkpoint *checkpoint) {
    for (int i = 0; i < FL_MAX_INTERLEAVE; i++) {
        fl_shard_reader_close(self->open[i]);
        self->open[i] = NULL;
    }
    while (self->upcoming_count)
        fl_shard_reader_close(self->upcoming[--self->upcoming_count]);
    drop_borrowed(self);
    empty_block(&self->current, checkpoint);
    empty_block(&self->next, checkpoint);
    self->at = *checkpoint;
    self->empty_cycles = 0;
    self->status = FL_OK;
}

void fl_shuffler_seek(fl_shuffler *self, int64_t sequence, int64_t place) {
    block *current = &self->current;
    self->place = place;
    if (self->part->table)
        return;
    if (self->is_positioned && ends_sequence(self) && sequence == current->start.sequence + 1)
        empty_block(current, &self->next.start);
    fl_checkpoint checkpoint = fl_checkpoints_find(self->checkpoints, sequence, place);
    if (!self->is_positioned || self->status != FL_OK || sequence != current->start.sequence ||
        place < current->start.place || checkpoint.place > end_of(current)) {
        /* A read from the start needs no checkpoint, and may find other data than the last. */
        if (place == 0)
            fl_checkpoints_forget(self->checkpoints, sequence);
        restart_at(self, &checkpoint);
    }
    self->is_positioned = true;
}

fl_status fl_shuffler_take(fl_shuffler *self, int64_t until_ns, fl_record **out,
                           fl_counters *counters, fl_error *err) {
    if (self->part->table) {
        FL_TRY(draw_row(self, draw_at(self, self->place), out, err));
        self->place++;
        return FL_OK;
    }
    block *current = &self->current;
    while (self->place >= end_of(current)) {
        if (ends_sequence(self) && self->place > end_of(current))
            return fl_fail(err, FL_ERR_STATE,
                           "position %" PRId64 " is past the end of the stream, which has %" PRId64
                           " samples for this rank",
                           self->place, end_of(current));
        if (ends_sequence(self))
            return FL_END;
        fl_status status = finish_next(self, until_ns);
        if (status > FL_PENDING && err)
            *err = self->error;
        FL_TRY(status);
        advance_block(self);
        if (self->place <= end_of(current))
            fl_counters_add(counters, &current->counters);
        else if (fl_now_ns() >= until_ns)
            return FL_PENDING;
    }
    *out = current->records[self->place++ - current->start.place];
    fl_ref(&(*out)->refs);
    return FL_OK;
}

void fl_shuffler_read_ahead(fl_shuffler *self) {
    if (!self->part->table && self->spec.options->threads &&
        !(stops_at_cycle(self) && ends_sequence(self)))
        finish_next(self, 0);
}

fl_status fl_shuffler_add_replacements(fl_shuffler *self, fl_records *records, fl_error *err) {
    fl_record **replacements = records->items + records->count;
    uint64_t key = records->items[records->count - 1]->random_key;
    if (self->part->table) {
        for (; records->replacement_count < FL_REPLACEMENT_RECORDS; records->replacement_count++)
            FL_TRY(draw_row(self, key + (uint64_t)records->replacement_count,
                            &replacements[records->replacement_count], err));
        return FL_OK;
    }
    size_t count = pick_replacements(&self->current, key, replacements, FL_REPLACEMENT_RECORDS);
    for (size_t i = 0; is_short_tail(&self->current) && i < self->borrowed_count; i++)
        fl_ref(&(replacements[count++] = self->borrowed[i])->refs);
    records->replacement_count = (int64_t)count;
    return FL_OK;
}

const char *fl_shuffler_awaited(const fl_shuffler *self) {
    const fl_shard_reader *reader =
        self->at.count ? self->open[self->at.turn % self->at.count] : NULL;
    return reader ? fl_shard_reader_name(reader) : "the stream";
}

fl_shuffler *fl_shuffler_create(const fl_shuffler_spec *spec, size_t part,
                                fl_checkpoints *checkpoints) {
    fl_shuffler *self = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return NULL;
    self->spec = *spec;
    self->part = &spec->data->parts[part];
    self->plans = spec->data->plans + self->part->first_plan;
    self->checkpoints = checkpoints;
    self->order_key = fl_hash_add(fl_hash_text(spec->options->seed, "stream"), part);
    self->draw_key = fl_hash_text(spec->options->seed, "stream draws");
    if (!self->part->table)
        count_shards(self);
    return self;
}

void fl_shuffler_free(fl_shuffler *self) {
    if (!self)
        return;
    restart_at(self, &(fl_checkpoint){0});
    fl_free(self->current.records);
    fl_free(self->next.records);
    fl_free(self);
}
