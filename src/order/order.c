#include "order/order.h"

#include "base/random.h"

void *fl_order_create(const fl_order_ops *ops, size_t size_bytes, int64_t length) {
    fl_order *order = fl_alloc_zeroed(1, size_bytes);
    if (order) {
        order->ops = ops;
        order->refs = 1;
        order->length = length;
        order->fingerprint = fl_hash_add(fl_hash_text(0, ops->name), (uint64_t)length);
    }
    return order;
}

void fl_order_release(fl_order *order) {
    if (!order || !fl_unref(&order->refs))
        return;
    if (order->ops->close)
        order->ops->close(order);
    fl_free(order);
}

static int64_t shuffled_row(const fl_order *order, const fl_cycle *cycle, int64_t place) {
    return (int64_t)fl_permute(cycle->key, (uint64_t)order->length, (uint64_t)place);
}

static const fl_order_ops shuffle_ops = {.name = "shuffle", .row = shuffled_row};

fl_status fl_order_shuffle(int64_t rows, fl_order **out, fl_error *err) {
    *out = fl_order_create(&shuffle_ops, sizeof **out, rows);
    return *out ? FL_OK : fl_fail_memory(err);
}

bool fl_order_is_shuffle(const fl_order *order) {
    return order && order->ops == &shuffle_ops;
}

int64_t fl_order_draw(const fl_order *order, int64_t rows, fl_rng *rng) {
    return order && order->ops->draw ? order->ops->draw(order, rng)
                                     : (int64_t)fl_rng_below(rng, (uint64_t)rows);
}

int64_t fl_order_draw_place(const fl_order *order, fl_rng *rng) {
    uint64_t key = fl_rng_next(rng);
    return order->ops->row(order, &(fl_cycle){.seed_key = key, .key = key},
                           (int64_t)fl_rng_below(rng, (uint64_t)order->length));
}
