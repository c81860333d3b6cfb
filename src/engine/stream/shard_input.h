/* The records that one rank takes from a shard in one cycle, as they are stored. */
#ifndef FL_ENGINE_STREAM_SHARD_INPUT_H
#define FL_ENGINE_STREAM_SHARD_INPUT_H

#include "pipeline/derived_table.h"

typedef struct fl_shard_reader_spec {
    const fl_plan *plan;
    size_t shard;
    fl_record_place from;
    int64_t stride, phase; /* it gives the records whose number is `phase` modulo `stride` */
    fl_stream_cycle cycle;
    uint64_t draw_key; /* the cycle's key, with the rank where the records are its own */
} fl_shard_reader_spec;

/* Set `spec` and `at`, and zero the rest. Of a derived stream, it reads the one at the bottom. One
 * thread at a time. */
typedef struct fl_shard_input {
    const fl_shard_reader_spec *spec;
    fl_record_place at;
    void *shard;
} fl_shard_input;

/* Moves on by one record, which is yours, or NULL if it is another rank's; or gives FL_END. */
fl_status fl_shard_input_next(fl_shard_input *self, fl_record **out, fl_io *io, fl_error *err);
void fl_shard_input_close(fl_shard_input *self);

/* The id of the shard's record `number`. */
fl_status fl_shard_record_id(const fl_shard_reader_spec *spec, int64_t number, int64_t *out,
                             fl_error *err);

#endif
