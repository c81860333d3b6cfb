/* Buffers for the fields of a batch in the making whose size the first sample to arrive settles.
 * Samples write their rows in place, so that stacking them copies nothing. A sample of another
 * size keeps its value elsewhere, so the batch never depends on which came first. */
#ifndef FL_DATA_STACKS_H
#define FL_DATA_STACKS_H

#include "data/pool.h"

/* It starts with the first two members set. */
typedef struct fl_stacks {
    fl_pool *pool;
    int64_t rows;
    _Atomic(struct fl_stack *) first;
    _Atomic size_t appended_bytes; /* that were asked for */
    size_t usual_bytes;            /* the same in the latest batches; it outlasts a clearing */
} fl_stacks;

/* Where a sample's value belongs. NULL if the field has rows of another size, or if memory ran out.
 * `name` must last until fl_stacks_clear(). Any thread. */
void *fl_stacks_row(fl_stacks *stacks, const char *name, size_t row_bytes, int64_t index);
/* The buffer that all of these values lie in, now the caller's, with no gaps left between them; or
 * NULL. They are of one size, and in the order of their rows. */
fl_buffer *fl_stacks_take(fl_stacks *stacks, const fl_value *items, int64_t count);

/* Room in one more buffer, where values of any size lie end to end as they arrive, after a head of
 * one size for all. The batches before settle its size, so this may well give NULL. Any thread. */
void *fl_stacks_append(fl_stacks *stacks, size_t head_bytes, size_t size_bytes);
/* That buffer, if `value` lies in it; else NULL. It is the stacks' own. Any thread. */
fl_buffer *fl_stacks_appended(const fl_stacks *stacks, const void *value);

void fl_stacks_clear(fl_stacks *stacks);

#endif
