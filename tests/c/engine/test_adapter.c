/* What only the PyTorch adapter and the way to a device use. */
#include "base/thread.h"
#include "engine/loader.h"
#include "kernels/cuda/layout.h"
#include "pipeline/dataset.h"
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/image_files.h"

#include <sched.h>
#include <string.h>

static const int64_t labels[] = {7, 8, 9, 10, 11, 12};

static fl_status add(fl_status status, fl_dataset **data, const char *op, const fl_arg *arg,
                     fl_error *err) {
    fl_dataset *base = *data;
    if (status == FL_OK)
        status = fl_dataset_map(base, op, arg, arg != NULL, data, err);
    if (*data != base)
        fl_dataset_release(base);
    return status;
}

static fl_status open_three_paths(int64_t label_count, fl_dataset **out, fl_error *err) {
    fl_value paths = fl_array_value(FL_UINT8, 1, &(int64_t){5}, "a\0\0c");
    fl_value numbers = fl_array_value(FL_INT64, 1, &label_count, labels);
    const fl_argument items[] = {{"paths", FL_ARGUMENT_ARRAY, 1, &paths},
                                 {"labels", FL_ARGUMENT_ARRAY, 1, &numbers}};
    return fl_dataset_open(&(fl_arguments){"_paths", items, 2}, NULL, NULL, out, err);
}

static void paths_and_labels_must_match(void **state) {
    (void)state;
    fl_dataset *data;
    fl_error err;
    assert_fails(open_three_paths(2, &data, &err), &err, FL_ERR_ARGUMENT, "3 paths");
    for (int64_t fault = 0, left = -1; left < 0; fault++) {
        fl_fault_after(fault);
        fl_status status = open_three_paths(3, &data, &err);
        left = fl_fault_after(-1);
        assert_true(status == FL_OK || (status == FL_ERR_MEMORY && left < 0 && !data));
        if (status != FL_OK)
            continue;
        fl_arena arena = {0};
        fl_sample sample = {.arena = &arena};
        const fl_table *table = data->plans->table;
        assert_ok(table->ops->load(table, 2, &sample, &err), &err);
        assert_string_equal(sample.key, "c");
        assert_memory_equal(fl_sample_get(&sample, "label")->data, &labels[2], sizeof *labels);
        fl_arena_free(&arena);
        fl_dataset_release(data);
    }
}

/* The head of the job for a file. */
static fl_status defer(fl_bytes file, fl_cuda_job *job, fl_error *err) {
    fl_dataset *data;
    fl_status status = fl_dataset_blank(0, &data, err);
    status = add(status, &data, "_refuse_wide_gray", NULL, err);
    status = add(status, &data, "decode_image", NULL, err);
    status = add(status, &data, "center_crop", &(fl_arg)FL_NUMBERS("size", 10), err);
    status = add(status, &data, "_defer_decoding", NULL, err);
    status = add(status, &data, "_as_bytes", NULL, err);
    fl_arena arena = {0};
    fl_sample sample = {.arena = &arena};
    fl_value image = fl_bytes_value(FL_KIND_BYTES, file.data, file.size);
    if (status == FL_OK)
        status = fl_dataset_apply(data, &image, NULL, 0, NULL, &sample, err);
    if (status == FL_OK)
        memcpy(job, fl_sample_get(&sample, "image")->data, sizeof *job);
    fl_arena_free(&arena);
    fl_dataset_release(data);
    return status;
}

