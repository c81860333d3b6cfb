/* Reads shards in the background, each a little ahead of whoever takes its records. The stream's
 * filters run here, so that batches stay full. One consumer thread at a time calls all of these. */
#ifndef FL_ENGINE_STREAM_TAPS_H
#define FL_ENGINE_STREAM_TAPS_H

#include "pipeline/dataset.h"

typedef struct fl_readers fl_readers;
typedef struct fl_tap fl_tap;

/* Without threads, a record is read when it is taken. NULL if memory ran out. */
fl_readers *fl_readers_create(const fl_dataset *data, bool has_threads);
/* After the last fl_tap_close(). A thread that is stuck is left behind at the deadline. Takes NULL.
 */
void fl_readers_close(fl_readers *self, int64_t deadline_ns);

typedef struct fl_tap_spec {
    const fl_plan *plan;
    size_t shard;
    fl_record_place from;
    int64_t stride, phase; /* it gives the records whose number is `phase` modulo `stride` */
    fl_stream_cycle cycle;
    uint64_t draw_key; /* the cycle's key, with the rank where the records are its own */
} fl_tap_spec;

/* It reads about a megabyte ahead. */
fl_status fl_tap_open(fl_readers *self, const fl_tap_spec *spec, fl_tap **out, fl_error *err);
/* Lets it read `count` records ahead, as long as they take less than `most_bytes`. */
void fl_tap_widen(fl_tap *tap, int64_t count, int64_t most_bytes);
/* The next record, which is yours; FL_END; or FL_PENDING if none has come by `until_ns`. It adds
 * what reading took to `counters`. */
fl_status fl_tap_take(fl_tap *tap, int64_t until_ns, fl_record **out, fl_counters *counters,
                      fl_error *err);
const char *fl_tap_name(const fl_tap *tap);
/* Never waits for the reader. Takes NULL. */
void fl_tap_close(fl_tap *tap);

#endif
