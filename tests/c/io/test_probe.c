#include "base/interrupt.h"
#include "io/probe.h"
#include "support/cache_sandbox.h"
#include "support/check.h"

enum {
    FILE_BYTES = 1100001 /* more than one chunk, and no whole number of sectors */
};

static fl_probe probe_of(const fl_extent *extents, size_t count, int depth) {
    return (fl_probe){.extents = extents,
                      .count = count,
                      .depth = depth,
                      .most_bytes = FL_MOST_PROBE_BYTES,
                      .patience_ns = 600 * FL_NS_PER_SECOND};
}

static const char *make_file(void) {
    const char *path = sandbox_path("file");
    sandbox_overwrite(path, FILE_BYTES - 1, "x", 1);
    return path;
}

static void test_each_lane_reads_an_extent_and_counts_its_bytes(void **state) {
    (void)state;
    const char *path = make_file();
    const fl_extent extents[] = {{.uri = path, .size_bytes = FL_WHOLE_OBJECT},
                                 {.uri = path, .offset = 4095, .size_bytes = 2},
                                 {.uri = path, .offset = FILE_BYTES - 10, .size_bytes = 99},
                                 {.uri = path, .offset = FILE_BYTES + 10, .size_bytes = 99}};
    fl_probe probe = probe_of(extents, 4, 4);
    fl_probe_result result;
    fl_error err;
    assert_ok(fl_probe_run(&probe, &result, &err), &err);
    assert_int_equal(result.reads, 4);
    assert_int_equal(result.bytes, FILE_BYTES + 2 + 10);

    probe.most_bytes = 1;
    assert_ok(fl_probe_run(&probe, &result, &err), &err);
    assert_int_equal(result.bytes, 3);
}

static void test_failures_end_it(void **state) {
    (void)state;
    fl_extent extent = {.uri = sandbox_path("absent"), .size_bytes = 1};
    fl_probe probe = probe_of(&extent, 1, 3);
    probe.duration_ns = probe.patience_ns;
    fl_probe_result result;
    fl_error err;
    assert_fails(fl_probe_run(&probe, &result, &err), &err, FL_ERR_IO, "absent");

    extent.uri = make_file();
    atomic_bool is_stopped = true;
    fl_interrupt_on(&is_stopped);
    fl_status status = fl_probe_run(&probe, &result, &err);
    fl_interrupt_on(NULL);
    assert_int_equal(status, FL_ERR_INTERRUPTED);

    probe.depth = 0;
    assert_fails(fl_probe_run(&probe, &result, &err), &err, FL_ERR_ARGUMENT, "depth");
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, sandbox_enter, sandbox_leave)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_each_lane_reads_an_extent_and_counts_its_bytes),
        TEST(test_failures_end_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
