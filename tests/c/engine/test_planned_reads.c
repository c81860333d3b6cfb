/* Shared chunks, reads that follow the draw and further rounds, through a source and an operation
 * whose every byte can be told from the file. Each test runs on a local file and on a remote one.
 */
#include "base/random.h"
#include "base/thread.h"
#include "pipeline/dataset.h"
#include "support/byte_server.h"
#include "support/cache_sandbox.h"
#include "support/check.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ROWS = 240,
    ROW_BYTES = 1000,
    FILE_BYTES = ROWS * ROW_BYTES,
    WINDOW_BYTES = 16,
    /* Two columns, which are cut into chunks at different rows. */
    COLUMNS = 2,
    MOST_CHUNKS = 100,
    EXPANSION = 50, /* what a chunk claims to take once decoded, for each stored byte */
};
static const int64_t chunk_rows[COLUMNS] = {20, 30};
static const char *const column_names[COLUMNS] = {"left", "right"};

static uint8_t content[FILE_BYTES];
static char uri[2048];
static fl_error err;
static atomic_int decodes[COLUMNS * MOST_CHUNKS], live_chunks, most_live_chunks, live_states;
static _Atomic fl_status first_chunks_fate;

static fl_extent extent_at(uint64_t offset, uint64_t size_bytes) {
    return (fl_extent){.uri = uri, .offset = offset, .size_bytes = size_bytes};
}

static uint64_t draw_offset(uint64_t key) {
    return fl_rng_next(&(fl_rng){key, 0}) % (FILE_BYTES - WINDOW_BYTES);
}

/* Where a window points, which only its bytes tell. */
static uint64_t follow(const uint8_t *window) {
    return (uint64_t)window[0] << 8 | window[1];
}

/* ---- The source ---- */

static size_t stored_bytes(uint64_t number) {
    return (size_t)chunk_rows[number / MOST_CHUNKS] * ROW_BYTES;
}

static fl_status plan_chunk(const void *owner, uint64_t number, fl_sample *stored,
                            fl_error *error) {
    (void)owner;
    size_t size_bytes = stored_bytes(number);
    return fl_sample_append_extent(stored, "bytes",
                                   extent_at(number % MOST_CHUNKS * size_bytes, size_bytes), error);
}

static fl_status decode_chunk(const void *owner, uint64_t number, const fl_sample *stored,
                              void **decoded, size_t *size_bytes, fl_error *error) {
    (void)owner;
    decodes[number]++;
    if (number == 0 && first_chunks_fate != FL_OK)
        return fl_fail(error, first_chunks_fate, "the first chunk is bad");
    const fl_value *bytes = fl_sample_get(stored, "bytes");
    uint8_t *inverted = *decoded = fl_clone(bytes->data, bytes->size_bytes, 1);
    if (!inverted)
        return fl_fail_memory(error);
    for (size_t i = 0; i < bytes->size_bytes; i++)
        inverted[i] ^= 0xff;
    *size_bytes = bytes->size_bytes * EXPANSION;
    int live = ++live_chunks, most = most_live_chunks;
    while (live > most && !atomic_compare_exchange_weak(&most_live_chunks, &most, live))
        continue;
    return FL_OK;
}

static void release_chunk(const void *owner, void *decoded) {
    (void)owner;
    live_chunks--;
    fl_free(decoded);
}

static fl_chunk_key chunk_of(const fl_table *table, int64_t row, int column) {
    static const fl_chunk_type type = {plan_chunk, decode_chunk, release_chunk, false};
    return (fl_chunk_key){&type, table,
                          (uint64_t)((int64_t)column * MOST_CHUNKS + row / chunk_rows[column])};
}

static fl_status request_column(const fl_table *table, int64_t row, int column, fl_sample *sample,
                                fl_error *error) {
    fl_chunk_key key = chunk_of(table, row, column);
    return fl_sample_request_chunk(sample, key, stored_bytes(key.number) * EXPANSION, error);
}

static fl_value window_value(const void *data) {
    return fl_array_value(FL_UINT8, 1, &(int64_t){WINDOW_BYTES}, data);
}

