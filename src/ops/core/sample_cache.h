/* The operation that cache() adds. It stores each sample that reaches it, for the next visit.
 *
 * A sample's key is a hash of the operations before it and of all that its table's `load` gives:
 * the bytes of fields in memory, and the name, range and revision of those in storage and of its
 * chunks. */
#ifndef FL_OPS_CORE_SAMPLE_CACHE_H
#define FL_OPS_CORE_SAMPLE_CACHE_H

#include "ops/core/sample_store.h"
#include "ops/op.h"
#include "sources/table.h"

typedef struct fl_sample_cache_setup {
    fl_table *table;
    fl_sample_store *store;
    uint64_t ops_hash; /* of all that makes a result from what `load` gives */
    bool is_on_disk;
    bool depends_on_id; /* a function of the user's can see the sample's id */
} fl_sample_cache_setup;

/* It takes references of its own to the table and the store. */
fl_status fl_op_of_sample_cache(const fl_sample_cache_setup *setup, fl_op **out, fl_error *err);

/* False if the first row lies in a remote object whose revision the table does not know. */
bool fl_sample_cache_knows_revisions(const fl_table *table);

#endif
