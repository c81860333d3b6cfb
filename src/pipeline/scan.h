/* One pass over the rows of a table, now, to learn what its index does not tell: each row's label,
 * length or image size. */
#ifndef FL_PIPELINE_SCAN_H
#define FL_PIPELINE_SCAN_H

#include "cache/entry.h"
#include "pipeline/dataset.h"

typedef struct fl_visited {
    int64_t row;
    fl_sample *sample; /* it lasts for the call, and its arena is the visitor's scratch */
    fl_field *field;   /* the one that the scan names, or NULL */
    /* Why the sample could not be made, and then it has no fields; or NULL. */
    const fl_error *failure;
} fl_visited;

typedef struct fl_scan {
    /* The only one that the visitor looks at, or NULL. Where it is still as its source gave it, no
     * operation runs and no other field is read. */
    const char *field;
    /* Such a field may come as an extent, for the visitor to read as much of it as it needs. */
    bool takes_extent;
    /* Of the samples to which on_error applies; else the first is an error. A visit that fails so
     * is followed by another, with its failure. */
    bool takes_failures;
    bool is_serial; /* all visits are on the calling thread, in the order of the ids */
    /* Otherwise it runs on many threads at once. A failure is reported with the sample's name. */
    fl_status (*visit)(void *user, const fl_visited *visited, fl_error *err);
    /* For fl_dataset_scan_cached(), in place of `visit`. */
    fl_status (*measure)(void *user, const fl_visited *visited, uint64_t *out, fl_error *err);
    void *user;
    fl_progress *progress; /* or NULL */
} fl_scan;

/* A dataset to scan: the rows of one plan, which stops after `op_count` operations and then
 * `added`, unless that is NULL. */
fl_status fl_dataset_take_part(const fl_dataset *data, const fl_plan *plan, size_t op_count,
                               fl_op *added, fl_dataset **out, fl_error *err);
/* Visits each row once, whatever the dataset's order. It refuses to run a random operation. */
fl_status fl_dataset_scan(const fl_dataset *data, const fl_scan *scan, fl_error *err);
/* Gives one number a row. They are kept in the cache folder under the dataset's key, unless it has
 * none, or a sample could not be read or has `later_files`, which the key lacks. `variant` stands
 * for whatever else `measure` depends on. */
fl_status fl_dataset_scan_cached(const fl_dataset *data, const fl_scan *scan, fl_cache_kind kind,
                                 uint64_t variant, uint64_t *out, fl_error *err);
/* Stands for the values of a field in all rows, or with NULL for the whole samples: the revisions
 * of the files, the operations and the selection. FL_NO_INDEX_KEY if a later run could not tell
 * whether they have changed, as after the user's function. It may look at every file's stamp. */
fl_status fl_dataset_key(const fl_dataset *data, const char *field, fl_hash128 *out, fl_error *err);

#endif
