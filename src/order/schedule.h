/* How an epoch is cut into steps, and a step among ranks. It is arithmetic alone. */
#ifndef FL_ORDER_SCHEDULE_H
#define FL_ORDER_SCHEDULE_H

#include "order/tickets.h"

/* Bounds that keep all sums and products within 64 bits. */
#define FL_MAX_BATCH (INT64_C(1) << 24)
#define FL_MAX_EPOCH (INT64_C(1) << 40)
#define FL_MAX_POSITION (INT64_C(1) << 60)

typedef struct fl_schedule {
    int64_t length; /* of one cycle of the order; FL_MAX_POSITION for a stream */
    int64_t batch_size;
    bool drop_last;
    int64_t rank, world_size;
    fl_uneven uneven;
    int64_t steps_per_epoch; /* or 0 */
    /* Ranks take a step's positions in turn, and not in slices, as the order asks. */
    bool takes_turns;
} fl_schedule;

/* A place between two steps. It is the same on every rank, except in a stream, which each rank
 * schedules as if it were alone. */
typedef struct fl_cursor {
    int64_t epoch;
    int64_t step;
    int64_t position; /* the samples of this epoch that all ranks together have had */
    int64_t origin;   /* under steps_per_epoch, the samples of all earlier epochs; else 0 */
    bool is_end;      /* a stream's epoch has turned out to end here */
} fl_cursor;

bool fl_cursor_equals(fl_cursor a, fl_cursor b);

/* This rank's job at `at`, and the cursor after it. False if its epoch is over. */
bool fl_schedule_step(const fl_schedule *schedule, fl_cursor at, fl_job *job, fl_cursor *next);
bool fl_schedule_is_over(const fl_schedule *schedule, fl_cursor at);
/* The steps that this rank has left in the epoch. */
int64_t fl_schedule_steps_left(const fl_schedule *schedule, fl_cursor at);
/* The start of the epoch after that of `at`, or `at` itself if that is out of range. */
fl_cursor fl_schedule_next_epoch(const fl_schedule *schedule, fl_cursor at);
/* `at` itself, or the start of the next epoch if its own is over. */
fl_cursor fl_schedule_roll_over(const fl_schedule *schedule, fl_cursor at);
/* Whether no rank has a step left. */
bool fl_schedule_is_over_for_all(const fl_schedule *schedule, fl_cursor at);
/* Whether any rank gets a filler in the rest of the epoch. */
bool fl_schedule_has_fillers(const fl_schedule *schedule, fl_cursor at);
/* The cursor `steps` whole steps after `at`. */
fl_cursor fl_schedule_skip(const fl_schedule *schedule, fl_cursor at, int64_t steps);
/* The start of `epoch`, in a run that passes through `known`. False if that is out of range. */
bool fl_schedule_epoch_start(const fl_schedule *schedule, fl_cursor known, int64_t epoch,
                             fl_cursor *start);
/* A job of one sample, at `position` in the epoch of `at`. */
fl_job fl_schedule_job_at(const fl_schedule *schedule, fl_cursor at, int64_t position);

#endif
