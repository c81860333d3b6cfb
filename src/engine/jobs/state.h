/* The saved state of a loader, version 1. It is a JSON object:
 *
 *   version      1. It also stands for the orders and the random draws that a seed gives.
 *   seed         the loader's
 *   epoch        the epoch that was under way, or had just ended
 *   position     the samples of that epoch that all ranks together had consumed
 *   length       the samples in one pass over the order
 *   fingerprint  of the rows and the order, as 16 hexadecimal digits
 *   step, origin only under steps_per_epoch: the steps taken in that epoch, and the samples of all
 *                earlier epochs
 *   lanes        only with a shard-local order
 *
 * An order that cuts its own batches counts `position` and `length` in batches. A stream counts the
 * samples of one rank, has a `length` of 0, and adds:
 *
 *   rank, world_size
 *   ended        1 if the epoch is over, else 0
 *   marks        the checkpoints from which that rank can read again, as in stream/checkpoints.h
 *
 * A stream's state may also have these, which the first release did not write:
 *
 *   rotates      1 if the ranks pass their shards on after each cycle. Without it they keep them.
 *   sizes, contents
 *                hashes of the shards, as in fl_shards_identity; 0 where unknown
 *   blocks       a hash of the block that each checkpoint starts, which must be read again as it
 * was
 *
 * Other members whose value is a number, a string or a constant are ignored. */
#ifndef FL_ENGINE_JOBS_STATE_H
#define FL_ENGINE_JOBS_STATE_H

#include "base/text.h"
#include "data/strings.h"
#include "order/schedule.h"
#include "sources/table.h"

typedef struct fl_state {
    uint64_t seed;
    uint64_t fingerprint;
    int64_t length;
    bool has_fixed_steps;
    fl_cursor cursor;
    int64_t lanes; /* or 0 */
    /* The rest are a stream's, and 0 for a table. */
    int64_t rank, world_size;
    bool rotates_shards;
    fl_shards_identity shards;
    fl_slice marks, blocks; /* in the text that was read */
} fl_state;

/* The caller adds a stream's checkpoints, and then the closing brace. */
void fl_state_write(const fl_state *state, fl_text *json);
/* Refuses a state that is malformed, or belongs to another run than `own`. */
fl_status fl_state_read(const char *json, const fl_state *own, fl_state *out, fl_error *err);

#endif
