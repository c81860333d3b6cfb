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

static int64_t shuffled_row(const fl_order *order, uint64_t key, int64_t position) {
    return (int64_t)fl_permute(key, (uint64_t)order->length, (uint64_t)position);
}

fl_status fl_order_shuffle(int64_t rows, fl_order **out, fl_error *err) {
    static const fl_order_ops ops = {.name = "shuffle", .row = shuffled_row};
    *out = fl_order_create(&ops, sizeof **out, rows);
    return *out ? FL_OK : fl_fail_memory(err);
}
