/* The pages of a Parquet file, read through a window. Calls may wait. One thread at a time. Errors
 * name neither the file nor the column. */
#ifndef FL_SOURCES_COLUMNAR_PAGES_H
#define FL_SOURCES_COLUMNAR_PAGES_H

#include "data/sample.h"
#include "sources/columnar/footer.h"

/* The most that a page may expand to, and that a value may take. */
#define FL_MAX_PAGE_BYTES (INT64_C(1) << 30)

/* Set the first members, and zero the rest. It needs fl_arena_free() for `arena`. */
typedef struct fl_page_input {
    const char *uri;
    fl_revision revision;
    fl_io *io; /* or NULL */
    /* Ranges that were fetched already, as the extents and the values of a sample's fields. */
    const fl_field *fetched;
    size_t fetched_count;

    uint64_t end; /* of the column chunk at hand, past which nothing is read ahead */
    fl_arena arena;
    fl_bytes window;
    uint64_t window_at, prefetched_to;
} fl_page_input;

/* At least `size_bytes` from `offset` on, until the next call. If it has to read, it reads up to
 * `ahead_bytes` of a local file, and more of a remote one. */
fl_status fl_page_input_look(fl_page_input *input, uint64_t offset, size_t size_bytes,
                             size_t ahead_bytes, fl_bytes *out, fl_error *err);

enum {
    FL_DATA_PAGE = 0,
    FL_DICTIONARY_PAGE = 2,
    FL_DATA_PAGE_V2 = 3
};

typedef struct fl_parquet_page {
    int64_t type, value_count, encoding, level_encoding;
    uint64_t offset, stored_bytes, expanded_bytes; /* of what follows its header */
    uint64_t level_bytes;                          /* of version 2, which are never compressed */
    bool is_compressed;                            /* if the column chunk is */
    bool has_checksum;
    uint32_t checksum;
} fl_parquet_page;

/* The page after `page`, or if that is zeroed, the chunk's first. FL_END after the last. */
fl_status fl_next_page(fl_page_input *input, const fl_column_chunk *chunk, fl_parquet_page *page,
                       fl_error *err);
fl_status fl_verify_page(fl_page_input *input, const fl_parquet_page *page, fl_error *err);
/* Refuses a chunk with a page that expands past the limit. Other faults are left to the decoder. */
fl_status fl_check_page_sizes(fl_page_input *input, const fl_column_chunk *chunk, fl_error *err);

#endif
