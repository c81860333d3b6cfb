/* Which documents share each packed row. Saved states depend on the plan, so it can never change.
 *
 * A document is cut into as many whole rows as it fills, and a rest. The rests are placed longest
 * first, each in the row that it fits most tightly (best-fit decreasing). Rows, and the pieces in
 * each, are then put in the order of their documents. */
#ifndef FL_SOURCES_TEXT_PACK_PLAN_H
#define FL_SOURCES_TEXT_PACK_PLAN_H

#include "base/error.h"

/* A document's tokens from `start` on, up to its end or that of the row. */
typedef struct fl_document_part {
    int64_t document, start;
} fl_document_part;

/* A zeroed struct is empty. */
typedef struct fl_pack_plan {
    int64_t rows;
    int64_t *starts; /* row i has the pieces from starts[i] to starts[i + 1] */
    fl_document_part *pieces;
    int64_t tokens; /* without the padding */
} fl_pack_plan;

/* It takes time in proportion to the documents, the rows and `row_length`, which is at most 2^24.
 * On failure too, *out needs fl_pack_plan_free(). */
fl_status fl_plan_packing(const int64_t *lengths, int64_t count, int64_t row_length,
                          fl_pack_plan *out, fl_error *err);
/* The other plan: the documents end to end, cut wherever a row is full. */
fl_status fl_plan_windows(const int64_t *lengths, int64_t count, int64_t row_length,
                          fl_pack_plan *out, fl_error *err);
void fl_pack_plan_free(fl_pack_plan *plan);

#endif
