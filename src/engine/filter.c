/* The caller's filter: on a table once, now, and on a stream as it is read. */
#include "engine/loader.h"
#include "io/fetch.h"
#include "pipeline/dataset.h"
#include "pipeline/reads.h"
#include "sources/progress.h"

#include <inttypes.h>

enum {
    ROWS_AT_A_TIME = 256
};

typedef struct filtering {
    const fl_dataset *data;
    fl_op *filter;
    fl_progress progress;
    bool *keeps;
    int64_t done_rows;
} filtering;

/* Reads a row of columns without its large ones, which it leaves out. FL_END if it has none, and
 * FL_PENDING if that cannot be done. */
static fl_status read_small_fields(const fl_plan *plan, int64_t id, bool *is_unused,
                                   fl_row_reader *reader) {
    const fl_schema *source = &plan->table->schema;
    bool has_large = false;
    for (size_t i = 0; i < source->count; i++) {
        is_unused[i] = plan->unused_fields && plan->unused_fields[i];
        has_large |= source->fields[i].is_large && !is_unused[i];
        is_unused[i] |= source->fields[i].is_large;
    }
    if (!has_large)
        return FL_END;
    for (size_t i = 0; i < plan->op_count; i++)
        if (!plan->ops[i].op->type->only_moves_fields)
            return FL_PENDING;
    fl_plan narrow = *plan;
    narrow.unused_fields = is_unused;
    fl_ticket ticket = {0};
    fl_error error;
    if (fl_row_reader_start(reader, &narrow, id, &ticket, &error) != FL_OK ||
        fl_row_reader_finish(reader, &narrow, &ticket, &error) != FL_OK)
        return FL_PENDING;
    for (size_t i = 0; i < plan->schema.count; i++)
        if (plan->schema.fields[i].is_large)
            fl_sample_remove(&reader->sample, plan->schema.fields[i].name);
    return FL_OK;
}

/* FL_PENDING if the row's answer needs more than the index. */
static fl_status filter_by_index(const filtering *self, int64_t row, bool tries_index,
                                 bool *is_unused, fl_row_reader *reader, fl_error *err) {
    int64_t id = fl_dataset_id(self->data, row);
    const fl_plan *plan = fl_dataset_plan(self->data, id);
    fl_sample *sample = &reader->sample;
    fl_status small = tries_index ? read_small_fields(plan, id, is_unused, reader) : FL_END;
    if (small == FL_PENDING ||
        (small == FL_END && (plan->table->ops->unpack || plan->early_count < plan->op_count)))
        return FL_PENDING;
    if (small == FL_END)
        FL_TRY(fl_row_reader_start(reader, plan, id, &(fl_ticket){0}, err));
    bool is_partial = small == FL_OK || fl_sample_needs_fetch(sample);
    if (is_partial && !tries_index)
        return FL_PENDING;
    for (size_t i = sample->count; i-- > 0;)
        if (sample->fields[i].extent.uri)
            fl_sample_remove(sample, sample->fields[i].name);
    fl_status status =
        fl_op_ask_filter(self->filter, sample, is_partial ? NULL : &(fl_step_context){0, row, 0},
                         &self->keeps[row], err);
    if (status <= FL_PENDING)
        return status;
    fl_name_failure(self->filter, status, err);
    fl_blame(err, &(fl_ticket){.position = row}, id, sample->key, FL_STAGE_MAP);
    return status;
}

static fl_status filter_all_by_index(filtering *self, bool tries_index, fl_error *err) {
    size_t most_fields = 0;
    for (size_t i = 0; i < self->data->plan_count; i++)
        most_fields = FL_MAX(most_fields, self->data->plans[i].table->schema.count);
    bool *is_unused = fl_alloc(most_fields, sizeof *is_unused);
    fl_row_reader reader = {0};
    fl_status status = is_unused ? FL_OK : fl_fail_memory(err);
    for (int64_t row = 0; status == FL_OK && row < self->data->rows; row++) {
        status = filter_by_index(self, row, tries_index, is_unused, &reader, err);
        if (status == FL_OK && row % ROWS_AT_A_TIME == 0)
            status = fl_progress_report(&self->progress, row, err);
    }
    fl_row_reader_free(&reader);
    fl_free(is_unused);
    return status;
}

static fl_status answer(void *user, fl_sample *sample, const fl_step_context *context,
                        fl_error *err) {
    static const bool answers[] = {false, true};
    bool keeps;
    fl_status status = fl_op_ask_filter(user, sample, context, &keeps, err);
    /* The filter's own failure is not that of a bad sample, which would be passed over. */
    if (status != FL_OK)
        return status == FL_ERR_MEMORY || status == FL_ERR_INTERRUPTED ? status : FL_ERR_ARGUMENT;
    sample->count = 0;
    sample->is_irregular = false;
    return fl_sample_append(sample, "keeps", fl_array_value(FL_BOOL, 0, NULL, &answers[keeps]),
                            err);
}

static void release_filter(void *filter) {
    fl_op_release(filter);
}

