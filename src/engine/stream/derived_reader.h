/* The records of one shard of a derived stream, and their places.
 *
 * A place names a record of the stream at the bottom, and how many of the samples or tokens that
 * come of it are given already. A reader that starts there derives that record again, and skips
 * those. Ranks that share a shard take turns at the records at the bottom, so each derives only its
 * own. Saved states depend on all this. */
#ifndef FL_ENGINE_STREAM_DERIVED_READER_H
#define FL_ENGINE_STREAM_DERIVED_READER_H

#include "engine/stream/bundles.h"

typedef struct fl_derived_reader fl_derived_reader;

/* It reads nothing yet, and its arguments must outlive it. NULL if memory ran out. */
fl_derived_reader *fl_derived_reader_create(fl_bundle_workers *workers,
                                            const fl_bundle_share *share,
                                            const fl_shard_reader_spec *spec);
/* The next record, which is yours; FL_END; or FL_PENDING, as in fl_bundles_next(). It adds what
 * filters dropped to *filtered. One thread at a time. */
fl_status fl_derived_reader_next(fl_derived_reader *self, fl_record **out, int64_t *filtered,
                                 fl_meter *meter, fl_error *err);
/* Moves the costs of deriving, which no `meter` has had, to `counters`. */
void fl_derived_reader_take_counters(fl_derived_reader *self, fl_counters *counters);
/* Takes NULL. */
void fl_derived_reader_free(fl_derived_reader *self);

#endif
