#include "pipeline/scan.h"

#include "base/cpu.h"
#include "base/interrupt.h"
#include "base/parallel.h"
#include "cache/index.h"
#include "io/store.h"
#include "local/stamp.h"
#include "pipeline/reads.h"

#include <string.h>

enum {
    RUNS_A_THREAD = 4,
    ROWS_BETWEEN_POLLS = 64
};

/* The field of the source that `field` still equals, or -1. */
static int source_index_of(const fl_plan *plan, const char *field) {
    const fl_field_spec *spec = field ? fl_schema_find(&plan->schema, field) : NULL;
    return spec ? spec->source_index : -1;
}

/* ---- The pass ---- */

typedef struct scanning {
    const fl_dataset *data;
    const fl_scan *scan;
    fl_plan *plans;      /* as far as they have to run; they borrow from the dataset's */
    fl_keyed_row *by_id; /* of a selection */
    size_t run_count;
    _Atomic int64_t done_rows;
} scanning;

/* A plan with no operations, which reads one field of the source. False if memory ran out. */
static bool narrow(fl_plan *plan, int index, fl_arena *arena) {
    size_t count = plan->table->schema.count;
    bool *is_unused = fl_arena_alloc(arena, count, sizeof *is_unused);
    for (size_t i = 0; is_unused && i < count; i++)
        is_unused[i] = i != (size_t)index;
    *plan = (fl_plan){.table = plan->table, .first_id = plan->first_id, .unused_fields = is_unused};
    return is_unused;
}

static fl_status prepare(scanning *self, fl_arena *arena, fl_error *err) {
    const fl_dataset *data = self->data;
    self->plans = fl_arena_alloc(arena, data->plan_count, sizeof *self->plans);
    if (!self->plans)
        return fl_fail_memory(err);
    for (size_t i = 0; i < data->plan_count; i++) {
        fl_plan *plan = memcpy(&self->plans[i], &data->plans[i], sizeof *plan);
        if (self->scan->field)
            FL_TRY(fl_schema_require(&plan->schema, self->scan->field, err));
        int index = source_index_of(plan, self->scan->field);
        if (index >= 0 && !narrow(plan, index, arena))
            return fl_fail_memory(err);
        if (index >= 0 && plan->table->random_remedy)
            continue;
        FL_TRY(fl_refuse_random_source(plan, "it", err));
        if (fl_plan_first_random(plan))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "it looks at each row once, and cannot follow %s, which is random; put "
                           "it before that",
                           fl_plan_first_random(plan));
    }
    if (!data->selection)
        return FL_OK;
    if (!(self->by_id = fl_arena_alloc(arena, (size_t)data->rows, sizeof *self->by_id)))
        return fl_fail_memory(err);
    for (int64_t row = 0; row < data->rows; row++)
        self->by_id[row] = (fl_keyed_row){(uint64_t)data->selection->ids[row], row};
    fl_sort_keyed_rows(self->by_id, data->rows);
    return FL_OK;
}

/* `index` is that of the one field which is read, or -1. */
static fl_status make_sample(const scanning *self, const fl_plan *plan, int index,
                             const fl_ticket *ticket, fl_row_reader *reader, fl_error *err) {
    fl_sample *sample = &reader->sample;
    FL_TRY(fl_row_reader_start(reader, plan, fl_dataset_id(self->data, ticket->row), ticket, err));
    if (index >= 0 && !plan->table->ops->unpack) {
        sample->fields[0] = sample->fields[index];
        sample->count = 1;
        if (self->scan->takes_extent)
            return FL_OK;
    }
    /* A field that is complete before any read, such as the file's name, needs none. */
    const fl_field *made = index < 0 && self->scan->field && plan->early_count == plan->op_count &&
                                   !plan->table->ops->unpack
                               ? fl_sample_find(sample, self->scan->field)
                               : NULL;
    if (made && !made->extent.uri)
        return FL_OK;
    FL_TRY(fl_row_reader_finish(reader, plan, ticket, err));
    return sample->has_draws ? fl_fail(err, FL_ERR_ARGUMENT,
                                       "a function draws at random, so ranks and runs would see "
                                       "other values; put this call before it")
                             : FL_OK;
}

