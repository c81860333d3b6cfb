/* Choosing, joining and ordering the rows of datasets. */
#include "engine/dataset.h"
#include "order/schedule.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

fl_status fl_dataset_check_rows(const fl_dataset *data, const char *call, fl_error *err) {
    if (data->batch_size)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s works on samples; put it before batch()", call);
    if (data->order)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s: the dataset has an order already (%s). Choose the rows first, and then "
                       "one order",
                       call, data->order->ops->name);
    return FL_OK;
}

/* Gives a new dataset `rows` rows, whose ids the caller fills in. */
static fl_status start_selection(fl_dataset *data, int64_t rows, fl_error *err) {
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
    FL_TRY(fl_dataset_derive(data, NULL, out, err));
    return fl_dataset_conclude(start_selection(*out, rows, err), out, err);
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
    (*out)->filtered_rows += data->rows - count;
    for (int64_t row = data->rows; row-- > 0;)
        if (keeps[row])
            (*out)->selection->ids[--count] = fl_dataset_id(data, row);
    return FL_OK;
}

static fl_status check_same_classes(const fl_dataset *first, const fl_dataset *other,
                                    fl_error *err) {
    size_t count = FL_MAX(fl_dataset_class_count(first), fl_dataset_class_count(other));
    for (size_t label = 0; label < count; label++) {
        const char *a = fl_dataset_class_name(first, label);
        const char *b = fl_dataset_class_name(other, label);
        if (!a || !b || strcmp(a, b) != 0)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "concat: label %zu is '%s' in one part and '%s' in another; give every "
                           "part the same classes=",
                           label, a ? a : "(unused)", b ? b : "(unused)");
    }
    return FL_OK;
}

static fl_status join_parts(fl_dataset *data, const fl_dataset *const *parts, size_t count,
                            fl_error *err) {
    fl_plan *plan = data->plans;
    int64_t row = 0, next_id = 0;
    for (const fl_dataset *const *part = parts; part < parts + count; part++) {
        for (int64_t i = 0; data->selection && i < (*part)->rows; i++)
            data->selection->ids[row++] = next_id + fl_dataset_id(*part, i);
        for (size_t i = 0; i < (*part)->plan_count; i++, plan++) {
            FL_TRY(fl_plan_extend(plan, &(*part)->plans[i], NULL, err));
            plan->first_id = next_id;
            next_id += plan->table->rows;
        }
    }
    return FL_OK;
}

fl_status fl_dataset_concat(const fl_dataset *const *parts, size_t count, fl_dataset **out,
                            fl_error *err) {
    *out = NULL;
    if (count == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "concat takes at least one dataset");
    const fl_dataset *with_classes = NULL;
    size_t plan_count = 0;
    int64_t rows = 0;
    bool is_selected = false;
    for (size_t i = 0; i < count; i++) {
        FL_TRY(fl_dataset_check_rows(parts[i], "concat", err));
        if (fl_dataset_class_count(parts[i])) {
            with_classes = with_classes ? with_classes : parts[i];
            FL_TRY(check_same_classes(with_classes, parts[i], err));
        }
        plan_count += parts[i]->plan_count;
        rows += parts[i]->rows;
        is_selected |= parts[i]->selection != NULL;
    }
    *out = fl_dataset_allocate(plan_count);
    if (!*out)
        return fl_fail_memory(err);
    (*out)->rows = rows;
    fl_status status = is_selected ? start_selection(*out, rows, err) : FL_OK;
    if (status == FL_OK)
        status = join_parts(*out, parts, count, err);
    return fl_dataset_conclude(status, out, err);
}

