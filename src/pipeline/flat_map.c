#include "pipeline/flat_map.h"

#include "base/interrupt.h"
#include "base/search.h"
#include "order/schedule.h"
#include "pipeline/derived.h"
#include "pipeline/scan.h"

#include <inttypes.h>

typedef struct flat_map_params {
    fl_flat_map_fn fn;
    int64_t fixed_count;
} flat_map_params;

static fl_status check(const fl_op *op, fl_schema *schema, fl_error *err) {
    return fl_op_function.check(op, schema, err);
}

fl_status fl_op_of_flat_map(const char *name, fl_flat_map_fn fn, void (*release)(void *user),
                            void *user, fl_op **out, fl_error *err) {
    static const fl_op_type type = {
        .name = "flat_map", .params_bytes = sizeof(flat_map_params), .check = check};
    if (!(*out = fl_op_allocate_named(&type, name, release, user)))
        return fl_fail_memory(err);
    ((flat_map_params *)(*out)->params)->fn = fn;
    return FL_OK;
}

/* `expected` is the number of results, or negative if any will do. */
static fl_status call(const fl_op *op, fl_sample *sample, fl_step_context context, int64_t expected,
                      fl_flat_results *results, fl_error *err) {
    const flat_map_params *params = op->params;
    context.random_key = fl_hash_text(fl_hash_text(context.random_key, "flat_map"), op->name);
    sample->keep = NULL;
    fl_status status = params->fn(op->user, sample, &context, results, err);
    if (status == FL_OK && expected >= 0 && results->count != expected)
        status = fl_fail(err, FL_ERR_ARGUMENT, "it gave %" PRId64 " samples, %s %" PRId64 "%s",
                         results->count, params->fixed_count ? "and count= says" : "and at first",
                         expected,
                         params->fixed_count
                             ? ""
                             : ". On a table, a row must always give as many; where that varies, "
                               "put as_stream() before flat_map");
    return fl_name_failure(op, status, err);
}

/* ---- On a stream ---- */

static fl_status expand(const fl_op *op, fl_draft *draft, fl_drafts *into, fl_error *err) {
    int64_t fixed_count = ((const flat_map_params *)op->params)->fixed_count;
    fl_flat_results results = {.end = INT64_MAX};
    if (fl_draft_is_live(draft)) {
        FL_TRY(fl_check_interrupt(err));
        fl_step_context context = {into->cycle, draft->input->before.number,
                                   draft->sample.random_key};
        fl_error error;
        fl_status status =
            call(op, &draft->sample, context, fixed_count ? fixed_count : -1, &results, &error);
        FL_TRY(fl_draft_conclude(draft, status, &error, err));
    }
    size_t count = draft->failure ? 1 : (size_t)results.count;
    if (!fl_reserve(&into->items, &into->capacity, into->count + count + 1, sizeof *into->items))
        return fl_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        fl_draft *added = &into->items[into->count++];
        *added = *draft;
        if (!draft->failure)
            added->sample = results.samples[i];
        added->sample.random_key = fl_hash_add(draft->sample.random_key, i);
    }
    return FL_OK;
}

static fl_status derive(const fl_op *op, fl_drafts *drafts, fl_error *err) {
    fl_draft *before = drafts->items;
    size_t count = drafts->count;
    drafts->items = NULL;
    drafts->count = drafts->capacity = 0;
    fl_meter_enter(drafts->meter, FL_STAGE_MAP);
    fl_status status = FL_OK;
    for (size_t i = 0; status == FL_OK && i < count; i++)
        status = expand(op, &before[i], drafts, err);
    fl_free(before);
    return status;
}

/* ---- On a table: a row is one result of an inner row ---- */

typedef struct flat_table {
    fl_derived_table derived;
    int64_t fixed_count;
    int64_t *starts; /* without that: each inner row's first row, and then the end */
    int64_t *shard_starts;
} flat_table;

static int64_t first_row(const flat_table *self, int64_t inner_row) {
    return self->starts ? self->starts[inner_row] : inner_row * self->fixed_count;
}

static int64_t inner_row_of(const flat_table *self, int64_t row) {
    return self->starts ? fl_last_at_most(self->starts, self->derived.inner.table->rows, row)
                        : row / self->fixed_count;
}

/* All results of a row must come of the same draws, wherever they are in the epoch. */
static fl_ticket inner_ticket(const fl_plan *plan, const fl_ticket *ticket, int64_t inner_row) {
    fl_ticket inner = *ticket;
    inner.substitute_number = 0;
    inner.cycle_key =
        fl_hash_add(fl_hash_text(ticket->cycle_key, "flat_map"), (uint64_t)plan->first_id);
    inner.random_key = fl_hash_add(inner.cycle_key, (uint64_t)inner_row);
    return inner;
}

