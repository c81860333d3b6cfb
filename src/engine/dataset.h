/* A dataset is one plan for each of its sources, a choice of rows, an order and a batch size.
 * The sources' rows, end to end, are the ids. */
#ifndef FL_ENGINE_DATASET_H
#define FL_ENGINE_DATASET_H

#include "engine/plan.h"

typedef struct fl_selection {
    fl_refs refs;
    int64_t ids[];
} fl_selection;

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
    fl_step *batch_steps; /* operations on whole batches */
    size_t batch_step_count;
    fl_schema batch_schema; /* after those */
    int64_t filtered_rows;  /* that filters have dropped */
};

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
/* A filter's result: the rows whose flag is set. The others are counted. */
fl_status fl_dataset_keep_rows(const fl_dataset *data, const bool *keeps, fl_dataset **out,
                               fl_error *err);
/* The first dimension of a field in every row, from the sources' indexes. It refuses a field that
 * they do not tell, or that a step may change. */
fl_status fl_dataset_measure(const fl_dataset *data, const char *field, int64_t *lengths,
                             fl_error *err);
fl_dataset *fl_dataset_retain(const fl_dataset *data);

static inline int64_t fl_dataset_id(const fl_dataset *data, int64_t row) {
    return data->selection ? data->selection->ids[row] : row;
}

const fl_plan *fl_dataset_plan(const fl_dataset *data, int64_t id);
/* Of the rows and the order. */
uint64_t fl_dataset_fingerprint(const fl_dataset *data);
size_t fl_dataset_index_bytes(const fl_dataset *data);
/* Computes one sample on the calling thread, without the cache. */
fl_status fl_dataset_compute(const fl_dataset *data, const fl_ticket *ticket, fl_sample **out,
                             fl_error *err);

#endif
