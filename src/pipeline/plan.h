/* A source and the operations that its samples go through, type-checked and fused. */
#ifndef FL_PIPELINE_PLAN_H
#define FL_PIPELINE_PLAN_H

#include "data/stacks.h"
#include "ops/op.h"
#include "order/tickets.h"
#include "sources/table.h"

/* An operation at its place in a plan. */
typedef struct fl_plan_op {
    fl_op *op;
    uint64_t key;          /* stands for the operation's name and occurrence in its random draws */
    fl_roles roles;        /* of the fields that it gets */
    bool may_leave_behind; /* it moves pixels, and may get a mask or boxes with no role */
    bool holds_file;       /* as in fl_op_call */
    fl_map_orientation orientation; /* with `decodes_map` */
    /* For the first of a run of image operations that share one view: */
    size_t fused_count;
    const char *final_name; /* of the field in the batch, if nothing later touches it; else NULL */
    fl_schema *results;     /* what a plug-in's operation is held to; else NULL */
} fl_plan_op;

void fl_plan_op_free(fl_plan_op *entry);
/* Keeps the schema after a plug-in's operation, since all that follows trusts it. */
fl_status fl_expect_results(fl_plan_op *entry, const fl_schema *schema, fl_error *err);
/* Applies an operation to a batch, checks a plug-in's results, and names a failure. */
fl_status fl_run_batch_op(const fl_plan_op *entry, fl_batch_call *call, fl_error *err);

/* Adds to an array that has room, and takes a reference to the operation. */
void fl_append_op(fl_plan_op *ops, size_t *count, fl_op *op);

typedef struct fl_plan {
    fl_table *table;
    int64_t first_id; /* the id of the table's row 0 */
    fl_plan_op *ops;
    size_t op_count;
    size_t early_count;     /* the operations that run before the fetch */
    size_t planning_count;  /* those, and the operations after them that plan reads */
    size_t filtering_count; /* the operations up to a stream's last filter */
    bool has_cache;         /* an operation has `load_cached` */
    bool skips_source;      /* all its fields are tokens from the cache, so nothing is read */
    bool *unused_fields;    /* as in fl_sample */
    bool *taken_fields;     /* likewise */
    fl_schema schema;       /* after the last operation */
    /* The operation that takes partners, or NULL. */
    const fl_plan_op *partnered;
} fl_plan;

/* A field of a batch with the same type in every sample, so that each has its place ahead of time.
 */
typedef struct fl_target {
    const fl_field_spec *spec;
    uint8_t *rows;
    bool is_large; /* too large to stay in cache until it is used */
} fl_target;

/* NULL if the field has none. */
const fl_target *fl_find_target(const fl_target *targets, size_t count, const char *name);

/* Where one sample belongs. */
typedef struct fl_place {
    const fl_target *targets;
    size_t count;
    int64_t index;
    fl_arena *keep;    /* for fields with no target, until the batch is finished; or NULL */
    fl_stacks *stacks; /* for such images, if a batch is known to have one size of each; or NULL */
} fl_place;

/* Fills in a zeroed plan, which needs fl_plan_free() even after a failure. `added` may be NULL. */
fl_status fl_plan_extend(fl_plan *plan, const fl_plan *base, fl_op *added, fl_error *err);
void fl_plan_free(fl_plan *plan);
/* 0 once the field that the source's classes belong to has been dropped. */
static inline size_t fl_plan_class_count(const fl_plan *plan) {
    int field = plan->table->class_field;
    return field && plan->unused_fields && plan->unused_fields[field - 1]
               ? 0
               : plan->table->class_count;
}
/* The name of the source or the first operation that draws, or NULL. */
const char *fl_plan_first_random(const fl_plan *plan);
/* Refuses, in the name of `call`, a source that draws and has a `random_remedy`. Nothing can be put
 * before that. */
fl_status fl_refuse_random_source(const fl_plan *plan, const char *call, fl_error *err);
/* The first of the user's functions, whose name and arguments do not say what it does, or NULL. */
const fl_op *fl_plan_first_function(const fl_plan *plan);
/* Of the source's kind and fields, and of the operations. `key`, or NULL, stands for functions. */
uint64_t fl_plan_hash(const fl_plan *plan, const char *key);

/* Starts a sample whose arena is set, with its source's fields as they are before any read. */
fl_status fl_plan_load(const fl_plan *plan, int64_t id, fl_sample *sample, fl_error *err);
/* The same for the sample of a ticket, with the reads that its draws call for. A mapped file's row
 * may be copied straight to `place`, unless that is NULL. */
fl_status fl_plan_start(const fl_plan *plan, int64_t id, const fl_ticket *ticket,
                        const fl_place *place, fl_sample *sample, fl_error *err);
/* Whether starting a sample looks into the cache folder. Otherwise it does no I/O. */
static inline bool fl_plan_start_may_wait(const fl_plan *plan) {
    return plan->has_cache || plan->planning_count > plan->early_count ||
           (plan->table->depth && !plan->table->ops->stream);
}
/* Takes a sample whose reads are done, or the ticket's record, through the operations. FL_END if a
 * filter drops it. FL_PENDING if it needs more reads, after which this goes on where it stopped.
 * Images that can are written straight into `place`. */
fl_status fl_plan_run(const fl_plan *plan, const fl_ticket *ticket, fl_sample *sample,
                      const fl_place *place, const fl_op_env *env, fl_error *err);

/* The same for the operations that are fused with `first`. */
fl_status fl_run_fused(const fl_plan *plan, const fl_plan_op *first, const fl_ticket *ticket,
                       fl_sample *sample, const fl_place *place, const fl_op_env *env,
                       fl_error *err);

/* Its first part: opens a view whose `arena`, `env` and `sample` are set, and takes it through
 * `count` operations. The view's annotations, if it has any, go in *annotations. */
fl_status fl_open_fused(const fl_plan *plan, const fl_plan_op *first, size_t count,
                        const fl_ticket *ticket, fl_view *view, fl_annotations *annotations,
                        fl_error *err);

/* The same for a view of one frame of a clip, which is open already. */
fl_status fl_adjust_frame(const fl_plan *plan, const fl_plan_op *first, const fl_ticket *ticket,
                          fl_view *view, fl_error *err);

/* Where the result of fused operations is written. */
typedef struct fl_result_place {
    void *data;    /* in the batch, or kept for it; NULL if it has to be neither */
    bool is_kept;  /* as in fl_field */
    bool is_large; /* as in fl_target */
} fl_result_place;

/* `name` is the field's `final_name`. */
fl_status fl_place_result(const fl_place *place, const char *name, const fl_value *type,
                          fl_result_place *out, fl_error *err);

/* Passes `status` on, and puts the operation's name before a failure's message, unless it is a
 * private one, which the user never wrote. */
fl_status fl_name_failure(const fl_op *op, fl_status status, fl_error *err);
/* Whether on_error applies. It does not to a fault of the machine or the pipeline, which would make
 * good samples look bad. */
bool fl_is_bad_sample(const fl_error *error);
/* Marks an error as that of one sample. `key` may be NULL. */
void fl_blame(fl_error *err, const fl_ticket *ticket, int64_t id, const char *key, fl_stage stage);
/* The part of the message that follows what fl_blame() put before it. */
const char *fl_error_reason(const fl_error *err);

#endif
