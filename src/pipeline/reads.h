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

/* Reads rows one after another, and keeps the chunks of each for the next. A zeroed struct is
 * ready. */
typedef struct fl_row_reader {
    fl_sample sample; /* it lasts until the next row */
    fl_meter meter;
    fl_arena arenas[2]; /* of this row and the last */
    fl_chunk_use *last_chunks;
    fl_thread_states states;
} fl_row_reader;

/* As fl_plan_start(), and then the rest. */
fl_status fl_row_reader_start(fl_row_reader *reader, const fl_plan *plan, int64_t id,
                              const fl_ticket *ticket, fl_error *err);
fl_status fl_row_reader_finish(fl_row_reader *reader, const fl_plan *plan, const fl_ticket *ticket,
                               fl_error *err);
void fl_row_reader_free(fl_row_reader *reader);

#endif
