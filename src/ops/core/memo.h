/* The step that cache() adds. It stores each sample that reaches it, and recalls it next time.
 *
 * A sample's key is a hash of the steps before it and of all that its table's `load` gives: the
 * bytes of fields in memory, and the name, range and revision of those in storage. */
#ifndef FL_OPS_CORE_MEMO_H
#define FL_OPS_CORE_MEMO_H

#include "ops/core/memo_store.h"
#include "ops/op.h"
#include "sources/table.h"

typedef struct fl_memo_setup {
    fl_table *table;
    fl_memo_store *store;
    uint64_t steps_hash; /* of all that makes a result from what `load` gives */
    bool is_on_disk;
    bool depends_on_id; /* a step of the caller's can see the sample's id */
} fl_memo_setup;

/* It takes references of its own to the table and the store. */
fl_status fl_op_of_memo(const fl_memo_setup *setup, fl_op **out, fl_error *err);

/* False if the first row lies in a remote object whose revision the table does not know. */
bool fl_memo_knows_revisions(const fl_table *table);

#endif
