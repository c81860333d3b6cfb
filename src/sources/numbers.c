#include "sources/numbers.h"

#include "sources/slices.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LARGEST_EXACT_INTEGER (INT64_C(1) << 53)

enum {
    MAX_DIGITS = 64,
    MAX_EXPONENT_DIGITS = 3
};

static bool take_exponent(fl_slice *text, int64_t *exponent) {
    if (!fl_take_prefix(text, "e") && !fl_take_prefix(text, "E"))
        return true;
    int sign = fl_take_prefix(text, "-") ? -1 : 1;
    if (sign > 0)
        fl_take_prefix(text, "+");
    fl_slice digits = fl_take_digits(text);
    return digits.size && digits.size <= MAX_EXPONENT_DIGITS &&
           fl_append_digits(digits, sign, exponent);
}

/* The nearest double to the digits of `whole` and `fraction` times 10 to the `exponent`. */
static bool scale(fl_slice whole, fl_slice fraction, int64_t exponent, double *out) {
    static const double powers[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    int64_t digits = 0;
    bool fits = fl_append_digits(whole, 1, &digits) && fl_append_digits(fraction, 1, &digits);
    /* Both operands are exact, so the one rounding is the right one. */
    if (fits && digits <= LARGEST_EXACT_INTEGER && exponent <= 0 &&
        -exponent < (int64_t)FL_COUNT(powers)) {
        *out = (double)digits / powers[-exponent];
        return true;
    }
    /* With no decimal mark in its input, the locale has no hold on strtod(). */
    char plain[MAX_DIGITS + 16];
    snprintf(plain, sizeof plain, "%.*s%.*se%d", (int)whole.size, whole.data, (int)fraction.size,
             fraction.data, (int)exponent);
    *out = strtod(plain, NULL);
    return isfinite(*out) && (*out != 0 || (fits && !digits));
}

static bool parse_word(fl_slice text, int sign, fl_number *out) {
    out->real = fl_slice_matches(text, "nan") ? NAN : sign * (double)INFINITY;
    return fl_slice_matches_any(text, (const char *const[]){"nan", "inf", "infinity", NULL});
}

bool fl_parse_number(fl_slice text, char mark, fl_number *out) {
    *out = (fl_number){.is_exact = true};
    bool has_plus = fl_take_prefix(&text, "+");
    /* A hyphen, or the typographer's minus sign. */
    int sign =
        !has_plus && (fl_take_prefix(&text, "-") || fl_take_prefix(&text, "\u2212")) ? -1 : 1;
    fl_slice whole = fl_take_digits(&text);
    out->is_padded = whole.size > 1 && whole.data[0] == '0';
    if (whole.size && !text.size) {
        if (!fl_append_digits(whole, sign, &out->integer))
            return false;
        out->real = (double)out->integer;
        out->is_integer = out->is_whole = true;
        out->is_exact =
            out->integer >= -LARGEST_EXACT_INTEGER && out->integer <= LARGEST_EXACT_INTEGER;
        out->is_padded |= has_plus || (sign < 0 && !out->integer);
        return true;
    }

    bool has_mark = fl_take_prefix(&text, mark == '.' ? "." : ",");
    fl_slice fraction = fl_take_digits(&text);
    if (!whole.size && !fraction.size)
        return !has_mark && parse_word(text, sign, out);
    out->may_be_grouped = fraction.size == 3 && !text.size && whole.size >= 1 && whole.size <= 3 &&
                          whole.data[0] != '0';
    int64_t exponent = 0;
    if (!take_exponent(&text, &exponent) || text.size || whole.size + fraction.size > MAX_DIGITS ||
        !scale(whole, fraction, exponent - (int64_t)fraction.size, &out->real))
        return false;
    out->real *= sign;
    out->is_whole =
        fabs(out->real) < (double)LARGEST_EXACT_INTEGER && out->real == floor(out->real);
    out->integer = out->is_whole ? (int64_t)out->real : 0;
    return true;
}

bool fl_is_missing_value(fl_slice text) {
    static const char *const words[] = {"",      "NA",    "N/A",    "#N/A",    "NaN",
                                        "null",  "None",  "<NA>",   "#DIV/0!", "#VALUE!",
                                        "#REF!", "#NUM!", "#NAME?", "#NULL!",  NULL};
    return fl_slice_matches_any(text, words);
}
