/* Choosing, measuring and grouping the rows of tables. */
#include "local/mapped.h"
#include "pipeline/partners.h"
#include "pipeline/scan.h"
#include "pipeline/stored_tokens.h"

#include <inttypes.h>
#include <string.h>

static fl_status check_table(const fl_dataset *data, const char *call, bool may_be_shuffled,
                             fl_error *err) {
    const fl_order *order = data->order;
    if (data->is_stream)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s needs a table, and this is a stream. Shards are tables if they are not "
                       "compressed, and are local or have an index=",
                       call);
    if (data->batch_size)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s works on samples; put it before batch()", call);
    if (order && !(may_be_shuffled && (fl_order_is_shuffle(order) || order->is_shard_local)))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s: the dataset has an order already (%s). Choose the rows first, and then "
                       "one order",
                       call, order->ops->name);
    return FL_OK;
}

fl_status fl_dataset_check_rows(const fl_dataset *data, const char *call, fl_error *err) {
    return check_table(data, call, false, err);
}

fl_status fl_dataset_check_shuffled_rows(const fl_dataset *data, const char *call, fl_error *err) {
    return check_table(data, call, true, err);
}

fl_status fl_dataset_start_selection(fl_dataset *data, int64_t rows, fl_error *err) {
    fl_selection *selection = fl_alloc((size_t)rows + 1, sizeof(int64_t));
    if (!selection)
        return fl_fail_memory(err);
    selection->refs = 1;
    if (data->selection)
        fl_unref(&data->selection->refs); /* the dataset that it came from has it still */
    data->selection = selection;
    data->rows = rows;
    return FL_OK;
}

static fl_status derive_selection(const fl_dataset *data, int64_t rows, fl_dataset **out,
                                  fl_error *err) {
    *out = NULL;
    FL_TRY(fl_refuse_partners(data, "select, split or filter", err));
    FL_TRY(fl_dataset_derive(data, NULL, out, err));
    return fl_dataset_conclude(fl_dataset_start_selection(*out, rows, err), out, err);
}

fl_status fl_dataset_select(const fl_dataset *data, const int64_t *indices, size_t count,
                            fl_dataset **out, fl_error *err) {
    *out = NULL;
    FL_TRY(fl_dataset_check_rows(data, "select", err));
    for (size_t i = 0; i < count; i++)
        if (indices[i] < -data->rows || indices[i] >= data->rows)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "select: index %" PRId64 " is out of range for %" PRId64 " rows",
                           indices[i], data->rows);
    FL_TRY(derive_selection(data, (int64_t)count, out, err));
    for (size_t i = 0; i < count; i++)
        (*out)->selection->ids[i] =
            fl_dataset_id(data, indices[i] < 0 ? indices[i] + data->rows : indices[i]);
    return FL_OK;
}

fl_status fl_dataset_keep_rows(const fl_dataset *data, const bool *keeps, fl_dataset **out,
                               fl_error *err) {
    int64_t count = 0;
    for (int64_t row = 0; row < data->rows; row++)
        count += keeps[row];
    FL_TRY(derive_selection(data, count, out, err));
    fl_dataset *kept = *out;
    kept->filtered_rows += data->rows - count;
    for (int64_t row = data->rows; row-- > 0;)
        if (keeps[row])
            kept->selection->ids[--count] = fl_dataset_id(data, row);
    if (!data->order)
        return FL_OK;
    fl_order_release(kept->order);
    kept->order = NULL;
    fl_status status = fl_dataset_shuffle_like(kept, data->order, out, err);
    fl_dataset_release(kept);
    return status;
}

fl_status fl_dataset_shuffle_like(const fl_dataset *data, const fl_order *order, fl_dataset **out,
                                  fl_error *err) {
    if (!order)
        return fl_dataset_derive(data, NULL, out, err);
    fl_window_options window = {sizeof window, order->window, data->is_stream ? 0 : order->lanes,
                                0};
    return order->is_shard_local ? fl_dataset_shuffle_window(data, &window, out, err)
                                 : fl_dataset_shuffle(data, out, err);
}

fl_status fl_dataset_load_source(const fl_dataset *data, int64_t row, fl_sample *sample,
                                 fl_error *err) {
    int64_t id = fl_dataset_id(data, row);
    const fl_plan *plan = fl_dataset_plan(data, id);
    fl_arena_reset(sample->arena);
    *sample = (fl_sample){.arena = sample->arena, .id = id};
    return plan->table->ops->load(plan->table, id - plan->first_id, sample, err);
}

/* Whether a field is as its source has it. That of records is known only once they are read, and
 * then operations may come before, though no function. */
static bool is_stored(const fl_plan *plan, const fl_field_spec *spec) {
    return spec &&
           (spec->source_index >= 0 || (plan->table->ops->unpack && !fl_plan_first_function(plan)));
}

static fl_status measure_length(void *user, const fl_visited *visited, uint64_t *out,
                                fl_error *err) {
    const fl_value *value = &visited->field->value;
    if (value->kind == FL_KIND_LIST)
        *out = fl_member_count(value);
    else if (value->kind == FL_KIND_ARRAY && value->ndim)
        *out = (uint64_t)value->shape[0];
    else
        return fl_fail(err, FL_ERR_ARGUMENT, "'%s' is %s, and no sequence; tokenize it first",
                       (const char *)user, fl_type_name(value).text);
    return FL_OK;
}

