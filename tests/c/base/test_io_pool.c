#include "base/interrupt.h"
#include "base/io_pool.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "support/check.h"

#include <dirent.h>
#include <sys/wait.h>
#include <unistd.h>

#define SOON_NS (fl_now_ns() + 20 * FL_NS_PER_SECOND)

typedef struct test_task {
    fl_task task;
    _Atomic int64_t ran_ns;
} test_task;

static atomic_int running, most_running, closed_count;

static int count_threads(void) {
    DIR *folder = opendir("/proc/self/task");
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void note_time(fl_task *task) {
    ((test_task *)task)->ran_ns = fl_now_ns();
}

static void wait_for_stop(fl_task *task) {
    int now = ++running, most = most_running;
    while (now > most && !atomic_compare_exchange_weak(&most_running, &most, now))
        continue;
    while (fl_check_interrupt(NULL) == FL_OK)
        usleep(1000);
    running--;
    note_time(task);
}

static void note_closed(void *user) {
    (void)user;
    closed_count++;
}

static void await(const atomic_int *value, int wanted) {
    for (int64_t deadline_ns = SOON_NS; *value != wanted && fl_now_ns() < deadline_ns;)
        usleep(1000);
    assert_int_equal(*value, wanted);
}

static bool runs_a_task(void) {
    fl_task_group group = {.most_running = 1};
    test_task task = {.task = {.run = note_time, .group = &group}};
    if (fl_task_group_start(&group, NULL) == FL_OK)
        fl_task_submit(&task.task);
    fl_task_group_close(&group, FL_NEVER, NULL, NULL);
    return task.ran_ns;
}

static void stuck_tasks_hold_up_neither_others_nor_close(void **state) {
    (void)state;
    static fl_task_group group = {.most_running = 20};
    static test_task tasks[30];
    static atomic_bool stop;
    assert_int_equal(fl_task_group_start(&group, NULL), FL_OK);
    for (size_t i = 0; i < FL_COUNT(tasks); i++) {
        tasks[i].task = (fl_task){.run = wait_for_stop, .group = &group, .stop = &stop};
        fl_task_submit(&tasks[i].task);
    }
    await(&running, 20);
    assert_true(runs_a_task());
    fl_task_group_close(&group, fl_now_ns() + FL_NS_PER_MS, note_closed, NULL);
    assert_int_equal(closed_count, 0);
    stop = true;
    await(&closed_count, 1);
    assert_int_equal(most_running, 20);
    for (size_t i = 0; i < FL_COUNT(tasks); i++)
        assert_true(tasks[i].ran_ns);
}

static void timed_tasks_run_when_due_beside_a_stuck_one(void **state) {
    (void)state;
    fl_task_group group = {.most_running = 4}, other = {.most_running = 1};
    atomic_bool stop = false;
    test_task tasks[4], stuck = {.task = {wait_for_stop, &other, &stop, .due_ns = fl_now_ns()}};
    const int64_t pauses_ms[] = {20, 5, 30, 10}, start_ns = fl_now_ns();
    assert_int_equal(fl_task_group_start(&group, NULL), FL_OK);
    assert_int_equal(fl_task_group_start(&other, NULL), FL_OK);
    for (size_t i = 0; i < FL_COUNT(tasks); i++) {
        tasks[i] = (test_task){
            .task = {note_time, &group, .due_ns = start_ns + pauses_ms[i] * FL_NS_PER_MS}};
        fl_task_submit(&tasks[i].task);
    }
    fl_task_submit(&stuck.task);
    assert_true(fl_task_group_wait(&group, SOON_NS));
    stop = true;
    fl_task_group_close(&group, FL_NEVER, NULL, NULL);
    fl_task_group_close(&other, FL_NEVER, NULL, NULL);
    for (size_t i = 0; i < FL_COUNT(tasks); i++)
        assert_true(tasks[i].ran_ns >= start_ns + pauses_ms[i] * FL_NS_PER_MS);
}

static void a_forked_child_has_a_pool_of_its_own(void **state) {
    (void)state;
#if defined(__SANITIZE_THREAD__) || defined(FL_EMULATED)
    skip(); /* TSan and QEMU allow no thread after the fork of a process that has some */
#endif
    fl_task_group group = {.most_running = 1};
    assert_int_equal(fl_task_group_start(&group, NULL), FL_OK);
    pid_t child = fork();
    if (!child) {
        alarm(20);
        _exit(!runs_a_task());
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    fl_task_group_close(&group, FL_NEVER, NULL, NULL);
    assert_int_equal(status, 0);
}

static void wait_for_a_task_without_a_thread(fl_task *task) {
    static test_task other;
    other.task = (fl_task){.run = note_time, .group = task->group};
    fl_fault_after(0);
    fl_task_submit(&other.task);
    bool has_failed = fl_fault_after(-1) < 0;
    while (!other.ran_ns && fl_check_interrupt(NULL) == FL_OK)
        usleep(1000);
    if (has_failed && other.ran_ns)
        note_time(task);
}

static void a_thread_that_failed_to_start_is_tried_again(void **state) {
    (void)state;
    fl_task_group group = {.most_running = 2};
    test_task task = {.task = {.run = wait_for_a_task_without_a_thread, .group = &group}};
    assert_int_equal(fl_task_group_start(&group, NULL), FL_OK);
    fl_task_submit(&task.task);
    assert_true(fl_task_group_wait(&group, SOON_NS));
    fl_task_group_close(&group, FL_NEVER, NULL, NULL);
    assert_true(task.ran_ns);
}

/* 7 fails at once, 3 later, and those after 7 never end by themselves. */
static fl_status fail_out_of_order(void *user, size_t index, fl_error *err) {
    (void)user;
    usleep(index == 3 ? 20000 : 0);
    while (index > 7)
        FL_TRY(usleep(1000) ? FL_OK : fl_check_interrupt(err));
    return index % 4 == 3 ? fl_fail(err, FL_ERR_IO, "%zu", index) : FL_OK;
}

static void a_loop_reports_its_first_failure_and_leaves_no_thread(void **state) {
    (void)state;
    assert_true(runs_a_task());
    int before = count_threads();
    fl_error err;
    assert_int_equal(fl_parallel_for(&(fl_loop){100, 12, .run = fail_out_of_order}, &err),
                     FL_ERR_IO);
    assert_string_equal(err.message, "3");
    usleep(20000); /* the kernel lists a thread for a moment after it was joined */
    assert_true(count_threads() <= before);
}

static fl_status never_end(void *user, size_t index, fl_error *err) {
    return fail_out_of_order(user, index + 8, err);
}

static fl_status give_up(void *user, fl_error *err) {
    (void)user;
    return fl_fail(err, FL_ERR_CALLBACK, "enough");
}

static void a_failure_of_progress_stops_a_loop(void **state) {
    (void)state;
    fl_error err;
    assert_int_equal(fl_parallel_for(&(fl_loop){9, 4, never_end, give_up, NULL}, &err),
                     FL_ERR_CALLBACK);
    assert_string_equal(err.message, "enough");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_that_failed_to_start_is_tried_again),
        cmocka_unit_test(stuck_tasks_hold_up_neither_others_nor_close),
        cmocka_unit_test(timed_tasks_run_when_due_beside_a_stuck_one),
        cmocka_unit_test(a_forked_child_has_a_pool_of_its_own),
        cmocka_unit_test(a_loop_reports_its_first_failure_and_leaves_no_thread),
        cmocka_unit_test(a_failure_of_progress_stops_a_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
