/* A table of Parquet under threads and failing allocations. pyarrow's files are tested from Python;
 * these are written here, with a decoder that knows only them. */
#include "pipeline/dataset.h"
#include "sources/columnar/parquet.h"
#include "sources/varint.h"
#include "support/cache_sandbox.h"
#include "support/check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FILES = 3,
    GROUPS = 2,
    GROUP_ROWS = 10,
    ROWS = FILES * GROUPS * GROUP_ROWS,
    VALUE_BYTES = 2000,
    /* Thrift's types */
    I32 = 5,
    I64 = 6,
    BINARY = 8,
    LIST = 9,
    STRUCT = 12
};

static fl_error err;
static atomic_int decodings;
static uint8_t file[1 << 16], *end;
static char paths[FILES][512];
static uint64_t numbers_at[GROUPS]; /* the same in every file */

static void put(const void *data, size_t size_bytes) {
    end = mempcpy(end, data, size_bytes);
}

/* A field whose id is `step` after the last. */
static void put_field(int step, int type) {
    *end++ = (uint8_t)(step << 4 | type);
}

static void put_number(int step, int type, uint64_t number) {
    put_field(step, type);
    end += fl_put_varint(end, number * 2);
}

static void put_list(int step, int count) {
    put_field(step, LIST);
    put_field(count, STRUCT);
}

static void put_page_header(size_t size_bytes) {
    put_number(1, I32, 0);
    put_number(1, I32, size_bytes);
    put_number(1, I32, size_bytes);
    put_field(2, STRUCT);
    put_number(1, I32, GROUP_ROWS);
    put("\0\0", 2);
}

static void put_footer(uint64_t starts[GROUPS][3]) {
    put_list(2, 3);
    put_number(5, I32, 2);
    *end++ = 0;
    for (int column = 0; column < 2; column++) {
        put_number(1, I32, column ? 2 : 6); /* int64, and bytes */
        put_field(3, BINARY);
        put(column ? "\3row" : "\4file", column ? 5 : 6);
    }
    put_list(2, GROUPS);
    for (int group = 0; group < GROUPS; group++) {
        put_list(1, 2);
        for (const uint64_t *at = starts[group]; at < starts[group] + 2; at++) {
            put_field(3, STRUCT);
            put_number(6, I64, at[1] - at[0]);
            put_number(1, I64, at[1] - at[0]);
            put_number(2, I64, at[0]);
            put("\0\0", 2);
        }
        put_number(2, I64, GROUP_ROWS);
        *end++ = 0;
    }
    *end++ = 0;
}

static void write_file(int number) {
    uint64_t starts[GROUPS][3];
    end = file;
    put("PAR1", 4);
    for (int group = 0; group < GROUPS; group++) {
        int64_t first = (int64_t)(number * GROUPS + group) * GROUP_ROWS;
        starts[group][0] = (uint64_t)(end - file);
        put_page_header((size_t)GROUP_ROWS * (4 + VALUE_BYTES));
        for (int64_t row = first; row < first + GROUP_ROWS; row++) {
            put(&(uint32_t){VALUE_BYTES}, 4);
            end += sandbox_fill((uint64_t)row, end, VALUE_BYTES).size;
        }
        starts[group][1] = (uint64_t)(end - file);
        put_page_header(GROUP_ROWS * sizeof first);
        numbers_at[group] = (uint64_t)(end - file);
        for (int64_t row = first; row < first + GROUP_ROWS; row++)
            put(&row, sizeof row);
        starts[group][2] = (uint64_t)(end - file);
    }
    const uint8_t *footer = end;
    put_footer(starts);
    put(&(uint32_t){(uint32_t)(end - footer)}, 4);
    put("PAR1", 4);
    snprintf(paths[number], sizeof *paths, "%s", sandbox_path("%d.parquet", number));
    sandbox_overwrite(paths[number], 0, file, (size_t)(end - file));
}

static const struct ArrowSchema bytes_type = {.format = "z"}, number_type = {.format = "l"};

static fl_status decode(void *user, fl_decoding *decoding, fl_error *error) {
    (void)user;
    decodings++;
    if (decoding->leaves[0] != 1)
        return fl_fail(error, FL_ERR_CORRUPT, "the files should have been located");
    for (size_t i = 0; i < decoding->group_count; i++) {
        int64_t numbers[GROUP_ROWS];
        struct ArrowArray array = {GROUP_ROWS, .buffers = (const void *[]){NULL, numbers}};
        FL_TRY(
            fl_decoding_read(decoding, numbers_at[decoding->groups[i]], sizeof numbers, numbers));
        FL_TRY(fl_decoding_add(decoding, &number_type, &array));
    }
    return FL_OK;
}

