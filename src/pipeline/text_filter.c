/* Choosing rows by the lengths of their sequences. */
#include "ops/text/token_fields.h"
#include "pipeline/scan.h"
#include "pipeline/stored_tokens.h"

#include <inttypes.h>
#include <string.h>

typedef struct length_range {
    int64_t shortest, longest;
} length_range;

static fl_status check_filter(const fl_length_filter *filter, fl_error *err) {
    if (filter->minimum < 0 || filter->maximum < filter->minimum)
        return fl_fail(err, FL_ERR_ARGUMENT, "no length is from %" PRId64 " to %" PRId64,
                       filter->minimum, filter->maximum);
    if (filter->ratio != 0 && !(filter->ratio >= 1))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "ratio is the longer over the shorter, so at least 1, and not %g",
                       filter->ratio);
    if (!filter->field_count)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "no field has tokens of varying length. Use a tokenized source, and put "
                       "this call before map()");
    if (filter->ratio != 0 && filter->field_count < 2)
        return fl_fail(err, FL_ERR_ARGUMENT, "ratio compares two fields, and there is only '%s'",
                       filter->fields[0]);
    return FL_OK;
}

static fl_status count_padding(void *user, const fl_visited *visited, uint64_t *out,
                               fl_error *err) {
    (void)user;
    fl_member mask = {"attention_mask", visited->field->value};
    int64_t *values;
    FL_TRY(fl_read_per_token(mask.name, &mask.value, visited->sample->arena, err));
    FL_TRY(fl_widen_aligned(&mask, mask.value.shape[0], visited->sample->arena, &values, err));
    *out = 0;
    for (int64_t i = 0; i < mask.value.shape[0]; i++)
        *out += !values[i];
    return FL_OK;
}

/* Leaves out the padding that an attention mask shows, if the field is as long as "input_ids" in
 * every row. */
static fl_status subtract_padding(const fl_dataset *data, int64_t *lengths, fl_error *err) {
    size_t index, rows = (size_t)data->rows;
    for (const fl_plan *plan = data->plans; plan < data->plans + data->plan_count; plan++)
        if (!fl_schema_find(&plan->schema, "attention_mask") ||
            !fl_schema_find(&plan->schema, "input_ids") ||
            fl_plan_find_tokens(plan, "input_ids", &index))
            return FL_OK;
    int64_t *other = fl_alloc(rows, sizeof *other);
    fl_status status =
        other ? fl_dataset_measure(data, "input_ids", other, err) : fl_fail_memory(err);
    if (status == FL_OK && memcmp(other, lengths, rows * sizeof *other) == 0) {
        status =
            fl_dataset_scan_cached(data, &(fl_scan){"attention_mask", .measure = count_padding},
                                   (fl_cache_kind){"padding", 1}, 0, (uint64_t *)other, err);
        for (size_t row = 0; status == FL_OK && row < rows; row++)
            lengths[row] -= other[row];
    }
    fl_free(other);
    return status;
}

static fl_status measure_rows(const fl_dataset *data, const fl_length_filter *filter,
                              length_range *ranges, fl_error *err) {
    int64_t *lengths = fl_alloc((size_t)data->rows, sizeof *lengths);
    fl_status status = lengths ? FL_OK : fl_fail_memory(err);
    for (int64_t row = 0; row < data->rows; row++)
        ranges[row] = (length_range){INT64_MAX, 0};
    for (size_t i = 0; status == FL_OK && i < filter->field_count; i++) {
        status = fl_dataset_measure(data, filter->fields[i], lengths, err);
        if (status == FL_OK)
            status = subtract_padding(data, lengths, err);
        for (int64_t row = 0; status == FL_OK && row < data->rows; row++)
            ranges[row] = (length_range){FL_MIN(ranges[row].shortest, lengths[row]),
                                         FL_MAX(ranges[row].longest, lengths[row])};
    }
    fl_free(lengths);
    return status;
}

static bool passes(const fl_length_filter *filter, length_range range) {
    if (range.shortest < filter->minimum || range.longest > filter->maximum)
        return false;
    /* A quotient, since 1.15 * 20 falls short of 23. */
    return filter->ratio == 0 || range.longest == range.shortest ||
           (range.shortest && (double)range.longest / (double)range.shortest <= filter->ratio);
}

static fl_status apply_filter(const fl_dataset *data, const fl_length_filter *filter,
                              fl_dataset **out, fl_error *err) {
    FL_TRY(check_filter(filter, err));
    length_range *ranges = fl_alloc((size_t)data->rows, sizeof *ranges);
    bool *keeps = fl_alloc((size_t)data->rows, sizeof *keeps);
    fl_status status =
        ranges && keeps ? measure_rows(data, filter, ranges, err) : fl_fail_memory(err);
    for (int64_t row = 0; status == FL_OK && row < data->rows; row++)
        keeps[row] = passes(filter, ranges[row]);
    if (status == FL_OK)
        status = fl_dataset_keep_rows(data, keeps, out, err);
    fl_free(keeps);
    fl_free(ranges);
    return status;
}

fl_status fl_dataset_filter_length(const fl_dataset *data, const fl_length_filter *filter,
                                   fl_dataset **out, fl_error *err) {
    *out = NULL;
    fl_length_filter own = FL_LENGTH_FILTER_INIT;
    FL_TRY(fl_read_options(&own, filter, err));
    FL_TRY(fl_dataset_check_shuffled_rows(data, "filter_length", err));
    const char **found = fl_alloc(data->schema.count, sizeof *found);
    if (!found)
        return fl_fail_memory(err);
    if (!own.fields || !own.field_count) {
        own.field_count = fl_list_token_fields(&data->schema, found, data->schema.count);
        own.field_count =
            fl_add_even_sequences(&data->schema, found, own.field_count, data->schema.count);
        own.fields = found;
    }
    fl_status status = apply_filter(data, &own, out, err);
    if (status != FL_OK)
        fl_error_prefix(err, "filter_length: ");
    fl_free(found);
    return status;
}
