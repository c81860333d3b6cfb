#include "io/fetch.h"
#include "support/cache_sandbox.h"
#include "support/check.h"

static fl_error err;

/* Two ranges of one file share a read. The second is not aligned, so it is copied. */
static fl_status fetch_neighbours(const char *path, fl_arena *arena) {
    fl_field fields[] = {
        {.name = "a", .extent = {.uri = path, .offset = 0, .size_bytes = 3}, .is_extra = true},
        {.name = "b", .extent = {.uri = path, .offset = 3, .size_bytes = 4}, .is_extra = true},
    };
    fl_sample sample = {.arena = arena, .fields = fields, .count = FL_COUNT(fields)};
    FL_TRY(fl_fetch_sample(&sample, true, NULL, &err));
    assert_memory_equal(fields[0].value.data, "one", 3);
    assert_memory_equal(fields[1].value.data, "more", 4);
    return FL_OK;
}

static void a_shared_read_names_its_file_wherever_memory_runs_out(void **state) {
    (void)state;
    const char *path = sandbox_path("ranges.bin");
    sandbox_overwrite(path, 0, "onemore", 7);
    bool has_fired = true;
    for (int64_t count = 0; has_fired; count++) {
        fl_arena arena = {0};
        fl_fault_after(count);
        fl_status status = fetch_neighbours(path, &arena);
        has_fired = fl_fault_after(-1) < 0;
        fl_arena_free(&arena);
        if (has_fired)
            assert_fails(status, &err, FL_ERR_MEMORY, "ranges.bin");
        else
            assert_ok(status, &err);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shared_read_names_its_file_wherever_memory_runs_out)};
    return cmocka_run_group_tests(tests, sandbox_enter, sandbox_leave);
}
