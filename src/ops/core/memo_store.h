/* Where cache() keeps samples: records of any size, found by a key that their content follows from.
 * A full store keeps what it has, which is the best policy for shuffled epochs. Nothing here fails
 * with an error. Any thread, in a forked child too. */
#ifndef FL_OPS_CORE_MEMO_STORE_H
#define FL_OPS_CORE_MEMO_STORE_H

#include "base/arena.h"
#include "base/hash.h"

typedef struct fl_memo_store fl_memo_store;

/* Both give NULL if memory ran out. Stores on disk with the same `identity` are one. */
fl_memo_store *fl_memo_store_in_memory(uint64_t limit_bytes, uint64_t expected_records);
fl_memo_store *fl_memo_store_on_disk(uint64_t limit_bytes, uint64_t identity);
fl_memo_store *fl_memo_store_retain(fl_memo_store *store);
/* Takes NULL. */
void fl_memo_store_release(fl_memo_store *store);

/* *out is aligned to 16 bytes, and lies in `arena` or in the store. */
bool fl_memo_store_get(fl_memo_store *store, fl_hash128 key, fl_arena *arena, fl_bytes *out);
/* Stores the parts, end to end, if there is room. */
void fl_memo_store_put(fl_memo_store *store, fl_hash128 key, const fl_bytes *parts, size_t count,
                       fl_arena *scratch);

#endif
