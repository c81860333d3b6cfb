/* Which part of a split each row goes to. Saved states depend on the results, and a split by hash
 * is relied on from run to run, so neither may ever change. */
#ifndef FL_ORDER_PARTITION_H
#define FL_ORDER_PARTITION_H

#include "order/groups.h"

/* Sets part_of[row] from keys[row] and the seed alone. The shares need not add up to 1. */
void fl_partition_by_hash(const uint64_t *keys, int64_t rows, const double *shares, size_t parts,
                          uint64_t seed, uint32_t *part_of);

/* The shares add up to 1. Keeps each of `groups` whole, and gives each part as nearly as it can its
 * share of the rows and of every class. `classes` lists each class's rows: a row may be in several,
 * or in none. There must be a group for each part whose share is not 0, and each of those gets one.
 */
fl_status fl_partition_groups(const fl_groups *groups, const fl_groups *classes,
                              const double *shares, size_t parts, uint64_t seed, uint32_t *part_of,
                              fl_error *err);

#endif
