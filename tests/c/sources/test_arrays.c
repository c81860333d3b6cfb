#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/tables.h"

#include <stdio.h>
#include <string.h>

#define HEADER(descr, order, shape)                                                                \
    "{'descr': " descr ", 'fortran_order': " order ", 'shape': " shape ", }"
#define SIX_NUMBERS HEADER("'<i8'", "False", "(3, 2)")

static const int64_t numbers[] = {0, 1, 2, 3, 4, 5};
static int releases;

static void count_release(void *user) {
    ++*(int *)user;
}

static fl_status try_open(const fl_column *columns, size_t count, fl_table **out, fl_error *err) {
    releases = 0;
    fl_status status = fl_table_arrays(columns, count, count_release, &releases, out, err);
    assert_int_equal(releases, status != FL_OK);
    return status;
}

static fl_table *open_columns(const fl_column *columns, size_t count) {
    fl_table *table;
    fl_error err;
    assert_ok(try_open(columns, count, &table, &err), &err);
    return table;
}

static void assert_rows(fl_column column, const char *rows) {
    fl_table *table = open_columns(&column, 1);
    assert_string_equal(table_rows(table), rows);
    fl_table_release(table);
    assert_int_equal(releases, 1);
}

static uint64_t fingerprint_of(fl_column column) {
    return take_fingerprint(open_columns(&column, 1));
}

static fl_column matrix(const void *data, int64_t rows, int64_t width, int64_t stride_bytes) {
    return (fl_column){.name = "x",
                       .values = fl_array_value(FL_INT64, 2, (int64_t[]){rows, width}, data),
                       .row_stride_bytes = stride_bytes};
}

static fl_column texts(const char *bytes, int64_t rows, const uint64_t *offsets) {
    fl_column column = {"text", NULL, fl_bytes_value(FL_KIND_TEXT, bytes, strlen(bytes)), offsets,
                        0};
    column.values.shape[0] = rows;
    return column;
}

/* A file with `numbers` right after its header. It lasts until the next call. */
static fl_bytes npy_bytes(int version, const char *header) {
    static uint8_t file[512];
    size_t start = version == 1 ? 10 : 12, length = strlen(header);
    memcpy(file, (uint8_t[]){0x93, 'N', 'U', 'M', 'P', 'Y', version, 0, length, 0, 0, 0}, start);
    memcpy(file + start, header, length + 1);
    memcpy(file + start + length, numbers, sizeof numbers);
    return (fl_bytes){file, start + length + sizeof numbers};
}

static fl_column npy_column(fl_bytes file) {
    return (fl_column){.name = "x", .npy_path = data_write("x.npy", file.data, file.size)};
}

static void rows_come_from_any_stride(void **state) {
    (void)state;
    assert_rows(matrix(numbers, 3, 2, 0), "0,1|2,3|4,5");
    assert_rows(matrix(numbers, 2, 2, 24), "0,1|3,4");
    assert_rows(matrix(numbers + 4, 3, 2, -16), "4,5|2,3|0,1");
    assert_rows(matrix(NULL, 0, 2, 0), "");
    assert_rows(matrix(NULL, 3, 0, 8), "||");
    assert_rows(texts("-abc", 3, (uint64_t[]){1, 2, 2, 4}), "'a'|''|'bc'");
    assert_rows(texts("", 0, NULL), "");
}

static void every_npy_version_is_read_at_any_alignment(void **state) {
    (void)state;
    for (int version = 1; version <= 3; version++) {
        for (int padding = 0; padding < 8; padding++) {
            char header[100];
            snprintf(header, sizeof header, "%s%*s\n", SIX_NUMBERS, padding, "");
            fl_column column = npy_column(npy_bytes(version, header));
            fl_table *table = open_columns(&column, 1);
            fl_sample *sample = fl_sample_create();
            assert_int_equal(table->ops->load(table, 1, sample, NULL), FL_OK);
            assert_int_equal((uintptr_t)sample->fields[0].value.data % 8, 0);
            assert_string_equal(table_rows(table), "0,1|2,3|4,5");
            fl_sample_release(sample);
            fl_table_release(table);
        }
    }
    assert_rows(
        npy_column(npy_bytes(1, "{\"shape\":(6L,1L),\"fortran_order\":True,\"descr\":\"=i8\"}")),
        "0|1|2|3|4|5");
    assert_int_equal(sandbox_notices(""), 0);
}

