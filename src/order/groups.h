/* Rows gathered by the value of a field, such as the label. */
#ifndef FL_ORDER_GROUPS_H
#define FL_ORDER_GROUPS_H

#include "base/error.h"
#include "base/memory.h"

typedef struct fl_keyed_row {
    uint64_t key;
    int64_t row;
} fl_keyed_row;

/* By key, then by row, so that the result does not depend on the C library's sort. */
void fl_sort_keyed_rows(fl_keyed_row *items, int64_t count);

/* Group g is rows[starts[g]] up to rows[starts[g + 1]], ascending. None is empty. */
typedef struct fl_groups {
    int64_t count;
    int64_t *starts;
    int64_t *rows;
} fl_groups;

/* One group for each key. `items`, of which there are `rows`, is sorted in place. */
fl_status fl_groups_build(fl_groups *groups, fl_keyed_row *items, int64_t rows, fl_error *err);
void fl_groups_free(fl_groups *groups);

/* Deals the rows at random to parts in proportion to their sizes, so that each part has its share
 * of every group. Sizes that add up to all rows are met exactly. Sets part_of[row]. */
fl_status fl_groups_deal(const fl_groups *groups, const int64_t *sizes, size_t parts, uint64_t seed,
                         uint32_t *part_of, fl_error *err);

#endif
