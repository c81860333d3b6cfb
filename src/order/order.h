/* Which row comes at which position of an epoch. An order is immutable, and any thread may use it.
 * Saved states depend on every order's results, so those can never change. */
#ifndef FL_ORDER_ORDER_H
#define FL_ORDER_ORDER_H

#include "base/random.h"
#include "order/groups.h"

typedef struct fl_order fl_order;

/* One pass over an order. */
typedef struct fl_cycle {
    int64_t number;
    uint64_t seed_key;    /* stands for the seed */
    uint64_t key;         /* stands for the seed and the number */
    const int64_t *table; /* what `prepare` made */
} fl_cycle;

typedef struct fl_order_ops {
    const char *name;
    int64_t (*row)(const fl_order *order, const fl_cycle *cycle, int64_t place);
    /* For an order that cannot be computed one place at a time: fills in the `table_count` numbers
     * that `row` needs for a cycle. May be NULL. */
    fl_status (*prepare)(const fl_order *order, const fl_cycle *cycle, int64_t *table,
                         fl_error *err);
    /* Frees what the order added to its struct. May be NULL. */
    void (*close)(fl_order *order);
    /* For an order whose batches cannot take just any row: the one to try in place of that at
     * `failed_place`. It is the row at `place` if that suits, or else one picked by `key` and
     * `attempt`. May be NULL. */
    int64_t (*replacement)(const fl_order *order, const fl_cycle *cycle, int64_t failed_place,
                           int64_t place, uint64_t key, int attempt);
    /* For an order that gives some rows more often than others: any row, with its chance. */
    int64_t (*draw)(const fl_order *order, fl_rng *rng);
} fl_order_ops;

struct fl_order {
    const fl_order_ops *ops;
    fl_refs refs;
    int64_t length; /* of an epoch */
    uint64_t fingerprint;
    int64_t table_count;
    /* For an order that cuts its own batches, whose table starts with the first place of each and
     * then `length`. Else 0. */
    int64_t batch_count, largest_batch;
    /* A shard-local order's place p of cycle c is in lane (c * length + p) % lanes. With 0 lanes,
     * the loader has yet to choose them. */
    bool is_shard_local;
    int64_t lanes, window;
    bool ranks_take_turns; /* neighbouring places go to different ranks */
};

/* A zeroed struct of `size_bytes` that starts with an fl_order, or NULL. */
void *fl_order_create(const fl_order_ops *ops, size_t size_bytes, int64_t length);
/* Takes NULL. */
void fl_order_release(fl_order *order);
/* One of the order's `rows` at random, by its weights if it has any. Takes NULL. */
int64_t fl_order_draw(const fl_order *order, int64_t rows, fl_rng *rng);
/* A `draw` for an order with no `prepare`: the row at a random place of a random cycle. */
int64_t fl_order_draw_place(const fl_order *order, fl_rng *rng);

fl_status fl_order_shuffle(int64_t rows, fl_order **out, fl_error *err);
bool fl_order_is_shuffle(const fl_order *order);
fl_status fl_order_weighted(const double *weights, int64_t rows, int64_t length, bool replacement,
                            fl_order **out, fl_error *err);
/* Takes the groups over, even if it fails. */
fl_status fl_order_balanced(fl_groups *groups, fl_order **out, fl_error *err);

/* `repeats` is 1 at least, and `length` at most that many times the rows, rounded up. */
fl_status fl_order_repeated(int64_t rows, double repeats, int64_t length, fl_order **out,
                            fl_error *err);

#define FL_MAX_LANES (1 << 20)

/* Shard i has the rows from starts[i] to starts[i + 1], and none is empty. */
fl_status fl_order_shard_local(const int64_t *starts, int64_t shards, int64_t window, int64_t lanes,
                               fl_order **out, fl_error *err);
/* The same order with its lanes chosen, and its fingerprint unchanged. */
fl_status fl_order_choose_lanes(const fl_order *order, int64_t lanes, fl_order **out,
                                fl_error *err);

/* Source i has the next rows[i] rows, and counts[i] places in each cycle. */
fl_status fl_order_mix(const int64_t *rows, const int64_t *counts, size_t sources, fl_order **out,
                       fl_error *err);

/* Batches of rows with similar lengths, whose count times their longest is at most `max_tokens`.
 * lengths[f * rows + row] is that of field f, and none is above `max_tokens`. */
fl_status fl_order_buckets(const int64_t *lengths, size_t fields, int64_t rows, int64_t max_tokens,
                           bool shuffles, fl_order **out, fl_error *err);
/* Batches of `size` rows from one group. The last of each group is short, or dropped. It takes the
 * groups over, even if it fails. */
fl_status fl_order_grouped(fl_groups *groups, int64_t size, bool drop_last, bool shuffles,
                           fl_order **out, fl_error *err);
/* Saved states exist of an earlier version of that order, which cut batches across groups. This
 * makes either version from the other. *out is NULL for an order with one version, or with none. */
fl_status fl_order_other_version(const fl_order *order, fl_order **out, fl_error *err);
/* Whether it is that earlier version. Takes NULL. */
bool fl_order_mixes_groups(const fl_order *order);

#endif
