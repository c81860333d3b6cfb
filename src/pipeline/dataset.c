/* Making datasets from sources and operations. */
#include "pipeline/dataset.h"

#include "order/schedule.h"
#include "pipeline/alignment.h"
#include "pipeline/partners.h"
#include "pipeline/reads.h"

#include <inttypes.h>
#include <string.h>

fl_status fl_read_options(void *options, const void *given, fl_error *err) {
    if (!given)
        return FL_OK;
    size_t known_bytes = *(const size_t *)options, given_bytes = *(const size_t *)given;
    if (given_bytes < sizeof(size_t) || given_bytes > known_bytes)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "the options' size is %zu, and this library's is %zu; start from the "
                       "FL_*_INIT macro of its header",
                       given_bytes, known_bytes);
    memcpy(options, given, given_bytes);
    return FL_OK;
}

fl_dataset *fl_dataset_allocate(size_t plan_count) {
    fl_dataset *data = fl_alloc_zeroed(1, sizeof *data);
    fl_plan *plans = fl_alloc_zeroed(plan_count, sizeof *plans);
    if (!data || !plans) {
        fl_free(data);
        fl_free(plans);
        return NULL;
    }
    data->refs = 1;
    data->plans = plans;
    data->plan_count = plan_count;
    return data;
}

fl_dataset *fl_dataset_retain(const fl_dataset *data) {
    fl_dataset *shared = (fl_dataset *)data;
    fl_ref(&shared->refs);
    return shared;
}

void fl_dataset_release(fl_dataset *data) {
    if (!data || !fl_unref(&data->refs))
        return;
    for (size_t i = 0; i < data->plan_count; i++)
        fl_plan_free(&data->plans[i]);
    fl_free(data->plans);
    fl_schema_free(&data->schema);
    for (size_t i = 0; i < data->batch_op_count; i++)
        fl_plan_op_free(&data->batch_ops[i]);
    fl_free(data->batch_ops);
    fl_schema_free(&data->batch_schema);
    fl_schema_free(&data->collated_schema);
    if (data->selection && fl_unref(&data->selection->refs))
        fl_free(data->selection);
    fl_order_release(data->order);
    for (size_t i = 0; i < data->part_count; i++)
        fl_dataset_release(data->parts[i].table);
    fl_free(data->parts);
    fl_free(data->shares);
    fl_free(data);
}

static fl_status merge_field(fl_field_spec *merged, const fl_field_spec *other, fl_error *err) {
    fl_value *type = &merged->type;
    merged->is_loose |= other->is_loose;
    merged->is_ragged |= other->is_ragged;
    merged->is_nullable |= other->is_nullable;
    bool same_form = type->dtype == other->type.dtype && type->ndim == other->type.ndim;
    if (type->kind != other->type.kind ||
        (type->kind == FL_KIND_ARRAY && !same_form && !merged->is_loose))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "field '%s' is %s in one part and %s in another; map each part to "
                       "the same type first",
                       merged->name, fl_type_name(type).text, fl_type_name(&other->type).text);
    for (int32_t i = 0; i < type->ndim; i++)
        if (type->shape[i] != other->type.shape[i])
            type->shape[i] = FL_FREE_DIM;
    return FL_OK;
}

static fl_status fail_lone_field(const char *name, fl_error *err) {
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "only some of the parts have the field '%s'; use keep() or rename() to "
                   "give them the same fields",
                   name);
}

static fl_status merge_schema(fl_schema *merged, const fl_schema *other, fl_error *err) {
    for (size_t i = 0; i < other->count && !merged->is_open; i++)
        if (!fl_schema_find(merged, other->fields[i].name))
            return fail_lone_field(other->fields[i].name, err);
    for (size_t i = merged->count; i-- > 0;) {
        fl_field_spec *spec = &merged->fields[i];
        const fl_field_spec *twin = fl_schema_find(other, spec->name);
        if (twin)
            FL_TRY(merge_field(spec, twin, err));
        else if (other->is_open)
            fl_schema_remove(merged, spec->name);
        else
            return fail_lone_field(spec->name, err);
    }
    for (size_t i = 0; i < other->listed_count; i++)
        FL_TRY(fl_schema_keep_listed(merged, other->listed[i], err));
    merged->is_open |= other->is_open;
    merged->is_irregular |= other->is_irregular;
    return fl_roles_check_same(&merged->roles, &other->roles, err);
}

