/* The engine through the public API, which also puts its threads under the sanitizers. */
#include "base/memory.h"
#include "base/thread.h"
#include "engine/loader.h"
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/image_files.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FILE_COUNT = 23,
    CORRUPT_FILE = 9,
    BATCH_SIZE = 4
};

static fl_error err;

static const char *file_path(int row) {
    return sandbox_path("images/%d/%02d.jpg", row / 12, row);
}

static int write_images(void **state) {
    sandbox_enter(state);
    mkdir(sandbox_path("%s", ""), 0700);
    mkdir(sandbox_path("images"), 0700);
    mkdir(sandbox_path("images/0"), 0700);
    mkdir(sandbox_path("images/1"), 0700);
    fl_arena arena = {0};
    for (int row = 0; row < FILE_COUNT; row++) {
        jpeg_file_spec spec = {.width = 30 + row, .height = 60 - row, .channels = 3};
        fl_bytes file = make_jpeg_file(&spec, &arena);
        sandbox_overwrite(file_path(row), 0, file.data, row == CORRUPT_FILE ? 700 : file.size);
    }
    fl_arena_free(&arena);
    return 0;
}

/* Replaces *data with what `call` derives from `base`, and returns from the caller on failure. */
#define DERIVE(call)                                                                               \
    do {                                                                                           \
        fl_dataset *base = *data;                                                                  \
        fl_status derived = (call);                                                                \
        fl_dataset_release(base);                                                                  \
        FL_TRY(derived);                                                                           \
    } while (0)

static fl_status add_key(void *user, fl_sample *sample, const fl_step_context *context,
                         fl_error *error) {
    (void)user;
    fl_value key = {.kind = FL_KIND_BYTES, .data = &context->random_key, .size_bytes = 8};
    return fl_sample_set(sample, "key", &key, error);
}

static fl_status make_dataset(bool has_function, fl_dataset **data) {
    const fl_arg crop[] = {FL_NUMBERS("size", 16)};
    const fl_arg colours[] = {FL_NUMBERS("mean", 0.4, 0.5, 0.6), FL_NUMBERS("std", 0.2)};
    FL_TRY(fl_dataset_image_folder(sandbox_path("images"), NULL, data, &err));
    DERIVE(fl_dataset_shuffle(base, data, &err));
    DERIVE(fl_dataset_map(base, "decode_image", NULL, 0, data, &err));
    DERIVE(fl_dataset_map(base, "random_resized_crop", crop, 1, data, &err));
    DERIVE(fl_dataset_map(base, "normalize", colours, 2, data, &err));
    if (has_function)
        DERIVE(fl_dataset_map_fn(base, "add_key", add_key, NULL, NULL, data, &err));
    DERIVE(fl_dataset_batch(base, BATCH_SIZE, false, data, &err));
    return FL_OK;
}

static fl_loader_options options_with(int threads) {
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = threads;
    options.on_error = FL_ON_ERROR_REPLACE;
    return options;
}

static fl_status make_loader(bool has_function, fl_loader_options options, fl_loader **loader) {
    fl_dataset *data;
    *loader = NULL;
    FL_TRY(make_dataset(has_function, &data));
    fl_status status = fl_loader_create(data, &options, loader, &err);
    fl_dataset_release(data);
    return status;
}

static uint64_t hash_batch(uint64_t hash, const fl_batch *batch) {
    for (size_t i = 0; i < fl_batch_field_count(batch); i++) {
        const char *name = fl_batch_field_name(batch, i);
        const fl_value *array = fl_batch_array(batch, name);
        const fl_value *values = array ? array : fl_batch_list(batch, name);
        for (int64_t j = 0; j < (array ? 1 : fl_batch_size(batch)); j++)
            hash = fl_hash_bytes(hash, values[j].data, values[j].size_bytes);
    }
    return hash;
}

/* Adds the next `steps` batches, across epochs, to *hash. */
static fl_status hash_steps(fl_loader *loader, int steps, uint64_t *hash) {
    while (steps > 0) {
        fl_batch *batch;
        fl_status status = fl_loader_next(loader, &batch, &err);
        if (status == FL_END)
            continue;
        FL_TRY(status);
        *hash = hash_batch(*hash, batch);
        fl_batch_release(batch);
        steps--;
    }
    return FL_OK;
}

static uint64_t hash_run(bool has_function, fl_loader_options options, int steps) {
    fl_loader *loader;
    uint64_t hash = 0;
    assert_ok(make_loader(has_function, options, &loader), &err);
    assert_ok(hash_steps(loader, steps, &hash), &err);
    fl_loader_destroy(loader);
    return hash;
}

