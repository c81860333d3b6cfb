#include "sources/numbers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LARGEST_EXACT_INTEGER (INT64_C(1) << 53)

enum {
    MAX_DIGITS = 64,
    MAX_EXPONENT_DIGITS = 3
};

static fl_slice take_digits(fl_slice *text) {
    fl_slice digits = {text->data, 0};
    while (digits.size < text->size && text->data[digits.size] >= '0' &&
           text->data[digits.size] <= '9')
        digits.size++;
    *text = (fl_slice){text->data + digits.size, text->size - digits.size};
    return digits;
}

static bool take_character(fl_slice *text, char wanted) {
    if (!text->size || text->data[0] != wanted)
        return false;
    *text = (fl_slice){text->data + 1, text->size - 1};
    return true;
}

/* A hyphen, or the typographer's minus sign. */
static bool take_minus(fl_slice *text) {
    static const fl_slice minus = {"\u2212", 3};
    if (!fl_slice_equals((fl_slice){text->data, FL_MIN(text->size, minus.size)}, minus))
        return take_character(text, '-');
    *text = (fl_slice){text->data + minus.size, text->size - minus.size};
    return true;
}

/* Adds the digits to the end of *value. False if it overflows. */
static bool append_digits(fl_slice digits, int sign, int64_t *value) {
    for (size_t i = 0; i < digits.size; i++)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, sign * (digits.data[i] - '0'), value))
            return false;
    return true;
}

static bool take_exponent(fl_slice *text, int64_t *exponent) {
    if (!take_character(text, 'e') && !take_character(text, 'E'))
        return true;
    int sign = take_character(text, '-') ? -1 : 1;
    if (sign > 0)
        take_character(text, '+');
    fl_slice digits = take_digits(text);
    return digits.size && digits.size <= MAX_EXPONENT_DIGITS &&
           append_digits(digits, sign, exponent);
}

/* The nearest double to the digits of `whole` and `fraction` times 10 to the `exponent`. */
static bool scale(fl_slice whole, fl_slice fraction, int64_t exponent, double *out) {
    static const double powers[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    int64_t digits = 0;
    bool fits = append_digits(whole, 1, &digits) && append_digits(fraction, 1, &digits);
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
    bool has_plus = take_character(&text, '+');
    int sign = !has_plus && take_minus(&text) ? -1 : 1;
    fl_slice whole = take_digits(&text);
    out->is_padded = whole.size > 1 && whole.data[0] == '0';
    if (whole.size && !text.size) {
        if (!append_digits(whole, sign, &out->integer))
            return false;
        out->real = (double)out->integer;
        out->is_integer = out->is_whole = true;
        out->is_exact =
            out->integer >= -LARGEST_EXACT_INTEGER && out->integer <= LARGEST_EXACT_INTEGER;
        out->is_padded |= has_plus || (sign < 0 && !out->integer);
        return true;
    }

    bool has_mark = take_character(&text, mark);
    fl_slice fraction = take_digits(&text);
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