static fl_status start(const fl_plan *plan, const fl_ticket *ticket, fl_sample *sample,
                       fl_error *err) {
    const flat_table *self = (const flat_table *)plan->table;
    const fl_plan *inner = &self->derived.inner;
    int64_t id = sample->id, row = inner_row_of(self, id - plan->first_id);
    fl_ticket own = inner_ticket(plan, ticket, row);
    fl_status status = fl_plan_start(inner, inner->first_id + row, &own, NULL, sample, err);
    sample->id = id;
    sample->random_key = ticket->random_key;
    return status;
}

/* The row that a thread worked on last. Once it comes twice running, as it does without a shuffle,
 * all its results are kept. */
typedef struct last_row {
    uint64_t random_key, generation;
    fl_arena arena;
    fl_sample *samples; /* or NULL */
} last_row;

static void free_last_row(void *last) {
    fl_arena_free(&((last_row *)last)->arena);
    fl_free(last);
}

static fl_status keep_results(last_row *last, const fl_flat_results *results, fl_error *err) {
    fl_sample *samples = fl_arena_alloc(&last->arena, (size_t)results->count, sizeof *samples);
    if (!samples)
        return fl_fail_memory(err);
    for (int64_t i = 0; i < results->count; i++) {
        results->samples[i].chunks = NULL;
        results->samples[i].partner = NULL;
        samples[i].arena = &last->arena;
        FL_TRY(fl_sample_copy(&samples[i], &results->samples[i], err));
    }
    last->samples = samples;
    return FL_OK;
}

/* The sample keeps its partners, and its chunks, which its owner will release. */
static fl_status take_kept(const fl_sample *kept, fl_sample *sample, fl_error *err) {
    fl_chunk_use *chunks = sample->chunks;
    fl_thread_states *states = sample->thread_states;
    fl_sample *partner = sample->partner;
    fl_status status = fl_sample_copy(sample, kept, err);
    sample->partner = partner;
    sample->chunks = chunks;
    sample->thread_states = states;
    return status;
}

static fl_status make_result(const flat_table *self, const fl_ticket *ticket, int64_t row,
                             int64_t index, fl_sample *sample, const fl_op_env *env,
                             fl_error *err) {
    void **state = fl_sample_thread_state(sample, self, free_last_row);
    if (!state || (!*state && !(*state = fl_alloc_zeroed(1, sizeof(last_row)))))
        return fl_fail_memory(err);
    last_row *last = *state;
    uint64_t generation = sample->thread_states->generation;
    bool is_repeat = last->random_key == ticket->random_key && last->generation == generation;
    if (is_repeat && last->samples)
        return take_kept(&last->samples[index], sample, err);

    FL_TRY(fl_plan_run(&self->derived.inner, ticket, sample, &(fl_place){0}, env, err));
    fl_arena_reset(&last->arena);
    *last = (last_row){ticket->random_key, generation, last->arena, NULL};
    int64_t count = first_row(self, row + 1) - first_row(self, row);
    fl_flat_results results = {.first = is_repeat ? 0 : index,
                               .end = is_repeat ? count : index + 1};
    fl_meter_enter(env->meter, FL_STAGE_MAP);
    FL_TRY(call(self->derived.op, sample,
                (fl_step_context){ticket->epoch, ticket->position, ticket->random_key}, count,
                &results, err));
    *sample = results.samples[index - results.first];
    return is_repeat ? keep_results(last, &results, err) : FL_OK;
}

static fl_status run(const fl_plan *plan, const fl_ticket *ticket, fl_sample *sample,
                     const fl_op_env *env, fl_error *err) {
    const flat_table *self = (const flat_table *)plan->table;
    int64_t id = sample->id, row = inner_row_of(self, id - plan->first_id);
    fl_ticket own = inner_ticket(plan, ticket, row);
    sample->id = self->derived.inner.first_id + row;
    sample->random_key = own.random_key;
    fl_status status =
        make_result(self, &own, row, id - plan->first_id - first_row(self, row), sample, env, err);
    sample->id = id;
    sample->random_key = ticket->random_key;
    return status;
}

static fl_status load(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    const flat_table *self = (const flat_table *)table;
    const fl_table *source = self->derived.inner.table;
    return source->ops->load(source, inner_row_of(self, row), sample, err);
}

