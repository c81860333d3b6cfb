/* What Feedline needs of a Parquet file's footer: where its columns lie, and how large they are.
 * Their types are left to the decoder. Errors do not name the file. */
#ifndef FL_SOURCES_COLUMNAR_FOOTER_H
#define FL_SOURCES_COLUMNAR_FOOTER_H

#include "data/extent.h"
#include "data/strings.h"

enum {
    FL_PARQUET_UNCOMPRESSED = 0,
    FL_PARQUET_SNAPPY = 1
};

/* A column as a user sees it. Its values lie in one leaf, or if they are nested, in several. */
typedef struct fl_parquet_column {
    fl_slice name;
    size_t first_leaf, leaf_count;
    /* The leaf that may hold files, or -1: the column itself if it is binary, or the binary member
     * "bytes" of a struct that has other members too. */
    ptrdiff_t file_leaf;
    int file_level;   /* the definition level at which that has a value */
    bool is_required; /* it is one leaf, which cannot be null */
} fl_parquet_column;

/* One leaf's pages in one row group. They lie within the file. */
typedef struct fl_column_chunk {
    uint64_t offset, stored_bytes, expanded_bytes;
    int64_t null_count; /* -1 if it is not known */
    int codec;
    bool is_encrypted, is_elsewhere;
} fl_column_chunk;

/* It points into the arena and the bytes that it was parsed from. */
typedef struct fl_footer {
    fl_parquet_column *columns;
    size_t column_count, leaf_count, group_count;
    int64_t *group_rows;
    fl_column_chunk *chunks; /* by row group, and then by leaf */
    uint64_t schema_hash;    /* of all that decides the types and the classes */
} fl_footer;

/* The end of a file: its footer, that one's size, and the magic number. */
fl_status fl_footer_read(const char *uri, fl_revision revision, fl_arena *arena, fl_bytes *out,
                         fl_io *io, fl_error *err);
/* Takes what that gave. */
fl_status fl_footer_parse(fl_bytes end, uint64_t file_bytes, fl_arena *arena, fl_footer *out,
                          fl_error *err);

static inline const fl_column_chunk *fl_footer_chunk(const fl_footer *footer, size_t group,
                                                     size_t leaf) {
    return &footer->chunks[group * footer->leaf_count + leaf];
}

#endif
