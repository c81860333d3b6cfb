/* JSON texts that are at hand, and their numbers. */
#ifndef FL_SOURCES_JSON_H
#define FL_SOURCES_JSON_H

#include "data/json_parser.h"

/* Parses a whole text, with a strict check that it is UTF-8. */
fl_status fl_json_parse(fl_slice text, fl_arena *arena, fl_json_handler handler, void *user,
                        fl_error *err);

static inline fl_status fl_json_check(fl_slice text, fl_arena *arena, fl_error *err) {
    return fl_json_parse(text, arena, NULL, NULL, err);
}

/* Whether valid JSON, as it is written, escapes half of a surrogate pair. UTF-8 cannot hold that,
 * so the text of such a string's event is not to be trusted. */
bool fl_json_has_lone_surrogate(fl_slice source);

/* These take the text of an FL_JSON_NUMBER, and ignore the locale. */
/* The nearest double; infinite past their range. */
double fl_json_real(fl_slice number);
/* False unless it is written as an integer, and int64 holds it. */
bool fl_json_integer(fl_slice number, int64_t *out);

#endif