static const char *file_of(const fl_table *table, int64_t row) {
    const flat_table *self = (const flat_table *)table;
    const fl_table *source = self->derived.inner.table;
    return source->ops->file_of ? source->ops->file_of(source, inner_row_of(self, row)) : NULL;
}

static fl_status unpack(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    (void)table, (void)row, (void)sample;
    return fl_fail(err, FL_ERR_ARGUMENT, "the rows of flat_map are made only by their plan");
}

static void close_table(fl_table *table) {
    flat_table *self = (flat_table *)table;
    fl_free(self->starts);
    fl_free(self->shard_starts);
    fl_derived_table_close(table);
}

/* Rows that `data` does not select have no results. */
static fl_status add_up_counts(flat_table *self, const fl_dataset *data, const int64_t *counts,
                               fl_error *err) {
    const fl_plan *inner = &self->derived.inner;
    int64_t rows = inner->table->rows;
    if (!(self->starts = fl_alloc_zeroed((size_t)rows + 1, sizeof *self->starts)))
        return fl_fail_memory(err);
    int64_t first = data->selection ? 0 : inner->first_id;
    for (int64_t row = first; row < (data->selection ? data->rows : first + rows); row++) {
        int64_t own = fl_dataset_id(data, row) - inner->first_id;
        if (own >= 0 && own < rows)
            self->starts[own + 1] = counts[row];
    }
    for (int64_t row = 0; row < rows; row++)
        self->starts[row + 1] += self->starts[row];
    fl_table *table = &self->derived.table;
    size_t size_bytes = ((size_t)rows + 1) * sizeof *self->starts;
    table->index_bytes += size_bytes;
    table->fingerprint = fl_hash_bytes(table->fingerprint, self->starts, size_bytes);
    return FL_OK;
}

static fl_status lay_out_rows(flat_table *self, const fl_dataset *data, const int64_t *counts,
                              fl_error *err) {
    fl_derived_table *derived = &self->derived;
    const fl_table *source = derived->inner.table;
    derived->start = start;
    derived->run = run;
    /* So that it notes the files that it reads, for a cache() that may follow. */
    derived->inner.has_cache = true;
    derived->table.is_random = derived->op->is_random || fl_plan_first_random(&derived->inner);
    self->fixed_count = ((const flat_map_params *)derived->op->params)->fixed_count;
    if (!self->fixed_count)
        FL_TRY(add_up_counts(self, data, counts, err));
    else if (source->rows > FL_MAX_POSITION / self->fixed_count / (int64_t)data->plan_count)
        return fl_fail(err, FL_ERR_ARGUMENT, "flat_map: count= makes too many rows");
    derived->table.rows = first_row(self, source->rows);
    if (!source->shard_starts)
        return FL_OK;
    if (!(self->shard_starts = fl_alloc(source->shard_count, sizeof *self->shard_starts)))
        return fl_fail_memory(err);
    for (size_t i = 0; i < source->shard_count; i++)
        self->shard_starts[i] = first_row(self, source->shard_starts[i]);
    derived->table.shard_starts = self->shard_starts;
    return FL_OK;
}

/* The ids of the results of the row of `data` whose id is `id`. */
static void find_results(const fl_dataset *data, const fl_dataset *flat, int64_t id, int64_t *first,
                         int64_t *end) {
    const fl_plan *inner = fl_dataset_plan(data, id), *plan = &flat->plans[inner - data->plans];
    const flat_table *table = (const flat_table *)plan->table;
    *first = plan->first_id + first_row(table, id - inner->first_id);
    *end = plan->first_id + first_row(table, id - inner->first_id + 1);
}

static fl_status select_results(const fl_dataset *data, fl_dataset *flat, fl_error *err) {
    int64_t rows = 0, first, end;
    for (int64_t row = 0; row < data->rows; row++) {
        find_results(data, flat, data->selection->ids[row], &first, &end);
        rows = FL_MIN(rows + end - first, FL_MAX_POSITION);
    }
    FL_TRY(fl_dataset_start_selection(flat, rows, err));
    int64_t *next = flat->selection->ids;
    for (int64_t row = 0; row < data->rows; row++)
        for (find_results(data, flat, data->selection->ids[row], &first, &end); first < end;)
            *next++ = first++;
    return FL_OK;
}