/* Makes `schema` that of a batch after the first `count` operations on batches. */
static fl_status check_batch_ops(fl_dataset *data, size_t count, fl_schema *schema, fl_error *err) {
    fl_schema_free(schema);
    FL_TRY(fl_schema_copy(schema, &data->schema, err));
    for (size_t i = 0; i < count; i++) {
        data->batch_ops[i].roles = schema->roles;
        FL_TRY(fl_op_check(data->batch_ops[i].op, schema, err));
        FL_TRY(fl_expect_results(&data->batch_ops[i], schema, err));
    }
    return FL_OK;
}

fl_status fl_dataset_conclude(fl_status status, fl_dataset **out, fl_error *err) {
    fl_dataset *data = *out;
    if (status == FL_OK) {
        fl_schema_free(&data->schema);
        status = fl_schema_copy(&data->schema, &data->plans[0].schema, err);
    }
    for (size_t i = 1; status == FL_OK && i < data->plan_count; i++)
        status = merge_schema(&data->schema, &data->plans[i].schema, err);
    size_t count = 0;
    while (count < data->batch_op_count && !data->batch_ops[count].op->place)
        count++;
    data->collated_op_count = count;
    if (status == FL_OK)
        status = check_batch_ops(data, count, &data->collated_schema, err);
    if (status == FL_OK)
        status = check_batch_ops(data, data->batch_op_count, &data->batch_schema, err);
    if (status != FL_OK) {
        fl_dataset_release(data);
        *out = NULL;
    }
    return status;
}

static bool works_on_batches(const fl_dataset *base, const fl_op *op) {
    return op->type->apply_batch && (!op->type->apply || base->batch_op_count);
}

static fl_status copy_batch_ops(fl_dataset *data, const fl_dataset *base, fl_op *added,
                                fl_error *err) {
    data->batch_ops = fl_alloc(base->batch_op_count + 1, sizeof *data->batch_ops);
    if (!data->batch_ops)
        return fl_fail_memory(err);
    for (size_t i = 0; i < base->batch_op_count; i++)
        fl_append_op(data->batch_ops, &data->batch_op_count, base->batch_ops[i].op);
    if (added)
        fl_append_op(data->batch_ops, &data->batch_op_count, added);
    return FL_OK;
}

static fl_status copy_parts(fl_dataset *data, const fl_dataset *base, fl_error *err) {
    data->is_stream = base->is_stream;
    data->is_mixed = base->is_mixed;
    if (!base->parts)
        return FL_OK;
    data->parts = fl_clone(base->parts, base->part_count, sizeof *base->parts);
    if (!data->parts)
        return fl_fail_memory(err);
    for (; data->part_count < base->part_count; data->part_count++)
        if (base->parts[data->part_count].table)
            fl_dataset_retain(base->parts[data->part_count].table);
    if (base->shares && !(data->shares = fl_clone(base->shares, base->part_count, sizeof(int64_t))))
        return fl_fail_memory(err);
    return FL_OK;
}

fl_status fl_dataset_derive(const fl_dataset *base, fl_op *added, fl_dataset **out, fl_error *err) {
    fl_dataset *data = *out = fl_dataset_allocate(base->plan_count);
    if (!data)
        return fl_fail_memory(err);
    data->rows = base->rows;
    data->filtered_rows = base->filtered_rows;
    data->batch_size = base->batch_size;
    data->drop_last = base->drop_last;
    data->selection = base->selection;
    if (data->selection)
        fl_ref(&data->selection->refs);
    data->order = base->order;
    if (data->order)
        fl_ref(&data->order->refs);
    bool is_late = added && works_on_batches(base, added);
    fl_status status = copy_batch_ops(data, base, is_late ? added : NULL, err);
    if (status == FL_OK)
        status = copy_parts(data, base, err);
    for (size_t i = 0; status == FL_OK && i < base->plan_count; i++)
        status = fl_plan_extend(&data->plans[i], &base->plans[i], is_late ? NULL : added, err);
    return fl_dataset_conclude(status, out, err);
}

