/* Which row comes at which position of an epoch. An order is immutable, and any thread may use it.
 * Saved states depend on every order's results, so those can never change. */
#ifndef FL_ORDER_ORDER_H
#define FL_ORDER_ORDER_H

#include "order/groups.h"

typedef struct fl_order fl_order;

/* `key` stands for the seed and the epoch. An order has one of `row` and `list`. */
typedef struct fl_order_ops {
    const char *name;
    int64_t (*row)(const fl_order *order, uint64_t key, int64_t position);
    /* For an order that cannot be computed one position at a time: fills in the whole epoch. */
    fl_status (*list)(const fl_order *order, uint64_t key, int64_t *rows, fl_error *err);
    /* Frees what the order added to its struct. May be NULL. */
    void (*close)(fl_order *order);
} fl_order_ops;

struct fl_order {
    const fl_order_ops *ops;
    fl_refs refs;
    int64_t length; /* of an epoch */
    uint64_t fingerprint;
};

/* A zeroed struct of `size_bytes` that starts with an fl_order, or NULL. */
void *fl_order_create(const fl_order_ops *ops, size_t size_bytes, int64_t length);
/* Takes NULL. */
void fl_order_release(fl_order *order);

fl_status fl_order_shuffle(int64_t rows, fl_order **out, fl_error *err);
fl_status fl_order_weighted(const double *weights, int64_t rows, int64_t length, bool replacement,
                            fl_order **out, fl_error *err);
/* Takes the groups over, even if it fails. */
fl_status fl_order_balanced(fl_groups *groups, fl_order **out, fl_error *err);

#endif