static fl_status visit_row(const scanning *self, int64_t row, fl_row_reader *reader,
                           fl_error *err) {
    const fl_scan *scan = self->scan;
    int64_t id = fl_dataset_id(self->data, row);
    const fl_plan *whole = fl_dataset_plan(self->data, id);
    const fl_plan *plan = &self->plans[whole - self->data->plans];
    int index = source_index_of(whole, scan->field);
    fl_ticket ticket = {.position = row, .row = row};
    fl_visited visited = {.row = row, .sample = &reader->sample};
    fl_status status = make_sample(self, plan, index, &ticket, reader, err);
    if (status == FL_OK && scan->field) {
        const char *name = index < 0 ? scan->field : plan->table->schema.fields[index].name;
        if (!(visited.field = fl_sample_find(visited.sample, name)))
            status = fl_sample_fail_missing(visited.sample, scan->field, err);
    }
    if (status == FL_OK)
        status = scan->visit(scan->user, &visited, err);
    if (status > FL_PENDING && scan->takes_failures && fl_is_bad_sample(err)) {
        fl_error failure = *err;
        visited.failure = &failure;
        visited.sample->count = 0;
        status = scan->visit(scan->user, &visited, err);
    }
    if (status > FL_PENDING)
        fl_blame(err, &ticket, id, reader->sample.key, fl_meter_stage(&reader->meter));
    return status;
}

static fl_status report(void *user, fl_error *err) {
    scanning *self = user;
    return self->scan->progress ? fl_progress_report(self->scan->progress, self->done_rows, err)
                                : FL_OK;
}

static fl_status visit_run(void *user, size_t run, fl_error *err) {
    scanning *self = user;
    int64_t length = (self->data->rows - 1) / (int64_t)self->run_count + 1;
    int64_t first = (int64_t)run * length, end = FL_MIN(first + length, self->data->rows);
    fl_row_reader reader = {0};
    fl_error error;
    fl_status status = FL_OK;
    for (int64_t i = first; status == FL_OK && i < end; i++) {
        status = visit_row(self, self->by_id ? self->by_id[i].row : i, &reader, &error);
        if (status != FL_OK || (i + 1) % ROWS_BETWEEN_POLLS)
            continue;
        self->done_rows += ROWS_BETWEEN_POLLS;
        /* On the calling thread, the check for an interrupt takes the GIL. */
        if (!self->scan->is_serial)
            status = fl_check_interrupt(&error);
        else if ((status = report(self, &error)) == FL_OK && i % 4096 == 4095)
            status = fl_check_interrupt(&error);
    }
    fl_row_reader_free(&reader);
    if (status != FL_OK && err)
        *err = error;
    return status;
}

fl_status fl_dataset_scan(const fl_dataset *data, const fl_scan *scan, fl_error *err) {
    /* More threads than cores, as each waits for its own reads. */
    int threads = FL_MIN(FL_MAX(2 * fl_cpu_share(), 16), 64);
    int64_t runs = scan->is_serial ? 1 : FL_MIN(RUNS_A_THREAD * threads, data->rows / 8 + 1);
    scanning self = {.data = data, .scan = scan, .run_count = (size_t)runs};
    fl_arena arena = {0};
    fl_status status = prepare(&self, &arena, err);
    if (status == FL_OK)
        status = scan->is_serial
                     ? visit_run(&self, 0, err)
                     : fl_parallel_for(
                           &(fl_loop){self.run_count, threads, visit_run, report, &self}, err);
    fl_arena_free(&arena);
    return status;
}

