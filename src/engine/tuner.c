#include "engine/tuner.h"

#include "base/memory.h"
#include "base/thread.h"

/* Work in the making for each thread. With less, waking threads costs more than the batches do. */
#define LEAST_WORK_NS (FL_NS_PER_MS / 4)
/* But batches that quick are mostly writes to memory, which are twice as fast while the buffers in
 * use stay in the processor's caches. */
#define CACHED_BYTES (INT64_C(1) << 20)
#define QUICK_BATCH_NS FL_NS_PER_MS
/* What checking a mapped file costs, and the most memory that is worth taking to share that. */
#define FILE_CHECK_NS 1000
#define SHARING_BYTES (INT64_C(9) << 20)
#define TRIAL_NS (10 * FL_NS_PER_MS)
#define LONGEST_TURN_NS (64 * TRIAL_NS)
#define FIRST_PATIENCE_NS (200 * FL_NS_PER_MS)
#define MOST_PATIENCE_NS (60 * FL_NS_PER_SECOND)
#define DEPTH_PATIENCE_NS (60 * FL_NS_PER_SECOND)
enum {
    MOST_DEPTH = 64,
    MOST_SHARING_DEPTH = 32,
    MOST_GROWTH = 3,      /* times the least depth, on top of it */
    HEADROOM_PERCENT = 40 /* of the threads that the load needs */
};

fl_tuner fl_tuner_start(int threads, bool tunes_threads, int depth, bool tunes_depth) {
    return (fl_tuner){.threads = threads,
                      .depth = depth,
                      .most_threads = threads,
                      .tunes_threads = tunes_threads,
                      .tunes_depth = tunes_depth,
                      .least_depth = depth,
                      .patience_ns = FIRST_PATIENCE_NS,
                      .turn_ns = TRIAL_NS};
}

static int useful_threads(const fl_tuner *self) {
    return self->most_threads - self->spares_core;
}

/* Quick batches keep the consumer's own thread busy. Whether it is better off with a core to itself
 * depends on the machine, so the other way gets a short trial, ever more rarely while it loses. */
static void try_sparing_core(fl_tuner *self, int64_t now_ns) {
    int64_t elapsed_ns = now_ns - self->turn_start_ns;
    if (self->most_threads == 1 || self->batch_ns >= QUICK_BATCH_NS || !self->turn_start_ns) {
        self->spares_core = self->is_trying = false;
    } else if (++self->turn_batches < MOST_DEPTH ||
               elapsed_ns < (self->is_trying ? TRIAL_NS : self->turn_ns)) {
        return;
    } else {
        int64_t period_ns = elapsed_ns / self->turn_batches;
        int64_t spared_ns = self->spares_core ? period_ns : self->usual_period_ns;
        int64_t shared_ns = self->spares_core ? self->usual_period_ns : period_ns;
        bool should_spare = spared_ns < shared_ns - shared_ns / 8; /* less could be luck */
        bool has_won = self->is_trying && should_spare == self->spares_core;
        if (self->is_trying)
            self->turn_ns = has_won ? TRIAL_NS : FL_MIN(4 * self->turn_ns, LONGEST_TURN_NS);
        self->spares_core ^= !has_won;
        self->is_trying = !self->is_trying;
        self->usual_period_ns = period_ns;
    }
    self->turn_start_ns = now_ns;
    self->turn_batches = 0;
}

/* Threads come back at the first sign of falling behind, before the consumer has to wait. They are
 * given up only after a stretch well ahead, which must be longer each time that proved wrong. */