fl_status fl_dataset_measure(const fl_dataset *data, const char *field, int64_t *lengths,
                             fl_error *err) {
    const fl_plan *known = NULL;
    const fl_field_spec *spec = NULL;
    for (int64_t row = 0; row < data->rows; row++) {
        int64_t id = fl_dataset_id(data, row);
        const fl_plan *plan = fl_dataset_plan(data, id);
        const fl_table *table = plan->table;
        if (plan != known)
            spec = fl_schema_find(&(known = plan)->schema, field);
        if (!spec && !plan->schema.is_open)
            return fl_schema_fail_missing(&plan->schema, field, err);
        lengths[row] =
            spec && spec->source_index >= 0 && table->ops->measure
                ? table->ops->measure(table, id - plan->first_id, (size_t)spec->source_index)
                : -1;
        if (lengths[row] < 0)
            return fl_fail(
                err, FL_ERR_ARGUMENT,
                "the lengths of '%s' are not in an index. Use a tokenized source, and put "
                "this call before map()",
                field);
    }
    return FL_OK;
}

/* Refuses a field that cannot be known from the sources' indexes alone. */
static fl_status check_groupable(const fl_dataset *data, const char *field, fl_error *err) {
    for (const fl_plan *plan = data->plans; plan < data->plans + data->plan_count; plan++) {
        const fl_field_spec *spec = fl_schema_find(&plan->schema, field);
        if (!spec && !plan->schema.is_open)
            return fl_schema_fail_missing(&plan->schema, field, err);
        if (!spec || spec->source_index < 0)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "a step may change the field '%s'; put this call before map()", field);
        if (spec->type.kind != FL_KIND_TEXT &&
            (spec->type.kind != FL_KIND_ARRAY ||
             spec->type.size_bytes != fl_dtype_bytes(spec->type.dtype)))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "it takes a field with one number or text a row, but '%s' is %s", field,
                           fl_type_name(&spec->type).text);
    }
    return FL_OK;
}

static fl_status key_rows(const fl_dataset *data, const char *field, fl_keyed_row *items,
                          fl_arena *arena, fl_error *err) {
    for (int64_t row = 0; row < data->rows; row++) {
        items[row] = (fl_keyed_row){0, row};
        if (!field)
            continue;
        int64_t id = fl_dataset_id(data, row);
        const fl_plan *plan = fl_dataset_plan(data, id);
        fl_sample sample = {.arena = arena};
        fl_arena_reset(arena);
        FL_TRY(plan->table->ops->load(plan->table, id - plan->first_id, &sample, err));
        const fl_value *value =
            &sample.fields[fl_schema_find(&plan->schema, field)->source_index].value;
        if (value->kind == FL_KIND_TEXT)
            items[row].key = fl_hash_bytes(0, value->data, value->size_bytes);
        else
            memcpy(&items[row].key, value->data, value->size_bytes);
    }
    return FL_OK;
}

/* With no field, all rows are one group. */
static fl_status group_rows(const fl_dataset *data, const char *call, const char *field,
                            fl_groups *groups, fl_error *err) {
    if (field && check_groupable(data, field, err) != FL_OK) {
        fl_error_prefix(err, "%s: ", call);
        return FL_ERR_ARGUMENT;
    }
    fl_keyed_row *items = fl_alloc((size_t)data->rows, sizeof *items);
    if (!items)
        return fl_fail_memory(err);
    fl_arena arena = {0};
    fl_status status = key_rows(data, field, items, &arena, err);
    if (status == FL_OK)
        status = fl_groups_build(groups, items, data->rows, err);
    fl_arena_free(&arena);
    fl_free(items);
    return status;
}

/* The fractions add up to 1, or are whole numbers that add up to the rows. Rounding the running
 * total keeps each size within one row of its share. */
static fl_status split_sizes(const double *fractions, size_t count, int64_t rows, int64_t *sizes,
                             fl_error *err) {
    double total = 0, running = 0;
    bool are_whole = true;
    for (size_t i = 0; i < count; i++) {
        if (!(fractions[i] >= 0))
            return fl_fail(err, FL_ERR_ARGUMENT, "split: a fraction cannot be %g", fractions[i]);
        total += fractions[i];
        are_whole &= fractions[i] == floor(fractions[i]);
    }
    if (fabs(total - 1) > 1e-6 && !(are_whole && total == (double)rows && rows > 0))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "split: the fractions add up to %g; they must add up to 1, or be counts "
                       "that add up to the %" PRId64 " rows",
                       total, rows);
    int64_t given = 0;
    for (size_t i = 0; i < count; i++) {
        running += fractions[i];
        sizes[i] = (int64_t)floor(running / total * (double)rows + 0.5) - given;
        given += sizes[i];
        if (sizes[i] == 0 && fractions[i] > 0)
            fl_notice("split: part %zu is empty, as %g of %" PRId64 " rows is less than one", i,
                      fractions[i], rows);
    }
    return FL_OK;
}