static fl_status put_offset(fl_sample *sample, uint64_t offset, fl_error *error) {
    fl_value value = fl_array_value(FL_UINT64, 0, NULL, &offset);
    return fl_sample_set(sample, "offset", &value, error);
}

static fl_status put_columns(const fl_table *table, int64_t row, fl_sample *sample,
                             fl_error *error) {
    for (int column = 0; column < COLUMNS; column++) {
        const uint8_t *chunk = fl_sample_chunk(sample, chunk_of(table, row, column));
        FL_TRY(fl_sample_append(sample, column_names[column],
                                window_value(chunk + row % chunk_rows[column] * ROW_BYTES), error));
    }
    return FL_OK;
}

static fl_status load_columns(const fl_table *table, int64_t row, fl_sample *sample,
                              fl_error *error) {
    FL_TRY(request_column(table, row, 0, sample, error));
    return request_column(table, row, 1, sample, error);
}

static fl_status load_windows(const fl_table *table, int64_t row, fl_sample *sample,
                              fl_error *error) {
    uint64_t offset = draw_offset(fl_hash_text(sample->random_key, "windows"));
    FL_TRY(put_offset(sample, offset, error));
    FL_TRY(request_column(table, row, 0, sample, error));
    return fl_sample_append_extent(sample, "first", extent_at(offset, WINDOW_BYTES), error);
}

static fl_status request_second(fl_sample *sample, fl_error *error) {
    uint64_t offset = follow(fl_sample_get(sample, "first")->data);
    FL_TRY(fl_sample_append_extent(sample, "second", extent_at(offset, WINDOW_BYTES), error));
    return FL_PENDING;
}

static fl_status unpack_windows(const fl_table *table, int64_t row, fl_sample *sample,
                                fl_error *error) {
    if (sample->round > 0)
        return put_columns(table, row, sample, error);
    FL_TRY(request_column(table, row, 1, sample, error));
    return request_second(sample, error);
}

static fl_status load_file(const fl_table *table, int64_t row, fl_sample *sample, fl_error *error) {
    (void)table, (void)row;
    return fl_sample_append_extent(sample, "first", extent_at(0, FL_WHOLE_OBJECT), error);
}

static void close_table(fl_table *table) {
    (void)table;
}

static const fl_table_ops columns = {
    .name = "columns", .load = load_columns, .unpack = put_columns, .close = close_table};
static const fl_table_ops windows = {
    .name = "windows", .load = load_windows, .unpack = unpack_windows, .close = close_table};
static const fl_table_ops files = {.name = "files", .load = load_file, .close = close_table};

static fl_status add_window_fields(fl_schema *schema, fl_error *error) {
    fl_value bytes = fl_bytes_value(FL_KIND_BYTES, NULL, 0);
    FL_TRY(fl_schema_put(schema, "offset", fl_array_value(FL_UINT64, 0, NULL, NULL), false, error));
    FL_TRY(fl_schema_put(schema, "first", bytes, false, error));
    return fl_schema_put(schema, "second", bytes, false, error);
}

/* ---- The operation: the same two windows, in place of a whole file ---- */

static fl_status check_op(const fl_op *op, fl_schema *schema, fl_error *error) {
    (void)op;
    return add_window_fields(schema, error);
}

static fl_status plan_op(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                         fl_error *error) {
    (void)op;
    uint64_t offset = draw_offset(call->context.random_key);
    fl_sample_find(sample, "first")->extent = extent_at(offset, WINDOW_BYTES);
    return put_offset(sample, offset, error);
}

static void release_state(void *state) {
    live_states--;
    fl_free(state);
}

static fl_status apply_op(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                          fl_error *error) {
    (void)call;
    void **state = fl_sample_thread_state(sample, op, release_state);
    if (state && !*state &&
        (*state = fl_clone((pthread_t[]){pthread_self()}, 1, sizeof(pthread_t))))
        live_states++;
    if (!state || !*state)
        return fl_fail_memory(error);
    if (!pthread_equal(*(pthread_t *)*state, pthread_self()))
        return fl_fail(error, FL_ERR_ARGUMENT, "this is another thread's state");
    return sample->round ? FL_OK : request_second(sample, error);
}

