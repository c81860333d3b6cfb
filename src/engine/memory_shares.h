/* How a loader's memory limit is divided. It is arithmetic alone, and changes no output. Whatever
 * the limit, one thread works on one batch. */
#ifndef FL_ENGINE_MEMORY_SHARES_H
#define FL_ENGINE_MEMORY_SHARES_H

#include "base/memory.h"

#define FL_MOST_READ_AHEAD_BYTES (INT64_C(256) << 20)

typedef struct fl_memory_needs {
    int64_t batch_bytes;   /* of one batch */
    int64_t scratch_bytes; /* of all the threads that are wanted */
    int depth;             /* the batches that are wanted in the making */
    bool has_chunks;
} fl_memory_needs;

typedef struct fl_memory_shares {
    int64_t read_bytes, scratch_bytes;
    int64_t batch_bytes; /* of all batches in the making */
    int depth;
} fl_memory_shares;

static inline int64_t fl_chunk_share(int64_t limit_bytes) {
    return limit_bytes / 8 * 3;
}

/* Reads get a quarter, and chunks half of the rest. Of what is then left, the threads get up to a
 * third before the batches, and all that those do not need. The consumer holds one batch more. */
static inline fl_memory_shares fl_share_memory(int64_t limit_bytes, fl_memory_needs needs) {
    int64_t rest = limit_bytes / 4 * 3, each = FL_MAX(needs.batch_bytes, 1);
    fl_memory_shares shares = {.read_bytes = FL_MIN(limit_bytes / 4, FL_MOST_READ_AHEAD_BYTES)};
    rest -= needs.has_chunks ? fl_chunk_share(limit_bytes) : 0;
    int64_t for_batches = rest - FL_MIN(needs.scratch_bytes, rest / 3);
    shares.depth = (int)FL_MAX(FL_MIN(needs.depth, for_batches / each - 1), 1);
    shares.batch_bytes = for_batches - each;
    /* Batches whose size is not known yet, or varies, may need more than they did. */
    shares.scratch_bytes = FL_MAX(FL_MIN(rest - (shares.depth + 1) * each, rest / 3 * 2), rest / 3);
    return shares;
}

#endif
