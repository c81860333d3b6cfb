/* Single values, as a table's cells would have them written. Any thread. */
#ifndef FL_SOURCES_CELLS_H
#define FL_SOURCES_CELLS_H

#include "data/strings.h"
#include "data/value.h"

typedef struct fl_cell {
    fl_slice text;   /* in the value or in `digits`; empty for a null or a NaN */
    bool is_inexact; /* a float with a fraction, or too large to hold every integer */
    char digits[32];
} fl_cell;

/* A whole float is written as an integer, and a boolean as True or False. Splits by key depend on
 * this, so it can never change. False unless the value is text, bytes, a null or one number. */
bool fl_cell_of(const fl_value *value, fl_cell *out);

/* An item of an array of any type, which may be unaligned. */
double fl_number_at(const fl_value *array, size_t index);

#endif