static fl_status ask_for_ever(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                              fl_error *error) {
    (void)op, (void)sample, (void)call, (void)error;
    return FL_PENDING;
}

static atomic_int planning, overlaps;

/* As a look into a cache folder on a slow file system. */
static fl_status plan_slowly(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                             fl_error *error) {
    overlaps += planning++ > 0;
    usleep(2000);
    planning--;
    return fl_holds_lock() ? fl_fail(error, FL_ERR_ARGUMENT, "a lock is held")
                           : plan_op(op, sample, call, error);
}

static atomic_bool is_stuck, has_timed_out;

static fl_status plan_stuck(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                            fl_error *error) {
    if (call->context.epoch == 0 && call->row == 24)
        for (is_stuck = true; is_stuck;)
            usleep(1000);
    return plan_op(op, sample, call, error);
}

static fl_status time_out_once(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                               fl_error *error) {
    if (call->row == 0 && !atomic_exchange(&has_timed_out, true))
        return fl_fail(error, FL_ERR_TIMEOUT, "its server is slow");
    return apply_op(op, sample, call, error);
}

static char other_uri[2048];

static fl_status plan_other(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                            fl_error *error) {
    (void)op, (void)call;
    return fl_sample_append_extent(sample, "other", (fl_extent){.uri = other_uri, .size_bytes = 1},
                                   error);
}

static atomic_int other_reads;

static fl_status read_other(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                            fl_error *error) {
    const fl_value *other = fl_sample_get(sample, "other");
    if (!other) {
        FL_TRY(plan_other(op, sample, call, error));
        return FL_PENDING;
    }
    other_reads++;
    uint64_t byte = *(const uint8_t *)other->data;
    sample->count = 0;
    return put_offset(sample, byte, error);
}

static const fl_op_type stuck_op = {
    .name = "stuck", .check = check_op, .plan_reads = plan_stuck, .apply = apply_op};
static const fl_op_type timeout_op = {
    .name = "timeout", .check = check_op, .plan_reads = plan_op, .apply = time_out_once};
static const fl_op_type other_ops[] = {
    {.name = "planned", .check = check_op, .plan_reads = plan_other, .apply = read_other},
    {.name = "second round", .check = check_op, .apply = read_other}};
static const fl_op_type slow_op = {
    .name = "slow", .check = check_op, .plan_reads = plan_slowly, .apply = apply_op};
static const fl_op_type window_op = {.name = "window",
                                     .is_random = true,
                                     .check = check_op,
                                     .plan_reads = plan_op,
                                     .apply = apply_op};
static const fl_op_type endless_op = {.name = "endless", .check = check_op, .apply = ask_for_ever};

/* ---- Running them ---- */

typedef struct setup {
    const fl_table_ops *source;
    const fl_op_type *op;
    bool shuffles;
    int threads;
    int64_t memory_limit_bytes;
    fl_on_error on_error;
} setup;

static fl_dataset *make_rows(setup given) {
    fl_table *table = fl_table_create(given.source, sizeof *table);
    table->rows = ROWS;
    table->is_random = given.source == &windows;
    for (int column = 0; given.source != &files && column < COLUMNS; column++)
        assert_ok(
            fl_schema_put(&table->schema, column_names[column], window_value(NULL), false, &err),
            &err);
    if (given.source == &windows)
        assert_ok(add_window_fields(&table->schema, &err), &err);
    fl_dataset *rows, *mapped;
    assert_ok(fl_dataset_adopt_table(FL_OK, table, &rows, &err), &err);
    if (!given.op)
        return rows;
    assert_ok(fl_dataset_adopt_op(rows, FL_OK, fl_op_allocate(given.op), &mapped, &err), &err);
    fl_dataset_release(rows);
    return mapped;
}

