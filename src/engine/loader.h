/* What a language binding needs of a loader, beyond the public API. Each call waits no later than
 * `until_ns`, and then returns FL_PENDING, so that the binding can see to signals and call again.
 */
#ifndef FL_ENGINE_LOADER_H
#define FL_ENGINE_LOADER_H

#include "engine/supply.h"

/* An inner pass's epoch is its outer one's, plus a multiple of this. */
#define FL_INNER_EPOCHS (INT64_C(1) << 24)

/* One walk through an epoch. It starts zeroed, and binds at its first batch, to the epoch after
 * that of the pass that delivered last. Only a first pass that took one batch is begun again.
 * Several may be under way, as a batch depends on nothing but its position. */
typedef struct fl_pass {
    uint64_t number; /* among the loader's passes, from 1; 0 until it binds */
    uint64_t turn;   /* it moves the loader only while this is the loader's too */
    uint64_t loads; /* the states that had been loaded when it bound; another makes it bind again */
    bool may_be_look, is_inner, has_ended;
    bool is_in_loop;     /* the caller's to set: an epoch's only batch is then no look */
    int64_t inner_count; /* the passes begun inside it since its last batch */
    fl_cursor start, at;
    int64_t failure_count;
    fl_cursor next; /* these two count the batch that was taken last, delivered or not */
    int64_t next_failure_count;
} fl_pass;

/* The pass's next batch, or FL_END again and again. It is the same batch until fl_loader_deliver(),
 * so whatever interrupts the binding in between, a saved state counts no batch that was lost. */
fl_status fl_loader_take(fl_loader *loader, fl_pass *pass, int64_t until_ns, fl_batch **out,
                         fl_error *err);
void fl_loader_deliver(fl_loader *loader, fl_pass *pass);
/* Binds a pass that runs between two batches of `outer`, and so never moves the loader. False if
 * `outer` is not under way. */
bool fl_loader_begin_inside(fl_loader *loader, fl_pass *pass, fl_pass *outer);
/* Puts the loader's state back where a pass is. Where the next one begins does not change. */
void fl_loader_follow(fl_loader *loader, const fl_pass *pass);
/* Of a pass that would begin now. */
int64_t fl_loader_next_epoch(const fl_loader *loader);
/* The batch that the pass would give next, or a new pass if this one is over. Nothing moves. */
fl_status fl_loader_peek(fl_loader *loader, const fl_pass *pass, int64_t until_ns, fl_batch **out,
                         fl_error *err);
/* The batch after the one just taken, if it is ready now, or else NULL. It is lent until the next
 * call, and the loader keeps it to be given in its turn, so a copy to a device can begin early.
 * Nothing moves. */
const fl_batch *fl_loader_look_ahead(fl_loader *loader, const fl_pass *pass);

/* A caller that has a table's batches made elsewhere uses these in place of fl_loader_take() and
 * fl_loader_peek(). The first binds the pass, whose `at` then is the batch that is due, or gives
 * FL_END. The second counts that batch's passed-over failures, and readies fl_loader_deliver(). */
fl_status fl_loader_locate(fl_loader *loader, fl_pass *pass);
fl_status fl_loader_accept(fl_loader *loader, fl_pass *pass, int64_t failures, const fl_error *last,
                           fl_error *err);
fl_cursor fl_loader_upcoming(const fl_loader *loader, const fl_pass *pass);
fl_supply *fl_loader_supply(fl_loader *loader);

/* Lets any share of the samples be skipped or replaced. */
void fl_loader_never_give_up(fl_loader *loader);

/* A caller with an order of its own, such as a PyTorch sampler, uses these in place of passes. It
 * submits batches of rows while they are wanted, and takes them in the same order. `epoch` and
 * `position` key the random draws. After a failed sample, the next batch is due. */
fl_status fl_loader_wants_rows(fl_loader *loader, bool *out, fl_error *err);
fl_status fl_loader_submit_rows(fl_loader *loader, int64_t epoch, int64_t position,
                                const int64_t *rows, int64_t count, fl_error *err);
fl_status fl_loader_take_rows(fl_loader *loader, int64_t until_ns, fl_batch **out, fl_error *err);
/* Drops the batches that are in the making. */
void fl_loader_cancel(fl_loader *loader);
/* Gives up the threads and the idle memory, until a batch is next asked for. */
void fl_loader_stop(fl_loader *loader);

#endif
