/* Apache Arrow, through its C Data Interface. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_ARROW_H
#define FEEDLINE_ARROW_H

/* The interface's own definitions, which every library that speaks it has under this guard. */
#ifndef ARROW_C_DATA_INTERFACE
#define ARROW_C_DATA_INTERFACE

#define ARROW_FLAG_DICTIONARY_ORDERED 1
#define ARROW_FLAG_NULLABLE 2
#define ARROW_FLAG_MAP_KEYS_SORTED 4

struct ArrowSchema {
    const char *format, *name, *metadata;
    int64_t flags, n_children;
    struct ArrowSchema **children, *dictionary;
    void (*release)(struct ArrowSchema *);
    void *private_data;
};

struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children, *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
};
#endif

/* A column for fl_dataset_arrays(): the rows of `count` arrays in turn. Nothing that it points to
 * is copied or released, so do that in the dataset's `release`. */
typedef struct fl_arrow_chunks {
    const struct ArrowSchema *schema;
    const struct ArrowArray *arrays;
    size_t count;
} fl_arrow_chunks;

/* Gives the field `name`, or with NULL a struct of all fields, as an Arrow array that shares the
 * batch's memory. The caller releases `schema`, `array` and `batch`, in any order and on any
 * thread. After a failure, the first two need no release.
 *
 *   A stacked field            a number, or lists of fixed size; bfloat16 is refused
 *   Text or JSON               large_string; a path that is not UTF-8 keeps its bytes
 *   Bytes or opaque            large_binary
 *   A ragged array, or a list  large_list, once for each dimension
 *   A struct                   struct
 *
 * Only booleans, single numbers among nulls, and ragged fields that have an array of 64 KiB or more
 * are copied. A field from an Arrow column has the same type in every batch. A field whose items
 * differ in type is refused. */
FL_API fl_status fl_batch_export(const fl_batch *batch, const char *name,
                                 struct ArrowSchema *schema, struct ArrowArray *array,
                                 fl_error *err);

#endif
