#include "support/check.h"

#include <string.h>

void assert_ok(fl_status status, const fl_error *err) {
    if (status != FL_OK)
        fail_msg("status %d: %s", status, status > FL_PENDING ? err->message : "");
}

void assert_fails(fl_status status, const fl_error *err, fl_status expected, const char *words) {
    assert_int_equal(status, expected);
    assert_int_equal(err->status, expected);
    if (!strstr(err->message, words))
        fail_msg("\"%s\" is not in \"%s\"", words, err->message);
}
