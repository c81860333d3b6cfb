#include "io/input.h"
#include "support/cache_sandbox.h"
#include "support/check.h"

/* Long enough that a plain file is searched before its line is held. */
#define LINE_BYTES ((size_t)19 << 20)

static fl_error err;

static fl_status second_line(const char *path, size_t most_bytes, size_t *size_bytes) {
    fl_input *input;
    fl_bytes line = {0};
    FL_TRY(fl_input_open(path, NULL, &input, &err));
    fl_status status = fl_input_line(input, 0, most_bytes, &line, &err);
    if (status == FL_OK)
        status = fl_input_line(input, line.size, most_bytes, &line, &err);
    *size_bytes = line.size;
    fl_input_close(input);
    return status;
}

static void a_line_may_reach_its_limit_and_not_pass_it(void **state) {
    (void)state;
    const size_t limits[] = {5, LINE_BYTES};
    for (size_t i = 0; i < FL_COUNT(limits); i++) {
        size_t limit = limits[i], size_bytes = 0;
        const char *path = sandbox_path("%zu.txt", limit);
        sandbox_overwrite(path, 0, "a\n", 2);
        assert_int_equal(second_line(path, limit, &size_bytes), FL_END);

        sandbox_overwrite(path, limit + 1, "z", 1);
        assert_ok(second_line(path, limit, &size_bytes), &err);
        assert_int_equal(size_bytes, limit);
        assert_fails(second_line(path, limit - 1, &size_bytes), &err, FL_ERR_LIMIT, "limit");

        sandbox_overwrite(path, limit + 2, "\nmore\n", 6);
        assert_ok(second_line(path, limit, &size_bytes), &err);
        assert_int_equal(size_bytes, limit + 1);
        assert_fails(second_line(path, limit - 1, &size_bytes), &err, FL_ERR_LIMIT, "limit");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_line_may_reach_its_limit_and_not_pass_it)};
    return cmocka_run_group_tests(tests, sandbox_enter, sandbox_leave);
}