static fl_status take_table(fl_dataset *data, fl_table *table, fl_error *err) {
    data->rows = table->ops->stream ? 0 : table->rows;
    if (table->ops->stream) {
        data->is_stream = true;
        data->parts = fl_clone(&(fl_part){.plan_count = 1}, 1, sizeof *data->parts);
        if (!data->parts)
            return fl_fail_memory(err);
        data->part_count = 1;
    }
    const fl_plan base = {.table = table, .schema = table->schema};
    return fl_plan_extend(data->plans, &base, NULL, err);
}

fl_status fl_dataset_adopt_table(fl_status status, fl_table *table, fl_dataset **out,
                                 fl_error *err) {
    *out = NULL;
    FL_TRY(status);
    fl_table_revalidate(table);
    *out = fl_dataset_allocate(1);
    status =
        *out ? fl_dataset_conclude(take_table(*out, table, err), out, err) : fl_fail_memory(err);
    fl_table_release(table);
    return status;
}

fl_status fl_dataset_arrays(const fl_column *columns, size_t count, void (*release)(void *user),
                            void *user, fl_dataset **out, fl_error *err) {
    fl_table *table = NULL;
    fl_status status = fl_table_arrays(columns, count, release, user, &table, err);
    return fl_dataset_adopt_table(status, table, out, err);
}

fl_status fl_dataset_adopt_op(const fl_dataset *data, fl_status status, fl_op *op, fl_dataset **out,
                              fl_error *err) {
    *out = NULL;
    FL_TRY(status);
    bool is_late = works_on_batches(data, op);
    if (is_late && !data->batch_size)
        status =
            fl_fail(err, FL_ERR_ARGUMENT, "%s works on a batch; put it after batch()", op->name);
    else if (!is_late && data->batch_size && (op->type->is_random || data->batch_op_count))
        status = fl_fail(err, FL_ERR_ARGUMENT, "%s works on one sample; put it before batch()",
                         op->name);
    else if (op->type->count_partners)
        status = fl_offer_partners(data, op, err);
    for (size_t i = 0; is_late && status == FL_OK && i < data->plan_count; i++)
        status = fl_check_mixing(&data->plans[i], op, err);
    if (status == FL_OK)
        status = fl_dataset_derive(data, op, out, err);
    fl_op_release(op);
    return status;
}

fl_status fl_dataset_map_fn(const fl_dataset *data, const char *name, fl_step_fn fn,
                            void (*release)(void *user), void *user, fl_dataset **out,
                            fl_error *err) {
    fl_op *made;
    fl_status status = fl_op_of_function(name, fn, release, user, &made, err);
    return fl_dataset_adopt_op(data, status, made, out, err);
}

int64_t fl_dataset_length(const fl_dataset *data) {
    return data->is_stream ? FL_NO_LENGTH : data->order ? data->order->length : data->rows;
}

/* concat has made sure that all sources with classes have the same. */
static const fl_plan *plan_with_classes(const fl_dataset *data) {
    const fl_plan *plan = data->plans;
    while (!fl_plan_class_count(plan) && plan < data->plans + data->plan_count - 1)
        plan++;
    return plan;
}

size_t fl_dataset_class_count(const fl_dataset *data) {
    return fl_plan_class_count(plan_with_classes(data));
}

const char *fl_dataset_class_name(const fl_dataset *data, size_t label) {
    const fl_plan *plan = plan_with_classes(data);
    return label < fl_plan_class_count(plan) ? plan->table->classes[label] : NULL;
}

const fl_plan *fl_dataset_plan(const fl_dataset *data, int64_t id) {
    size_t low = 0, high = data->plan_count - 1;
    while (low < high) {
        size_t middle = high - (high - low) / 2;
        if (data->plans[middle].first_id <= id)
            low = middle;
        else
            high = middle - 1;
    }
    return &data->plans[low];
}

