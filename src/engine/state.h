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
 *   marks        where that rank can start to read again, as in stream/feed.h
 *
 * Other members whose value is a number, a string or a constant are ignored. */
#ifndef FL_ENGINE_STATE_H
#define FL_ENGINE_STATE_H

#include "base/text.h"
#include "data/strings.h"
#include "order/schedule.h"

typedef struct fl_state {
    uint64_t seed;
    uint64_t fingerprint;
    int64_t length;
    bool has_fixed_steps;
    fl_cursor cursor;
    int64_t lanes; /* or 0 */
    bool is_stream;
    int64_t rank, world_size;
    fl_slice marks; /* in the text that was read */
} fl_state;

/* For a stream, it stops before the marks' text, which the caller adds. */
void fl_state_begin(const fl_state *state, fl_text *json);
void fl_state_end(const fl_state *state, fl_text *json);
/* Refuses a state that is malformed, or belongs to another run than `own`. */
fl_status fl_state_read(const char *json, const fl_state *own, fl_state *out, fl_error *err);

#endif
