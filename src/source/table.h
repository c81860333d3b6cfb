/* A source with a length and random access. It is immutable, and any thread may use it.
 * A format embeds fl_table as the first member of its own struct. */
#ifndef FL_SOURCE_TABLE_H
#define FL_SOURCE_TABLE_H

#include "data/sample.h"
#include "data/schema.h"

typedef struct fl_table fl_table;

typedef struct fl_table_ops {
    const char *name;
    /* Appends the row's fields to an empty sample, in the schema's order, and sets its key if it
     * has one. It does no I/O: bytes that lie in storage are appended as extents. */
    fl_status (*load)(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err);
    /* Frees what the format added to a table, which may be half-built, but not the struct itself.
     */
    void (*close)(fl_table *table);
} fl_table_ops;

struct fl_table {
    const fl_table_ops *ops;
    fl_refs refs;
    int64_t rows;
    fl_schema schema;
    const char *const *classes; /* the names of the labels; the format owns them */
    size_t class_count;
    const char *location; /* for explain(), or NULL; the format owns it */
    size_t index_bytes;   /* the memory that the index takes, mapped or allocated */
    /* Tells one set of rows from another, wherever they lie. Saved states hold it, so the way that
     * a format computes it can never change. */
    uint64_t fingerprint;
};

/* A zeroed struct of `size_bytes` that starts with an fl_table, or NULL. */
void *fl_table_create(const fl_table_ops *ops, size_t size_bytes);
/* Takes NULL. */
void fl_table_release(fl_table *table);

/* The formats. They take what the public function of the same name takes, with complete options. */
fl_status fl_table_image_folder(const char *root, const fl_folder_options *options, fl_table **out,
                                fl_error *err);
fl_status fl_table_manifest(const char *file, const fl_manifest_options *options, fl_table **out,
                            fl_error *err);
fl_status fl_table_arrays(const fl_column *columns, size_t count, void (*release)(void *user),
                          void *user, fl_table **out, fl_error *err);
/* For language bindings: "image" and "label", from `count` paths that each end with a zero byte. */
fl_status fl_table_paths(fl_bytes paths, const int64_t *labels, size_t count, fl_table **out,
                         fl_error *err);

#endif