static fl_status fill_part(fl_dataset *part, const fl_dataset *data, const fl_plan *plan,
                           size_t op_count, fl_op *added, fl_error *err) {
    fl_plan base = {
        .table = plan->table, .first_id = plan->first_id, .schema = plan->table->schema};
    FL_TRY(fl_plan_extend(part->plans, &base, NULL, err));
    for (size_t i = 0; i < op_count + (added != NULL); i++) {
        base = part->plans[0];
        part->plans[0] = (fl_plan){0};
        fl_status status =
            fl_plan_extend(part->plans, &base, i < op_count ? plan->ops[i].op : added, err);
        fl_plan_free(&base);
        FL_TRY(status);
    }
    part->rows = data->rows;
    if (!data->selection && data->plan_count == 1)
        return FL_OK;
    FL_TRY(fl_dataset_start_selection(part, data->rows, err));
    part->rows = 0;
    for (int64_t row = 0; row < data->rows; row++)
        if (fl_dataset_plan(data, fl_dataset_id(data, row)) == plan)
            part->selection->ids[part->rows++] = fl_dataset_id(data, row);
    return FL_OK;
}

fl_status fl_dataset_take_part(const fl_dataset *data, const fl_plan *plan, size_t op_count,
                               fl_op *added, fl_dataset **out, fl_error *err) {
    if (!(*out = fl_dataset_allocate(1)))
        return fl_fail_memory(err);
    return fl_dataset_conclude(fill_part(*out, data, plan, op_count, added, err), out, err);
}

/* ---- Keys ---- */

static void add_bytes(fl_hash128 *key, const void *data, size_t size_bytes) {
    *key = fl_index_key_add(*key, fl_hash_bytes128(0, data, size_bytes), (fl_revision){0, 1});
}

static void add_value(fl_hash128 *key, const fl_value *value) {
    const fl_member *members = value->data;
    const int64_t type[] = {value->kind, value->dtype, (int64_t)value->size_bytes};
    add_bytes(key, type, sizeof type);
    for (size_t i = 0; i < fl_member_count(value); i++)
        add_value(key, &members[i].value);
    if (!fl_is_nested(value))
        add_bytes(key, value->data, value->size_bytes);
}

/* `last_uri` is a hash of the URI that was added last, as a shard holds many rows. */
static void add_extent(fl_hash128 *key, const fl_extent *extent, uint64_t *last_uri) {
    const uint64_t range[] = {extent->offset, extent->size_bytes};
    add_bytes(key, range, sizeof range);
    uint64_t uri = fl_hash_text(0, extent->uri);
    if (uri == *last_uri)
        return;
    *last_uri = uri;
    fl_revision revision = extent->revision;
    /* A file that is missing counts as such. */
    if (!fl_is_remote(extent->uri) && fl_store_stat(extent->uri, &revision, NULL) != FL_OK)
        revision = (fl_revision){0, 1};
    *key = fl_index_key_add(*key, fl_store_identity(extent->uri), revision);
}

/* All that a row's `load` gives, or only its field `index` where that is not negative. */
static fl_status add_row(const fl_dataset *data, int64_t row, int index, fl_sample *sample,
                         uint64_t *last_uri, fl_hash128 *key, fl_error *err) {
    fl_error error;
    if (fl_dataset_load_source(data, row, sample, &error) != FL_OK || sample->chunks) {
        *key = FL_NO_INDEX_KEY;
        return FL_OK;
    }
    for (size_t i = 0; i < sample->count; i++) {
        if (index >= 0 && i != (size_t)index)
            continue;
        if (sample->fields[i].extent.uri)
            add_extent(key, &sample->fields[i].extent, last_uri);
        else
            add_value(key, &sample->fields[i].value);
    }
    return row % 4096 ? FL_OK : fl_check_interrupt(err);
}