static fl_status open_table(fl_dataset **out) {
    static const fl_arrow_chunks types[] = {{.schema = &bytes_type}, {.schema = &number_type}};
    static const fl_arrow_column columns[] = {{"file", .chunks = &types[0]},
                                              {"row", .chunks = &types[1]}};
    fl_parquet *table;
    fl_progress progress = {0};
    FL_TRY(fl_parquet_open((const char *[]){paths[0], paths[1], paths[2]}, FILES, NULL, 0,
                           &progress, &table, &err));
    fl_status status =
        fl_parquet_finish(table, &(fl_columns){columns, .count = 2}, decode, &progress, &err);
    fl_table *finished;
    status = fl_table_conclude(status, table, &finished);
    return fl_dataset_adopt_table(status, finished, out, &err);
}

static void check_batch(const fl_batch *batch, int *seen) {
    const int64_t *ids = fl_batch_array(batch, "__id__")->data;
    const int64_t *rows = fl_batch_array(batch, "row")->data;
    const fl_value *files = fl_batch_find(batch, "file")->items;
    for (int64_t i = 0; i < batch->positions; i++) {
        uint8_t expected[VALUE_BYTES];
        assert_int_equal(rows[i], ids[i]);
        assert_int_equal(files[i].size_bytes, VALUE_BYTES);
        assert_memory_equal(
            files[i].data, sandbox_fill((uint64_t)ids[i], expected, VALUE_BYTES).data, VALUE_BYTES);
        seen[ids[i]]++;
    }
}

/* An epoch of two loaders at once, which share the table. */
static fl_status read_epoch(bool is_shuffled, int32_t threads) {
    fl_dataset *source = NULL, *ordered = NULL, *data = NULL;
    fl_loader *loaders[2] = {0};
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = threads;
    int seen[ROWS] = {0};
    fl_status status = open_table(&source);
    if (status == FL_OK && is_shuffled)
        status = fl_dataset_shuffle(source, &ordered, &err);
    if (status == FL_OK)
        status = fl_dataset_batch(ordered ? ordered : source, 10, false, &data, &err);
    for (int i = 0; status == FL_OK && i < 2; i++)
        status = fl_loader_create(data, &options, &loaders[i], &err);
    for (int i = 0; status == FL_OK && i < 2 * ROWS / 10; i++) {
        fl_batch *batch;
        if ((status = fl_loader_next(loaders[i % 2], &batch, &err)) == FL_OK) {
            check_batch(batch, seen);
            fl_batch_release(batch);
        }
    }
    for (int row = 0; status == FL_OK && row < ROWS; row++)
        assert_int_equal(seen[row], 2);
    fl_loader_destroy(loaders[0]);
    fl_loader_destroy(loaders[1]);
    fl_dataset_release(data);
    fl_dataset_release(ordered);
    fl_dataset_release(source);
    return status;
}

static int set_up(void **state) {
    int result = sandbox_enter(state);
    for (int i = 0; i < FILES; i++)
        write_file(i);
    decodings = 0;
    return result;
}

static void threads_and_runs_share_what_was_decoded(void **state) {
    (void)state;
    assert_ok(read_epoch(false, 8), &err);
    assert_int_equal(decodings, 2 * FILES);
    for (int run = 0; run < 3; run++)
        assert_ok(read_epoch(run < 2, 8), &err);
    assert_int_equal(decodings, 3 * FILES);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    setenv("FEEDLINE_CACHE_LIMIT", "0", 1);
    for (int64_t count = 0;; count += 1 + count / 100) {
        fl_fault_after(count);
        fl_status status = read_epoch(true, 0);
        bool has_fired = fl_fault_after(-1) < 0;
        if (!has_fired || status != FL_ERR_MEMORY)
            assert_ok(status, &err);
        if (!has_fired)
            return;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(threads_and_runs_share_what_was_decoded, set_up,
                                        sandbox_leave),
        cmocka_unit_test_setup_teardown(any_allocation_may_fail, set_up, sandbox_leave),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
