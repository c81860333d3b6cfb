/* Every group gets the same share of an epoch, to within one sample. A group repeats a row only
 * after it has given all of its rows. */
#include "base/random.h"
#include "order/order.h"

typedef struct balanced_order {
    fl_order order;
    fl_groups groups;
} balanced_order;

static int64_t balanced_row(const fl_order *order, const fl_cycle *cycle, int64_t position) {
    uint64_t key = cycle->key;
    const fl_groups *groups = &((const balanced_order *)order)->groups;
    uint64_t count = (uint64_t)groups->count;
    uint64_t draw = fl_permute(key, (uint64_t)order->length, (uint64_t)position);
    /* The groups that get the odd samples change from epoch to epoch. */
    uint64_t group = fl_permute(fl_mix(key), count, draw % count), turn = draw / count;
    uint64_t size = (uint64_t)(groups->starts[group + 1] - groups->starts[group]);
    uint64_t member = fl_permute(fl_hash_add(key, group), size, turn % size);
    return groups->rows[groups->starts[group] + (int64_t)member];
}

static void close_balanced(fl_order *order) {
    fl_groups_free(&((balanced_order *)order)->groups);
}

fl_status fl_order_balanced(fl_groups *groups, fl_order **out, fl_error *err) {
    static const fl_order_ops ops = {.name = "balanced",
                                     .row = balanced_row,
                                     .close = close_balanced,
                                     .draw = fl_order_draw_place};
    int64_t rows = groups->starts[groups->count];
    balanced_order *made = fl_order_create(&ops, sizeof *made, rows);
    if (!made) {
        fl_groups_free(groups);
        return fl_fail_memory(err);
    }
    made->groups = *groups;
    uint64_t hash = made->order.fingerprint;
    hash = fl_hash_bytes(hash, groups->starts, (size_t)groups->count * sizeof(int64_t));
    made->order.fingerprint = fl_hash_bytes(hash, groups->rows, (size_t)rows * sizeof(int64_t));
    *out = &made->order;
    return FL_OK;
}
