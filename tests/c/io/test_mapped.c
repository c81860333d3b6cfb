/* Checks of mapped files, which the batches in hand share. */
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/tables.h"

#include "base/thread.h"
#include "local/mapped.h"

#include <stdio.h>
#include <unistd.h>

enum {
    FILES = 64,
    WINDOWS = 256, /* in each */
    LENGTH = 8,
    BATCH = 32
};

static fl_mapped_checks first, second;

static void read_for(fl_mapped_checks *checks, fl_mapped_file *file) {
    char byte;
    fl_error err;
    fl_mapped_defer(checks);
    fl_status status = fl_mapped_read(file, (fl_bytes){fl_mapped_bytes(file).data, 1}, &byte, &err);
    fl_mapped_defer(NULL);
    assert_ok(status, &err);
}

static void a_check_covers_only_the_reads_that_ended_before_it(void **state) {
    (void)state;
    fl_mapped_file *file;
    fl_error err;
    assert_ok(fl_mapped_open(data_write("a", "old", 3), "a", 0, &file, &err), &err);
    int checked_count = 0;
    for (int round = 1; round <= 2; round++) {
        read_for(&first, file);
        read_for(&second, file);
        fl_mapped_seal(&first);
        if (round == 1)
            fl_mapped_seal(&second);
        assert_ok(fl_mapped_verify(&first, &checked_count, &err), &err);
        if (round == 1)
            assert_ok(fl_mapped_verify(&second, &checked_count, &err), &err);
        assert_int_equal(checked_count, round);
    }
    sandbox_overwrite(data_path("a"), 0, "new", 3);
    read_for(&second, file);
    fl_mapped_seal(&second);
    assert_fails(fl_mapped_verify(&second, NULL, &err), &err, FL_ERR_CHANGED, "a: the file was");
    fl_mapped_close(file);
}

static void write_file(int number, uint16_t token, bool is_new) {
    uint16_t tokens[WINDOWS * LENGTH];
    for (size_t i = 0; i < FL_COUNT(tokens); i++)
        tokens[i] = token;
    char name[16];
    snprintf(name, sizeof name, "%02d.bin", number);
    if (is_new)
        data_write(name, tokens, sizeof tokens);
    else
        sandbox_overwrite(data_path(name), 0, tokens, sizeof tokens);
}

/* Every token of a file is its number. `step` may be NULL. */
static fl_loader *load_files(fl_step_fn step, void *user, int threads) {
    for (int i = 0; i < FILES; i++)
        write_file(i, (uint16_t)i, true);
    fl_tokens_options windows = FL_TOKENS_OPTIONS_INIT;
    windows.length = LENGTH;
    windows.has_dtype = true;
    const char *pattern = data_path("*.bin");
    fl_dataset *stages[4] = {0};
    fl_error err;
    assert_ok(fl_dataset_tokens(&pattern, 1, &windows, &stages[0], &err), &err);
    if (step)
        assert_ok(fl_dataset_map_fn(stages[0], "step", step, NULL, user, &stages[1], &err), &err);
    assert_ok(fl_dataset_shuffle(stages[step != NULL], &stages[2], &err), &err);
    assert_ok(fl_dataset_batch(stages[2], BATCH, false, &stages[3], &err), &err);
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = threads;
    options.timeout_seconds = 30;
    fl_loader *loader;
    assert_ok(fl_loader_create(stages[3], &options, &loader, &err), &err);
    for (size_t i = 0; i < FL_COUNT(stages); i++)
        fl_dataset_release(stages[i]);
    return loader;
}

static fl_status take(fl_loader *loader, int batch_count, fl_error *err) {
    for (int taken = 0; taken < batch_count; taken++) {
        fl_batch *batch;
        FL_TRY(fl_loader_next(loader, &batch, err));
        const int64_t *ids = fl_batch_array(batch, "__id__")->data;
        const int64_t *tokens = fl_batch_array(batch, "input_ids")->data;
        for (int i = 0; i < BATCH * LENGTH; i++)
            assert_int_equal(tokens[i], ids[i / LENGTH] / WINDOWS);
        fl_batch_release(batch);
    }
    return FL_OK;
}

static void one_changed_file_among_many_reaches_no_batch(void **state) {
    (void)state;
    for (int round = 0; round < 6; round++) {
        fl_loader *loader = load_files(NULL, NULL, 1 + round / 2);
        fl_error err;
        assert_ok(take(loader, 250 + 7 * round, &err), &err);
        if (round % 2)
            assert_int_equal(truncate(data_path("17.bin"), 0), 0);
        else
            write_file(17, 999, false);
        assert_fails(take(loader, 200, &err), &err, FL_ERR_CHANGED, "17.bin");
        fl_loader_destroy(loader);
    }
}

enum {
    STUCK_BATCH = 300
};

static fl_status get_stuck(void *user, fl_sample *sample, const fl_step_context *context,
                           fl_error *err) {
    (void)sample, (void)err;
    /* An earlier sample whose read had to wait still needs a thread, so none sticks before then. */
    static atomic_int earlier_count;
    bool is_earlier = context->position < (int64_t)STUCK_BATCH * BATCH;
    earlier_count += is_earlier;
    while (!is_earlier && earlier_count == STUCK_BATCH * BATCH && !*(atomic_bool *)user)
        usleep(1000);
    return FL_OK;
}

static void batches_that_are_made_come_although_every_thread_is_stuck(void **state) {
    (void)state;
    static atomic_bool is_freed;
    fl_loader *loader = load_files(get_stuck, &is_freed, 2);
    fl_error err;
    fl_status status = take(loader, STUCK_BATCH, &err);
    is_freed = true;
    assert_ok(status, &err);
    assert_ok(take(loader, 100, &err), &err);
    fl_loader_destroy(loader);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED(a_check_covers_only_the_reads_that_ended_before_it),
        SANDBOXED(one_changed_file_among_many_reaches_no_batch),
        SANDBOXED(batches_that_are_made_come_although_every_thread_is_stuck),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
