/* flat_map: the caller's function makes none or several samples of each. */
#ifndef FL_PIPELINE_FLAT_MAP_H
#define FL_PIPELINE_FLAT_MAP_H

#include "pipeline/dataset.h"

typedef struct fl_flat_results {
    int64_t first, end; /* the results that are wanted */
    /* The function sets these: how many results there are in all, and those of the wanted ones that
     * exist. They lie in the arena of its sample, of which each starts as a copy. */
    int64_t count;
    fl_sample *samples;
} fl_flat_results;

/* It may set the sample's `has_draws`. Many threads call it at once. */
typedef fl_status (*fl_flat_map_fn)(void *user, fl_sample *sample, const fl_step_context *context,
                                    fl_flat_results *results, fl_error *err);

/* It takes over `user`, even if it fails. The caller then sets its `is_random` and `place`. */
fl_status fl_op_of_flat_map(const char *name, fl_flat_map_fn fn, void (*release)(void *user),
                            void *user, fl_op **out, fl_error *err);

/* One pass over a table, which gives the number of results of each row. A bad sample has one, so
 * that the loader's on_error decides about it. */
fl_status fl_dataset_count_results(const fl_dataset *data, const fl_op *op, bool is_serial,
                                   fl_progress *progress, int64_t *counts, fl_error *err);

/* Every sample has `fixed_count` results, unless that is 0. A table then needs the `counts` of its
 * rows. */
fl_status fl_dataset_flat_map(const fl_dataset *data, fl_op *op, int64_t fixed_count,
                              const int64_t *counts, fl_dataset **out, fl_error *err);

/* A hash of the source's row that a row comes from, which all results of flat_map for that row
 * share. */
uint64_t fl_row_origin(const fl_dataset *data, int64_t row);
/* Whether flat_map has made any of a table's sources. */
bool fl_has_flat_rows(const fl_dataset *data);

#endif