static void bytes_are_the_same_at_any_thread_count(void **state) {
    (void)state;
    static const int counts[] = {1, 2, 7, 16, 64, 128};
    for (int has_function = 0; has_function < 2; has_function++) {
        uint64_t expected = hash_run(has_function, options_with(0), 20);
        for (size_t i = 0; i < FL_COUNT(counts); i++)
            assert_int_equal(hash_run(has_function, options_with(counts[i]), 20), expected);
    }
}

static void resume_is_exact_at_every_step(void **state) {
    (void)state;
    enum {
        STEPS = 8
    };
    uint64_t expected = hash_run(false, options_with(2), STEPS);
    for (int stop = 0; stop < STEPS; stop++) {
        fl_loader *first, *second;
        uint64_t hash = 0;
        char json[FL_STATE_CAPACITY];
        assert_ok(make_loader(false, options_with(3), &first), &err);
        assert_ok(make_loader(false, options_with(1), &second), &err);
        assert_ok(hash_steps(first, stop, &hash), &err);
        assert_ok(fl_loader_save_state(first, FL_AUTO, json, sizeof json, &err), &err);
        assert_ok(fl_loader_load_state(second, json, &err), &err);
        assert_ok(hash_steps(second, STEPS - stop, &hash), &err);
        assert_int_equal(hash, expected);
        fl_loader_destroy(first);
        fl_loader_destroy(second);
    }
}

static void an_epoch_ends_once_and_a_bad_sample_is_named(void **state) {
    (void)state;
    fl_loader *loader;
    fl_batch *batch;
    fl_loader_options options = options_with(2);
    assert_ok(make_loader(false, options, &loader), &err);
    assert_ok(hash_steps(loader, (int)fl_loader_length(loader), &(uint64_t){0}), &err);
    assert_int_equal(fl_loader_epoch(loader), 1);
    assert_int_equal(fl_loader_next(loader, &batch, &err), FL_END);
    assert_null(batch);
    assert_ok(fl_loader_next(loader, &batch, NULL), &err);
    fl_loader_destroy(loader);
    assert_int_equal(fl_batch_array(batch, "image")->size_bytes, BATCH_SIZE * 3 * 16 * 16 * 4);
    fl_batch_release(batch);

    options.on_error = FL_ON_ERROR_RAISE;
    assert_ok(make_loader(false, options, &loader), &err);
    assert_fails(hash_steps(loader, 6, &(uint64_t){0}), &err, FL_ERR_CORRUPT, "09.jpg");
    assert_true(err.has_sample);
    assert_int_equal(err.id, CORRUPT_FILE);
    assert_string_equal(err.stage, "decode");
    assert_int_equal(fl_loader_next(loader, &batch, NULL), FL_ERR_CORRUPT);
    fl_loader_destroy(loader);
}

static void evict_images(void) {
    for (int row = 0; row < FILE_COUNT; row++) {
        int fd = open(file_path(row), O_RDONLY);
        fdatasync(fd);
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        close(fd);
    }
}

static long background_samples(fl_loader *loader) {
    char json[2048];
    fl_loader_stats(loader, json, sizeof json);
    return strtol(strchr(strstr(json, "background_samples"), ':') + 1, NULL, 10);
}

/* Long enough to go from cold to warm and back, with jumps that drop reads in flight. */
static void reading_ahead_changes_no_byte(void **state) {
    (void)state;
    static const int64_t limits[] = {FL_AUTO, 1};
    uint64_t expected = hash_run(false, options_with(0), 100);
    long background = 0;
    for (size_t i = 0; i < FL_COUNT(limits); i++) {
        fl_loader *loader;
        fl_loader_options options = options_with(3);
        options.memory_limit_bytes = limits[i];
        assert_ok(make_loader(false, options, &loader), &err);
        for (int epoch = 5; epoch >= 0; epoch--) {
            evict_images();
            assert_ok(hash_steps(loader, 1, &(uint64_t){0}), &err);
            assert_ok(fl_loader_set_epoch(loader, epoch, &err), &err);
        }
        uint64_t hash = 0;
        assert_ok(hash_steps(loader, 90, &hash), &err);
        evict_images();
        assert_ok(hash_steps(loader, 10, &hash), &err);
        assert_int_equal(hash, expected);
        background += background_samples(loader);
        fl_loader_destroy(loader);
    }
    if (background == 0)
        skip(); /* the files lie in memory, as on tmpfs */
}

static atomic_int releases;

static void count_release(void *user) {
    (void)user;
    releases++;
}

static void wait_for_releases(int count) {
    while (releases < count)
        usleep(1000);
}

