/* Spreads several sequences evenly through one, by arithmetic alone. Sequence i has counts[i] of
 * the `total` places, and keeps its own order. */
#ifndef FL_ORDER_SHARES_H
#define FL_ORDER_SHARES_H

#include <stddef.h>
#include <stdint.h>

/* The sequence that has `place`, and in *earlier how many places it has had before. */
size_t fl_share_at(const int64_t *counts, int64_t total, int64_t place, int64_t *earlier);
/* How many of the places before `place`, which is at most `total`, are those of sequence `index`.
 */
int64_t fl_share_before(const int64_t *counts, int64_t total, int64_t place, size_t index);

#endif
