/* Where cache() keeps samples: records of any size, found by a key that their content follows from.
 * A full store keeps what it has, which is the best policy for shuffled epochs. Nothing here fails
 * with an error. Any thread, in a forked child too. */
#ifndef FL_OPS_CORE_SAMPLE_STORE_H
#define FL_OPS_CORE_SAMPLE_STORE_H

#include "base/hash.h"
#include "data/sample.h"

typedef struct fl_sample_store fl_sample_store;

/* Both give NULL if memory ran out. Stores on disk with the same `identity` are one. */
fl_sample_store *fl_sample_store_in_memory(uint64_t limit_bytes, uint64_t expected_records);
fl_sample_store *fl_sample_store_on_disk(uint64_t limit_bytes, uint64_t identity);
fl_sample_store *fl_sample_store_retain(fl_sample_store *store);
/* Takes NULL. */
void fl_sample_store_release(fl_sample_store *store);

/* *out is aligned to 16 bytes, and lies in `arena` or in the store. */
bool fl_sample_store_get(fl_sample_store *store, fl_hash128 key, fl_arena *arena, fl_bytes *out);
/* Returns the size of a sample's record, and writes it unless `into` is NULL. */
typedef size_t fl_record_writer(const fl_sample *sample, uint8_t *into);
/* Stores the sample's record, if there is space. */
void fl_sample_store_put(fl_sample_store *store, fl_hash128 key, const fl_sample *sample,
                         fl_record_writer *write);

#endif
