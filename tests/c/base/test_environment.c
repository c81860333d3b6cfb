#include "base/environment.h"
#include "base/thread.h"
#include "support/check.h"

#include <stdlib.h>

#define NAME "FEEDLINE_TEST_VARIABLE"

static void *set_and_look(void *out) {
    const char **seen = out;
    setenv(NAME, "second", 1);
    seen[0] = fl_getenv(NAME);
    fl_environment_capture();
    seen[1] = fl_getenv(NAME);
    return NULL;
}

static void a_thread_of_the_library_reads_a_copy(void **state) {
    (void)state;
    assert_null(fl_getenv(NAME));
    setenv(NAME, "first", 1);
    const char *seen[2] = {0};
    pthread_t thread;
    assert_int_equal(fl_thread_start(&thread, "test", set_and_look, seen, NULL), FL_OK);
    pthread_join(thread, NULL);
    assert_string_equal(seen[0], "first");
    assert_string_equal(seen[1], "second");

    setenv(NAME, "first", 1);
    assert_ptr_equal(fl_getenv(NAME), seen[0]); /* going back takes no more memory */
    unsetenv(NAME);
    assert_null(fl_getenv(NAME));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_thread_of_the_library_reads_a_copy)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