static void only_baseline_files_are_deferred_whichever_allocation_fails(void **state) {
    (void)state;
    fl_arena arena = {0};
    for (int progressive = 0; progressive < 2; progressive++) {
        jpeg_file_spec spec = {
            .width = 40, .height = 24, .channels = 3, .is_progressive = progressive};
        fl_bytes file = make_jpeg_file(&spec, &arena);
        fl_cuda_job job = {0};
        for (int64_t fault = 0, left = -1; left < 0; fault++) {
            fl_error err;
            fl_fault_after(fault);
            fl_status status = defer(file, &job, &err);
            left = fl_fault_after(-1);
            assert_true(status == FL_OK || (status == FL_ERR_MEMORY && left < 0));
        }
        assert_int_equal(job.scan.chunks > 0, !progressive);
        assert_int_equal(job.pixels_at > 0, progressive);
        assert_int_equal(job.width * job.height, 10 * 10);
    }
    fl_arena_free(&arena);
}

static fl_loader *open_numbers(void) {
    fl_column column = {.name = "n",
                        .values = fl_array_value(FL_INT64, 1, (const int64_t[]){6}, labels)};
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = 2;
    fl_dataset *data;
    fl_loader *loader;
    fl_error err;
    assert_ok(fl_dataset_arrays(&column, 1, NULL, NULL, &data, &err), &err);
    assert_ok(fl_loader_create(data, &options, &loader, &err), &err);
    fl_dataset_release(data);
    return loader;
}

static const fl_batch *await_look_ahead(fl_loader *loader, const fl_pass *pass) {
    const fl_batch *batch;
    while (!(batch = fl_loader_look_ahead(loader, pass)))
        sched_yield();
    return batch;
}

static void a_look_ahead_moves_nothing_and_is_given_in_its_turn(void **state) {
    (void)state;
    fl_loader *loader = open_numbers();
    fl_pass pass = {0};
    fl_batch *batch;
    fl_error err;
    const fl_batch *ahead = NULL;
    for (int64_t step = 0; step < 3; step++) {
        assert_ok(fl_loader_take(loader, &pass, FL_NEVER, &batch, &err), &err);
        assert_true(step == 0 || batch == ahead);
        assert_int_equal(batch->position, step);
        fl_batch_release(batch);
        ahead = await_look_ahead(loader, &pass);
        assert_int_equal(fl_loader_step(loader), step);
        fl_loader_deliver(loader, &pass);
    }
    pass = (fl_pass){0};
    assert_ok(fl_loader_take(loader, &pass, FL_NEVER, &batch, &err), &err);
    assert_int_equal(batch->position, 0);
    fl_batch_release(batch);
    await_look_ahead(loader, &pass);
    fl_loader_destroy(loader);
}

static void a_callers_rows_come_back_in_order_until_they_are_cancelled(void **state) {
    (void)state;
    static const int64_t rows[] = {5, 0, 5, 6};
    fl_loader *loader = open_numbers();
    fl_batch *batch;
    fl_error err;
    assert_fails(fl_loader_submit_rows(loader, 0, 0, rows, 4, &err), &err, FL_ERR_ARGUMENT,
                 "index");
    for (int64_t count = 1; count <= 3; count++)
        assert_ok(fl_loader_submit_rows(loader, 0, 0, rows, count, &err), &err);
    for (int64_t count = 1; count <= 2; count++) {
        assert_ok(fl_loader_take(loader, NULL, FL_NEVER, &batch, &err), &err);
        assert_int_equal(batch->size, count);
        assert_memory_equal(fl_batch_array(batch, "__id__")->data, rows,
                            (size_t)count * sizeof *rows);
        fl_batch_release(batch);
    }
    fl_prefetch_cancel(fl_loader_queue(loader));
    assert_fails(fl_loader_take(loader, NULL, 0, &batch, &err), &err, FL_ERR_ARGUMENT, "no batch");
    fl_loader_destroy(loader);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_and_labels_must_match),
        cmocka_unit_test(only_baseline_files_are_deferred_whichever_allocation_fails),
        cmocka_unit_test(a_look_ahead_moves_nothing_and_is_given_in_its_turn),
        cmocka_unit_test(a_callers_rows_come_back_in_order_until_they_are_cancelled),
    };
    return cmocka_run_group_tests(tests, sandbox_enter, sandbox_leave);
}
