#include "sources/json.h"

#include "sources/numbers.h"
#include "sources/unicode.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* No digit past these can change a double, except by not being zero. */
#define DECIDING_DIGITS 768
#define HUGE_EXPONENT INT64_C(1000000000000)

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

bool fl_json_integer(fl_slice number, int64_t *out) {
    fl_number parsed;
    if (!fl_parse_number(number, '.', &parsed) || !parsed.is_integer)
        return false;
    *out = parsed.integer;
    return true;
}

/* For a number of any length. With no decimal mark in its input, strtod() ignores the locale. */
static double read_long_real(fl_slice number) {
    char plain[DECIDING_DIGITS + 32] = "0";
    size_t length = 1, i = number.data[0] == '-';
    int64_t scale = 0, exponent = 0;
    bool is_fraction = false, has_more = false, is_exponent_negative = false;
    for (; i < number.size && (is_digit(number.data[i]) || number.data[i] == '.'); i++) {
        if (number.data[i] == '.') {
            is_fraction = true;
        } else if (length > DECIDING_DIGITS) {
            has_more |= number.data[i] != '0';
            scale += !is_fraction;
        } else {
            if (length > 1 || number.data[i] != '0')
                plain[length++] = number.data[i];
            scale -= is_fraction;
        }
    }
    for (; i < number.size; i++) {
        is_exponent_negative |= number.data[i] == '-';
        if (is_digit(number.data[i]) && exponent < HUGE_EXPONENT)
            exponent = exponent * 10 + (number.data[i] - '0');
    }
    snprintf(plain + length, sizeof plain - length, "%de%" PRId64, has_more,
             scale - 1 + (is_exponent_negative ? -exponent : exponent));
    return strtod(plain, NULL) * (number.data[0] == '-' ? -1 : 1);
}

double fl_json_real(fl_slice number) {
    fl_number parsed;
    return fl_parse_number(number, '.', &parsed) ? parsed.real : read_long_real(number);
}

bool fl_json_has_lone_surrogate(fl_slice source) {
    const char *end = source.data + source.size, *low_half = NULL;
    for (const char *at = source.data; (at = memchr(at, '\\', (size_t)(end - at))); at += 2) {
        bool is_half = at[1] == 'u' && fl_lower(at[2]) == 'd' && fl_lower(at[3]) >= '8';
        bool is_low = is_half && fl_lower(at[3]) >= 'c';
        if (low_half ? at != low_half || !is_low : is_low)
            return true;
        low_half = is_half && !is_low ? at + strlen("\\ud800") : NULL;
    }
    return low_half != NULL;
}

fl_status fl_json_parse(fl_slice text, fl_arena *arena, fl_json_handler handler, void *user,
                        fl_error *err) {
    fl_json_parser *parser;
    FL_TRY(fl_json_open(arena, handler, user, &parser, err));
    if (!fl_is_utf8(text))
        return fl_fail(err, FL_ERR_CORRUPT, "invalid JSON: it is not UTF-8");
    FL_TRY(fl_json_feed(parser, text, err));
    return fl_json_finish(parser, err);
}
