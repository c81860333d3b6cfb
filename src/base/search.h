#ifndef FL_BASE_SEARCH_H
#define FL_BASE_SEARCH_H

#include <stdint.h>

/* The last index below `count` whose number is at most `value`. They ascend, and the first one is.
 */
static inline int64_t fl_last_at_most(const int64_t *numbers, int64_t count, int64_t value) {
    const int64_t *low = numbers;
    for (; count > 1; count -= count / 2)
        low += low[count / 2] <= value ? count / 2 : 0;
    return low - numbers;
}

#endif