static void assert_npy_refused(fl_bytes file, fl_status expected, const char *words) {
    fl_column column = npy_column(file);
    fl_table *table;
    fl_error err;
    assert_fails(try_open(&column, 1, &table, &err), &err, expected, words);
    assert_non_null(strstr(err.message, "x.npy: "));
}

static void a_npy_that_cannot_be_mapped_says_why(void **state) {
    (void)state;
    static const struct {
        const char *header;
        fl_status status;
        const char *words;
    } cases[] = {
        {HEADER("'<i8'", "True", "(3, 2)"), FL_ERR_UNSUPPORTED, "Fortran"},
        {HEADER("'<i8'", "False", "(2,)"), FL_ERR_UNSUPPORTED, "the 32 bytes after the array"},
        {HEADER("'>i8'", "False", "(6,)"), FL_ERR_UNSUPPORTED, "big-endian"},
        {HEADER("'|O'", "False", "(6,)"), FL_ERR_UNSUPPORTED, "objects"},
        {HEADER("'<U2'", "False", "(6,)"), FL_ERR_UNSUPPORTED, "strings"},
        {HEADER("'<c8'", "False", "(6,)"), FL_ERR_UNSUPPORTED, "'<c8'"},
        {HEADER("[('a', '<i8')]", "False", "(6,)"), FL_ERR_UNSUPPORTED, "structured"},
        {HEADER("'<i8'", "False", "()"), FL_ERR_ARGUMENT, "single number"},
        {HEADER("'<i8'", "False", "(1,1,1,1,1,1,1,1,1)"), FL_ERR_LIMIT, "dimensions"},
        {HEADER("'<i8'", "False", "(-6,)"), FL_ERR_CORRUPT, "damaged"},
        {HEADER("'<i8'", "False", "(3 2)"), FL_ERR_CORRUPT, "damaged"},
        {HEADER("'<i8'", "False", "(4294967296, 4294967296)"), FL_ERR_CORRUPT, "damaged"},
        {"{'descr': '<i8', 'shape': (6,)}", FL_ERR_CORRUPT, "damaged"},
    };
    for (size_t i = 0; i < FL_COUNT(cases); i++)
        assert_npy_refused(npy_bytes(1, cases[i].header), cases[i].status, cases[i].words);
    assert_npy_refused(npy_bytes(4, SIX_NUMBERS), FL_ERR_UNSUPPORTED, "version 4");
    assert_npy_refused((fl_bytes){(const uint8_t *)"PK\3\4", 4}, FL_ERR_UNSUPPORTED, ".npz");
    assert_npy_refused((fl_bytes){(const uint8_t *)"1,2,3", 5}, FL_ERR_CORRUPT, "not a .npy");
    fl_bytes file = npy_bytes(2, SIX_NUMBERS);
    while (file.size--)
        assert_npy_refused(file, FL_ERR_CORRUPT, file.size ? "cut short" : "empty");
}

static void a_npy_may_pass_4_gib(void **state) {
    (void)state;
    fl_bytes file = npy_bytes(1, HEADER("'<i8'", "False", "(600000000,)"));
    fl_column column = npy_column(file);
    sandbox_overwrite(column.npy_path, file.size - sizeof numbers + 8 * UINT64_C(599999999),
                      &numbers[5], 8);
    fl_table *table = open_columns(&column, 1);
    fl_sample *sample = fl_sample_create();
    assert_int_equal(table->ops->load(table, 599999999, sample, NULL), FL_OK);
    assert_memory_equal(sample->fields[0].value.data, &numbers[5], 8);
    fl_sample_release(sample);
    fl_table_release(table);
}

static void wrong_columns_are_refused(void **state) {
    (void)state;
    fl_column short_of_bytes = matrix(numbers, 3, 2, 0), nameless = short_of_bytes;
    short_of_bytes.name = "y";
    short_of_bytes.values.size_bytes--;
    nameless.name = NULL;
    const struct {
        fl_column second;
        const char *words;
    } cases[] = {
        {texts("ab", 2, (uint64_t[]){0, 1, 2}), "field 'x' has 3 rows but field 'text' has 2"},
        {texts("ab", 3, (uint64_t[]){0, 2, 1, 2}), "row 1 of field 'text'"},
        {texts("ab", 3, (uint64_t[]){0, 1, 2, 3}), "row 2 of field 'text'"},
        {texts("ab", 3, NULL), "offsets"},
        {matrix(numbers, 3, 2, 0), "two fields are named 'x'"},
        {short_of_bytes, "not 47 bytes"},
        {nameless, "needs a name"},
    };
    fl_table *table;
    fl_error err;
    for (size_t i = 0; i < FL_COUNT(cases); i++)
        assert_fails(
            try_open((fl_column[]){matrix(numbers, 3, 2, 0), cases[i].second}, 2, &table, &err),
            &err, FL_ERR_ARGUMENT, cases[i].words);
    assert_fails(try_open(NULL, 0, &table, &err), &err, FL_ERR_ARGUMENT, "at least one field");
    assert_fails(
        try_open(&(fl_column){.name = "x", .npy_path = data_path("absent")}, 1, &table, &err), &err,
        FL_ERR_IO, "absent: cannot open");
}

