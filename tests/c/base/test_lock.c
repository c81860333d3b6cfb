/* The checks and the timing of shared locks. */
#include "base/memory.h"
#include "base/thread.h"
#include "support/check.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void look_at_a_file(void) {
    struct stat info;
    stat("/", &info);
}

static void allocate_much(void) {
    fl_free(fl_alloc(FL_LARGE_ALLOCATION_BYTES, 1));
}

static void allocate_little(void) {
    fl_free(fl_alloc(100, 1));
}

static void *do_nothing(void *unused) {
    return unused;
}

static void start_a_thread(void) {
    pthread_t thread;
    fl_thread_start(&thread, "test", do_nothing, NULL, NULL);
}

static bool aborts_under_lock(void (*work)(void)) {
    pid_t child = fork();
    if (child == 0) {
        close(STDERR_FILENO);
        signal(SIGABRT, SIG_DFL);
        fl_lock(&lock);
        work();
        _exit(0);
    }
    int how;
    assert_int_equal(waitpid(child, &how, 0), child);
    return WIFSIGNALED(how) && WTERMSIG(how) == SIGABRT;
}

static void a_checked_build_refuses_slow_work_under_a_lock(void **state) {
    (void)state;
#ifdef FL_LOCK_CHECKS
    bool is_checked = true;
#else
    bool is_checked = false;
#endif
    assert_int_equal(aborts_under_lock(look_at_a_file), is_checked);
    assert_int_equal(aborts_under_lock(allocate_much), is_checked);
    assert_int_equal(aborts_under_lock(start_a_thread), is_checked);
    assert_false(aborts_under_lock(allocate_little));
}

static void a_wait_does_not_count_as_holding_the_lock(void **state) {
    (void)state;
    pthread_cond_t never;
    fl_cond_init(&never);
    int64_t start_ns = fl_now_ns();
    fl_time_locks(true);
    fl_lock(&lock);
    usleep(2000);
    int64_t wait_start_ns = fl_now_ns();
    while (fl_cond_wait_until(&never, &lock, wait_start_ns + 200 * FL_NS_PER_MS))
        continue;
    fl_unlock(&lock);
    int64_t held_ns = fl_time_locks(false);
    assert_in_range(held_ns, 2 * FL_NS_PER_MS, fl_now_ns() - start_ns - 10 * FL_NS_PER_MS);
    pthread_cond_destroy(&never);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_checked_build_refuses_slow_work_under_a_lock),
        cmocka_unit_test(a_wait_does_not_count_as_holding_the_lock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
