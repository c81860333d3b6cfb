/* What the three sides of an executor share: the consumer (executor.c), the compute threads
 * (workers.c) and the reads in the background (read_ahead.c). */
#ifndef FL_ENGINE_EXECUTOR_STATE_H
#define FL_ENGINE_EXECUTOR_STATE_H

#include "base/thread_group.h"
#include "engine/executor.h"
#include "engine/memory_shares.h"
#include "engine/tuner.h"
#include "engine/work.h"

/* What a sample is taken to need until there is a measure: a large photo. */
#define FL_UNMEASURED_BYTES (INT64_C(32) << 20)
#define FL_READ_AHEAD_SAMPLES 2048 /* past the batches in the making */

/* An arena for what samples set aside. A thread borrows one for as long as it works on a batch, so
 * their number follows the work in hand, and not the threads times the batches. */
typedef struct fl_aside {
    fl_arena arena; /* first, so that it leads back here */
    struct fl_aside *next;
} fl_aside;

/* A job and its progress. */
typedef struct fl_slot {
    fl_work work; /* first, so that it leads back here */
    struct fl_slot *next;
    int64_t *rows; /* the copy of the job's own rows */
    size_t row_capacity;
    int64_t claimed, finished; /* samples */
    int users;                 /* threads and pending reads that point here */
    fl_pending_read *ready, **ready_end;
    fl_aside *asides;
    int64_t buffer_bytes;
    bool is_open; /* it has its buffers, so compute threads may work on it */
    bool is_made;
    bool is_held; /* it is made, and no thread has begun to check its mapped files */
    bool is_done; /* it is made and checked */
    int checked_files;
    bool is_dropped; /* from the queue */
    fl_counters counters;
    fl_status status;
    fl_batch *batch;
    fl_error error;
} fl_slot;

typedef struct fl_worker {
    fl_worker_state state;
    int index;
    const fl_slot *slot;       /* that it is at work on, or NULL */
    size_t aside_bytes;        /* that its aside had in use when it took that */
    int64_t cpu_ns;            /* when it last stopped working */
    char apart[FL_CACHE_LINE]; /* from the next thread's */
} fl_worker;

struct fl_executor {
    fl_work_context context;
    fl_loader_options options;
    fl_pool *pool;
    fl_thread_group *threads;
    fl_fetcher *fetcher;
    fl_worker *workers;
    int worker_count;    /* 1 with no threads, for the consumer */
    fl_budget scratch;   /* the workers' arenas */
    fl_budget collation; /* the batches' arenas, which are counted but never wait */
    _Atomic uint64_t cancellations;

    /* The consumer's alone. */
    int window;       /* the open slots that it aims at */
    int64_t job_size; /* the largest so far */
    int64_t waited_ns;
    int ready_when_asked; /* or -1 between batches */
    fl_tuner tuner;
    int64_t close_deadline_ns;

    pthread_mutex_t lock;
    pthread_cond_t has_work, has_batch, is_needed;
    int wanted, active;             /* the threads that the tuner wants, and that memory allows */
    fl_slot *first, **last, *spare; /* only the consumer changes the queue */
    fl_slot *unclaimed, *unmade;    /* no slot before these has a sample left, or is unfinished */
    int queued;
    int checked_ahead; /* how many slots at the front get their files checked; 0 is all, at once */
    int64_t run_length;
    atomic_bool is_closing;
    fl_counters counters;
    int64_t starved_ns, idle_ns; /* since the last batch was taken */
    int resting;                 /* threads that wait for work */
    fl_trace trace;

    fl_memory_shares shares;
    int64_t buffer_bytes; /* of the slots in the queue */
    /* What a thread needs for one sample: its arena, and the part of the batch that had no buffer
     * from the start. That part exists twice while it is copied. */
    int64_t scratch_bytes, output_bytes;
    bool has_measured_sample, has_made_batch;
    fl_aside *spare_asides;

    bool is_cold; /* the fetcher does the reading */
    int hits_in_a_row;
    fl_pending_read *waiting; /* for the fetcher or for chunks */
    int waiting_count, ready_count;
    int reads_in_flight;
    int64_t pending_bytes; /* of waiting and ready samples */
    int64_t typical_read_bytes;
    bool has_measured_read;
    fl_chunk_read *undecoded, **undecoded_end;
};

/* ---- Under the lock ---- */

static inline int64_t fl_executor_thread_bytes(const fl_executor *self) {
    bool is_known =
        self->context.data->batch_op_count ? self->has_made_batch : self->has_measured_sample;
    return FL_MAX(self->scratch_bytes + 2 * self->output_bytes, is_known ? 1 : FL_UNMEASURED_BYTES);
}

/* Follows a size quickly as it grows, and slowly as it shrinks. The first one counts in full. */
static inline void fl_follow_size(int64_t *typical_bytes, int64_t size_bytes, bool is_first) {
    *typical_bytes += (size_bytes - *typical_bytes) / (is_first                      ? 1
                                                       : size_bytes > *typical_bytes ? 4
                                                                                     : 16);
}

/* Whether the batches in the making are within their share of the memory. */
static inline bool fl_executor_has_room(const fl_executor *self) {
    return self->buffer_bytes + self->collation.used_bytes <= self->shares.batch_bytes;
}

/* Whether nothing is under way for the batch that is due. It then gets one sample whatever the
 * limits, since the reads that fill them may be stuck ones of jobs that were dropped. */
static inline bool fl_executor_is_stalled(const fl_executor *self, const fl_slot *next) {
    return next == self->first && !next->users;
}

void fl_executor_leave_slot(fl_executor *self, fl_slot *left);
/* Adds what was done from `start_ns` to `end_ns` to the totals, and to `owner` unless it is NULL.
 */
void fl_executor_account(fl_executor *self, fl_slot *owner, const fl_counters *counters, int thread,
                         int64_t start_ns, int64_t end_ns);
/* The oldest slot with a sample that nobody has begun, or NULL. */
fl_slot *fl_executor_unclaimed(fl_executor *self);
/* Lets as many of the wanted threads work as there is scratch memory for. */
void fl_executor_limit_threads(fl_executor *self);
/* Counts samples of a slot as finished, and after the last makes its batch, without the lock. */
void fl_executor_count_finished(fl_executor *self, fl_slot *owner, int64_t count, fl_worker *me);
/* Does one piece of work, without the lock meanwhile. False if there is none. */
bool fl_executor_work(fl_executor *self, fl_worker *me);
/* Starts asynchronous reads for the next samples, in the same way. False if none may start. */
bool fl_executor_read_ahead(fl_executor *self, fl_worker *me);

/* ---- Without it ---- */

void fl_executor_run_worker(void *user, int index);
void fl_executor_check_files(fl_slot *made);
void fl_asides_free(fl_aside *asides);

fl_status fl_executor_start_reads(fl_executor *self, fl_error *err);
/* Takes over a sample whose reads would wait. It comes back among its slot's ready ones. */
void fl_executor_suspend(fl_executor *self, fl_pending_read *read);
/* Frees a list of ready samples whose slots have been dropped. */
void fl_executor_discard_reads(fl_executor *self, fl_pending_read *reads);
/* Once no compute thread is left: ends the wait of every sample that waits for a chunk. */
void fl_executor_abandon_chunks(fl_executor *self);

#endif
