/* What a language binding needs of a loader, beyond the public API. A call that waits does so no
 * later than `until_ns`, and then returns FL_PENDING, so that the binding can see to signals. */
#ifndef FL_ENGINE_LOADER_H
#define FL_ENGINE_LOADER_H

#include "engine/prefetch_queue.h"

/* One iteration over an epoch. It starts zeroed, and begins with its first batch, in the epoch
 * after that of the pass that delivered last. Several may be under way, as a batch depends on
 * nothing but its position. A loader's first pass is a *preview* until it delivers a second batch,
 * and the pass after a preview begins at the same cursor. */
typedef struct fl_pass {
    uint64_t number;     /* among the loader's passes, from 1; 0 until it begins */
    uint64_t generation; /* it moves the loader only while this is the loader's too */
    uint64_t load_count; /* the loader's, when it began; it begins again after another load */
    bool is_first, is_inner, has_ended;
    bool is_in_loop;     /* the caller's to set: an epoch's only batch is then no preview */
    int64_t inner_count; /* the passes begun inside it since its last batch */
    fl_cursor start, at;
    int64_t failure_count;
    fl_cursor next; /* these two count the batch that was taken last, delivered or not */
    int64_t next_failure_count;
} fl_pass;

/* The pass's next batch, or FL_END again and again. It is the same batch until fl_loader_deliver(),
 * so whatever interrupts the binding in between, a saved state counts no batch that was lost.
 * With a NULL pass, it is the batch of the oldest job that the caller submitted. */
fl_status fl_loader_take(fl_loader *loader, fl_pass *pass, int64_t until_ns, fl_batch **out,
                         fl_error *err);
void fl_loader_deliver(fl_loader *loader, fl_pass *pass);
/* fl_loader_next(), which calls `on_wait` before each 50 ms of waiting, and ends if that fails. */
fl_status fl_loader_wait(fl_loader *loader, fl_status (*on_wait)(void *user, fl_error *err),
                         void *user, fl_batch **out, fl_error *err);

/* Begins a pass that runs between two batches of `outer`, and so never moves the loader. False if
 * `outer` is not under way. */
bool fl_loader_begin_inside(fl_loader *loader, fl_pass *pass, fl_pass *outer);
/* Puts the loader's state back where a pass is. Where the next one begins does not change. */
void fl_loader_follow(fl_loader *loader, const fl_pass *pass);
/* Of a pass that would begin now. */
int64_t fl_loader_next_epoch(const fl_loader *loader);
/* The cursor of the batch that the pass would give next, or a new pass if this one is over. */
fl_cursor fl_loader_upcoming(const fl_loader *loader, const fl_pass *pass);
/* That batch. Nothing moves. */
fl_status fl_loader_peek(fl_loader *loader, const fl_pass *pass, int64_t until_ns, fl_batch **out,
                         fl_error *err);
/* The batch after the one just taken, if it is ready now, or else NULL. It is lent until the next
 * call, and is given again when it is due, so a copy to a device can begin early. Nothing moves. */
fl_batch *fl_loader_look_ahead(fl_loader *loader, const fl_pass *pass);

/* For a caller with an order of its own, such as a PyTorch sampler: submits a job of those rows.
 * `epoch` and `position` key the random draws. */
fl_status fl_loader_submit_rows(fl_loader *loader, int64_t epoch, int64_t position,
                                const int64_t *rows, int64_t count, fl_error *err);
/* Lets any share of the samples be skipped or replaced. */
void fl_loader_never_give_up(fl_loader *loader);
fl_prefetch_queue *fl_loader_queue(fl_loader *loader);

#endif
