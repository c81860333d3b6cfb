/* Joins the parts of a batch that other machines made. Any thread. */
#ifndef FL_ENGINE_GATHER_H
#define FL_ENGINE_GATHER_H

#include "data/batch.h"
#include "pipeline/dataset.h"

/* Whether "image" has one uint8 shape in all samples, and no operation needs a whole batch of it.
 */
bool fl_gather_can_convert(const fl_dataset *data);
/* Writes row i of `part` as row places[i] of the batch's one field, "rows", whose type the first
 * part decides. `last` is a conversion to apply on the way, such as normalize, or NULL. */
fl_status fl_gather(fl_batch *batch, fl_pool *pool, const fl_op *last, const fl_value *part,
                    const int64_t *places, int64_t count, fl_error *err);

#endif
