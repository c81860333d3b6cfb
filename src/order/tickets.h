/* A ticket is all that the rest of the pipeline learns of the order. */
#ifndef FL_ORDER_TICKETS_H
#define FL_ORDER_TICKETS_H

#include "order/order.h"

#include <pthread.h>

typedef struct fl_ticket {
    int64_t epoch, position; /* as the user knows them */
    int64_t row;
    uint64_t random_key; /* each operation hashes its own name into this */
} fl_ticket;

/* One batch to make: `count` consecutive positions.
 *
 * Its first sample is at `place` in cycle `cycle` of the order, and places past a cycle's end run
 * on into the next. Those two are the epoch and the position, except under steps_per_epoch. */
typedef struct fl_job {
    int64_t epoch, position;
    int64_t cycle, place;
    int64_t count;
    bool is_filler;
    const int64_t *rows; /* the caller's own choice of rows in place of the order's, or NULL */
} fl_job;

/* Issues the tickets of one order and seed. Any thread. */
typedef struct fl_ticketer {
    const fl_order *order; /* NULL takes the rows in turn */
    int64_t length;
    uint64_t order_key, draw_key;
    /* For an order that lists whole cycles: the latest even one and the latest odd one. */
    pthread_mutex_t lock;
    struct fl_listed_cycle {
        int64_t cycle;
        int64_t *rows;
    } listed[2];
} fl_ticketer;

void fl_ticketer_init(fl_ticketer *ticketer, const fl_order *order, int64_t length, uint64_t seed);
void fl_ticketer_free(fl_ticketer *ticketer);

fl_status fl_ticketer_issue(fl_ticketer *ticketer, const fl_job *job, int64_t index,
                            fl_ticket *ticket, fl_error *err);
/* Changes the row of an issued ticket to that of a random place in the same cycle. */
fl_status fl_ticketer_replace(fl_ticketer *ticketer, const fl_job *job, int attempt,
                              fl_ticket *ticket, fl_error *err);

#endif