static fl_status make_loader(const filtering *self, int32_t threads, fl_loader **out,
                             fl_error *err) {
    fl_dataset *unordered = NULL, *answered = NULL, *batched = NULL;
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = threads;
    options.on_error = FL_ON_ERROR_SKIP;
    fl_status status = fl_dataset_adopt_order(self->data, NULL, &unordered, err);
    if (status == FL_OK) {
        fl_ref(&self->filter->refs);
        status = fl_dataset_map_fn(unordered, self->filter->name, answer, release_filter,
                                   self->filter, &answered, err);
    }
    if (status == FL_OK)
        status = fl_dataset_batch(answered, ROWS_AT_A_TIME, false, &batched, err);
    if (status == FL_OK)
        status = fl_loader_create(batched, &options, out, err);
    if (status == FL_OK)
        fl_loader_queue(*out)->source->stays_in_epoch = true;
    fl_dataset_release(batched);
    fl_dataset_release(answered);
    fl_dataset_release(unordered);
    return status;
}

/* A sample that cannot be made is kept, so that the loader's on_error decides about it. */
static int64_t note_answers(const fl_batch *batch, bool *keeps) {
    const bool *answers = fl_batch_array(batch, "keeps")->data;
    const fl_failure *failure = batch->failures;
    int64_t failed = 0;
    for (int64_t i = 0; i < batch->positions; i++) {
        bool has_failed = failure && failure->index == i;
        keeps[batch->position + i] = has_failed || answers[i - failed];
        failed += has_failed;
        failure = has_failed ? failure->next : failure;
    }
    return failed;
}

static fl_status report_progress(void *user, fl_error *err) {
    filtering *self = user;
    return fl_progress_report(&self->progress, self->done_rows, err);
}

static fl_status filter_all_whole(filtering *self, int32_t threads, fl_error *err) {
    fl_loader *loader = NULL;
    fl_batch *batch;
    int64_t failed = 0;
    fl_status status = make_loader(self, threads, &loader, err);
    while (status == FL_OK &&
           (status = fl_loader_wait(loader, report_progress, self, &batch, err)) == FL_OK) {
        failed += note_answers(batch, self->keeps);
        self->done_rows += batch->positions;
        fl_batch_release(batch);
    }
    fl_loader_destroy(loader);
    if (status == FL_END && failed)
        fl_notice("filter: %" PRId64
                  " samples could not be made, and are kept for the loader's on_error to decide",
                  failed);
    return status == FL_END ? FL_OK : status;
}

static fl_status check_no_draws(const fl_dataset *data, fl_error *err) {
    for (const fl_plan *plan = data->plans; plan < data->plans + data->plan_count; plan++) {
        FL_TRY(fl_refuse_random_source(plan, "filter", err));
        if (fl_plan_first_random(plan))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "filter runs once on a table, and cannot follow %s, which is random; "
                           "put it before that transform",
                           fl_plan_first_random(plan));
    }
    return FL_OK;
}

fl_status fl_dataset_run_filter(const fl_dataset *data, fl_op *filter,
                                const fl_filter_options *options, bool *keeps, fl_error *err) {
    fl_filter_options complete = FL_FILTER_OPTIONS_INIT;
    FL_TRY(fl_read_options(&complete, options, err));
    FL_TRY(fl_dataset_check_shuffled_rows(data, "filter", err));
    FL_TRY(check_no_draws(data, err));
    filtering self = {data, filter, {complete.progress, complete.progress_user, 0}, keeps, 0};
    fl_status status = filter_all_by_index(&self, complete.tries_index, err);
    if (status == FL_PENDING)
        status = filter_all_whole(&self, complete.threads, err);
    return status == FL_OK ? fl_progress_finish(&self.progress, data->rows, err) : status;
}

static fl_status filter_stream(const fl_dataset *data, fl_op *op, fl_dataset **out, fl_error *err) {
    if (data->batch_size)
        return fl_fail(err, FL_ERR_ARGUMENT, "filter works on samples; put it before batch()");
    if (data->is_mixed)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "filter would upset the shares of a mix; filter its parts instead");
    return fl_dataset_derive(data, op, out, err);
}

static fl_status filter_table(const fl_dataset *data, fl_op *filter,
                              const fl_filter_options *options, fl_dataset **out, fl_error *err) {
    bool *keeps = fl_alloc((size_t)data->rows, sizeof *keeps);
    fl_status status =
        keeps ? fl_dataset_run_filter(data, filter, options, keeps, err) : fl_fail_memory(err);
    if (status == FL_OK)
        status = fl_dataset_keep_rows(data, keeps, out, err);
    fl_free(keeps);
    return status;
}

fl_status fl_dataset_filter(const fl_dataset *data, const char *name, fl_filter_fn fn,
                            void (*release)(void *user), void *user,
                            const fl_filter_options *options, fl_dataset **out, fl_error *err) {
    *out = NULL;
    fl_op *op;
    FL_TRY(fl_op_of_filter(name, fn, release, user, &op, err));
    fl_status status = data->is_stream ? filter_stream(data, op, out, err)
                                       : filter_table(data, op, options, out, err);
    fl_op_release(op);
    return status;
}
