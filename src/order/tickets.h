/* A ticket is all that the rest of the pipeline learns of the order. */
#ifndef FL_ORDER_TICKETS_H
#define FL_ORDER_TICKETS_H

#include "base/lock.h"
#include "order/order.h"
#include "order/records.h"

typedef struct fl_ticket {
    int64_t epoch, position; /* as the user knows them */
    int64_t row;             /* in a stream, the id */
    uint64_t random_key;     /* each operation hashes its own name into this */
    const fl_record *record; /* in a stream; else NULL */
    bool is_sequential;      /* as in fl_sample */
    uint64_t cycle_key;    /* of a row: stands for the seed and the cycle, whatever the position */
    int substitute_number; /* from 1, of a row that replaces a bad one; else 0 */
} fl_ticket;

/* One batch to make: `count` positions, each `skip` + 1 after the last.
 *
 * Its first sample is at `place` in cycle `cycle` of the order, and places past a cycle's end run
 * on into the next. Those two are the epoch and the position, except under steps_per_epoch. */
typedef struct fl_job {
    int64_t epoch, position;
    int64_t cycle, place;
    int64_t count, skip;
    bool is_filler;
    const int64_t *rows;  /* the caller's own choice of rows in place of the order's, or NULL */
    const int64_t *picks; /* to make part of a batch: which `count` of its samples; or NULL */
    fl_records *records;  /* a stream's samples, or NULL */
    bool ends_stream;     /* it is the last of a stream's epoch */
    int64_t dropped_tail; /* the samples after that, too few for a batch */
} fl_job;

/* A cycle's table. A thread that holds on to the last one it used needs no lock. */
typedef struct fl_prepared fl_prepared;
/* Takes NULL. */
void fl_prepared_release(fl_prepared *prepared);

/* Issues the tickets of one order and seed. Any thread that holds no lock. */
typedef struct fl_ticketer {
    const fl_order *order; /* NULL takes the rows in turn */
    int64_t length;
    uint64_t order_key, draw_key;
    pthread_mutex_t lock;
    pthread_cond_t was_prepared;
    bool is_preparing;        /* a thread is, without the lock */
    fl_prepared *prepared[2]; /* of the latest even cycle and the latest odd one */
} fl_ticketer;

void fl_ticketer_init(fl_ticketer *ticketer, const fl_order *order, int64_t length, uint64_t seed);
void fl_ticketer_free(fl_ticketer *ticketer);

/* `held` is the calling thread's own, for this ticketer alone, and starts as NULL. It may be NULL.
 */
fl_status fl_ticketer_issue(fl_ticketer *ticketer, fl_prepared **held, const fl_job *job,
                            int64_t index, fl_ticket *ticket, fl_error *err);
/* Changes the row of an issued ticket to that of a random place in the same cycle, and first in
 * the same planned batch; or in a stream to a replacement record. */
fl_status fl_ticketer_replace(fl_ticketer *ticketer, const fl_job *job, int attempt,
                              fl_ticket *ticket, fl_error *err);

/* The steps of an order that cuts its own batches are scheduled with a batch as one position. This
 * turns such a job into one of samples. */
fl_status fl_ticketer_expand(fl_ticketer *ticketer, fl_job *job, fl_error *err);

#endif
