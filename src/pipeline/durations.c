#include "pipeline/durations.h"

#include "order/schedule.h"
#include "pipeline/scan.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define SECONDS_FIELD "duration of the recording"
/* The duration of a recording that cannot be read. */
#define UNKNOWN (-1.0)

/* ---- An operation that stands in for a decoder, and only measures ---- */

static fl_status check(const fl_op *op, fl_schema *schema, fl_error *err) {
    fl_schema decoded = {0};
    fl_status status = fl_schema_copy(&decoded, schema, err);
    if (status == FL_OK)
        status = fl_op_check(op->held[0], &decoded, err);
    memcpy(schema->taken_file, decoded.taken_file, sizeof schema->taken_file);
    fl_schema_free(&decoded);
    FL_TRY(status);
    for (size_t i = 0; i < schema->count; i++)
        schema->fields[i].is_declared = false;
    fl_schema_remove(schema, schema->taken_file);
    return fl_schema_put(schema, SECONDS_FIELD, fl_array_value(FL_FLOAT64, 0, NULL, NULL), false,
                         err);
}

/* The key of the durations does not cover a file that the decoder finds by itself, as by the path
 * in a Hugging Face struct. */
static fl_status note_other_files(const fl_op *op, fl_sample *sample, fl_error *err) {
    for (const fl_field *field = sample->fields; field < sample->fields + sample->count; field++)
        if (field->extent.uri && !field->extent.revision.tag &&
            (field->is_extra || strcmp(field->name, op->field) != 0))
            return fl_sample_add_later_file(sample, 0, err);
    return FL_OK;
}

static fl_status apply(const fl_op *op, fl_sample *sample, const fl_op_call *call, fl_error *err) {
    fl_meter_enter(call->env->meter, FL_STAGE_DECODE);
    double seconds = NAN;
    fl_status status = op->held[0]->type->measure(op->held[0], sample, &seconds, err);
    if (status == FL_PENDING)
        FL_TRY(note_other_files(op, sample, err));
    FL_TRY(status);
    if (!(seconds >= 0 && isfinite(seconds)))
        return fl_fail(err, FL_ERR_CORRUPT, "it measures %g seconds", seconds);
    fl_sample_remove(sample, op->field);
    fl_value value = fl_array_value(FL_FLOAT64, 0, NULL, &seconds);
    return fl_sample_set(sample, SECONDS_FIELD, &value, err);
}

static const fl_op_type measuring = {.name = "measure", .check = check, .apply = apply};

/* NULL if memory ran out. */
static fl_op *stand_in_for(const fl_plan_op *decoder) {
    fl_op *op = fl_op_allocate(&measuring);
    if (!op || !(op->held = fl_clone(&decoder->op, 1, sizeof(fl_op *)))) {
        fl_op_release(op);
        return NULL;
    }
    fl_ref(&decoder->op->refs);
    op->held_count = 1;
    op->name = decoder->op->name;
    op->field = decoder->results->taken_file;
    op->instance = decoder->op->instance;
    op->fingerprint = decoder->op->fingerprint;
    op->is_opaque = decoder->op->is_opaque;
    return op;
}

/* ---- The scan ---- */

static fl_status take_seconds(void *user, const fl_visited *visited, uint64_t *out, fl_error *err) {
    (void)user, (void)err;
    memcpy(out, visited->failure ? &(double){UNKNOWN} : visited->field->value.data, sizeof *out);
    return FL_OK;
}

/* The durations of the plan's rows in turn, as the bits of doubles. */
static fl_status scan_plan(const fl_dataset *data, const fl_plan *plan, uint64_t *out,
                           fl_error *err) {
    size_t index = 0;
    while (index < plan->op_count && !plan->ops[index].op->type->measure)
        index++;
    if (index == plan->op_count)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "it asks the decoder how long each recording is, so put "
                       "map(ops.decode_audio()) or map(ops.decode_video()) before it");
    fl_op *op = stand_in_for(&plan->ops[index]);
    fl_dataset *part = NULL;
    fl_status status =
        op ? fl_dataset_take_part(data, plan, index, op, &part, err) : fl_fail_memory(err);
    fl_op_release(op);
    fl_scan scan = {SECONDS_FIELD, .takes_failures = true, .measure = take_seconds};
    if (status == FL_OK)
        status = fl_dataset_scan_cached(part, &scan, (fl_cache_kind){"durations", 2}, 0, out, err);
    fl_dataset_release(part);
    return status;
}