static void a_stuck_read_times_out_and_cleans_up_when_it_returns(void **state) {
    (void)state;
    static const char list[] = "path,label\npipe,0\n";
    sandbox_overwrite(sandbox_path("list.csv"), 0, list, strlen(list));
    assert_int_equal(mkfifo(sandbox_path("pipe"), 0600), 0);
    int writer = open(sandbox_path("pipe"), O_RDWR);
    fl_dataset *listed, *data;
    fl_loader *loader;
    fl_batch *batch;
    fl_loader_options options = options_with(1);
    options.timeout_seconds = 0.5;
    releases = 0;
    assert_ok(fl_dataset_manifest(sandbox_path("list.csv"), NULL, &listed, &err), &err);
    assert_ok(fl_dataset_map_fn(listed, "key", add_key, count_release, NULL, &data, &err), &err);
    assert_ok(fl_loader_create(data, &options, &loader, &err), &err);
    fl_dataset_release(listed);
    fl_dataset_release(data);

    assert_fails(fl_loader_next(loader, &batch, &err), &err, FL_ERR_TIMEOUT, "pipe), stage read");
    fl_loader_destroy(loader);
    assert_int_equal(releases, 0);
    /* A reader that has yet to open the pipe must not find it. */
    unlink(sandbox_path("pipe"));
    close(writer);
    wait_for_releases(1);
}

static atomic_int blocks_out, blocks_made;

static void *allocate_counted(void *user, size_t size_bytes) {
    (void)user;
    blocks_out++;
    blocks_made++;
    return aligned_alloc(64, fl_round_up(size_bytes, 64));
}

static void release_counted(void *user, void *memory, size_t size_bytes) {
    (void)user, (void)size_bytes;
    blocks_out--;
    free(memory);
}

static void an_allocator_outlives_the_last_batch(void **state) {
    (void)state;
    for (int recycles = 0; recycles < 2; recycles++) {
        fl_allocator allocator = {allocate_counted, release_counted, count_release, NULL, recycles};
        fl_loader_options options = options_with(2);
        options.allocator = &allocator;
        options.prefetch = 3; /* so that the buffers in use do not depend on the timing */
        releases = blocks_made = 0;
        fl_loader *loader;
        fl_batch *held;
        assert_ok(make_loader(false, options, &loader), &err);
        assert_ok(fl_loader_next(loader, &held, &err), &err);
        uint64_t before = hash_batch(0, held);
        assert_ok(hash_steps(loader, 40, &(uint64_t){0}), &err);
        assert_true(recycles ? blocks_made >= 4 * 40 : blocks_made < 40);
        fl_loader_destroy(loader);
        assert_int_equal(hash_batch(0, held), before);
        assert_int_equal(blocks_out, fl_batch_field_count(held));
        assert_int_equal(releases, 0);
        fl_batch_release(held);
        assert_int_equal(blocks_out, 0);
        assert_int_equal(releases, 1);
    }
}

static void the_callers_own_rows_come_back_in_order(void **state) {
    (void)state;
    static const int64_t rows[] = {7, 7, 1, CORRUPT_FILE, 0, 22, 3, 4, 5, 6};
    fl_loader *loader;
    fl_batch *batch;
    assert_ok(make_loader(false, (fl_loader_options)FL_LOADER_OPTIONS_INIT, &loader), &err);
    assert_ok(fl_loader_submit_rows(loader, 0, 0, rows, 3, &err), &err);
    assert_ok(fl_loader_submit_rows(loader, 0, 3, rows + 3, 1, &err), &err);
    assert_ok(fl_loader_submit_rows(loader, 0, 4, rows + 4, 6, &err), &err);
    assert_fails(fl_loader_submit_rows(loader, 0, 10, &(int64_t){FILE_COUNT}, 1, &err), &err,
                 FL_ERR_ARGUMENT, "from 0 to 22");

    assert_ok(fl_loader_take(loader, NULL, FL_NEVER, &batch, &err), &err);
    assert_memory_equal(fl_batch_array(batch, "__id__")->data, rows, 3 * sizeof *rows);
    fl_batch_release(batch);
    assert_fails(fl_loader_take(loader, NULL, FL_NEVER, &batch, &err), &err, FL_ERR_CORRUPT, "09");
    assert_ok(fl_loader_take(loader, NULL, FL_NEVER, &batch, &err), &err);
    assert_memory_equal(fl_batch_array(batch, "__id__")->data, rows + 4, 6 * sizeof *rows);
    fl_batch_release(batch);
    fl_loader_destroy(loader);
}