static void the_fingerprint_follows_the_values_and_not_their_layout(void **state) {
    (void)state;
    fl_column x = matrix(numbers, 3, 2, 0), text = texts("abc", 3, (uint64_t[]){0, 1, 2, 3});
    uint64_t fingerprint = fingerprint_of(x);
    assert_int_equal(fingerprint, fingerprint_of(npy_column(npy_bytes(1, SIX_NUMBERS))));
    assert_int_equal(fingerprint,
                     fingerprint_of(matrix((int64_t[]){0, 1, 9, 2, 3, 9, 4, 5}, 3, 2, 24)));
    assert_int_not_equal(fingerprint, fingerprint_of(matrix(numbers + 4, 3, 2, -16)));
    assert_int_not_equal(fingerprint, fingerprint_of(matrix(numbers, 2, 3, 0)));
    fl_column floats = x;
    floats.values.dtype = FL_FLOAT64;
    assert_int_not_equal(fingerprint, fingerprint_of(floats));
    assert_int_equal(fingerprint_of(text),
                     fingerprint_of(texts("-abc", 3, (uint64_t[]){1, 2, 3, 4})));
    assert_int_not_equal(fingerprint_of(text),
                         fingerprint_of(texts("abc", 3, (uint64_t[]){0, 2, 2, 3})));
    uint64_t both = take_fingerprint(open_columns((fl_column[]){x, text}, 2));
    assert_int_equal(both, UINT64_C(0xb106cf37423f4796)); /* saved states hold it */
    assert_int_equal(both, take_fingerprint(open_columns((fl_column[]){text, x}, 2)));
}

static void a_large_column_is_sampled_from_end_to_end(void **state) {
    (void)state;
    enum {
        ROWS = 2500,
        WIDTH = 1001,
        STEP = 2
    };
    /* Rows that overlap in memory, and the same rows packed. */
    static int64_t overlapping[ROWS * STEP + WIDTH], packed[ROWS * WIDTH];
    for (size_t i = 0; i < FL_COUNT(overlapping); i++)
        overlapping[i] = (int64_t)i;
    for (size_t row = 0; row < ROWS; row++)
        memcpy(packed + row * WIDTH, overlapping + row * STEP, WIDTH * sizeof *packed);
    fl_column column = matrix(packed, ROWS, WIDTH, 0);
    uint64_t fingerprint = fingerprint_of(column);
    assert_int_equal(fingerprint, UINT64_C(0xebe5546de4c0b81d));
    assert_int_equal(fingerprint, fingerprint_of(matrix(overlapping, ROWS, WIDTH, 8 * STEP)));
    packed[FL_COUNT(packed) - 1]++;
    assert_int_not_equal(fingerprint, fingerprint_of(column));
    fingerprint = fingerprint_of(column);
    memset(packed + FL_COUNT(packed) / 3, 0, sizeof packed / 200);
    assert_int_not_equal(fingerprint, fingerprint_of(column));
}

static fl_status open_both_kinds(fl_table **out, fl_error *err) {
    static const uint64_t offsets[] = {0, 1, 2, 3};
    const fl_column columns[] = {npy_column(npy_bytes(1, SIX_NUMBERS)), texts("abc", 3, offsets)};
    return try_open(columns, 2, out, err);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    assert_survives_faults(open_both_kinds, "0,1 'a'|2,3 'b'|4,5 'c'");
    assert_int_equal(releases, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED(rows_come_from_any_stride),
        SANDBOXED(every_npy_version_is_read_at_any_alignment),
        SANDBOXED(a_npy_that_cannot_be_mapped_says_why),
        SANDBOXED(a_npy_may_pass_4_gib),
        SANDBOXED(wrong_columns_are_refused),
        SANDBOXED(the_fingerprint_follows_the_values_and_not_their_layout),
        SANDBOXED(a_large_column_is_sampled_from_end_to_end),
        SANDBOXED(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