static fl_status flatten_rows(const fl_dataset *data, fl_op *op, const int64_t *counts,
                              fl_dataset *flat, fl_error *err) {
    static const fl_table_ops ops = {.name = "flat_map",
                                     .load = load,
                                     .close = close_table,
                                     .unpack = unpack,
                                     .file_of = file_of};
    flat->rows = 0;
    for (fl_plan *plan = flat->plans; plan < flat->plans + flat->plan_count; plan++) {
        fl_derived_table *made;
        fl_status status = fl_derived_table_create(&ops, sizeof(flat_table), plan, op, &made, err);
        if (status == FL_OK)
            status = lay_out_rows((flat_table *)made, data, counts, err);
        if (status != FL_OK) {
            fl_table_release((fl_table *)made);
            return status;
        }
        plan->first_id = flat->rows;
        flat->rows += made->table.rows;
        FL_TRY(fl_plan_replace(plan, &made->table, err));
    }
    return data->selection ? select_results(data, flat, err) : FL_OK;
}

/* A shuffle before it is made again, for the results. */
static fl_status flatten_table(const fl_dataset *data, fl_op *op, const int64_t *counts,
                               fl_dataset **out, fl_error *err) {
    FL_TRY(fl_dataset_check_shuffled_rows(data, "flat_map", err));
    fl_dataset *flat;
    FL_TRY(fl_dataset_adopt_order(data, NULL, &flat, err));
    FL_TRY(fl_dataset_conclude(flatten_rows(data, op, counts, flat, err), &flat, err));
    fl_status status = fl_dataset_shuffle_like(flat, data->order, out, err);
    fl_dataset_release(flat);
    return status;
}

fl_status fl_dataset_flat_map(const fl_dataset *data, fl_op *op, int64_t fixed_count,
                              const int64_t *counts, fl_dataset **out, fl_error *err) {
    static const fl_derivation expands = {derive, NULL};
    *out = NULL;
    ((flat_map_params *)op->params)->fixed_count = fixed_count;
    /* Of a stream, the blocks that a state names show whether the function has changed. */
    op->fingerprint = data->is_stream ? 0 : (uint64_t)fixed_count;
    return data->is_stream ? fl_dataset_derive_stream(data, op, &expands, out, err)
                           : flatten_table(data, op, counts, out, err);
}

bool fl_has_flat_rows(const fl_dataset *data) {
    for (size_t i = 0; i < data->plan_count; i++)
        if (data->plans[i].table->ops->load == load)
            return true;
    return false;
}

uint64_t fl_row_origin(const fl_dataset *data, int64_t row) {
    int64_t id = fl_dataset_id(data, row);
    const fl_plan *plan = fl_dataset_plan(data, id);
    const fl_table *table = plan->table;
    for (row = id - plan->first_id; table->ops->load == load;
         table = fl_as_derived(table)->inner.table)
        row = inner_row_of((const flat_table *)table, row);
    return fl_hash_add(table->fingerprint, (uint64_t)row);
}

/* ---- Counting ---- */

typedef struct counting {
    const fl_op *op;
    int64_t *counts;
    _Atomic int64_t failed;
} counting;

static fl_status count_row(void *user, const fl_visited *visited, fl_error *err) {
    counting *self = user;
    fl_flat_results results = {0};
    fl_step_context context = {0, visited->row, (uint64_t)visited->sample->id};
    fl_status status =
        visited->failure ? FL_OK : call(self->op, visited->sample, context, -1, &results, err);
    bool is_bad = visited->failure || (status != FL_OK && fl_is_bad_sample(err));
    self->failed += is_bad;
    self->counts[visited->row] = is_bad ? 1 : results.count;
    return is_bad ? FL_OK : status;
}

fl_status fl_dataset_count_results(const fl_dataset *data, const fl_op *op, bool is_serial,
                                   fl_progress *progress, int64_t *counts, fl_error *err) {
    FL_TRY(fl_dataset_check_shuffled_rows(data, "flat_map", err));
    for (const fl_plan *plan = data->plans; plan < data->plans + data->plan_count; plan++) {
        FL_TRY(fl_refuse_random_source(plan, "flat_map without count=", err));
        if (fl_plan_first_random(plan))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "flat_map counts each row's samples once, and cannot follow %s, which "
                           "is random; put it before that, or state count=",
                           fl_plan_first_random(plan));
    }
    counting self = {op, counts, 0};
    fl_scan scan = {.takes_failures = true,
                    .is_serial = is_serial,
                    .visit = count_row,
                    .user = &self,
                    .progress = progress};
    FL_TRY(fl_dataset_scan(data, &scan, err));
    if (self.failed)
        fl_notice("flat_map: %" PRId64 " rows failed, and each is kept as one sample for the "
                  "loader's on_error to decide",
                  (int64_t)self.failed);
    return FL_OK;
}
