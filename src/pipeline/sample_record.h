/* The record of a stream that makes its own samples. It holds a sample, or else why that could not
 * be made, so that it fails again where on_error applies. It never leaves the process. */
#ifndef FL_PIPELINE_SAMPLE_RECORD_H
#define FL_PIPELINE_SAMPLE_RECORD_H

#include "order/records.h"

/* `failure` may be NULL. The result is NULL if memory ran out. */
fl_record *fl_record_of_sample(const fl_sample *sample, const fl_error *failure);
bool fl_record_is_failure(const fl_record *record);
/* As fl_stream_ops.parse. */
fl_status fl_parse_sample_record(const fl_table *table, size_t shard, fl_record_place place,
                                 fl_bytes record, fl_sample *sample, fl_error *err);
/* As fl_stream_ops.count_bytes: the data of the fields. */
size_t fl_count_sample_record(fl_bytes record);

/* Whether a sample's failure ends the reading, and so cannot wait in a record. */
static inline bool fl_ends_reading(fl_status status) {
    return status == FL_ERR_MEMORY || status == FL_ERR_INTERRUPTED;
}

#endif
