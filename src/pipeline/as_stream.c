/* A table that is read as a stream. Each run of rows that lie in one of its shards is a shard. */
#include "base/search.h"
#include "pipeline/derived.h"
#include "pipeline/reads.h"
#include "pipeline/sample_record.h"

#include <inttypes.h>

/* For a table that does not lie in shards. Saved states depend on it. */
enum {
    DEFAULT_SHARD_ROWS = 1 << 16
};

typedef struct stream_params {
    int64_t shard_rows;
    int32_t interleave;
} stream_params;

typedef struct row_run {
    int64_t first, count; /* among the dataset's rows */
} row_run;

typedef struct table_stream {
    fl_derived_table derived;
    fl_dataset *data;
    row_run *shards;
    size_t capacity;
} table_stream;

/* ---- Reading ---- */

typedef struct reader {
    const table_stream *source;
    row_run run;
    int64_t number;
    fl_row_reader rows;
    fl_record *record; /* the last */
} reader;

static const char *shard_name(const fl_table *table, size_t shard) {
    (void)shard;
    return table->location;
}

static fl_status open_reader(const fl_table *table, size_t shard, fl_record_place from, void **out,
                             fl_error *err) {
    const table_stream *source = (const table_stream *)table;
    row_run run = source->shards[shard];
    if (from.number > run.count)
        return fl_fail(err, FL_ERR_STATE, "%s: the state names a row that is not there",
                       table->location);
    *out =
        fl_clone(&(reader){.source = source, .run = run, .number = from.number}, 1, sizeof(reader));
    return *out ? FL_OK : fl_fail_memory(err);
}

static fl_status skip_row(void *opened, fl_record_place *after) {
    reader *self = opened;
    if (self->number == self->run.count)
        return FL_END;
    *after = (fl_record_place){.number = ++self->number};
    return FL_OK;
}

static fl_status read_row(reader *self, int64_t row, fl_error *err) {
    const fl_plan *plan = &self->source->derived.inner;
    fl_sample *sample = &self->rows.sample;
    fl_ticket ticket = {.position = row, .row = row, .is_sequential = true};
    FL_TRY(fl_row_reader_start(&self->rows, plan, fl_dataset_id(self->source->data, row), &ticket,
                               err));
    for (size_t i = 0; i < sample->count; i++)
        sample->fields[i].extent.is_sequential = true;
    FL_TRY(fl_row_reader_finish(&self->rows, plan, &ticket, err));
    return sample->has_draws ? fl_fail(err, FL_ERR_ARGUMENT,
                                       "a function draws at random, and every epoch would repeat "
                                       "its draws; put as_stream() before it")
                             : FL_OK;
}

static fl_status next_row(void *opened, fl_bytes *record, fl_record_place *after, fl_io *io,
                          fl_error *err) {
    reader *self = opened;
    FL_TRY(skip_row(self, after));
    fl_error error;
    fl_status status = read_row(self, self->run.first + self->number - 1, &error);
    fl_io_add(io, &self->rows.meter.counters.io);
    self->rows.meter.counters.io = (fl_io){0};
    if (fl_ends_reading(status))
        return fl_fail(err, status, "%s", error.message);
    fl_record_release_all(self->record);
    self->record = fl_record_of_sample(&self->rows.sample, status == FL_OK ? NULL : &error);
    if (!self->record)
        return fl_fail_memory(err);
    *record = (fl_bytes){self->record->data, self->record->size_bytes};
    return FL_OK;
}

static void close_reader(void *opened) {
    reader *self = opened;
    fl_record_release_all(self->record);
    fl_row_reader_free(&self->rows);
    fl_free(self);
}

/* ---- Making it ---- */

static void close_table(fl_table *table) {
    table_stream *self = (table_stream *)table;
    fl_dataset_release(self->data);
    fl_free(self->shards);
    fl_derived_table_close(table);
}

/* Whether it may use its sample's row, as a cache does, or plan the reads of other rows. */
static bool may_need_table(const fl_op *op) {
    const fl_op_type *type = op->type;
    return type->apply && type != &fl_op_function && !type->only_moves_fields &&
           !type->decodes_map && (!op->is_random || type->plan_reads);
}

/* The operations that stay with the table, and run as its rows are read. The others are the
 * stream's, and get its draws. */
static size_t count_staying(const fl_plan *plan) {
    size_t count = plan->early_count;
    while (count < plan->op_count && plan->ops[count].op->type->only_moves_fields)
        count++;
    for (size_t i = count; i < plan->op_count; i++)
        count = may_need_table(plan->ops[i].op) ? i + 1 : count;
    return count;
}

static fl_status add_ops(fl_plan *plan, const fl_plan_op *ops, size_t count, fl_error *err) {
    fl_status status = FL_OK;
    for (size_t i = 0; status == FL_OK && i < count; i++) {
        fl_plan base = *plan;
        *plan = (fl_plan){0};
        status = fl_plan_extend(plan, &base, ops[i].op, err);
        fl_plan_free(&base);
    }
    return status;
}

