/* Giving a dataset its order. */
#include "base/search.h"
#include "order/schedule.h"
#include "pipeline/partners.h"

#include <inttypes.h>
#include <math.h>

/* Saved states depend on these. */
#define DEFAULT_WINDOW_BYTES (INT64_C(512) << 20)
enum {
    DEFAULT_WINDOW = 10000,
    RUNS_OF_PLAIN_TABLE = 1024 /* a table with no shards is read as this many runs of rows */
};

fl_status fl_dataset_adopt_order(const fl_dataset *data, fl_order *order, fl_dataset **out,
                                 fl_error *err) {
    fl_status status = fl_dataset_derive(data, NULL, out, err);
    fl_order_release(status == FL_OK ? (*out)->order : order);
    if (status == FL_OK)
        (*out)->order = order;
    return status;
}

fl_status fl_dataset_shuffle(const fl_dataset *data, fl_dataset **out, fl_error *err) {
    *out = NULL;
    if (data->is_stream)
        return fl_dataset_shuffle_window(data, NULL, out, err);
    if (data->is_mixed && !data->batch_size) /* it is shuffled already */
        return fl_dataset_derive(data, NULL, out, err);
    fl_order *order;
    FL_TRY(fl_dataset_check_rows(data, "shuffle", err));
    FL_TRY(fl_order_shuffle(data->rows, &order, err));
    return fl_dataset_adopt_order(data, order, out, err);
}

static fl_status shuffle_stream(const fl_dataset *data, const fl_window_options *options,
                                fl_dataset **out, fl_error *err) {
    if (data->batch_size)
        return fl_fail(err, FL_ERR_ARGUMENT, "shuffle works on samples; put it before batch()");
    if (options->lanes)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "shuffle: a stream has no lanes. Its source's interleave= says how many "
                       "shards a rank reads at a time");
    for (size_t i = 0; i < data->part_count; i++)
        if (data->parts[i].window)
            return fl_fail(err, FL_ERR_ARGUMENT, "shuffle: the stream is shuffled already");
    FL_TRY(fl_dataset_derive(data, NULL, out, err));
    int64_t bytes = options->window_bytes ? options->window_bytes : DEFAULT_WINDOW_BYTES;
    for (size_t i = 0; i < data->part_count; i++) {
        (*out)->parts[i].window = options->window;
        (*out)->parts[i].window_bytes = bytes / (int64_t)data->part_count;
    }
    return FL_OK;
}

/* The ids of the shard that holds `id`. */
static void find_shard(const fl_dataset *data, int64_t id, int64_t *first, int64_t *end) {
    const fl_plan *plan = fl_dataset_plan(data, id);
    const fl_table *table = plan->table;
    int64_t row = id - plan->first_id, shards = (int64_t)table->shard_count;
    if (table->shard_starts) {
        int64_t shard = fl_last_at_most(table->shard_starts, shards, row);
        *first = table->shard_starts[shard];
        *end = shard + 1 < shards ? table->shard_starts[shard + 1] : table->rows;
    } else {
        int64_t run = (table->rows - 1) / RUNS_OF_PLAIN_TABLE + 1;
        *first = row - row % run;
        *end = FL_MIN(*first + run, table->rows);
    }
    *first += plan->first_id;
    *end += plan->first_id;
}

/* To the order, each run of rows that lie in one shard is a shard. *starts needs fl_free(). */
static bool find_runs(const fl_dataset *data, int64_t **starts, int64_t *count) {
    size_t capacity = 0;
    for (int64_t row = 0, first, end;; ++*count) {
        if (!fl_reserve(starts, &capacity, (size_t)*count + 1, sizeof **starts))
            return false;
        (*starts)[*count] = row;
        if (row == data->rows)
            return true;
        find_shard(data, fl_dataset_id(data, row), &first, &end);
        row = data->selection ? row : end;
        while (data->selection && row < data->rows && data->selection->ids[row] >= first &&
               data->selection->ids[row] < end)
            row++;
    }
}

fl_status fl_dataset_shuffle_window(const fl_dataset *data, const fl_window_options *options,
                                    fl_dataset **out, fl_error *err) {
    *out = NULL;
    fl_window_options complete = FL_WINDOW_OPTIONS_INIT;
    FL_TRY(fl_read_options(&complete, options, err));
    if (complete.window < 0 || complete.window_bytes < 0 || complete.lanes < 0 ||
        complete.lanes > FL_MAX_LANES)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "shuffle: its sizes cannot be negative, nor its lanes more than %d",
                       FL_MAX_LANES);
    complete.window = complete.window ? complete.window : DEFAULT_WINDOW;
    if (data->is_stream)
        return shuffle_stream(data, &complete, out, err);
    FL_TRY(fl_dataset_check_rows(data, "shuffle", err));
    int64_t *starts = NULL, count = 0;
    fl_order *order = NULL;
    fl_status status =
        find_runs(data, &starts, &count)
            ? fl_order_shard_local(starts, count, complete.window, complete.lanes, &order, err)
            : fl_fail_memory(err);
    fl_free(starts);
    return status == FL_OK ? fl_dataset_adopt_order(data, order, out, err) : status;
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
    for (size_t row = 0; row < count; row++)
        if (weights[row] == 0)
            FL_TRY(fl_refuse_partners(data, "weighted, with a weight of zero", err));
    FL_TRY(fl_order_weighted(weights, data->rows, num_samples ? num_samples : data->rows,
                             replacement, &order, err));
    return fl_dataset_adopt_order(data, order, out, err);
}

fl_status fl_dataset_balanced(const fl_dataset *data, const char *field, fl_dataset **out,
                              fl_error *err) {
    *out = NULL;
    fl_groups groups;
    fl_order *order;
    FL_TRY(fl_dataset_check_rows(data, "balanced", err));
    FL_TRY(fl_check_field_name(field, err));
    FL_TRY(fl_dataset_group_rows(data, "balanced", field, &groups, err));
    FL_TRY(fl_order_balanced(&groups, &order, err));
    return fl_dataset_adopt_order(data, order, out, err);
}

fl_status fl_dataset_repeated_augmentation(const fl_dataset *data, double num_repeats,
                                           int64_t num_samples, fl_dataset **out, fl_error *err) {
    static const char call[] = "repeated_augmentation";
    *out = NULL;
    FL_TRY(fl_order_is_shuffle(data->order) ? fl_dataset_check_shuffled_rows(data, call, err)
                                            : fl_dataset_check_rows(data, call, err));
    if (!(num_repeats >= 1 && num_repeats <= 1e6))
        return fl_fail(err, FL_ERR_ARGUMENT, "%s: num_repeats must be from 1 to a million, not %g",
                       call, num_repeats);
    int64_t most = (int64_t)fmin(ceil((double)data->rows * num_repeats), (double)FL_MAX_POSITION);
    if (num_samples < 0 || num_samples > most)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s: num_samples cannot be %" PRId64
                       ", as all repeats of all rows make %" PRId64,
                       call, num_samples, most);
    fl_order *order;
    FL_TRY(fl_order_repeated(data->rows, num_repeats, num_samples ? num_samples : data->rows,
                             &order, err));
    return fl_dataset_adopt_order(data, order, out, err);
}
