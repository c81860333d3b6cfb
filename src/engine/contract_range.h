/* Looks through an array for a number outside a range. */
#ifndef FL_ENGINE_CONTRACT_RANGE_H
#define FL_ENGINE_CONTRACT_RANGE_H

#include "data/value.h"

typedef struct fl_range {
    double low, high;
    bool allows_nan;
    int16_t half_low[2], half_high[2]; /* the ends as ranks among float16 and bfloat16 numbers */
} fl_range;

typedef struct fl_outlier {
    size_t index;
    const char *what; /* such as "NaN"; NULL if all numbers are within the range */
} fl_outlier;

fl_range fl_range_of(double low, double high, bool allows_nan);
/* The first one. The data need not be aligned. */
fl_outlier fl_range_find_outlier(const fl_range *range, const fl_value *array);

#endif