/* One for each row, for fl_free(), even after a failure. */
static fl_status find_durations(const fl_dataset *data, double **out, fl_error *err) {
    *out = NULL;
    if (data->is_stream)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "it looks at all rows first, and a stream has no index of them");
    double *seconds = *out = fl_alloc((size_t)data->rows, sizeof *seconds);
    uint64_t *found = fl_alloc((size_t)data->rows, sizeof *found);
    fl_status status = seconds && found ? FL_OK : fl_fail_memory(err);
    for (size_t i = 0; status == FL_OK && i < data->plan_count; i++) {
        status = scan_plan(data, &data->plans[i], found, err);
        for (int64_t row = 0, taken = 0; status == FL_OK && row < data->rows; row++)
            if (fl_dataset_plan(data, fl_dataset_id(data, row)) == &data->plans[i])
                memcpy(&seconds[row], &found[taken++], sizeof *seconds);
    }
    fl_free(found);
    return status;
}

/* ---- Filtering ---- */

static fl_status keep_between(const fl_dataset *data, const double *seconds, double minimum,
                              double maximum, fl_dataset **out, fl_error *err) {
    bool *keeps = fl_alloc((size_t)data->rows, sizeof *keeps);
    if (!keeps)
        return fl_fail_memory(err);
    for (int64_t row = 0; row < data->rows; row++)
        keeps[row] =
            seconds[row] == UNKNOWN || (seconds[row] >= minimum && seconds[row] <= maximum);
    fl_status status = fl_dataset_keep_rows(data, keeps, out, err);
    fl_free(keeps);
    return status;
}

fl_status fl_dataset_filter_duration(const fl_dataset *data, double minimum, double maximum,
                                     fl_dataset **out, fl_error *err) {
    *out = NULL;
    FL_TRY(fl_dataset_check_shuffled_rows(data, "filter_duration", err));
    double *seconds = NULL;
    fl_status status =
        minimum >= 0 && maximum >= minimum
            ? find_durations(data, &seconds, err)
            : fl_fail(err, FL_ERR_ARGUMENT, "no duration is from %g to %g", minimum, maximum);
    if (status == FL_OK)
        status = keep_between(data, seconds, minimum, maximum, out, err);
    if (status != FL_OK)
        fl_error_prefix(err, "filter_duration: ");
    fl_free(seconds);
    return status;
}

/* ---- Buckets. Saved states depend on these lengths. ---- */

/* Milliseconds, rounded up by at most 1/32. Recordings of one length take turns in the batches of
 * that length, which would otherwise have the same members in every epoch. */
static int64_t bucket_length(double seconds) {
    int64_t length = (int64_t)ceil(seconds * 1000), step = 1;
    while (length / step >= 64)
        step *= 2;
    return (length + step - 1) / step * step;
}

static fl_status find_lengths(const fl_dataset *data, const double *seconds, double max_seconds,
                              int64_t budget, int64_t *lengths, fl_error *err) {
    double longest = 0;
    for (int64_t row = 0; row < data->rows; row++) {
        if (seconds[row] > max_seconds)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "sample %" PRId64 " lasts %g seconds, and max_seconds is %g; raise "
                           "that, or put filter_duration() first",
                           fl_dataset_id(data, row), seconds[row], max_seconds);
        longest = fmax(longest, seconds[row]);
    }
    for (int64_t row = 0; row < data->rows; row++) {
        int64_t length = bucket_length(seconds[row] == UNKNOWN ? longest : seconds[row]);
        lengths[row] = FL_MIN(FL_MAX(length, budget / FL_MAX_BATCH + 1), budget);
    }
    return FL_OK;
}

fl_status fl_order_by_duration(const fl_dataset *data, double max_seconds, fl_order **out,
                               fl_error *err) {
    if (!(max_seconds >= 0.001 && max_seconds <= 1e6))
        return fl_fail(err, FL_ERR_ARGUMENT, "max_seconds must be from 0.001 to 1,000,000, not %g",
                       max_seconds);
    int64_t budget = (int64_t)(max_seconds * 1000);
    int64_t *lengths = fl_alloc((size_t)data->rows, sizeof *lengths);
    double *seconds = NULL;
    fl_status status = lengths ? find_durations(data, &seconds, err) : fl_fail_memory(err);
    if (status == FL_OK)
        status = find_lengths(data, seconds, max_seconds, budget, lengths, err);
    if (status == FL_OK)
        status = fl_order_buckets(lengths, 1, data->rows, budget, data->order != NULL, out, err);
    fl_free(seconds);
    fl_free(lengths);
    return status;
}
