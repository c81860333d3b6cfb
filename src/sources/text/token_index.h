/* The .idx file of Megatron and of fairseq, which says where the sequences lie in a .bin file:
 *
 *     "MMIDIDX\0\0", version (u64, 1), the tokens' type (u8), the sequences N (u64),
 *     in Megatron's only: the document marks M (u64),
 *     N lengths in tokens (i32), N offsets in bytes (i64),
 *     in Megatron's only: M marks (i64), from 0 to N, and perhaps N modes (i8).
 *
 * All is little-endian, and nothing is aligned. A document is the sequences from one mark to the
 * next. Only the file's size tells the two forms apart. */
#ifndef FL_SOURCES_TEXT_TOKEN_INDEX_H
#define FL_SOURCES_TEXT_TOKEN_INDEX_H

#include "base/memory.h"
#include "data/value.h"

typedef struct fl_token_index {
    fl_dtype dtype;
    int64_t sequences, documents;
    uint64_t data_bytes;
    const uint8_t *offsets;
    const uint8_t *marks; /* NULL if each sequence is a document */
    uint64_t hash;        /* of where the documents start */
} fl_token_index;

/* Checks every entry against a .bin file of `data_bytes`, which the sequences must fill end to end.
 * *out points into `file`. The message names neither file. */
fl_status fl_token_index_parse(fl_bytes file, uint64_t data_bytes, fl_token_index *out,
                               fl_error *err);
/* Where a document starts in the .bin file, in bytes. One past the last gives the file's end. */
uint64_t fl_token_index_start(const fl_token_index *index, int64_t document);

#endif