static void add_plan(fl_hash128 *key, const fl_plan *plan, const char *field) {
    int index = source_index_of(plan, field);
    fl_plan source = {.table = plan->table};
    const fl_plan *used = index >= 0 ? &source : plan;
    const uint64_t facts[] = {
        fl_plan_hash(used, NULL),      (uint64_t)index,
        (uint64_t)plan->first_id,      fl_hash_text(0, field && index < 0 ? field : ""),
        plan->table->contents_key.low, plan->table->contents_key.high};
    add_bytes(key, facts, sizeof facts);
    /* An operation that plans reads may read other files than the source names. */
    bool is_known = !plan->table->has_unknown_inputs && !fl_plan_first_function(used);
    for (size_t i = 0; i < used->op_count; i++)
        is_known &= !used->ops[i].op->type->plan_reads;
    if (!is_known)
        *key = FL_NO_INDEX_KEY;
}

fl_status fl_dataset_key(const fl_dataset *data, const char *field, fl_hash128 *out,
                         fl_error *err) {
    *out = (fl_hash128){1, (uint64_t)data->rows};
    for (size_t i = 0; i < data->plan_count; i++)
        add_plan(out, &data->plans[i], field);
    if (data->selection)
        add_bytes(out, data->selection->ids, (size_t)data->rows * sizeof(int64_t));
    fl_stamps_settle();
    fl_arena arena = {0};
    fl_sample sample = {.arena = &arena};
    fl_status status = FL_OK;
    uint64_t last_uri = 0;
    for (int64_t row = 0; status == FL_OK && fl_is_index_key(*out) && row < data->rows; row++) {
        const fl_plan *plan = fl_dataset_plan(data, fl_dataset_id(data, row));
        if (!fl_is_index_key(plan->table->contents_key))
            status =
                add_row(data, row, plan->table->ops->unpack ? -1 : source_index_of(plan, field),
                        &sample, &last_uri, out, err);
    }
    fl_arena_free(&arena);
    return status;
}

/* ---- Numbers that are kept: one uint64 a row ---- */

typedef struct measuring {
    const fl_dataset *data;
    const fl_scan *scan;
    uint64_t *numbers;
    atomic_bool may_differ_later;
} measuring;

static fl_status measure_row(void *user, const fl_visited *visited, fl_error *err) {
    measuring *self = user;
    const fl_error *failure = visited->failure;
    if (failure && failure->status != FL_ERR_CORRUPT && failure->status != FL_ERR_UNSUPPORTED)
        self->may_differ_later = true;
    fl_status status =
        self->scan->measure(self->scan->user, visited, &self->numbers[visited->row], err);
    if (visited->sample->later_files)
        self->may_differ_later = true;
    return status;
}

static size_t numbers_bytes(const measuring *self) {
    return (size_t)self->data->rows * sizeof *self->numbers;
}

static fl_status read_numbers(void *user, const fl_cache_entry *entry, fl_error *err) {
    (void)err;
    measuring *self = user;
    if (entry->content.size != numbers_bytes(self))
        return FL_END;
    memcpy(self->numbers, entry->content.data, entry->content.size);
    return FL_OK;
}

static fl_status measure_rows(void *user, const fl_index_request *request, fl_error *err) {
    measuring *self = user;
    fl_scan scan = *self->scan;
    scan.visit = measure_row;
    scan.user = self;
    FL_TRY(fl_dataset_scan(self->data, &scan, err));
    if (!self->may_differ_later)
        fl_index_store(request, &(fl_bytes){(const uint8_t *)self->numbers, numbers_bytes(self)},
                       1);
    return FL_OK;
}

fl_status fl_dataset_scan_cached(const fl_dataset *data, const fl_scan *scan, fl_cache_kind kind,
                                 uint64_t variant, uint64_t *out, fl_error *err) {
    measuring self = {data, scan, out, false};
    fl_index_request request = {kind, .read = read_numbers, .build = measure_rows, .user = &self};
    FL_TRY(fl_dataset_key(data, scan->field, &request.key, err));
    add_bytes(&request.key, &variant, sizeof variant);
    fl_cache_entry entry;
    fl_status status = fl_cached_index(&request, &entry, err);
    fl_cache_release(&entry);
    return status;
}
