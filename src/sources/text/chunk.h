/* The tokens of a run of texts, as one entry of the cache, whose key is those texts and the
 * tokenizer. Version 1, little-endian:
 *
 *     the rows N (u32), the bytes of an id (u32: 2 or 4), the digest (u64),
 *     where each row's ids end (N u32), the ids. */
#ifndef FL_SOURCES_TEXT_CHUNK_H
#define FL_SOURCES_TEXT_CHUNK_H

#include "cache/entry.h"
#include "data/strings.h"
#include "sources/progress.h"
#include "sources/text/token_file.h"

/* A zeroed struct is empty. */
typedef struct fl_chunk {
    fl_hash128 key;
    fl_cache_entry entry;
    uint8_t *own;  /* the same bytes, if the cache did not take them */
    fl_arena head; /* holds `ends`, if the entry is mapped */
    size_t size_bytes;

    int64_t rows;
    fl_dtype dtype;
    uint64_t digest;
    const uint32_t *ends;
    const uint8_t *ids;
} fl_chunk;

/* Stands for all that decides a text's ids. */
uint64_t fl_tokenizer_key(const fl_tokenizer *tokenizer);

/* Points a chunk into `content`, which is aligned. False if that is no chunk. */
bool fl_chunk_parse(fl_chunk *chunk, fl_bytes content);
/* False if the cache lacks it. */
bool fl_chunk_find(fl_chunk *chunk, fl_hash128 key);

/* What a chunk is made of. */
typedef struct fl_chunk_input {
    const fl_strings *texts; /* or NULL for `values` */
    const fl_value *values;
    size_t count;
    size_t width;   /* the chunk's rows for each of them */
    fl_hash128 key; /* of them and the tokenizer */
    const fl_tokenizer *tokenizer;
    fl_progress *progress;
    int64_t rows_before; /* for the progress */
    size_t done;         /* the tokenizer has got this far */
} fl_chunk_input;

fl_chunk_input fl_chunk_input_of(const fl_strings *texts, const fl_tokenizer *tokenizer,
                                 fl_progress *progress, int64_t rows_before);
/* Gives an empty chunk its tokens, through fl_cached_index(). It needs fl_chunk_free() even if this
 * fails. */
fl_status fl_chunk_obtain(fl_chunk *chunk, fl_chunk_input *input, fl_error *err);
void fl_chunk_free(fl_chunk *chunk);

/* The digest of some rows and then this chunk's. It depends on the ids of each row, and not on
 * where chunks end. Saved states depend on it. */
uint64_t fl_chunk_extend_digest(const fl_chunk *chunk, uint64_t digest);

static inline fl_token_run fl_chunk_row(const fl_chunk *chunk, int64_t row) {
    size_t start = row ? chunk->ends[row - 1] : 0;
    return (fl_token_run){.entry = &chunk->entry,
                          .data = chunk->ids + start * (chunk->dtype == FL_UINT16 ? 2 : 4),
                          .dtype = chunk->dtype,
                          .count = (int64_t)(chunk->ends[row] - start)};
}

#endif
