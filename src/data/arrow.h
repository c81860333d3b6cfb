/* Reads the rows of Arrow arrays as values. Any thread. */
#ifndef FL_DATA_ARROW_H
#define FL_DATA_ARROW_H

#include "data/value.h"

/* Arrow's format for each fl_dtype. It has none for bfloat16. */
#define FL_ARROW_FORMATS "bCcSsIiLle?fg"

/* The type of the rows, as a schema has it, with its members in `arena`. It refuses, by name, an
 * Arrow type that no value can hold. The other calls take only what this has accepted. */
fl_status fl_arrow_type(const struct ArrowSchema *schema, fl_arena *arena, fl_value *out,
                        fl_error *err);
/* Whether a field of these rows is nullable. */
bool fl_arrow_has_nulls(const struct ArrowSchema *schema, const struct ArrowArray *array);
/* The value points into the array's buffers and the schema's names. Only members, booleans and
 * unaligned numbers take room in `arena`. */
fl_status fl_arrow_read(const struct ArrowSchema *schema, const struct ArrowArray *array,
                        int64_t row, fl_arena *arena, fl_value *out, fl_error *err);

/* For arrays in a mapping, which nothing may read in place. */
typedef struct fl_arrow_reader {
    fl_arena *arena;
    /* Makes every read of a buffer, so that the value lies in the arena. False if the bytes are
     * gone, or out of range. NULL reads in place. */
    bool (*copy)(void *user, const void *buffer, size_t offset, size_t size_bytes, void *into);
    void *user;
    bool has_failed;
} fl_arrow_reader;

fl_status fl_arrow_read_with(fl_arrow_reader *reader, const struct ArrowSchema *schema,
                             const struct ArrowArray *array, int64_t row, fl_value *out,
                             fl_error *err);

#endif
