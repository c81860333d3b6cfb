/* A finished batch. Each stacked field has a buffer of its own, so that holding on to the labels
 * does not hold the images. */
#ifndef FL_DATA_BATCH_H
#define FL_DATA_BATCH_H

#include "base/meter.h"
#include "data/pool.h"
#include "data/schema.h"

typedef struct fl_batch_field {
    char name[FL_MAX_NAME_BYTES + 1];
    fl_value array;           /* for a list, the type of its items, if the schema tells */
    fl_buffer *buffer;        /* holds `array`; NULL for a list */
    fl_value *items;          /* a list, with its items' data behind it; NULL for an array */
    fl_buffer **item_buffers; /* of a list: where each large array lies instead, or NULL */
    fl_arena members;         /* of a list: what its nested items and its type hold */
    void *original;           /* of a borrowed list: the caller's object that it stands for */
    bool is_borrowed; /* only in the making: the items and their data are the samples' own */
} fl_batch_field;

/* A sample that failed, with its place in the batch. */
typedef struct fl_failure {
    struct fl_failure *next;
    int64_t index;
    bool is_fatal; /* else it was skipped or replaced */
    fl_error error;
} fl_failure;

/* What went into a batch, and how the engine stood when it was taken. */
typedef struct fl_costs {
    fl_counters counters;
    uint32_t read_latencies[FL_LATENCY_BUCKETS];
    int ready_batches; /* when the consumer asked, this one among them */
    int threads, prefetch, reads_in_flight;
    int64_t fetched_bytes; /* read ahead, and not yet used */
} fl_costs;

struct fl_batch {
    _Atomic int64_t exports; /* the owners besides the first */
    int64_t size;
    int64_t epoch, position; /* of its first sample */
    size_t size_bytes;       /* of all its fields */
    fl_batch_field *fields;
    size_t count;
    size_t capacity;
    fl_failure *failures; /* by index */
    int64_t positions;    /* that its job had, which is `size` unless samples were skipped */
    bool ends_stream;     /* it is the last of a stream's epoch */
    int64_t dropped_tail; /* the samples after it, too few for a batch */
    fl_costs costs;
    void *result; /* what the caller's functions made of it ahead of the consumer, or NULL */
    void (*release_result)(void *result);
    const fl_roles *roles; /* only while an operation works on it */
};

/* A zeroed field at the end, or NULL. It may move the others. */
fl_batch_field *fl_batch_add(fl_batch *batch, const char *name);
fl_batch_field *fl_batch_find(const fl_batch *batch, const char *name);
/* Makes a field, new or not, an array of the type of `type`, whose first dimension counts the
 * samples. The caller fills in *data. What the field had borrowed stays readable. */
fl_status fl_batch_put_array(fl_batch *batch, fl_pool *pool, const char *name, fl_value type,
                             void **data, fl_error *err);
/* The same for a field that exists, and an array that lies in `buffer`, which it takes over. */
void fl_batch_adopt_array(fl_batch *batch, fl_batch_field *field, fl_value type, fl_buffer *buffer);
/* As fl_batch_put_array(), for a list of the types of types[0..batch->size). The caller fills in
 * the data of the field's items. */
fl_status fl_batch_put_list(fl_batch *batch, fl_pool *pool, const char *name, const fl_value *types,
                            fl_error *err);
/* Makes a borrowed list the batch's own. `type` is as in a schema, or NULL. */
fl_status fl_batch_copy_list(fl_batch *batch, fl_pool *pool, fl_batch_field *field,
                             const fl_value *type, fl_error *err);
/* It may move the other fields. */
void fl_batch_remove(fl_batch *batch, const char *name);
void fl_failures_free(fl_failure *failures);

#endif
