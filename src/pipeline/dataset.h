/* A dataset is one plan for each of its sources, a choice of rows, an order and a batch size.
 * The sources' rows, end to end, are the ids. */
#ifndef FL_PIPELINE_DATASET_H
#define FL_PIPELINE_DATASET_H

#include "pipeline/plan.h"

typedef struct fl_selection {
    fl_refs refs;
    int64_t ids[];
} fl_selection;

#define FL_SHARE_TOTAL (INT64_C(1) << 40)

/* One of the datasets that were mixed, or all of a stream that is no mix. */
typedef struct fl_part {
    size_t first_plan, plan_count;
    int64_t first_id;
    int64_t window, window_bytes; /* of a stream's shuffle, or 0 */
    fl_dataset *table;            /* the rows of a table among streams; else NULL */
} fl_part;

struct fl_dataset {
    fl_refs refs;
    fl_plan *plans;
    size_t plan_count;
    fl_schema schema; /* what holds for the samples of every plan */
    int64_t rows;
    fl_selection *selection; /* the id of each row; NULL if they are the same */
    fl_order *order;         /* NULL takes the rows in turn */
    int64_t batch_size;      /* 0 before batch() */
    bool drop_last;
    fl_plan_op *batch_ops; /* operations on whole batches */
    size_t batch_op_count;
    fl_schema batch_schema;    /* after those */
    size_t collated_op_count;  /* those before the first function, which are part of collating */
    fl_schema collated_schema; /* after these */
    int64_t filtered_rows;     /* that filters have dropped */
    bool is_stream;            /* it has no rows, selection or order, and its tickets carry ids */
    bool is_mixed;
    fl_part *parts;
    size_t part_count;
    int64_t *shares; /* of a mixed stream's parts, out of FL_SHARE_TOTAL */
};

/* A call that derives a dataset from others, such as "shuffle", for language bindings. */
typedef struct fl_method_call {
    const fl_dataset *data; /* the first of `inputs` */
    const fl_dataset *const *inputs;
    size_t input_count;
    fl_progress *progress;
} fl_method_call;

typedef struct fl_method_type {
    const char *name;
    const fl_param *parameters; /* these three are as in fl_param_group */
    size_t params_bytes;
    const void *defaults;
    bool takes_several; /* any number of inputs, and not just one */
    fl_status (*make)(void *params, const fl_method_call *call, fl_dataset **out, fl_error *err);
} fl_method_type;

#define FL_REGISTER_METHOD(type) FL_REGISTER(FL_REGISTRY_METHOD, type)

fl_status fl_dataset_call_method(const fl_dataset *const *inputs, size_t count,
                                 const fl_arguments *method, fl_progress *progress,
                                 fl_dataset **out, fl_error *err);

/* Copies a caller's sized options over the defaults in `options`. */
fl_status fl_read_options(void *options, const void *given, fl_error *err);

/* With room for zeroed plans, or NULL. */
fl_dataset *fl_dataset_allocate(size_t plan_count);
/* Takes over the table that a source made with `status`. */
fl_status fl_dataset_adopt_table(fl_status status, fl_table *table, fl_dataset **out,
                                 fl_error *err);
/* A copy for the caller to change, with `added`, if given, at the end of every plan. */
fl_status fl_dataset_derive(const fl_dataset *base, fl_op *added, fl_dataset **out, fl_error *err);
/* Takes over an operation that was made with `status`. One that draws nothing does to a batch what
 * it does to each sample, so it may follow batch(). */
fl_status fl_dataset_adopt_op(const fl_dataset *data, fl_status status, fl_op *op, fl_dataset **out,
                              fl_error *err);