/* A failed allocation may cost speed or give an error, after which the loader goes on exactly. */
static void any_allocation_or_thread_may_fail(void **state) {
    (void)state;
    enum {
        STEPS = 3
    };
    for (int threads = 0; threads <= 2; threads += 2) {
        uint64_t expected = hash_run(true, options_with(threads), STEPS);
        /* Where every read counts as a wait, this keeps the reads ahead, and so the cases, few. */
        fl_loader_options options = options_with(threads);
        options.memory_limit_bytes = 60000;
        bool has_fired = true;
        for (int64_t count = 0; has_fired; count++) {
            fl_loader *loader;
            uint64_t hash = 0;
            fl_fault_after(count);
            fl_status status = make_loader(true, options, &loader);
            if (status == FL_OK)
                status = hash_steps(loader, STEPS, &hash);
            assert_true(status == FL_OK || status == FL_ERR_MEMORY);
            if (loader) {
                assert_ok(hash_steps(loader, STEPS - (int)fl_loader_step(loader), &hash), &err);
                assert_int_equal(hash, expected);
            }
            fl_loader_destroy(loader);
            has_fired = fl_fault_after(-1) < 0;
        }
    }
}

static fl_status choose_rows(int order, fl_dataset **data) {
    static const int64_t labels[] = {0, 1, 1, 1, 0, 1}, picked[] = {5, 0, 2};
    static const double weights[] = {1, 2, 3, 4, 5, 6}, halves[] = {0.5, 0.5};
    fl_column column = {.name = "label",
                        .values = fl_array_value(FL_INT64, 1, &(int64_t){6}, labels)};
    fl_dataset *parts[2];
    FL_TRY(fl_dataset_arrays(&column, 1, NULL, NULL, data, &err));
    fl_status status = fl_dataset_split(*data, halves, 2, 0, "label", parts, &err);
    fl_dataset_release(*data);
    *data = NULL;
    FL_TRY(status);
    status = fl_dataset_concat((const fl_dataset *const *)parts, 2, data, &err);
    fl_dataset_release(parts[0]);
    fl_dataset_release(parts[1]);
    FL_TRY(status);
    if (order == 0)
        DERIVE(fl_dataset_select(base, picked, FL_COUNT(picked), data, &err));
    else if (order == 1)
        DERIVE(fl_dataset_balanced(base, "label", data, &err));
    else
        DERIVE(fl_dataset_weighted(base, weights, 6, 0, order == 2, data, &err));
    return FL_OK;
}

static void any_allocation_may_fail_while_rows_are_chosen(void **state) {
    (void)state;
    for (int order = 0; order < 4; order++) {
        bool has_fired = true;
        for (int64_t count = 0; has_fired; count++) {
            fl_dataset *data = NULL;
            fl_loader *loader = NULL;
            fl_sample *sample = NULL;
            fl_fault_after(count);
            fl_status status = choose_rows(order, &data);
            if (status == FL_OK)
                status = fl_loader_create(data, NULL, &loader, &err);
            if (status == FL_OK)
                status = fl_loader_replay(loader, 1, 2, &sample, &err);
            has_fired = fl_fault_after(-1) < 0;
            assert_int_equal(status, has_fired ? FL_ERR_MEMORY : FL_OK);
            fl_loader_destroy(loader);
            fl_dataset_release(data);
            assert_true(has_fired ? !sample : fl_sample_get(sample, "label") != NULL);
            fl_sample_release(sample);
        }
    }
}

static void options_of_an_older_header_get_defaults(void **state) {
    (void)state;
    fl_loader *loader;
    fl_loader_options options = options_with(1);
    options.size = offsetof(fl_loader_options, rank);
    options.world_size = -5;
    assert_ok(make_loader(false, options, &loader), &err);
    assert_int_equal(fl_loader_length(loader), 6);
    fl_loader_destroy(loader);
    options.size = 0;
    assert_fails(make_loader(false, options, &loader), &err, FL_ERR_ARGUMENT, "FL_*_INIT");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_are_the_same_at_any_thread_count),
        cmocka_unit_test(resume_is_exact_at_every_step),
        cmocka_unit_test(an_epoch_ends_once_and_a_bad_sample_is_named),
        cmocka_unit_test(reading_ahead_changes_no_byte),
        cmocka_unit_test(a_stuck_read_times_out_and_cleans_up_when_it_returns),
        cmocka_unit_test(an_allocator_outlives_the_last_batch),
        cmocka_unit_test(the_callers_own_rows_come_back_in_order),
        cmocka_unit_test(any_allocation_or_thread_may_fail),
        cmocka_unit_test(any_allocation_may_fail_while_rows_are_chosen),
        cmocka_unit_test(options_of_an_older_header_get_defaults),
    };
    return cmocka_run_group_tests(tests, write_images, sandbox_leave);
}
