/* A loader reads, shuffles and resizes on its threads, while the calling thread writes. */
#include "engine/pack/pack.h"

#include "base/interrupt.h"
#include "engine/loader.h"
#include "pipeline/dataset.h"
#include "sources/progress.h"
#include "sources/shards/writer.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    BATCH_SIZE = 32,
    BATCHES_AHEAD = 8
};

typedef struct packing {
    const fl_pack_options *options;
    fl_pack_summary *summary;
    fl_shard_writer writer;
    fl_progress progress;
    int64_t rows, done_rows;
} packing;

static fl_status run_step(void *user, fl_sample *sample, const fl_step_context *context,
                          fl_error *err) {
    FL_TRY(fl_pack_members(user, sample, err));
    fl_value position = fl_array_value(FL_INT64, 0, NULL, &context->position);
    return fl_sample_set(sample, "position", &position, err);
}

/* A thread that is stuck may outlive the call, so the step has its own copy. */
typedef struct step_options {
    fl_pack_options options;
    char root[];
} step_options;

static fl_status make_loader(const fl_dataset *data, const fl_pack_options *options,
                             fl_loader **out, fl_error *err) {
    fl_dataset *shuffled, *mapped = NULL, *batched = NULL;
    FL_TRY(fl_dataset_shuffle(data, &shuffled, err));
    size_t root_bytes = options->root ? fl_slice_of(options->root).size + 1 : 0;
    step_options *own = fl_alloc(1, sizeof *own + root_bytes);
    fl_status status = own ? FL_OK : fl_fail_memory(err);
    if (own) {
        own->options = *options;
        if (options->root) {
            snprintf(own->root, root_bytes, "%s", options->root);
            own->options.root = own->root;
        }
        status = fl_dataset_map_fn(shuffled, "pack", run_step, fl_free, own, &mapped, err);
    }
    if (status == FL_OK)
        status = fl_dataset_batch(mapped, BATCH_SIZE, false, &batched, err);
    fl_loader_options settings = FL_LOADER_OPTIONS_INIT;
    settings.seed = options->seed;
    settings.threads = options->threads;
    settings.prefetch = BATCHES_AHEAD;
    settings.on_error = options->skipped ? FL_ON_ERROR_SKIP : FL_ON_ERROR_RAISE;
    if (status == FL_OK)
        status = fl_loader_create(batched, &settings, out, err);
    fl_dataset_release(batched);
    fl_dataset_release(mapped);
    fl_dataset_release(shuffled);
    return status;
}

static fl_bytes item(const fl_batch *batch, const char *name, int64_t index) {
    const fl_value *value = &fl_batch_list(batch, name)[index];
    return (fl_bytes){value->data, value->size_bytes};
}

static int64_t number(const fl_batch *batch, const char *name, int64_t index) {
    return ((const int64_t *)fl_batch_array(batch, name)->data)[index];
}

static fl_status write_sample(packing *work, const fl_batch *batch, int64_t index, fl_error *err) {
    static const char *const extras[] = {"cls", "path.txt", "json"};
    fl_string_set *fields = &work->summary->image_fields;
    fl_bytes name = item(batch, "field", index);
    int64_t field = fl_string_set_add(fields, (fl_slice){(const char *)name.data, name.size});
    if (field < 0)
        return fl_fail_memory(err);
    fl_written_member members[1 + FL_COUNT(extras)] = {
        {fl_strings_get(&fields->strings, (size_t)field).data, item(batch, "image", index)}};
    size_t count = 1;
    for (size_t i = 0; i < FL_COUNT(extras); i++) {
        members[count] = (fl_written_member){extras[i], item(batch, extras[i], index)};
        count += members[count].data.size > 0;
    }
    char key[24];
    snprintf(key, sizeof key, "%09" PRId64, number(batch, "__id__", index));
    int64_t shard = number(batch, "position", index) * work->summary->shards / work->rows;
    work->summary->samples++;
    return fl_writer_add(&work->writer, (size_t)shard, key, members, count, err);
}

static fl_status write_batch(packing *work, const fl_batch *batch, fl_error *err) {
    const bool *is_valid = fl_batch_array(batch, "__valid__")->data;
    for (const fl_failure *failure = batch->failures; failure; failure = failure->next)
        work->options->skipped(work->options->user, &failure->error);
    for (int64_t i = 0; i < batch->size; i++)
        if (is_valid[i])
            FL_TRY(write_sample(work, batch, i, err));
    work->done_rows = FL_MIN(work->done_rows + BATCH_SIZE, work->rows);
    return FL_OK;
}

static fl_status report_progress(void *user, fl_error *err) {
    packing *work = user;
    FL_TRY(fl_check_interrupt(err));
    return fl_progress_report(&work->progress, work->done_rows, err);
}

static fl_status write_all(packing *work, fl_loader *loader, fl_error *err) {
    while (work->done_rows < work->rows) {
        fl_batch *batch;
        FL_TRY(fl_loader_wait(loader, report_progress, work, &batch, err));
        fl_status status = write_batch(work, batch, err);
        fl_batch_release(batch);
        FL_TRY(status);
    }
    fl_prefetch_stop(fl_loader_queue(loader));
    FL_TRY(fl_progress_finish(&work->progress, work->rows, err));
    return fl_writer_finish(&work->writer, err);
}

static fl_status check_options(const fl_pack_options *options, fl_error *err) {
    if (options->samples_per_shard < 1)
        return fl_fail(err, FL_ERR_ARGUMENT, "samples_per_shard must be 1 or more");
    if (options->resize < 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "resize must not be negative");
    if (options->quality < 1 || options->quality > 100)
        return fl_fail(err, FL_ERR_ARGUMENT, "quality must be from 1 to 100, not %d",
                       options->quality);
    return FL_OK;
}

fl_status fl_pack_shards(const fl_dataset *data, const char *folder, const fl_pack_options *options,
                         fl_pack_summary *summary, fl_error *err) {
    *summary = (fl_pack_summary){0};
    FL_TRY(check_options(options, err));
    FL_TRY(fl_dataset_check_rows(data, "pack", err));
    packing work = {.options = options,
                    .summary = summary,
                    .progress = {options->progress, options->user, 0},
                    .rows = fl_dataset_length(data)};
    if (work.rows < 1)
        return fl_fail(err, FL_ERR_ARGUMENT, "there are no samples to pack");
    summary->shards = (work.rows - 1) / options->samples_per_shard + 1;
    fl_loader *loader = NULL;
    fl_status status = fl_writer_open(&work.writer, folder, (size_t)summary->shards,
                                      options->overwrite, data->plans[0].table, err);
    if (status == FL_OK)
        status = make_loader(data, options, &loader, err);
    if (status == FL_OK)
        status = write_all(&work, loader, err);
    summary->size_bytes = work.writer.written_bytes;
    fl_loader_destroy(loader);
    fl_writer_close(&work.writer);
    return status;
}

fl_status fl_write_shards(const fl_dataset *data, const char *folder,
                          const fl_pack_options *options, fl_error *err) {
    fl_pack_options complete = FL_PACK_OPTIONS_INIT;
    fl_pack_summary summary;
    fl_error own;
    err = err ? err : &own;
    FL_TRY(fl_read_options(&complete, options, err));
    fl_status status = fl_pack_shards(data, folder, &complete, &summary, err);
    fl_string_set_free(&summary.image_fields);
    return status;
}
