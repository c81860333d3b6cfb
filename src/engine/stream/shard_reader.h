/* Reads shards on the I/O pool, each a little ahead of whoever takes its records. The stream's
 * filters run here, so that batches stay full. One consumer thread at a time calls all of these. */
#ifndef FL_ENGINE_STREAM_SHARD_READER_H
#define FL_ENGINE_STREAM_SHARD_READER_H

#include "engine/stream/shard_input.h"
#include "pipeline/dataset.h"

typedef struct fl_shard_readers fl_shard_readers;
typedef struct fl_shard_reader fl_shard_reader;

/* So many `threads` derive records at once. With none, a record is read when it is taken. NULL if
 * memory ran out. */
fl_shard_readers *fl_shard_readers_create(const fl_dataset *data, int threads);
/* After the last fl_shard_reader_close(). A stuck read is left behind at the deadline. Takes NULL.
 */
void fl_shard_readers_close(fl_shard_readers *all, int64_t deadline_ns);

/* It reads about a megabyte ahead. */
fl_status fl_shard_reader_open(fl_shard_readers *all, const fl_shard_reader_spec *spec,
                               fl_shard_reader **out, fl_error *err);
/* It is one of so many `shards` in use, which together may read `count` records ahead, as long as
 * those take less than `most_bytes`. */
void fl_shard_reader_set_window(fl_shard_reader *self, int64_t shards, int64_t count,
                                int64_t most_bytes);
/* The next record, which is yours; FL_END; or FL_PENDING if none has come by `until_ns`. It adds
 * what reading took to `counters`. */
fl_status fl_shard_reader_take(fl_shard_reader *self, int64_t until_ns, fl_record **out,
                               fl_counters *counters, fl_error *err);
const char *fl_shard_reader_name(const fl_shard_reader *self);
/* Never waits for a read. Takes NULL. */
void fl_shard_reader_close(fl_shard_reader *self);

#endif
