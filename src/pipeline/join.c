/* Several datasets as one: in turn, or mixed. */
#include "order/schedule.h"
#include "pipeline/dataset.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static fl_status check_same_classes(const fl_dataset *first, const fl_dataset *other,
                                    fl_error *err) {
    size_t count = FL_MAX(fl_dataset_class_count(first), fl_dataset_class_count(other));
    for (size_t label = 0; label < count; label++) {
        const char *a = fl_dataset_class_name(first, label);
        const char *b = fl_dataset_class_name(other, label);
        if (!a || !b || strcmp(a, b) != 0)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "label %zu is '%s' in one part and '%s' in another; give every "
                           "part the same classes=",
                           label, a ? a : "(unused)", b ? b : "(unused)");
    }
    return FL_OK;
}

/* The unit of the first plan that gives the field one, or 0. */
static uint64_t first_unit(const fl_dataset *data, const char *name) {
    for (const fl_plan *plan = data->plans; plan < data->plans + data->plan_count; plan++) {
        const fl_field_spec *spec = fl_schema_find(&plan->schema, name);
        if (spec && spec->unit)
            return spec->unit;
    }
    return 0;
}

static fl_status check_same_units(const fl_dataset *data, fl_error *err) {
    for (const fl_plan *plan = data->plans; plan < data->plans + data->plan_count; plan++) {
        for (size_t i = 0; i < plan->schema.count; i++) {
            const fl_field_spec *spec = &plan->schema.fields[i];
            if (spec->unit && spec->unit != first_unit(data, spec->name))
                return fl_fail(err, FL_ERR_ARGUMENT,
                               "'%s' has other class names or another unit of time in one part "
                               "than in another, so its numbers would have two meanings",
                               spec->name);
        }
    }
    return FL_OK;
}

static int64_t ids_of(const fl_table *table) {
    return table->ops->stream ? (int64_t)table->shard_count << FL_RECORD_BITS : table->rows;
}

/* Each dataset becomes a part, if the result has room for parts. */
static fl_status join_plans(fl_dataset *data, const fl_dataset *const *parts, size_t count,
                            fl_error *err) {
    fl_plan *plan = data->plans;
    int64_t row = 0, next_id = 0;
    for (const fl_dataset *const *each = parts; each < parts + count; each++) {
        const fl_dataset *part = *each;
        data->filtered_rows += part->filtered_rows;
        if (data->is_mixed) {
            fl_part *added = &data->parts[data->part_count++];
            *added = part->is_stream
                         ? part->parts[0]
                         : (fl_part){.table = data->is_stream ? fl_dataset_retain(part) : NULL};
            added->first_plan = (size_t)(plan - data->plans);
            added->plan_count = part->plan_count;
            added->first_id = next_id;
        }
        for (int64_t i = 0; data->selection && i < part->rows; i++)
            data->selection->ids[row++] = next_id + fl_dataset_id(part, i);
        for (size_t i = 0; i < part->plan_count; i++, plan++) {
            FL_TRY(fl_plan_extend(plan, &part->plans[i], NULL, err));
            plan->first_id = next_id;
            next_id += ids_of(plan->table);
        }
    }
    return FL_OK;
}

static fl_status lay_out(fl_dataset *data, const fl_dataset *const *parts, size_t count,
                         fl_error *err) {
    const fl_dataset *with_classes = NULL;
    int64_t rows = 0;
    bool is_selected = false;
    for (size_t i = 0; i < count; i++) {
        if (fl_dataset_class_count(parts[i])) {
            with_classes = with_classes ? with_classes : parts[i];
            FL_TRY(check_same_classes(with_classes, parts[i], err));
        }
        rows += parts[i]->rows;
        is_selected |= parts[i]->selection != NULL;
        data->is_stream |= parts[i]->is_stream;
    }
    if (data->is_mixed || data->is_stream) {
        data->parts = fl_alloc(count, sizeof *data->parts);
        if (!data->parts)
            return fl_fail_memory(err);
        if (!data->is_mixed)
            data->parts[data->part_count++] = (fl_part){.plan_count = data->plan_count};
    }
    data->rows = data->is_stream ? 0 : rows;
    if (is_selected && !data->is_stream)
        FL_TRY(fl_dataset_start_selection(data, rows, err));
    FL_TRY(join_plans(data, parts, count, err));
    return check_same_units(data, err);
}

static fl_status join(const fl_dataset *const *parts, size_t count, bool is_mixed, fl_dataset **out,
                      fl_error *err) {
    size_t plan_count = 0;
    for (size_t i = 0; i < count; i++)
        plan_count += parts[i]->plan_count;
    *out = fl_dataset_allocate(plan_count);
    if (!*out)
        return fl_fail_memory(err);
    (*out)->is_mixed = is_mixed;
    fl_status status = fl_dataset_conclude(lay_out(*out, parts, count, err), out, err);
    if (status != FL_OK)
        fl_error_prefix(err, is_mixed ? "mix: " : "concat: ");
    return status;
}