uint64_t fl_dataset_fingerprint(const fl_dataset *data) {
    uint64_t hash = fl_hash_add(data->order ? data->order->fingerprint : 0, (uint64_t)data->rows);
    for (size_t i = 0; i < data->plan_count; i++)
        hash = fl_hash_add(hash, data->plans[i].table->fingerprint);
    if (data->selection)
        hash = fl_hash_bytes(hash, data->selection->ids, (size_t)data->rows * sizeof(int64_t));
    if (!data->is_stream)
        return hash;
    for (size_t i = 0; i < data->part_count; i++) {
        const fl_part *part = &data->parts[i];
        const int64_t facts[] = {(int64_t)part->plan_count, part->window, part->window_bytes,
                                 data->shares ? data->shares[i] : 0};
        hash = fl_hash_bytes(hash, facts, sizeof facts);
        hash = fl_hash_add(hash, part->table ? fl_dataset_fingerprint(part->table) : 0);
    }
    for (size_t i = 0; i < data->plan_count; i++)
        hash = fl_hash_add(hash, (uint64_t)data->plans[i].table->interleave);
    return hash;
}

size_t fl_dataset_index_bytes(const fl_dataset *data) {
    size_t bytes = data->selection ? (size_t)data->rows * sizeof(int64_t) : 0;
    for (size_t i = 0; i < data->plan_count; i++)
        bytes += data->plans[i].table->index_bytes;
    return bytes;
}

static fl_status copy_fields(const fl_sample *sample, fl_sample **out, fl_error *err) {
    *out = fl_sample_create();
    if (!*out)
        return fl_fail_memory(err);
    (*out)->id = sample->id;
    for (size_t i = 0; i < sample->count; i++)
        FL_TRY(fl_sample_set(*out, sample->fields[i].name, &sample->fields[i].value, err));
    return FL_OK;
}

fl_status fl_dataset_compute(const fl_dataset *data, const fl_ticket *ticket, fl_sample **out,
                             fl_error *err) {
    *out = NULL;
    fl_arena arena = {0};
    fl_sample sample = {.arena = &arena};
    fl_meter meter = {.stage = FL_STAGE_READ, .since_ns = fl_now_ns()};
    int64_t id = fl_dataset_id(data, ticket->row);
    const fl_plan *plan = fl_dataset_plan(data, id);

    fl_status status = fl_plan_start(plan, id, ticket, NULL, &sample, err);
    if (status == FL_OK)
        status = fl_plan_compute(plan, ticket, &sample, &(fl_op_env){.meter = &meter}, err);
    /* The copy lets the sample outlive the dataset. */
    if (status == FL_OK)
        status = copy_fields(&sample, out, err);
    if (status != FL_OK) {
        fl_blame(err, ticket, id, sample.key, fl_meter_stage(&meter));
        fl_sample_release(*out);
        *out = NULL;
    }
    fl_arena_free(&arena);
    return status;
}

fl_status fl_dataset_get(const fl_dataset *data, int64_t row, fl_sample **out, fl_error *err) {
    return fl_dataset_get_seeded(data, row, 0, out, err);
}

fl_status fl_dataset_get_seeded(const fl_dataset *data, int64_t row, uint64_t seed, fl_sample **out,
                                fl_error *err) {
    *out = NULL;
    if (data->is_stream)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "a stream has no rows to look up; take its samples from a loader");
    if (row < 0 || row >= data->rows)
        return fl_fail(err, FL_ERR_ARGUMENT, "there is no row %" PRId64 " in %" PRId64 " rows", row,
                       data->rows);
    fl_ticketer ticketer;
    fl_ticket ticket;
    fl_ticketer_init(&ticketer, NULL, data->rows, seed);
    fl_status status = fl_ticketer_issue(&ticketer, NULL, &(fl_job){.position = row, .place = row},
                                         0, &ticket, err);
    fl_ticketer_free(&ticketer);
    return status == FL_OK ? fl_dataset_compute(data, &ticket, out, err) : status;
}
