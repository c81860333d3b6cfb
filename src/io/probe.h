/* Measures how fast storage serves reads, past every cache of this machine that can be passed. It
 * only reads, and neither fills nor empties a cache. Any thread. */
#ifndef FL_IO_PROBE_H
#define FL_IO_PROBE_H

#include "data/sample.h"

enum {
    FL_MOST_PROBE_DEPTH = 512,
    FL_MOST_PROBE_BYTES = 16 << 20
};

typedef struct fl_probe {
    const fl_extent *extents; /* read in turn, and again from the first */
    size_t count;
    int depth;           /* reads in flight */
    uint64_t most_bytes; /* of each read */
    int64_t duration_ns; /* no read begins later, but for the first `depth` */
    int64_t patience_ns; /* remote reads that have not ended by then are given up */
} fl_probe;

typedef struct fl_probe_result {
    int64_t reads, bytes;
    int64_t elapsed_ns;
    int64_t read_ns;    /* the sum over the reads that ended */
    bool is_past_cache; /* false if a file system refused direct reads */
} fl_probe_result;

/* The first read that fails ends it. It can be interrupted, though a local read is waited for. */
fl_status fl_probe_run(const fl_probe *probe, fl_probe_result *out, fl_error *err);

#endif