static fl_loader *make_loader(setup given) {
    fl_dataset *rows = make_rows(given), *shuffled, *batches;
    fl_loader *loader;
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = given.threads;
    options.on_error = given.on_error;
    options.memory_limit_bytes = given.memory_limit_bytes ? given.memory_limit_bytes : FL_AUTO;
    assert_ok(fl_dataset_shuffle(rows, &shuffled, &err), &err);
    assert_ok(fl_dataset_batch(given.shuffles ? shuffled : rows, 24, false, &batches, &err), &err);
    assert_ok(fl_loader_create(batches, &options, &loader, &err), &err);
    fl_dataset_release(rows);
    fl_dataset_release(shuffled);
    fl_dataset_release(batches);
    for (size_t i = 0; i < FL_COUNT(decodes); i++)
        decodes[i] = 0;
    most_live_chunks = 0;
    /* Where the file system allows it, local reads then have to wait, too. */
    int fd = open(uri, O_RDONLY);
    if (fd >= 0) {
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        close(fd);
    }
    return loader;
}

static void destroy(fl_loader *loader) {
    fl_loader_destroy(loader);
    assert_int_equal(live_chunks, 0);
    assert_int_equal(live_states, 0);
}

static void check_column(int64_t id, const uint8_t *got) {
    for (int i = 0; i < WINDOW_BYTES; i++)
        assert_int_equal(got[i], content[id * ROW_BYTES + i] ^ 0xff);
}

static void check_windows(uint64_t offset, const fl_value *first, const fl_value *second) {
    assert_true(first->size_bytes == WINDOW_BYTES && second->size_bytes == WINDOW_BYTES);
    assert_memory_equal(first->data, content + offset, WINDOW_BYTES);
    assert_memory_equal(second->data, content + follow(content + offset), WINDOW_BYTES);
}

/* Checks every byte of the next batch, and adds its ids and draws to *hash. */
static fl_status check_batch(fl_loader *loader, uint64_t *hash) {
    fl_batch *batch;
    FL_TRY(fl_loader_next(loader, &batch, &err));
    const int64_t *ids = fl_batch_array(batch, "__id__")->data;
    const fl_value *offsets = fl_batch_array(batch, "offset");
    for (int64_t i = 0; i < fl_batch_size(batch); i++) {
        uint64_t offset = offsets ? ((const uint64_t *)offsets->data)[i] : 0;
        *hash = fl_hash_add(fl_hash_add(*hash, (uint64_t)ids[i]), offset);
        if (offsets)
            check_windows(offset, &fl_batch_list(batch, "first")[i],
                          &fl_batch_list(batch, "second")[i]);
        for (int column = 0; column < COLUMNS && fl_batch_array(batch, "left"); column++)
            check_column(ids[i],
                         (const uint8_t *)fl_batch_array(batch, column_names[column])->data +
                             i * WINDOW_BYTES);
    }
    fl_batch_release(batch);
    return FL_OK;
}

static uint64_t check_epoch(fl_loader *loader) {
    uint64_t hash = 0;
    fl_status status;
    while ((status = check_batch(loader, &hash)) == FL_OK)
        continue;
    assert_ok(status == FL_END ? FL_OK : status, &err);
    return hash;
}

static void assert_each_decoded_once(void) {
    for (int column = 0; column < COLUMNS; column++)
        for (int64_t i = 0; i < ROWS / chunk_rows[column]; i++)
            assert_int_equal(decodes[(int64_t)column * MOST_CHUNKS + i], 1);
}

static const int thread_counts[] = {0, 1, 3, 128};

static void each_chunk_is_read_and_decoded_once(void **state) {
    (void)state;
    for (size_t i = 0; i < FL_COUNT(thread_counts); i++) {
        byte_server.sent_bytes = 0;
        fl_loader *loader =
            make_loader((setup){&columns, .shuffles = true, .threads = thread_counts[i]});
        assert_int_not_equal(check_epoch(loader), check_epoch(loader));
        assert_each_decoded_once();
        /* Remote reads are rounded to pages. */
        assert_in_range(byte_server.sent_bytes, 0, COLUMNS * FILE_BYTES / 10 * 11);
        destroy(loader);
    }
}

static void chunks_keep_to_the_memory_limit(void **state) {
    (void)state;
    /* The chunks' share of the first holds 6 of the 20, and that of the second none. */
    static const int64_t limits[] = {16 << 20, 1};
    for (size_t i = 0; i < FL_COUNT(limits); i++) {
        for (int shuffles = 0; shuffles < 2; shuffles++) {
            fl_loader *loader =
                make_loader((setup){&columns, NULL, shuffles, 16, .memory_limit_bytes = limits[i]});
            check_epoch(loader);
            /* Those that were evicted are freed a moment after their successors are begun. */
            assert_in_range(most_live_chunks, COLUMNS, i ? 4 : 10);
            destroy(loader);
        }
    }
}

