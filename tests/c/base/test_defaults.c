/* What a process takes from its surroundings when it is told nothing. */
#include "base/cpu.h"
#include "base/thread.h"
#include "io/providers/remote.h"
#include "support/check.h"

#include <stdlib.h>

static void threads_are_the_lesser_of_affinity_and_quota_shared_among_ranks(void **state) {
    (void)state;
    assert_int_equal(fl_share_cpus(96, 96, 0), 96);
    assert_int_equal(fl_share_cpus(96, 96, 2.5), 3);
    assert_int_equal(fl_share_cpus(4, 96, 32), 4);
    setenv("LOCAL_WORLD_SIZE", "8", 1);
    assert_int_equal(fl_share_cpus(96, 96, 0), 12);
    assert_int_equal(fl_share_cpus(96, 96, 32), 4);
    assert_int_equal(fl_share_cpus(96, 96, 0.5), 1);
    unsetenv("LOCAL_WORLD_SIZE");
}

static void pinned_ranks_are_not_divided_again(void **state) {
    (void)state;
    setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "8", 1);
    assert_int_equal(fl_share_cpus(8, 64, 0), 8);
    assert_int_equal(fl_share_cpus(32, 64, 0), 8); /* four ranks a socket */
    unsetenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    setenv("SLURM_STEP_TASKS_PER_NODE", "8(x2),4", 1);
    setenv("SLURM_NODEID", "1", 1);
    assert_int_equal(fl_share_cpus(64, 64, 0), 8);
    setenv("SLURM_NODEID", "2", 1);
    assert_int_equal(fl_share_cpus(64, 64, 0), 16);
    setenv("SLURM_CPUS_PER_TASK", "6", 1); /* each task has a cgroup of its own */
    assert_int_equal(fl_share_cpus(6, 6, 0), 6);
    unsetenv("SLURM_STEP_TASKS_PER_NODE");
}

static void a_request_may_fail_for_minutes_and_stall_for_seconds(void **state) {
    (void)state;
#ifdef FL_HAVE_REMOTE
    fl_settings *settings = fl_settings_get(&(fl_uri){.provider = &fl_http_provider}, false);
    assert_int_equal(settings->retry_ns, 300 * FL_NS_PER_SECOND);
    assert_int_equal(settings->stall_ns, 30 * FL_NS_PER_SECOND);
    fl_settings_release(settings);
#else
    skip();
#endif
}

int main(void) {
    clearenv();
    setenv("AWS_CONFIG_FILE", "/dev/null", 1);
    setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_are_the_lesser_of_affinity_and_quota_shared_among_ranks),
        cmocka_unit_test(pinned_ranks_are_not_divided_again),
        cmocka_unit_test(a_request_may_fail_for_minutes_and_stall_for_seconds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
