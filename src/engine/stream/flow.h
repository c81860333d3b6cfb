/* One part of a stream, as the sequence of records that one rank gets from it.
 *
 * The seed deals the shards into one share a rank; with fewer shards than ranks, several shares
 * take turns at one shard's records. Under steps_per_epoch, a rank takes the next share after each
 * cycle, so all samples come equally often however unequal the shares are. In each cycle, a rank
 * takes its shards in a new order, a few at a time, and one record from each in turn. The result is
 * cut into *blocks*, and each is shuffled. So a place is a few shards' offsets and a count, and no
 * saved state holds a sample.
 *
 * One consumer thread at a time. Saved states depend on this order, so it can never change. */
#ifndef FL_ENGINE_STREAM_FLOW_H
#define FL_ENGINE_STREAM_FLOW_H

#include "engine/stream/marks.h"
#include "engine/stream/taps.h"

#define FL_SPARE_RECORDS 16

typedef struct fl_flow fl_flow;

typedef struct fl_reading {
    bool stays_in_epoch; /* nothing of the next one is made ahead of time */
    bool rotates_shards; /* false only on one rank, without steps_per_epoch, or for an old state */
} fl_reading;

/* All that it is given must outlive it. It adds to `marks` as it goes. NULL if memory ran out. */
fl_flow *fl_flow_create(const fl_dataset *data, size_t part, const fl_loader_options *options,
                        fl_reading reading, fl_readers *readers, fl_marks *marks);
/* Takes NULL. */
void fl_flow_free(fl_flow *self);

/* It reads nothing, and must come before the first record is taken. */
void fl_flow_seek(fl_flow *self, int64_t lap, int64_t place);
/* The next record, which is yours to release; FL_END after a lap's last; or FL_PENDING if it has
 * not come by `until_ns`. A failure stays until the next seek. It adds to `counters`. */
fl_status fl_flow_take(fl_flow *self, int64_t until_ns, fl_record **out, fl_counters *counters,
                       fl_error *err);
/* Moves what the readers have towards the next block, without waiting. */
void fl_flow_top_up(fl_flow *self);
/* Adds from 1 to FL_SPARE_RECORDS spares from around the record that was taken last. */
fl_status fl_flow_add_spares(fl_flow *self, fl_records *records, fl_error *err);
/* The shard that the last FL_PENDING was about. */
const char *fl_flow_awaited(const fl_flow *self);

#endif
