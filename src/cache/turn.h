/* Lets one process make an entry of the cache while the others that want it wait. It only saves
 * work: where the folder or its file system gives no locks, it is everybody's turn. The kernel ends
 * the turn of a process that dies. Any thread. */
#ifndef FL_CACHE_TURN_H
#define FL_CACHE_TURN_H

#include "base/error.h"
#include "cache/entry.h"

typedef struct fl_turn {
    int fd; /* -1 if nothing is held */
} fl_turn;

/* It fails only if it is interrupted, and then holds nothing. After ten minutes it stops waiting.
 */
fl_status fl_turn_await(fl_cache_kind kind, fl_hash128 key, fl_turn *out, fl_error *err);
void fl_turn_end(fl_turn *turn);

#endif
