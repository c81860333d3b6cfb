/* How a dataset is cut into batches. */
#include "ops/text/token_fields.h"
#include "order/schedule.h"
#include "pipeline/durations.h"
#include "pipeline/image_sizes.h"

#include <inttypes.h>
#include <string.h>

enum {
    MOST_MEASURED_FIELDS = 16
};

static fl_status check_size(const fl_dataset *data, const char *what, int64_t size, fl_error *err) {
    if (data->batch_size)
        return fl_fail(err, FL_ERR_ARGUMENT, "batch: the dataset is in batches already");
    if (size < 1 || size > FL_MAX_BATCH)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s must be from 1 to %" PRId64 ", not %" PRId64, what,
                       FL_MAX_BATCH, size);
    return FL_OK;
}

fl_status fl_dataset_batch(const fl_dataset *data, int64_t size, bool drop_last, fl_dataset **out,
                           fl_error *err) {
    *out = NULL;
    FL_TRY(check_size(data, "batch: the size", size, err));
    FL_TRY(fl_dataset_derive(data, NULL, out, err));
    (*out)->batch_size = size;
    (*out)->drop_last = drop_last;
    return FL_OK;
}

static fl_status check_can_plan(const fl_dataset *data, const char *call, fl_error *err) {
    if (data->order && !fl_order_is_shuffle(data->order))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s plans its batches once, over all rows. It can follow shuffle(), but not "
                       "this order (%s)",
                       call, data->order->ops->name);
    return fl_dataset_check_shuffled_rows(data, call, err);
}

static fl_status adopt_batches(const fl_dataset *data, fl_order *order, bool drop_last,
                               fl_dataset **out, fl_error *err) {
    FL_TRY(fl_dataset_adopt_order(data, order, out, err));
    (*out)->batch_size = order->largest_batch;
    (*out)->drop_last = drop_last;
    return FL_OK;
}

static void warn_of_small_groups(const fl_groups *groups, int64_t size, const char *field) {
    int64_t count = 0, rows = 0;
    for (const int64_t *at = groups->starts; at < groups->starts + groups->count; at++) {
        count += at[1] - at[0] < size;
        rows += at[1] - at[0] < size ? at[1] - at[0] : 0;
    }
    if (count)
        fl_notice("batch: %" PRId64 " group(s) of '%s' have fewer than %" PRId64
                  " rows, so drop_last leaves their %" PRId64 " row(s) out of every epoch",
                  count, field, size, rows);
}

fl_status fl_dataset_batch_groups(const fl_dataset *data, int64_t size, bool drop_last,
                                  const char *field, fl_dataset **out, fl_error *err) {
    *out = NULL;
    FL_TRY(check_size(data, "batch: the size", size, err));
    FL_TRY(check_can_plan(data, "batch(group_by=)", err));
    FL_TRY(fl_check_field_name(field, err));
    fl_groups groups;
    fl_order *order;
    FL_TRY(strcmp(field, "aspect_ratio") == 0
               ? fl_dataset_group_shapes(data, &groups, err)
               : fl_dataset_group_rows(data, "batch", field, &groups, err));
    if (drop_last)
        warn_of_small_groups(&groups, size, field);
    FL_TRY(fl_order_grouped(&groups, size, drop_last, data->order != NULL, &order, err));
    return adopt_batches(data, order, drop_last, out, err);
}

fl_status fl_dataset_other_version(const fl_dataset *data, fl_dataset **out, fl_error *err) {
    fl_order *order;
    *out = NULL;
    FL_TRY(fl_order_other_version(data->order, &order, err));
    return order ? adopt_batches(data, order, data->drop_last, out, err) : FL_OK;
}

static fl_status measure_fields(const fl_dataset *data, const char *const *fields, size_t count,
                                int64_t max_tokens, int64_t *lengths, fl_error *err) {
    for (size_t i = 0; i < count; i++, lengths += data->rows) {
        FL_TRY(fl_dataset_measure(data, fields[i], lengths, err));
        for (int64_t row = 0; row < data->rows; row++)
            if (lengths[row] > max_tokens)
                return fl_fail(err, FL_ERR_ARGUMENT,
                               "'%s' has %" PRId64 " tokens in sample %" PRId64
                               ", and max_tokens is %" PRId64
                               "; raise that, or put filter_length() first",
                               fields[i], lengths[row], fl_dataset_id(data, row), max_tokens);
    }
    return FL_OK;
}

static fl_status plan_buckets(const fl_dataset *data, int64_t max_tokens, const char *const *fields,
                              size_t count, fl_order **out, fl_error *err) {
    const char *ragged[MOST_MEASURED_FIELDS];
    if (count == 0) {
        fields = ragged;
        for (size_t i = 0; i < data->schema.count && count < FL_COUNT(ragged); i++)
            if (data->schema.fields[i].is_ragged && data->schema.fields[i].type.ndim == 1)
                ragged[count++] = data->schema.fields[i].name;
        count = fl_add_even_sequences(&data->schema, ragged, count, FL_COUNT(ragged));
    }
    if (count == 0 || count > MOST_MEASURED_FIELDS)
        return fl_fail(
            err, FL_ERR_ARGUMENT,
            "it takes from 1 to %d fields whose lengths are in an index. Use a tokenized "
            "source, and put Python functions after this call",
            MOST_MEASURED_FIELDS);
    int64_t *lengths = fl_alloc((size_t)data->rows, count * sizeof *lengths);
    fl_status status = lengths ? measure_fields(data, fields, count, max_tokens, lengths, err)
                               : fl_fail_memory(err);
    if (status == FL_OK)
        status =
            fl_order_buckets(lengths, count, data->rows, max_tokens, data->order != NULL, out, err);
    fl_free(lengths);
    return status;
}

fl_status fl_dataset_bucket(const fl_dataset *data, int64_t max_tokens, const char *const *fields,
                            size_t count, fl_dataset **out, fl_error *err) {
    *out = NULL;
    FL_TRY(check_size(data, "bucket: max_tokens", max_tokens, err));
    FL_TRY(check_can_plan(data, "bucket", err));
    fl_order *order;
    fl_status status = plan_buckets(data, max_tokens, fields, count, &order, err);
    if (status == FL_OK)
        return adopt_batches(data, order, false, out, err);
    fl_error_prefix(err, "bucket: ");
    return status;
}

fl_status fl_dataset_bucket_seconds(const fl_dataset *data, double max_seconds, fl_dataset **out,
                                    fl_error *err) {
    *out = NULL;
    FL_TRY(check_size(data, "bucket", 1, err));
    FL_TRY(check_can_plan(data, "bucket", err));
    fl_order *order;
    fl_status status = fl_order_by_duration(data, max_seconds, &order, err);
    if (status == FL_OK)
        return adopt_batches(data, order, false, out, err);
    fl_error_prefix(err, "bucket: ");
    return status;
}