/* Ends the making of *out: on FL_OK it works out the schema, and on failure it releases *out. */
fl_status fl_dataset_conclude(fl_status status, fl_dataset **out, fl_error *err);
/* Refuses, in the name of `call`, a dataset that is a stream, or has an order or batches. */
fl_status fl_dataset_check_rows(const fl_dataset *data, const char *call, fl_error *err);
/* The same, but a shuffle passes, as it can be made again for other rows. */
fl_status fl_dataset_check_shuffled_rows(const fl_dataset *data, const char *call, fl_error *err);
/* Gives a dataset in the making `rows` rows, whose ids the caller fills in. */
fl_status fl_dataset_start_selection(fl_dataset *data, int64_t rows, fl_error *err);
/* A copy with another order, which it takes over, or with none. */
fl_status fl_dataset_adopt_order(const fl_dataset *data, fl_order *order, fl_dataset **out,
                                 fl_error *err);
/* A copy of a dataset with no order, shuffled as `order` does other rows. That may be NULL. */
fl_status fl_dataset_shuffle_like(const fl_dataset *data, const fl_order *order, fl_dataset **out,
                                  fl_error *err);
/* A copy with the order that fl_order_other_version() gives, for a saved state that may belong to
 * that. *out is NULL if there is none. */
fl_status fl_dataset_other_version(const fl_dataset *data, fl_dataset **out, fl_error *err);
/* By a field of the sources, from their indexes or a scan. With no field, all rows are one group.
 */
fl_status fl_dataset_group_rows(const fl_dataset *data, const char *call, const char *field,
                                fl_groups *groups, fl_error *err);
/* Loads a row as its source has it, before any operation. It does no I/O. */
fl_status fl_dataset_load_source(const fl_dataset *data, int64_t row, fl_sample *sample,
                                 fl_error *err);
/* The answers of a table's filter, one a row, as fl_dataset_filter() gets them. */
fl_status fl_dataset_run_filter(const fl_dataset *data, fl_op *filter,
                                const fl_filter_options *options, bool *keeps, fl_error *err);
/* A filter's result: the rows whose flag is set, shuffled as before. The others are counted. */
fl_status fl_dataset_keep_rows(const fl_dataset *data, const bool *keeps, fl_dataset **out,
                               fl_error *err);
/* The first dimension of a field in every row, from the sources' indexes or a scan. It refuses a
 * field that a function may change. */
fl_status fl_dataset_measure(const fl_dataset *data, const char *field, int64_t *lengths,
                             fl_error *err);
fl_dataset *fl_dataset_retain(const fl_dataset *data);

static inline int64_t fl_dataset_id(const fl_dataset *data, int64_t row) {
    return data->selection ? data->selection->ids[row] : row;
}

const fl_plan *fl_dataset_plan(const fl_dataset *data, int64_t id);

typedef enum fl_explain_part {
    FL_EXPLAIN_ALL,
    FL_EXPLAIN_WORK, /* without the order and the batch size, for a caller that chooses the rows */
    FL_EXPLAIN_SOURCE, /* the first source alone, as a phrase */
} fl_explain_part;

/* As fl_dataset_explain(). */
size_t fl_dataset_explain_part(const fl_dataset *data, fl_explain_part part, char *text,
                               size_t capacity);
/* Of the rows and the order. */
uint64_t fl_dataset_fingerprint(const fl_dataset *data);
size_t fl_dataset_index_bytes(const fl_dataset *data);
/* Like fl_dataset_get(), with the random draws of `seed`. */
fl_status fl_dataset_get_seeded(const fl_dataset *data, int64_t row, uint64_t seed, fl_sample **out,
                                fl_error *err);
/* Computes one sample on the calling thread, without the cache. */
fl_status fl_dataset_compute(const fl_dataset *data, const fl_ticket *ticket, fl_sample **out,
                             fl_error *err);

/* A dataset with no rows, to which a language binding adds operations for single images. Its one
 * field is "image": a file's bytes if `channels` is 0, or else uint8[?, ?, channels]. */
fl_status fl_dataset_blank(int64_t channels, fl_dataset **out, fl_error *err);

/* Takes `image`, or if that is NULL the file at `path`, through the operations of a blank dataset.
 * `sample` is empty, with its arena set, and the result may point into `image`. `entry_points` may
 * be NULL. Any thread. */
fl_status fl_dataset_apply(const fl_dataset *blank, const fl_value *image, const char *path,
                           uint64_t random_key, fl_keyed *entry_points, fl_sample *sample,
                           fl_error *err);

#endif
