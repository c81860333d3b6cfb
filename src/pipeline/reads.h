/* A sample's reads, made on the calling thread, which waits for them and shares no chunk. */
#ifndef FL_PIPELINE_READS_H
#define FL_PIPELINE_READS_H

#include "pipeline/plan.h"

/* Fetches and decodes a chunk for one sample, which needs fl_release_own_chunks() afterwards. */
fl_status fl_load_own_chunk(fl_chunk_use *use, size_t *size_bytes, fl_io *io, fl_error *err);
void fl_release_own_chunks(fl_sample *sample);

/* Takes a loaded sample through all its rounds of reads and all its operations. The result lies in
 * its arena and its source alone. */
fl_status fl_plan_compute(const fl_plan *plan, const fl_ticket *ticket, fl_sample *sample,
                          const fl_op_env *env, fl_error *err);

#endif
