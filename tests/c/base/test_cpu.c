#include "base/cpu.h"
#include "support/cache_sandbox.h"
#include "support/check.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static void write_text(const char *path, const char *text) {
    char folder[1024];
    snprintf(folder, sizeof folder, "%s", sandbox_path("%s", path));
    for (char *slash = strchr(folder + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(folder, 0700);
        *slash = '/';
    }
    sandbox_overwrite(folder, 0, text, strlen(text));
}

static void assert_limits(double cpus, double memory_bytes) {
    char membership[1024];
    snprintf(membership, sizeof membership, "%s", sandbox_path("membership"));
    fl_cgroup_limits limits = fl_read_cgroup_limits(membership, sandbox_path("cgroup"));
    assert_true(limits.cpus == cpus);
    assert_true(limits.memory_bytes == memory_bytes);
}

static void the_tightest_ancestor_counts(void **state) {
    (void)state;
    write_text("membership", "0::/pod/job\n");
    write_text("cgroup/pod/job/cpu.max", "max 100000\n");
    write_text("cgroup/pod/job/memory.max", "max\n");
    assert_limits(0, 0);
    write_text("cgroup/pod/cpu.max", "250000 100000\n");
    write_text("cgroup/cpu.max", "800000 100000\n");
    write_text("cgroup/pod/memory.max", "4096\n");
    assert_limits(2.5, 4096);
}

/* A container sees its own group at the top of the tree, under the host's name for it. */
static void version_1_in_a_container(void **state) {
    (void)state;
    write_text("membership", "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n");
    write_text("cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    write_text("cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    write_text("cgroup/memory/memory.limit_in_bytes", "8192\n");
    assert_limits(0, 8192);
    write_text("cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
    assert_limits(3, 8192);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_tightest_ancestor_counts, sandbox_enter, sandbox_leave),
        cmocka_unit_test_setup_teardown(version_1_in_a_container, sandbox_enter, sandbox_leave),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
