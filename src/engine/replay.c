#include "engine/replay.h"

#include "base/interrupt.h"
#include "engine/setup.h"

#include <inttypes.h>

/* It reads the stream again, from the last mark before the sample. */
static fl_status replay_record(fl_supply *supply, fl_cursor at, fl_sample **out, fl_error *err) {
    fl_loader_options options = supply->options;
    options.threads = 0;
    options.on_error = FL_ON_ERROR_RAISE;
    fl_schedule schedule = supply->schedule;
    schedule.batch_size = 1;
    fl_feed *feed;
    FL_TRY(fl_feed_create(supply->data, &options, &schedule, supply->reading, supply->marks, &feed,
                          err));
    fl_feed_seek(feed, at);
    fl_job job = {0};
    fl_status status;
    while ((status = fl_feed_take(feed, fl_now_ns() + FL_INTERRUPT_POLL_NS, &job, err)) ==
               FL_PENDING &&
           (status = fl_check_interrupt(err)) == FL_OK)
        continue;
    fl_feed_close(feed, 0);
    if (status == FL_END)
        return fl_fail(err, FL_ERR_ARGUMENT, "position %" PRId64 " is past the end of the stream",
                       at.position);
    FL_TRY(status);
    fl_ticket ticket;
    fl_ticketer_issue(NULL, NULL, &job, 0, &ticket, err);
    status = fl_dataset_compute(supply->data, &ticket, out, err);
    fl_records_free(job.records);
    return status;
}

static fl_status replay_row(fl_supply *supply, fl_cursor start, int64_t position, fl_sample **out,
                            fl_error *err) {
    const fl_dataset *data = supply->data;
    fl_ticketer ticketer;
    fl_ticket ticket;
    fl_ticketer_init(&ticketer, data->order, fl_dataset_length(data), supply->options.seed);
    fl_job job = fl_schedule_job_at(&supply->schedule, start, 0);
    fl_status status =
        data->order && data->order->batch_count ? fl_ticketer_expand(&ticketer, &job, err) : FL_OK;
    job.position += position;
    job.place += position;
    if (status == FL_OK)
        status = fl_ticketer_issue(&ticketer, NULL, &job, 0, &ticket, err);
    fl_ticketer_free(&ticketer);
    return status == FL_OK ? fl_dataset_compute(data, &ticket, out, err) : status;
}

fl_status fl_replay(fl_supply *supply, fl_cursor start, int64_t position, fl_sample **out,
                    fl_error *err) {
    const fl_dataset *data = supply->data;
    int64_t length = fl_dataset_length(data);
    if (length == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "the dataset is empty");
    /* Fillers lie just past the end. */
    int64_t spacing = data->order ? FL_MAX(data->order->largest_batch, 1) : 1;
    int64_t end = supply->schedule.steps_per_epoch || data->is_stream
                      ? FL_MAX_POSITION - 1
                      : length + (supply->schedule.world_size - 1) * spacing;
    FL_TRY(fl_check_range("position", position, 0, end - 1, err));
    if (!data->is_stream)
        return replay_row(supply, start, position, out, err);
    start.position = position;
    return replay_record(supply, start, out, err);
}
