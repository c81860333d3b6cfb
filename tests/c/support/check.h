/* cmocka with the headers that it needs, and checks of a status. */
#ifndef TESTS_SUPPORT_CHECK_H
#define TESTS_SUPPORT_CHECK_H

#include <feedline/feedline.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* Fails the test with the error's message unless `status` is FL_OK. */
void assert_ok(fl_status status, const fl_error *err);
/* Fails the test unless the call failed with `expected` and its message holds `words`. */
void assert_fails(fl_status status, const fl_error *err, fl_status expected, const char *words);

#endif