static void reads_follow_the_draw_and_earlier_reads(void **state) {
    (void)state;
    static const setup setups[] = {{&windows, .shuffles = true},
                                   {&files, &window_op, .shuffles = true}};
    for (size_t kind = 0; kind < FL_COUNT(setups); kind++) {
        uint64_t expected = 0;
        for (size_t i = 0; i < FL_COUNT(thread_counts); i++) {
            setup given = setups[kind];
            given.threads = thread_counts[i];
            byte_server.sent_bytes = 0;
            fl_loader *loader = make_loader(given);
            uint64_t hash = check_epoch(loader);
            expected = i ? expected : hash;
            assert_int_equal(hash, expected);
            if (given.op) {
                assert_in_range(live_states, 1, FL_MAX(given.threads, 1));
                assert_in_range(byte_server.sent_bytes, 0, ROWS * FILE_BYTES / 10);
            } else {
                assert_each_decoded_once();
            }
            destroy(loader);
        }
    }
}

static void slow_planning_runs_ahead_on_many_threads(void **state) {
    (void)state;
    overlaps = 0;
    fl_loader *loader = make_loader((setup){&files, &slow_op, .threads = 1});
    check_epoch(loader);
    destroy(loader);
    /* Only remote reads are sure to wait. */
    assert_true(overlaps > 0 || uri[0] == '/');
}

static void a_replay_draws_as_its_batch_did(void **state) {
    (void)state;
    fl_loader *loader = make_loader((setup){&windows, .threads = 2});
    fl_batch *batch;
    fl_sample *same, *later;
    assert_ok(fl_loader_next(loader, &batch, &err), &err);
    assert_ok(fl_loader_replay(loader, 0, 7, &same, &err), &err);
    assert_ok(fl_loader_replay(loader, 1, 7, &later, &err), &err);
    destroy(loader);
    uint64_t offset = ((const uint64_t *)fl_batch_array(batch, "offset")->data)[7];
    check_windows(offset, fl_sample_get(same, "first"), fl_sample_get(same, "second"));
    check_column(7, fl_sample_get(same, "right")->data);
    assert_memory_not_equal(fl_sample_get(later, "offset")->data, &offset, sizeof offset);
    fl_sample_release(same);
    fl_sample_release(later);
    fl_batch_release(batch);
}

static void a_bad_chunk_fails_its_own_samples_alone(void **state) {
    (void)state;
    uint64_t hash = 0;
    first_chunks_fate = FL_ERR_CORRUPT;
    fl_loader *loader = make_loader((setup){&columns, .threads = 8, .on_error = FL_ON_ERROR_SKIP});
    for (uint64_t id = (uint64_t)chunk_rows[0]; id < ROWS; id++)
        hash = fl_hash_add(fl_hash_add(hash, id), 0);
    assert_int_equal(check_epoch(loader), hash);
    assert_int_equal(decodes[0], 1);
    destroy(loader);

    for (size_t i = 0; i < FL_COUNT(thread_counts); i++) {
        loader = make_loader(
            (setup){&columns, .threads = thread_counts[i], .on_error = FL_ON_ERROR_REPLACE});
        hash = i ? hash : check_epoch(loader);
        if (i)
            assert_int_equal(check_epoch(loader), hash);
        destroy(loader);
    }

    /* A failure of the storage is not remembered. */
    first_chunks_fate = FL_ERR_STORAGE;
    loader = make_loader((setup){&columns, .threads = 1});
    assert_fails(check_batch(loader, &hash), &err, FL_ERR_STORAGE,
                 "sample 0, stage read: the first chunk");
    first_chunks_fate = FL_OK;
    check_epoch(loader);
    destroy(loader);
}

