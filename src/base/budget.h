/* A number of bytes that threads share. One that asks for more than is left waits for the others
 * to give some back. So that they cannot all be waiting, one holder at a time may overdraw it. */
#ifndef FL_BASE_BUDGET_H
#define FL_BASE_BUDGET_H

#include "base/lock.h"

#include <stdatomic.h>

typedef struct fl_budget {
    _Atomic int64_t used_bytes, limit_bytes;
    atomic_int waiting;
    _Atomic(const void *) overdrawn_by;
    pthread_mutex_t lock;
    pthread_cond_t has_room;
} fl_budget;

void fl_budget_init(fl_budget *budget);
void fl_budget_free(fl_budget *budget);
void fl_budget_set_limit(fl_budget *budget, int64_t limit_bytes);

/* With a NULL `holder`, it never waits. A holder that had to overdraw keeps that right, and others
 * may wait for it, until fl_budget_end_overdraft(). */
void fl_budget_take(fl_budget *budget, const void *holder, size_t size_bytes);
void fl_budget_give(fl_budget *budget, size_t size_bytes);
/* NULL stands for any holder, as one that is stuck must not keep the others waiting. */
void fl_budget_end_overdraft(fl_budget *budget, const void *holder);

/* Whether holders should give back what they can. */
static inline bool fl_budget_is_short(const fl_budget *budget) {
    return budget->waiting || budget->used_bytes > budget->limit_bytes;
}

#endif