static fl_status check_plain_stream(const fl_dataset *stream, const char *call, fl_error *err) {
    if (stream->batch_size)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s works on samples; put it before batch()", call);
    if (stream->is_mixed)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s: a part is a mix; give all its parts to one mix",
                       call);
    return FL_OK;
}

fl_status fl_dataset_concat(const fl_dataset *const *parts, size_t count, fl_dataset **out,
                            fl_error *err) {
    *out = NULL;
    if (count == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "concat takes at least one dataset");
    for (size_t i = 0; i < count; i++) {
        if (parts[i]->is_stream != parts[0]->is_stream)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "concat: some parts are tables and some streams; open them all with "
                           "stream=True, or use mix");
        FL_TRY(parts[i]->is_stream ? check_plain_stream(parts[i], "concat", err)
                                   : fl_dataset_check_rows(parts[i], "concat", err));
        if (parts[i]->parts && parts[i]->parts->window)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "concat: a part is shuffled; shuffle the result instead");
    }
    return join(parts, count, false, out, err);
}

static fl_status check_mixed_part(const fl_dataset *part, size_t index, double weight,
                                  fl_error *err) {
    if (!isfinite(weight) || weight < 0)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "mix: weight %zu is %g; weights must be finite and not negative", index,
                       weight);
    if (fl_schema_find(&part->schema, "__source__"))
        return fl_fail(err, FL_ERR_ARGUMENT, "mix adds '__source__' itself; rename that field");
    if (part->is_stream)
        return check_plain_stream(part, "mix", err);
    if (part->order && part->order->is_shard_local)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "mix shuffles a table as a whole, and part %zu has shuffle(window=). To mix "
                       "shards that are read in sequence, open them with stream=True",
                       index);
    FL_TRY(fl_dataset_check_shuffled_rows(part, "mix", err));
    if (part->rows == 0 && weight > 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "mix: part %zu is empty, but has a weight", index);
    return FL_OK;
}

/* Rounding the running total keeps each count within one of its share. */
static void apportion(const double *weights, size_t count, int64_t total, int64_t *counts) {
    double sum = 0, running = 0, largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = FL_MAX(largest, weights[i]);
    for (size_t i = 0; i < count; i++)
        sum += weights[i] / largest;
    int64_t given = 0;
    for (size_t i = 0; i < count; i++) {
        running += weights[i] / largest;
        int64_t end = running >= sum ? total : (int64_t)floor(running / sum * (double)total + 0.5);
        counts[i] = FL_MIN(end, total) - given;
        given += counts[i];
        if (counts[i] == 0 && weights[i] > 0)
            fl_notice("mix: part %zu is never read, as its share of %" PRId64
                      " samples is less than one",
                      i, total);
    }
}

static fl_status mix_streams(fl_dataset *data, const double *weights, int64_t num_samples,
                             fl_error *err) {
    if (num_samples)
        return fl_fail(
            err, FL_ERR_ARGUMENT,
            "mix: with a stream, the loader's steps_per_epoch takes the place of num_samples");
    if (!(data->shares = fl_alloc(data->part_count, sizeof *data->shares)))
        return fl_fail_memory(err);
    apportion(weights, data->part_count, FL_SHARE_TOTAL, data->shares);
    return FL_OK;
}

static fl_status mix_tables(fl_dataset *data, const fl_dataset *const *parts, const double *weights,
                            int64_t num_samples, fl_error *err) {
    size_t count = data->part_count;
    int64_t *counts = fl_alloc(count, 2 * sizeof *counts);
    if (!counts)
        return fl_fail_memory(err);
    apportion(weights, count, num_samples ? num_samples : data->rows, counts);
    int64_t *rows = counts + count;
    for (size_t i = 0; i < count; i++)
        rows[i] = parts[i]->rows;
    fl_status status = fl_order_mix(rows, counts, count, &data->order, err);
    fl_free(counts);
    return status;
}

fl_status fl_dataset_mix(const fl_dataset *const *parts, const double *weights, size_t count,
                         int64_t num_samples, fl_dataset **out, fl_error *err) {
    *out = NULL;
    bool has_weight = false;
    for (size_t i = 0; i < count; i++) {
        FL_TRY(check_mixed_part(parts[i], i, weights[i], err));
        has_weight |= weights[i] > 0;
    }
    if (!has_weight)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "mix takes at least one dataset with a weight above zero");
    if (num_samples < 0 || num_samples > FL_MAX_POSITION)
        return fl_fail(err, FL_ERR_ARGUMENT, "mix: num_samples cannot be %" PRId64, num_samples);
    FL_TRY(join(parts, count, true, out, err));
    fl_status status = (*out)->is_stream ? mix_streams(*out, weights, num_samples, err)
                                         : mix_tables(*out, parts, weights, num_samples, err);
    return fl_dataset_conclude(status, out, err);
}