static void jumps_and_closes_leave_nothing_behind(void **state) {
    (void)state;
    for (int steps = 1; steps < 6; steps++) {
        fl_loader *loader = make_loader(
            (setup){&windows, NULL, true, 8, .memory_limit_bytes = steps % 2 ? 16 << 20 : 0});
        for (int epoch = steps; epoch > 0; epoch--) {
            assert_ok(fl_loader_set_epoch(loader, epoch, &err), &err);
            assert_ok(check_batch(loader, &(uint64_t){0}), &err);
        }
        destroy(loader);
    }
}

static void a_stuck_read_does_not_hold_up_a_jump(void **state) {
    (void)state;
    if (uri[0] == '/') /* only remote reads are sure to leave the compute thread */
        skip();
    fl_loader *loader =
        make_loader((setup){&files, &stuck_op, .threads = 1, .memory_limit_bytes = 1});
    assert_ok(check_batch(loader, &(uint64_t){0}), &err);
    while (!is_stuck)
        usleep(1000);
    assert_ok(fl_loader_set_epoch(loader, 1, &err), &err);
    alarm(60);
    assert_ok(check_batch(loader, &(uint64_t){0}), &err);
    alarm(0);
    is_stuck = false;
    destroy(loader);
}

static void a_sample_that_times_out_loses_no_batch(void **state) {
    (void)state;
    has_timed_out = true;
    fl_loader *loader = make_loader((setup){&files, &timeout_op, .threads = 2});
    uint64_t expected = check_epoch(loader);
    destroy(loader);
    has_timed_out = false;
    loader = make_loader((setup){&files, &timeout_op, .threads = 2});
    assert_fails(check_batch(loader, &(uint64_t){0}), &err, FL_ERR_TIMEOUT, "its server is slow");
    assert_int_equal(check_epoch(loader), expected);
    destroy(loader);
}

static void endless_rounds_and_a_cache_of_draws_are_refused(void **state) {
    (void)state;
    fl_loader *loader = make_loader((setup){&windows, &endless_op, .threads = 2});
    assert_fails(check_batch(loader, &(uint64_t){0}), &err, FL_ERR_LIMIT,
                 "endless: it needs more than 64 rounds");
    destroy(loader);
    fl_dataset *rows = make_rows((setup){.source = &windows}), *cached;
    assert_fails(fl_dataset_cache(rows, NULL, &cached, &err), &err, FL_ERR_ARGUMENT,
                 "windows is random");
    fl_dataset_release(rows);
}

static uint8_t first_cached_byte(void) {
    fl_dataset *rows = make_rows((setup){.source = &columns}), *cached, *batches;
    fl_loader *loader;
    fl_batch *batch;
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = 0;
    assert_ok(fl_dataset_cache(rows, NULL, &cached, &err), &err);
    assert_ok(fl_dataset_batch(cached, 1, false, &batches, &err), &err);
    assert_ok(fl_loader_create(batches, &options, &loader, &err), &err);
    decodes[0] = 0;
    assert_ok(fl_loader_next(loader, &batch, &err), &err);
    uint8_t byte = *(const uint8_t *)fl_batch_array(batch, "left")->data;
    fl_batch_release(batch);
    destroy(loader);
    fl_dataset_release(batches);
    fl_dataset_release(cached);
    fl_dataset_release(rows);
    return byte ^ 0xff;
}

static void cache_follows_the_file_behind_a_chunk(void **state) {
    (void)state;
    assert_int_equal(first_cached_byte(), content[0]);
    assert_int_equal(first_cached_byte(), content[0]);
    assert_int_equal(decodes[0], 0);
    content[0]++;
    sandbox_overwrite(uri, 0, content, 1);
    assert_int_equal(first_cached_byte(), content[0]);
}

/* The second look is answered by the cache in memory, if there is one before that on disk. */
static uint64_t cached_other_byte(const fl_op_type *op, bool has_two_caches) {
    fl_dataset *rows = make_rows((setup){&files, .op = op}), *in_memory, *on_disk;
    fl_step_cache_options options = FL_STEP_CACHE_OPTIONS_INIT;
    options.store = FL_STEP_STORE_MEMORY;
    assert_ok(fl_dataset_cache(rows, &options, &in_memory, &err), &err);
    options.store = FL_STEP_STORE_DISK;
    options.key = "1";
    assert_ok(fl_dataset_cache(has_two_caches ? in_memory : rows, &options, &on_disk, &err), &err);
    uint64_t byte = 0;
    for (int look = 0; look < 2; look++) {
        fl_sample *sample;
        assert_ok(fl_dataset_compute(on_disk, &(fl_ticket){0}, &sample, &err), &err);
        byte = *(const uint64_t *)fl_sample_get(sample, "offset")->data;
        fl_sample_release(sample);
    }
    fl_dataset_release(on_disk);
    fl_dataset_release(in_memory);
    fl_dataset_release(rows);
    return byte;
}

