/* The tokens of another table's rows, which are made once and kept in the cache. It is a table of
 * documents with the other's row numbers, and cannot be loaded from. The calling thread only, until
 * it is finished. */
#ifndef FL_SOURCES_TEXT_TOKEN_STORE_H
#define FL_SOURCES_TEXT_TOKEN_STORE_H

#include "sources/text/column.h"
#include "sources/text/tokens.h"

typedef struct fl_token_store {
    fl_documents base;
    fl_token_column column; /* each row's fields, one after another */
    bool is_signed;         /* four-byte ids are int32, as labels need */
    int64_t *rows;          /* those that it has, in order; NULL if that is all */
    int64_t count;

    /* The rows that wait for the next chunk: */
    fl_value *values;
    size_t value_count, value_capacity, value_bytes;
    fl_hash128 key;
    fl_arena arena;
} fl_token_store;

/* An empty store with these fields. The caller sets `is_signed`, `rows` and `count`. */
fl_status fl_token_store_create(const fl_names *fields, fl_token_store **out, fl_error *err);
/* Takes all rows from the cache, if an earlier store was finished with this key. */
bool fl_token_store_recall(fl_token_store *store, fl_hash128 key);
/* Copies what the next row's tokens will be made of. */
fl_status fl_token_store_add(fl_token_store *store, fl_value value, fl_error *err);
static inline bool fl_token_store_is_due(const fl_token_store *store) {
    return store->value_bytes >= FL_CHUNK_TEXT_BYTES;
}
/* Makes a chunk of the rows that wait. The tokenizer adds each field of each row in turn. If it
 * fails, *failed is the number of the row that it had reached, among those that were added. */
fl_status fl_token_store_flush(fl_token_store *store, const fl_tokenizer *tokenizer,
                               fl_progress *progress, int64_t *failed, fl_error *err);
void fl_token_store_finish(fl_token_store *store);

#endif
