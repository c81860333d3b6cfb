/* The jobs of a stream on one rank: it takes records from the parts in their shares, and cuts them
 * into batches. It has no thread of its own. One consumer thread at a time. */
#ifndef FL_ENGINE_STREAM_FEED_H
#define FL_ENGINE_STREAM_FEED_H

#include "engine/stream/flow.h"
#include "order/schedule.h"
#include "pipeline/dataset.h"

typedef struct fl_feed fl_feed;

/* `marks` has an item for each part of the dataset, and must outlive the feed. */
fl_status fl_feed_create(const fl_dataset *data, const fl_loader_options *options,
                         const fl_schedule *schedule, fl_reading reading, fl_marks *marks,
                         fl_feed **out, fl_error *err);
/* Takes NULL. */
void fl_feed_close(fl_feed *self, int64_t deadline_ns);

/* It reads nothing, and must come before the first job is taken. */
void fl_feed_seek(fl_feed *self, fl_cursor at);
/* The next job, whose records are yours, on into the next epoch unless it is to stay in one.
 * FL_PENDING if it is not whole by `until_ns`, and FL_END if the epoch turns out to have none. That
 * and a failure stay until the next seek. */
fl_status fl_feed_take(fl_feed *self, int64_t until_ns, fl_job *job, fl_error *err);
/* Keeps the readers going. It never waits. */
void fl_feed_top_up(fl_feed *self);
/* The shard that the last FL_PENDING was about. */
const char *fl_feed_awaited(const fl_feed *self);

/* The marks that lead to `at`, as text for a saved state: those of the parts and then a checksum,
 * parted by semicolons. */
void fl_feed_write_marks(const fl_dataset *data, const fl_schedule *schedule, const fl_marks *marks,
                         fl_cursor at, fl_text *text);
/* The hashes of those marks' blocks, each as 16 hexadecimal digits. */
void fl_feed_write_blocks(const fl_dataset *data, const fl_schedule *schedule,
                          const fl_marks *marks, fl_cursor at, fl_text *text);
/* `blocks` may have no data. The marks replace those of their laps. */
fl_status fl_feed_read_marks(const fl_dataset *data, fl_slice text, fl_slice blocks,
                             fl_marks *marks, fl_error *err);
/* Of all the dataset's shards. It may wait the first time. */
fl_status fl_feed_identify(const fl_dataset *data, fl_shards_identity *out, fl_error *err);

#endif
