/* Choosing and batching rows by how long their recordings are. A plan's first operation with
 * `measure` tells that, in a scan. */
#ifndef FL_PIPELINE_DURATIONS_H
#define FL_PIPELINE_DURATIONS_H

#include "pipeline/dataset.h"

/* Batches in which the count times the longest recording is at most `max_seconds`. */
fl_status fl_order_by_duration(const fl_dataset *data, double max_seconds, fl_order **out,
                               fl_error *err);

#endif