/* Makes a copy of a table's plan into that of a stream, which has no shards yet. */
static fl_status convert_plan(const fl_dataset *data, const fl_plan *whole, fl_op *op,
                              fl_plan *plan, fl_error *err) {
    static const fl_stream_ops stream = {.open = open_reader,
                                         .next = next_row,
                                         .close = close_reader,
                                         .parse = fl_parse_sample_record,
                                         .shard_name = shard_name,
                                         .skip = skip_row,
                                         .count_bytes = fl_count_sample_record};
    static const fl_table_ops ops = {.name = "as_stream", .close = close_table, .stream = &stream};
    if (whole->partnered)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "as_stream: %s draws other rows, and a stream has none",
                       whole->partnered->op->name);
    size_t staying = count_staying(whole);
    fl_ref(&whole->table->refs);
    FL_TRY(fl_plan_replace(plan, whole->table, err));
    FL_TRY(add_ops(plan, whole->ops, staying, err));
    FL_TRY(fl_refuse_random_source(plan, "as_stream", err));
    if (fl_plan_first_random(plan))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "as_stream: %s is random, and every epoch would repeat its draws; put "
                       "as_stream() before it",
                       fl_plan_first_random(plan));
    fl_derived_table *made;
    fl_status status = fl_derived_table_create(&ops, sizeof(table_stream), plan, op, &made, err);
    if (status != FL_OK) {
        fl_table_release((fl_table *)made);
        return status;
    }
    ((table_stream *)made)->data = fl_dataset_retain(data);
    made->table.shard_count = 0;
    made->table.interleave = ((const stream_params *)op->params)->interleave;
    if (!made->table.location)
        made->table.location = whole->table->ops->name;
    FL_TRY(fl_plan_replace(plan, &made->table, err));
    return add_ops(plan, whole->ops + staying, whole->op_count - staying, err);
}

/* The rows from `row` on that make one shard. */
static row_run find_run(const fl_dataset *data, int64_t row, int64_t most_rows) {
    int64_t id = fl_dataset_id(data, row);
    const fl_plan *plan = fl_dataset_plan(data, id);
    const fl_table *table = plan->table;
    int64_t first = 0, end = table->rows, shards = (int64_t)table->shard_count, count = 1;
    if (table->shard_starts) {
        int64_t shard = fl_last_at_most(table->shard_starts, shards, id - plan->first_id);
        first = table->shard_starts[shard];
        end = shard + 1 < shards ? table->shard_starts[shard + 1] : end;
    }
    if (!most_rows)
        most_rows = table->shard_starts ? (INT64_C(1) << FL_RECORD_BITS) - 1 : DEFAULT_SHARD_ROWS;
    if (!data->selection)
        return (row_run){row, FL_MIN(most_rows, plan->first_id + end - id)};
    for (; count < most_rows && row + count < data->rows; count++) {
        int64_t next = data->selection->ids[row + count] - plan->first_id;
        if (next < first || next >= end)
            break;
    }
    return (row_run){row, count};
}

static fl_status add_shards(const fl_dataset *data, int64_t most_rows, fl_dataset *stream,
                            fl_error *err) {
    for (row_run run = {0}; run.first + run.count < data->rows;) {
        run = find_run(data, run.first + run.count, most_rows);
        const fl_plan *plan = fl_dataset_plan(data, fl_dataset_id(data, run.first));
        fl_table *table = stream->plans[plan - data->plans].table;
        table_stream *self = (table_stream *)table;
        if (!fl_reserve(&self->shards, &self->capacity, table->shard_count + 1, sizeof run))
            return fl_fail_memory(err);
        self->shards[table->shard_count++] = run;
        table->fingerprint = fl_hash_add(table->fingerprint, (uint64_t)run.count);
    }
    int64_t shards = 0;
    for (fl_plan *plan = stream->plans; plan < stream->plans + stream->plan_count; plan++) {
        plan->first_id = shards << FL_RECORD_BITS;
        if ((shards += (int64_t)plan->table->shard_count) >> 24)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "as_stream: the rows make more than 2^24 shards; select them in their "
                           "stored order, or raise shard_rows");
    }
    return FL_OK;
}

static fl_status convert(const fl_dataset *data, fl_op *op, fl_dataset *stream, fl_error *err) {
    stream->is_stream = true;
    stream->filtered_rows = data->filtered_rows;
    stream->parts = fl_clone(&(fl_part){.plan_count = data->plan_count}, 1, sizeof(fl_part));
    if (!stream->parts)
        return fl_fail_memory(err);
    stream->part_count = 1;
    for (size_t i = 0; i < data->plan_count; i++) {
        stream->plans[i].first_id = data->plans[i].first_id;
        FL_TRY(convert_plan(data, &data->plans[i], op, &stream->plans[i], err));
    }
    return add_shards(data, ((const stream_params *)op->params)->shard_rows, stream, err);
}

static fl_status make_stream(void *params, const fl_method_call *call, fl_dataset **out,
                             fl_error *err) {
    static const fl_op_type type = {.name = "stream", .params_bytes = sizeof(stream_params)};
    const fl_dataset *data = call->data;
    FL_TRY(fl_dataset_check_shuffled_rows(data, "as_stream", err));
    fl_op *op = fl_op_allocate(&type);
    if (!op)
        return fl_fail_memory(err);
    *(stream_params *)op->params = *(const stream_params *)params;
    op->label = "of the table's rows";
    if (data->selection)
        op->fingerprint =
            fl_hash_bytes(0, data->selection->ids, (size_t)data->rows * sizeof(int64_t));
    fl_dataset *stream = fl_dataset_allocate(data->plan_count);
    fl_status status = stream ? fl_dataset_conclude(convert(data, op, stream, err), &stream, err)
                              : fl_fail_memory(err);
    fl_op_release(op);
    FL_TRY(status);
    status = fl_dataset_shuffle_like(stream, data->order, out, err);
    fl_dataset_release(stream);
    return status;
}

static const fl_method_type as_stream = {
    .name = "as_stream",
    .parameters = FL_PARAMS(
        {"shard_rows", fl_param_integer, FL_AT(stream_params, shard_rows), 1, UINT32_MAX},
        {"interleave", fl_param_integer, FL_AT(stream_params, interleave), 1, FL_MAX_INTERLEAVE}),
    .params_bytes = sizeof(stream_params),
    .make = make_stream,
};
FL_REGISTER_METHOD(as_stream);
