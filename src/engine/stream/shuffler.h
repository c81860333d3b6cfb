/* One part of a stream, as the records that one rank gets from it.
 *
 * The seed divides the shards into one share a rank; with fewer shards than ranks, several shares
 * take one shard's records round-robin. Under steps_per_epoch, a rank takes the next share after
 * each cycle, so all samples come equally often however unequal the shares are. In each cycle, a
 * rank opens its shards in a new order, a few at a time, and interleaves their records round-robin.
 * The result is cut into *blocks*, and each is shuffled. So a place is a few shards' offsets and a
 * count, and no saved state holds a sample.
 *
 * One consumer thread at a time. Saved states depend on this order, so it can never change. */
#ifndef FL_ENGINE_STREAM_SHUFFLER_H
#define FL_ENGINE_STREAM_SHUFFLER_H

#include "engine/stream/checkpoints.h"
#include "engine/stream/shard_reader.h"

#define FL_REPLACEMENT_RECORDS 16

typedef struct fl_shuffler fl_shuffler;

/* What it points to must outlive the shuffler. */
typedef struct fl_shuffler_spec {
    const fl_dataset *data;
    const fl_loader_options *options;
    fl_shard_readers *readers;
    bool stays_in_epoch; /* nothing of the next one is read ahead of time */
    bool rotates_shards; /* false only on one rank, without steps_per_epoch, or for an old state */
} fl_shuffler_spec;

/* It adds to `checkpoints` as it goes. NULL if memory ran out. */
fl_shuffler *fl_shuffler_create(const fl_shuffler_spec *spec, size_t part,
                                fl_checkpoints *checkpoints);
/* Takes NULL. */
void fl_shuffler_free(fl_shuffler *self);

/* It reads nothing, and must come before the first record is taken. */
void fl_shuffler_seek(fl_shuffler *self, int64_t sequence, int64_t place);
/* The next record, which is yours to release; FL_END after a sequence's last; or FL_PENDING if it
 * has not come by `until_ns`. A failure is repeated until the next seek. It adds to `counters`. */
fl_status fl_shuffler_take(fl_shuffler *self, int64_t until_ns, fl_record **out,
                           fl_counters *counters, fl_error *err);
/* Moves what the readers have into the next block, without waiting. */
void fl_shuffler_read_ahead(fl_shuffler *self);
/* Adds from 1 to FL_REPLACEMENT_RECORDS from around the record that was taken last. */
fl_status fl_shuffler_add_replacements(fl_shuffler *self, fl_records *records, fl_error *err);
/* The shard that the last FL_PENDING was waiting for. */
const char *fl_shuffler_awaited(const fl_shuffler *self);

#endif
