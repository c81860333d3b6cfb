/* A table's batches, spread over other machines: which of them makes each sample, and how the
 * parts become a batch again. A *seat* stands for one worker, whoever holds it at the moment. */
#ifndef FL_ENGINE_SPREAD_H
#define FL_ENGINE_SPREAD_H

#include "engine/supply.h"

/* A supply's order and schedule as they were, for use on any thread. */
typedef struct fl_spread {
    fl_dataset *data;
    fl_schedule schedule;
    fl_ticketer ticketer;
} fl_spread;

typedef struct fl_seating {
    int64_t seat, id, position;
} fl_seating;

void fl_spread_init(fl_spread *spread, const fl_supply *supply);
void fl_spread_free(fl_spread *spread);

/* The job at a point, in samples. FL_END if there is none. */
fl_status fl_spread_job(fl_spread *spread, fl_cursor at, fl_job *job, fl_cursor *next,
                        fl_error *err);
/* Fills in one seating for each of the job's samples. A row has the same seat in every epoch, and
 * neighbouring rows, which share blocks of storage, mostly have the same. */
fl_status fl_spread_seat(fl_spread *spread, const fl_job *job, int64_t seats, fl_seating *out,
                         fl_error *err);

/* Whether "image" has one uint8 shape in all samples, and no operation needs it in a whole batch.
 */
bool fl_spread_can_finish(const fl_dataset *data);
/* The type of a row after `last`, which is a conversion such as normalize, or NULL for none. */
fl_status fl_spread_row_type(const fl_op *last, fl_value *row, fl_error *err);
/* Writes row i of `part`, after `last`, as row places[i] of `whole`, which must have that type. */
fl_status fl_spread_gather(const fl_op *last, const fl_value *part, const int64_t *places,
                           const fl_value *whole, fl_error *err);

#endif