static void cache_is_never_stale_after_a_later_read(void **state) {
    (void)state;
    snprintf(other_uri, sizeof other_uri, "%s", sandbox_path("other"));
    for (uint8_t i = 0; i < 8; i++) {
        sandbox_overwrite(other_uri, 0, &i, 1);
        assert_int_equal(cached_other_byte(&other_ops[i / 4], i & 2), i);
    }
    /* The source's own file is in the key. */
    snprintf(other_uri, sizeof other_uri, "%s", uri);
    for (size_t i = 0; i < FL_COUNT(other_ops); i++) {
        other_reads = 0;
        assert_int_equal(cached_other_byte(&other_ops[i], false), content[0]);
        assert_int_equal(other_reads, 1);
    }
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    for (int64_t count = 0, left = -1; left < 0; count += 1 + count / 32) {
        fl_loader *loader = make_loader((setup){&windows, .threads = 2, .memory_limit_bytes = 1});
        fl_fault_after(count);
        fl_status status = check_batch(loader, &(uint64_t){0});
        left = fl_fault_after(-1);
        if (status != FL_ERR_MEMORY)
            assert_ok(status, &err);
        /* The failure may have met the batch after, which was in the making. */
        if ((status = check_batch(loader, &(uint64_t){0})) == FL_ERR_MEMORY)
            status = check_batch(loader, &(uint64_t){0});
        assert_ok(status, &err);
        destroy(loader);
    }
}

static int use_local_file(void **state) {
    if (sandbox_enter(state))
        return 1;
    sandbox_overwrite(sandbox_path("rows"), 0, sandbox_fill(1, content, FILE_BYTES).data,
                      FILE_BYTES);
    snprintf(uri, sizeof uri, "%s", sandbox_path("rows"));
    int fd = open(uri, O_RDONLY);
    return fdatasync(fd) || close(fd);
}

#ifdef FL_HAVE_REMOTE
static int use_server(void **state) {
    if (sandbox_enter(state) || fl_cache_set_tiers("none", NULL) != FL_OK ||
        server_start((fl_bytes){content, FILE_BYTES}))
        return 1;
    snprintf(uri, sizeof uri, "%s", byte_server.uri);
    return 0;
}

static int leave_server(void **state) {
    server_stop();
    return sandbox_leave(state);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_chunk_is_read_and_decoded_once),
        cmocka_unit_test(chunks_keep_to_the_memory_limit),
        cmocka_unit_test(reads_follow_the_draw_and_earlier_reads),
        cmocka_unit_test(slow_planning_runs_ahead_on_many_threads),
        cmocka_unit_test(a_replay_draws_as_its_batch_did),
        cmocka_unit_test(a_bad_chunk_fails_its_own_samples_alone),
        cmocka_unit_test(jumps_and_closes_leave_nothing_behind),
        cmocka_unit_test(a_stuck_read_does_not_hold_up_a_jump),
        cmocka_unit_test(a_sample_that_times_out_loses_no_batch),
        cmocka_unit_test(endless_rounds_and_a_cache_of_draws_are_refused),
        cmocka_unit_test(any_allocation_may_fail),
    };
    int failures = cmocka_run_group_tests_name("local", tests, use_local_file, sandbox_leave);
    const struct CMUnitTest edits[] = {cmocka_unit_test(cache_follows_the_file_behind_a_chunk),
                                       cmocka_unit_test(cache_is_never_stale_after_a_later_read)};
    failures += cmocka_run_group_tests_name("edited", edits, use_local_file, sandbox_leave);
#ifdef FL_HAVE_REMOTE
    failures += cmocka_run_group_tests_name("remote", tests, use_server, leave_server);
#endif
    return failures;
}