static void tune_threads(fl_tuner *self, const fl_observation *seen) {
    bool is_behind = 2 * seen->ready <= seen->depth;
    int most = useful_threads(self);
    self->threads = FL_MIN(self->threads, most);
    if (is_behind && self->threads < most) {
        self->threads = seen->ready ? FL_MIN(2 * self->threads, most) : most;
        self->patience_ns = FL_MIN(2 * self->patience_ns, MOST_PATIENCE_NS);
    }
    if (!is_behind && self->since_ns) {
        self->busy_ns += seen->busy_ns;
        int64_t elapsed_ns = seen->now_ns - self->since_ns;
        if (++self->batches < seen->depth || elapsed_ns < self->patience_ns)
            return;
        int64_t needed = (self->busy_ns + self->busy_ns / 100 * HEADROOM_PERCENT) / elapsed_ns + 1;
        self->threads = (int)FL_MIN(needed, most);
    }
    self->since_ns = seen->now_ns;
    self->busy_ns = self->batches = 0;
}

/* The batches in hand share the checks of their mapped files once those take a hundredth of the
 * time. Their number doubles for as long as it is more than a tenth. */
static void tune_sharing(fl_tuner *self, const fl_observation *seen) {
    self->checked_files += seen->checked_files;
    if (++self->checked_batches < 2 * seen->depth)
        return;
    int64_t each = self->checked_files / self->checked_batches;
    int64_t fitting = FL_MIN(SHARING_BYTES / FL_MAX(seen->batch_bytes, 1), MOST_SHARING_DEPTH);
    self->shares_checks |= each > 1 && each * FILE_CHECK_NS > self->batch_ns / 100;
    if (each > 1 && each * FILE_CHECK_NS > self->batch_ns / 10)
        self->sharing_depth = (int)FL_MIN(2 * (int64_t)seen->depth, fitting);
    self->checked_files = self->checked_batches = 0;
}

/* A wait after the threads had rested shows that they are fast enough, but that the work or the
 * consumer comes in bursts. More batches in hand cover that. */
static void tune_depth(fl_tuner *self, const fl_observation *seen, bool had_all_threads) {
    if (seen->ready == 0) {
        if (self->was_full && had_all_threads && self->batch_ns >= QUICK_BATCH_NS)
            self->extra_depth = FL_MIN(self->extra_depth + 1 + self->extra_depth / 2,
                                       MOST_GROWTH * self->least_depth);
        /* No queue helps threads that are simply too slow. */
        if (++self->waits_in_a_row % MOST_DEPTH == 0)
            self->extra_depth /= 2;
        self->was_full = false;
        self->calm_since_ns = seen->now_ns;
    } else if (seen->now_ns - self->calm_since_ns > DEPTH_PATIENCE_NS) {
        self->extra_depth -= self->extra_depth > 0;
        self->calm_since_ns = seen->now_ns;
    }
    self->waits_in_a_row = seen->ready ? 0 : self->waits_in_a_row % MOST_DEPTH;
    self->was_full |= seen->has_rested && seen->ready >= seen->depth;

    /* In powers of two, with slack, so that it does not waver. */
    int64_t worth = LEAST_WORK_NS * self->most_threads / FL_MAX(self->batch_ns, 1);
    worth = FL_MIN(worth, CACHED_BYTES / FL_MAX(seen->batch_bytes, 1));
    int least = self->least_depth + self->extra_depth, depth = self->depth;
    if (worth >= 2 * (int64_t)depth)
        depth = FL_MIN(2 * depth, MOST_DEPTH);
    else if (worth < depth / 2)
        depth /= 2;
    self->depth = FL_MAX(FL_MAX(depth, least), self->sharing_depth);
}

/* A mean would be swayed by the few times at which a thread had lost its core. */
static void follow_median(int64_t *median, int64_t value) {
    int64_t step = *median / 16 + 1;
    *median = *median ? FL_MAX(FL_MIN(value, *median + step), *median - step) : value;
}

void fl_tuner_observe(fl_tuner *self, const fl_observation *seen) {
    bool had_all_threads = self->threads >= useful_threads(self);
    follow_median(&self->batch_ns, seen->busy_ns);
    tune_sharing(self, seen);
    if (self->tunes_threads) {
        try_sparing_core(self, seen->now_ns);
        tune_threads(self, seen);
    }
    if (self->tunes_depth)
        tune_depth(self, seen, had_all_threads);
}
