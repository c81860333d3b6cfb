/* A source whose `depth` is not 0: its samples are made of those of another plan. */
#ifndef FL_PIPELINE_DERIVED_TABLE_H
#define FL_PIPELINE_DERIVED_TABLE_H

#include "pipeline/plan.h"

typedef struct fl_derived_table {
    fl_table table;
    fl_plan inner;
    fl_op *op; /* says how they are made, and is in no plan */
    /* Unless it is a stream, these take the place of `load` and `unpack`, for a `plan` of which it
     * is the source. They work as fl_plan_start() and fl_plan_run() do. */
    fl_status (*start)(const fl_plan *plan, const fl_ticket *ticket, fl_sample *sample,
                       fl_error *err);
    fl_status (*run)(const fl_plan *plan, const fl_ticket *ticket, fl_sample *sample,
                     const fl_op_env *env, fl_error *err);
} fl_derived_table;

/* NULL for any other source. */
static inline const fl_derived_table *fl_as_derived(const fl_table *table) {
    return table->depth ? (const fl_derived_table *)table : NULL;
}

/* Whether it is made of another stream. */
static inline bool fl_is_derived_stream(const fl_table *table) {
    return table->depth && fl_as_derived(table)->inner.table->ops->stream;
}

/* The stream whose shards are read for this one. */
static inline const fl_table *fl_bottom_table(const fl_table *table) {
    while (fl_is_derived_stream(table))
        table = fl_as_derived(table)->inner.table;
    return table;
}

#endif