static fl_status make_parts(const fl_dataset *data, const uint32_t *part_of, int64_t *sizes,
                            size_t count, fl_dataset **out, fl_error *err) {
    for (size_t i = 0; i < count; i++)
        FL_TRY(derive_selection(data, sizes[i], &out[i], err));
    for (int64_t row = data->rows; row-- > 0;)
        out[part_of[row]]->selection->ids[--sizes[part_of[row]]] = fl_dataset_id(data, row);
    return FL_OK;
}

fl_status fl_dataset_split(const fl_dataset *data, const double *fractions, size_t count,
                           uint64_t seed, const char *stratify, fl_dataset **out, fl_error *err) {
    for (size_t i = 0; i < count; i++)
        out[i] = NULL;
    FL_TRY(fl_dataset_check_rows(data, "split", err));
    fl_groups groups = {0};
    int64_t *sizes = fl_alloc(count, sizeof *sizes);
    uint32_t *part_of = fl_alloc((size_t)data->rows, sizeof *part_of);
    fl_status status = sizes && part_of ? split_sizes(fractions, count, data->rows, sizes, err)
                                        : fl_fail_memory(err);
    if (status == FL_OK)
        status = group_rows(data, "split", stratify, &groups, err);
    if (status == FL_OK)
        status = fl_groups_deal(&groups, sizes, count, seed, part_of, err);
    if (status == FL_OK)
        status = make_parts(data, part_of, sizes, count, out, err);
    for (size_t i = 0; status != FL_OK && i < count; i++) {
        fl_dataset_release(out[i]);
        out[i] = NULL;
    }
    fl_groups_free(&groups);
    fl_free(part_of);
    fl_free(sizes);
    return status;
}

static fl_status adopt_order(const fl_dataset *data, fl_order *order, fl_dataset **out,
                             fl_error *err) {
    fl_status status = fl_dataset_derive(data, NULL, out, err);
    if (status == FL_OK)
        (*out)->order = order;
    else
        fl_order_release(order);
    return status;
}

fl_status fl_dataset_shuffle(const fl_dataset *data, fl_dataset **out, fl_error *err) {
    *out = NULL;
    fl_order *order;
    FL_TRY(fl_dataset_check_rows(data, "shuffle", err));
    FL_TRY(fl_order_shuffle(data->rows, &order, err));
    return adopt_order(data, order, out, err);
}

fl_status fl_dataset_weighted(const fl_dataset *data, const double *weights, size_t count,
                              int64_t num_samples, bool replacement, fl_dataset **out,
                              fl_error *err) {
    *out = NULL;
    fl_order *order;
    FL_TRY(fl_dataset_check_rows(data, "weighted", err));
    if (count != (size_t)data->rows)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "weighted: there are %zu weights for %" PRId64
                       " rows; give one a row, or use balanced() to weigh classes",
                       count, data->rows);
    if (num_samples < 0 || num_samples > FL_MAX_POSITION)
        return fl_fail(err, FL_ERR_ARGUMENT, "weighted: num_samples cannot be %" PRId64,
                       num_samples);
    FL_TRY(fl_order_weighted(weights, data->rows, num_samples ? num_samples : data->rows,
                             replacement, &order, err));
    return adopt_order(data, order, out, err);
}

fl_status fl_dataset_balanced(const fl_dataset *data, const char *field, fl_dataset **out,
                              fl_error *err) {
    *out = NULL;
    fl_groups groups;
    fl_order *order;
    FL_TRY(fl_dataset_check_rows(data, "balanced", err));
    FL_TRY(fl_check_field_name(field, err));
    FL_TRY(group_rows(data, "balanced", field, &groups, err));
    FL_TRY(fl_order_balanced(&groups, &order, err));
    return adopt_order(data, order, out, err);
}
