#include "engine/jobs/source.h"

#include "base/cpu.h"

#include <inttypes.h>

enum {
    MOST_THREADS = 1024,
    MOST_PREFETCH = 4096
};

fl_status fl_check_range(const char *name, int64_t value, int64_t low, int64_t high,
                         fl_error *err) {
    if (value >= low && value <= high)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT, "%s must be from %" PRId64 " to %" PRId64 ", not %" PRId64,
                   name, low, high, value);
}

static fl_status resolve_options(fl_loader_options *options, int64_t batch_size, fl_error *err) {
    if (options->threads == FL_AUTO) {
        int cpus = fl_cpu_share();
        options->threads = FL_MIN(cpus, MOST_THREADS);
    }
    if (options->memory_limit_bytes == FL_AUTO)
        options->memory_limit_bytes = fl_memory_share_bytes() / 4;
    FL_TRY(fl_check_range("threads", options->threads, 0, MOST_THREADS, err));
    if (options->prefetch != FL_AUTO)
        FL_TRY(fl_check_range("prefetch", options->prefetch, 1, MOST_PREFETCH, err));
    FL_TRY(fl_check_range("memory_limit", options->memory_limit_bytes, 1, INT64_MAX, err));
    FL_TRY(fl_check_range("world_size", options->world_size, 1, INT32_MAX, err));
    FL_TRY(fl_check_range("rank", options->rank, 0, options->world_size - 1, err));
    FL_TRY(fl_check_range("uneven", options->uneven, 0, FL_UNEVEN_EXACT, err));
    FL_TRY(fl_check_range("on_error", options->on_error, 0, FL_ON_ERROR_REPLACE, err));
    FL_TRY(fl_check_range("steps_per_epoch", options->steps_per_epoch, 0,
                          FL_MAX_POSITION / options->world_size / batch_size, err));
    if (!(options->timeout_seconds >= 0))
        return fl_fail(err, FL_ERR_ARGUMENT, "timeout cannot be %g", options->timeout_seconds);
    options->timeout_seconds = FL_MIN(options->timeout_seconds, 1e9);
    return FL_OK;
}

fl_status fl_job_source_open(const fl_dataset *data, const fl_loader_options *options,
                             fl_job_source **out, fl_error *err) {
    const fl_job_source_ops *ops = data->is_stream ? &fl_stream_jobs : &fl_table_jobs;
    fl_job_source *source = *out = fl_alloc_zeroed(1, ops->size_bytes);
    if (!source)
        return fl_fail_memory(err);
    *source = (fl_job_source){.ops = ops,
                              .data = fl_dataset_retain(data),
                              .fingerprint = fl_dataset_fingerprint(data),
                              .options = *options,
                              .schedule = {.batch_size = FL_MAX(data->batch_size, 1),
                                           .drop_last = data->drop_last,
                                           .rank = options->rank,
                                           .world_size = options->world_size,
                                           .uneven = options->uneven,
                                           .steps_per_epoch = options->steps_per_epoch}};
    fl_status status = resolve_options(&source->options, source->schedule.batch_size, err);
    if (status == FL_OK)
        status = ops->open(source, err);
    if (status != FL_OK) {
        fl_job_source_close(source);
        *out = NULL;
    }
    return status;
}

void fl_job_source_close(fl_job_source *source) {
    if (!source)
        return;
    if (source->ops->close)
        source->ops->close(source);
    fl_dataset_release(source->data);
    fl_free(source);
}

fl_cursor fl_job_source_following(const fl_job_source *source, fl_cursor end) {
    return source->stays_in_epoch ? end : fl_schedule_roll_over(&source->schedule, end);
}

fl_state fl_job_source_state(const fl_job_source *source, fl_cursor at) {
    return (fl_state){.seed = source->options.seed,
                      .fingerprint = source->fingerprint,
                      .has_fixed_steps = source->options.steps_per_epoch != 0,
                      .cursor = at};
}
