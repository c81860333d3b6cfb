/* Gathers samples into a batch.
 *
 * A field whose type the plan fixes has its buffer from the start, and each sample writes its own
 * part. Any other field is set aside, and stacked or listed when the last sample is in. */
#ifndef FL_ENGINE_COLLATE_H
#define FL_ENGINE_COLLATE_H

#include "data/batch.h"
#include "pipeline/dataset.h"

typedef struct fl_collator {
    const fl_dataset *data;
    fl_pool *pool;
    fl_batch *batch;
    int64_t count;
    fl_target *targets;
    size_t target_count;
    bool sets_aside; /* samples have fields with no target, or operations on batches may name one */
    bool has_buckets; /* each batch is from one of resize_to_bucket's, so images go to `stacks` */
    fl_stacks stacks;
    /* One a sample. A batch may have millions, so the last exists only with `sets_aside`. */
    int64_t *ids;
    uint8_t *states;
    struct fl_set_aside **asides;
    fl_arena arena; /* holds the arrays */
} fl_collator;

/* A collator serves one batch after another. Its own memory is charged to `budget`. */
fl_collator fl_collator_make(const fl_dataset *data, fl_pool *pool, fl_budget *budget);
void fl_collator_free(fl_collator *collator);

/* Starts a batch of `count` samples, in buffers with room for `capacity`. */
fl_status fl_collator_open(fl_collator *collator, int64_t count, int64_t capacity, fl_error *err);
/* Threads may store different samples at once. `arena` is the thread's own, and must last until the
 * batch is finished. */
fl_status fl_collator_store(fl_collator *collator, int64_t index, const fl_ticket *ticket,
                            const fl_sample *sample, bool is_valid, fl_arena *arena,
                            fl_meter *meter, fl_error *err);
bool fl_collator_is_empty(const fl_collator *collator);
/* The batch of the samples that were stored, of which there is at least one, after the operations
 * on batches. */
fl_status fl_collator_finish(fl_collator *collator, fl_meter *meter, fl_batch **out, fl_error *err);
/* Drops an unfinished batch, if there is one. */
void fl_collator_discard(fl_collator *collator);

#endif
