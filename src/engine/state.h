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
 *
 * Other members whose value is a number, a string or a constant are ignored. */
#ifndef FL_ENGINE_STATE_H
#define FL_ENGINE_STATE_H

#include "order/schedule.h"

typedef struct fl_state {
    uint64_t seed;
    uint64_t fingerprint;
    int64_t length;
    bool has_fixed_steps;
    fl_cursor cursor;
} fl_state;

fl_status fl_state_write(const fl_state *state, char *json, size_t capacity, fl_error *err);
/* Refuses a state that is malformed, or belongs to another run than `own`. */
fl_status fl_state_read(const char *json, const fl_state *own, fl_cursor *cursor, fl_error *err);

#endif