fl_status fl_dataset_measure(const fl_dataset *data, const char *field, int64_t *lengths,
                             fl_error *err) {
    bool is_indexed = true;
    size_t index = 0;
    for (const fl_plan *plan = data->plans; plan < data->plans + data->plan_count; plan++) {
        if (fl_plan_find_tokens(plan, field, &index))
            continue;
        const fl_field_spec *spec = fl_schema_find(&plan->schema, field);
        FL_TRY(fl_schema_require(&plan->schema, field, err));
        if (!is_stored(plan, spec))
            return fl_fail(
                err, FL_ERR_ARGUMENT,
                "the lengths of '%s' are not in an index. Use a tokenized source, and put "
                "this call before map()",
                field);
        is_indexed &= spec->source_index >= 0 && plan->table->ops->measure;
    }
    const fl_plan *known = NULL;
    const fl_table *table = NULL;
    for (int64_t row = 0; is_indexed && row < data->rows; row++) {
        int64_t id = fl_dataset_id(data, row);
        const fl_plan *plan = fl_dataset_plan(data, id);
        if (!known || plan != known) {
            const fl_documents *tokens = fl_plan_find_tokens(known = plan, field, &index);
            table = tokens ? &tokens->table : plan->table;
            index = tokens ? index : (size_t)fl_schema_find(&plan->schema, field)->source_index;
        }
        lengths[row] = table->ops->measure(table, id - plan->first_id, index);
        is_indexed = lengths[row] >= 0;
    }
    fl_scan scan = {field, .measure = measure_length, .user = (void *)field};
    return is_indexed ? FL_OK
                      : fl_dataset_scan_cached(data, &scan, (fl_cache_kind){"lengths", 1}, 0,
                                               (uint64_t *)lengths, err);
}

/* Refuses a field that the sources do not give as it is, or that cannot name a group. */
static fl_status check_groupable(const fl_dataset *data, const char *field, fl_error *err) {
    for (const fl_plan *plan = data->plans; plan < data->plans + data->plan_count; plan++) {
        const fl_field_spec *spec = fl_schema_find(&plan->schema, field);
        FL_TRY(fl_schema_require(&plan->schema, field, err));
        if (!is_stored(plan, spec))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "a transform may change the field '%s', or the index lacks it; put this "
                           "call before map()",
                           field);
        if (spec->is_nullable)
            return fl_fail(err, FL_ERR_ARGUMENT, "'%s' has nulls; fill them in first", field);
        if (spec->type.kind != FL_KIND_TEXT &&
            (spec->type.kind != FL_KIND_ARRAY ||
             spec->type.size_bytes != fl_dtype_bytes(spec->type.dtype)))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "it takes a field with one number or text a row, but '%s' is %s", field,
                           fl_type_name(&spec->type).text);
    }
    return FL_OK;
}

static fl_status key_of(const fl_value *value, uint64_t *out, fl_error *err) {
    *out = 0;
    if (value->kind == FL_KIND_TEXT)
        *out = fl_hash_bytes(0, value->data, value->size_bytes);
    else if (value->kind == FL_KIND_ARRAY && value->size_bytes <= sizeof *out)
        memcpy(out, value->data, value->size_bytes);
    else
        return fl_fail(err, FL_ERR_CORRUPT, "its group is %s, and no number or text",
                       fl_type_name(value).text);
    return FL_OK;
}

static fl_status measure_key(void *user, const fl_visited *visited, uint64_t *out, fl_error *err) {
    (void)user;
    return key_of(&visited->field->value, out, err);
}

/* For a field that has to be read. */
static fl_status scan_keys(const fl_dataset *data, const char *field, fl_keyed_row *items,
                           fl_error *err) {
    uint64_t *keys = fl_alloc((size_t)data->rows, sizeof *keys);
    if (!keys)
        return fl_fail_memory(err);
    fl_status status = fl_dataset_scan_cached(data, &(fl_scan){field, .measure = measure_key},
                                              (fl_cache_kind){"groups", 1}, 0, keys, err);
    for (int64_t row = 0; status == FL_OK && row < data->rows; row++)
        items[row] = (fl_keyed_row){keys[row], row};
    fl_free(keys);
    return status;
}

static fl_status key_rows(const fl_dataset *data, const char *field, fl_keyed_row *items,
                          fl_arena *arena, fl_error *err) {
    for (size_t i = 0; field && i < data->plan_count; i++)
        if (data->plans[i].table->ops->unpack || data->plans[i].table->contents_key.low)
            return scan_keys(data, field, items, err);
    for (int64_t row = 0; row < data->rows; row++) {
        items[row] = (fl_keyed_row){0, row};
        if (!field)
            continue;
        fl_sample sample = {.arena = arena};
        FL_TRY(fl_dataset_load_source(data, row, &sample, err));
        const fl_plan *plan = fl_dataset_plan(data, sample.id);
        FL_TRY(key_of(&sample.fields[fl_schema_find(&plan->schema, field)->source_index].value,
                      &items[row].key, err));
    }
    return FL_OK;
}

fl_status fl_dataset_group_rows(const fl_dataset *data, const char *call, const char *field,
                                fl_groups *groups, fl_error *err) {
    if (field && check_groupable(data, field, err) != FL_OK) {
        fl_error_prefix(err, "%s: ", call);
        return FL_ERR_ARGUMENT;
    }
    fl_keyed_row *items = fl_alloc((size_t)data->rows, sizeof *items);
    if (!items)
        return fl_fail_memory(err);
    fl_arena arena = {0};
    fl_mapped_checks checks = {0};
    fl_mapped_defer(&checks);
    fl_status status = key_rows(data, field, items, &arena, err);
    fl_mapped_defer(NULL);
    if (status == FL_OK)
        status = fl_mapped_verify(&checks, NULL, err);
    if (status == FL_OK)
        status = fl_groups_build(groups, items, data->rows, err);
    fl_arena_free(&arena);
    fl_free(items);
    return status;
}
