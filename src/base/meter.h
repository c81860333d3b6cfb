/* Where one thread's time goes. The clock is read only when the stage changes. */
#ifndef FL_BASE_METER_H
#define FL_BASE_METER_H

#include "base/thread.h"

#include <stdatomic.h>

typedef enum fl_stage {
    FL_STAGE_READ,
    FL_STAGE_DECODE,
    FL_STAGE_TRANSFORM, /* native operations */
    FL_STAGE_MAP,       /* the caller's own steps */
    FL_STAGE_COLLATE,
    FL_STAGE_COUNT,
} fl_stage;

enum {
    FL_DECODE_ROUTES = 4,
    FL_MAX_TIERS = 8 /* of the cache: memory, and then its folders */
};

/* What reading took. */
typedef struct fl_io {
    int64_t bytes;                               /* that the reader got, from wherever */
    int64_t requests, retries, downloaded_bytes; /* over the network */
    /* Reads of remote data, by the slowest place that had to serve a part of each. */
    int64_t hits[FL_MAX_TIERS], misses;
} fl_io;

typedef struct fl_counters {
    int64_t busy_ns[FL_STAGE_COUNT];
    int64_t waiting_ns[FL_STAGE_COUNT]; /* the part of `busy_ns` in which the thread had no core */
    int64_t starved_ns; /* of compute threads, with nothing to do until a read ends */
    int64_t idle_ns;    /* the same, until the consumer takes a batch */
    int64_t filtered;   /* records that a stream's filters dropped */
    int64_t pixels, tokens;
    int64_t samples[FL_STAGE_COUNT];
    fl_io io;
    int64_t read_ahead_samples; /* read by the fetch threads, and not by a compute thread */
    int64_t read_ahead_ns;
    int64_t images[FL_DECODE_ROUTES]; /* by fl_decode_route */
    int64_t ignored_orientations;
    int64_t dropped_boxes;
} fl_counters;

/* Counts of durations, in four buckets to each doubling from a microsecond on. */
#define FL_LATENCY_BUCKETS 112
int fl_latency_bucket(int64_t ns);
/* The middle of a bucket. */
int64_t fl_latency_of_bucket(int bucket);

typedef struct fl_meter {
    fl_counters counters;
    _Atomic fl_stage stage; /* another thread may read it, to say what is stuck */
    unsigned visited;       /* a bit for each stage that the current sample has entered */
    int64_t since_ns;
} fl_meter;

const char *fl_stage_name(fl_stage stage);
void fl_io_add(fl_io *total, const fl_io *part);
void fl_counters_add(fl_counters *total, const fl_counters *part);

/* Given the processor time that went with the meter's `busy_ns`, says where the rest was spent. The
 * processor's clock is too dear to read at each stage, so the rest goes first to the stages that
 * block, which are the caller's steps and reading, and then to all in proportion. `cpu_ns` may be
 * an estimate, and counts as 0 if it is less. */
void fl_meter_charge_waiting(fl_meter *meter, int64_t cpu_ns);

static inline fl_stage fl_meter_stage(const fl_meter *meter) {
    return atomic_load_explicit(&meter->stage, memory_order_relaxed);
}

/* Charges the time since the last lap to the current stage. */
static inline void fl_meter_lap(fl_meter *meter) {
    int64_t now_ns = fl_now_ns();
    meter->counters.busy_ns[fl_meter_stage(meter)] += now_ns - meter->since_ns;
    meter->since_ns = now_ns;
}

static inline void fl_meter_enter(fl_meter *meter, fl_stage stage) {
    meter->counters.samples[stage] += !(meter->visited >> stage & 1);
    meter->visited |= 1U << stage;
    if (stage != fl_meter_stage(meter)) {
        fl_meter_lap(meter);
        atomic_store_explicit(&meter->stage, stage, memory_order_relaxed);
    }
}

#endif
