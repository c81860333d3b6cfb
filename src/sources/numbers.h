/* Numbers written as text, read the same way in every locale. */
#ifndef FL_SOURCES_NUMBERS_H
#define FL_SOURCES_NUMBERS_H

#include "data/strings.h"

typedef struct fl_number {
    double real;
    int64_t integer;
    bool is_integer;     /* written as digits alone; `integer` holds it */
    bool is_whole;       /* `integer` holds it, though it may be written as 3.0 */
    bool is_exact;       /* false for an integer that `real` has rounded */
    bool is_padded;      /* written as an id would be: 007, +49, -0 */
    bool may_be_grouped; /* such as 1.234, whose mark could also separate thousands */
    bool is_separated;   /* for callers that take separators of thousands out first */
} fl_number;

/* Reads an integer, a decimal with an optional exponent, "nan" or "inf". `mark`, a point or a
 * comma, comes before the fraction. False for anything else, or past the range of int64 or float64.
 */
bool fl_parse_number(fl_slice text, char mark, fl_number *out);

/* Whether a cell is empty, or says as much: NA, null, a spreadsheet's #REF!. */
bool fl_is_missing_value(fl_slice text);

#endif
