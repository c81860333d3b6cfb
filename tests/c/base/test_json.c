#include "base/text.h"
#include "sources/json.h"
#include "support/check.h"

#include <math.h>
#include <string.h>

static fl_error err;
static char seen[512];

static fl_status note(void *text, const fl_json_event *event, fl_error *unused) {
    (void)unused;
    fl_text_add(text, "%c%.*s ", "nft#sk{}[]"[event->type], FL_SHOWN(event->text));
    return FL_OK;
}

static fl_status parse_in_pieces(const char *json, size_t piece_bytes) {
    fl_arena arena = {0};
    fl_text text = fl_text_over(seen, sizeof seen);
    fl_json_parser *parser;
    fl_status status = fl_json_open(&arena, note, &text, &parser, &err);
    for (size_t at = 0, size = strlen(json); status == FL_OK && at < size; at += piece_bytes)
        status = fl_json_feed(parser, (fl_slice){json + at, FL_MIN(piece_bytes, size - at)}, &err);
    if (status == FL_OK)
        status = fl_json_finish(parser, &err);
    fl_arena_free(&arena);
    return status;
}

static void need_parser(void) {
    if (parse_in_pieces("1", 1) != FL_ERR_UNSUPPORTED)
        return;
    assert_non_null(strstr(err.message, "libyajl-dev"));
    skip();
}

static void events_do_not_depend_on_where_pieces_end(void **state) {
    (void)state;
    need_parser();
    for (size_t piece_bytes = 1; piece_bytes < 90; piece_bytes++) {
        assert_ok(parse_in_pieces("{\"N\\\"I\\\\\":[NaN,-Infinity, Infinity,-1.5e3,null,true],"
                                  "\"\\u00e9\":\"NaN\"}",
                                  piece_bytes),
                  &err);
        assert_string_equal(seen,
                            "{ kN\"I\\ [ #NaN #-Infinity #Infinity #-1.5e3 n t ] k\u00e9 sNaN } ");
    }
}

static void what_python_refuses_is_refused(void **state) {
    (void)state;
    need_parser();
    const char *const texts[] = {"",      "{",      "[1,]", "1 2", "-NaN", "1NaN", "0NaN",
                                 "NaN0",  "1.NaN",  "Na",   "nan", "\f1",  "1 \"", "01",
                                 "{1:2}", "\"\n\"", "1 -",  "1 t", "1.",   "[]1e"};
    for (size_t i = 0; i < FL_COUNT(texts); i++)
        assert_fails(parse_in_pieces(texts[i], 64), &err, FL_ERR_CORRUPT, "invalid JSON near byte");
    assert_fails(parse_in_pieces("[1, 2, x]", 3), &err, FL_ERR_CORRUPT, "near byte 8");

    char deep[FL_JSON_MAX_DEPTH + 2] = {0};
    memset(deep, '[', FL_JSON_MAX_DEPTH + 1);
    assert_fails(parse_in_pieces(deep, 64), &err, FL_ERR_LIMIT, "nested");
}

static void a_failed_allocation_is_an_error(void **state) {
    (void)state;
    need_parser();
    static char json[20000];
    memset(json, 'a', sizeof json - 1);
    json[0] = json[sizeof json - 2] = '"';
    for (int64_t count = 0;; count++) {
        fl_fault_after(count);
        fl_status status = parse_in_pieces(json, 1000);
        bool has_fired = fl_fault_after(-1) < 0;
        assert_int_equal(status, has_fired ? FL_ERR_MEMORY : FL_OK);
        if (!has_fired)
            break;
    }
}

static void numbers_of_any_length_are_rounded_rightly(void **state) {
    (void)state;
    assert_true(fl_json_real(fl_slice_of("-12345678901234567890123")) ==
                -12345678901234567890123.0);
    assert_true(fl_json_real(fl_slice_of("1.5e-0002")) == 0.015);
    assert_true(fl_json_real(fl_slice_of("1e999")) == INFINITY);
    assert_true(fl_json_real(fl_slice_of("1e-999")) == 0);
    assert_true(isnan(fl_json_real(fl_slice_of("NaN"))));
    char tie[1000] = "9007199254740993.";
    memset(tie + strlen(tie), '0', 900);
    assert_true(fl_json_real(fl_slice_of(tie)) == 9007199254740992.0);
    tie[strlen(tie)] = '1';
    assert_true(fl_json_real(fl_slice_of(tie)) == 9007199254740994.0);

    int64_t integer;
    assert_true(fl_json_integer(fl_slice_of("-9223372036854775808"), &integer));
    assert_true(integer == INT64_MIN);
    assert_false(fl_json_integer(fl_slice_of("9223372036854775808"), &integer));
    assert_false(fl_json_integer(fl_slice_of("1.0"), &integer));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(events_do_not_depend_on_where_pieces_end),
        cmocka_unit_test(what_python_refuses_is_refused),
        cmocka_unit_test(a_failed_allocation_is_an_error),
        cmocka_unit_test(numbers_of_any_length_are_rounded_rightly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
