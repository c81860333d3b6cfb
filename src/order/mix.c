/* Sources in fixed shares. Each goes through its own shuffled rows, from one cycle on into the
 * next, and is shuffled anew when it runs out. */
#include "base/random.h"
#include "order/order.h"
#include "order/shares.h"

/* Places trade within runs of this many, so that no rank or neighbour is tied to one source. */
enum {
    JITTER = 16
};

typedef struct mix_order {
    fl_order order;
    int64_t *counts;
    int64_t *starts; /* each source's first row, and then the number of rows */
} mix_order;

static int64_t mixed_row(const fl_order *order, const fl_cycle *cycle, int64_t place) {
    const mix_order *self = (const mix_order *)order;
    int64_t first = place - place % JITTER, earlier;
    place = first + (int64_t)fl_permute(fl_hash_add(cycle->key, (uint64_t)first),
                                        (uint64_t)FL_MIN(JITTER, order->length - first),
                                        (uint64_t)(place - first));
    size_t source = fl_share_at(self->counts, order->length, place, &earlier);
    uint64_t rows = (uint64_t)(self->starts[source + 1] - self->starts[source]);
    uint64_t draw = (uint64_t)cycle->number * (uint64_t)self->counts[source] + (uint64_t)earlier;
    uint64_t key =
        fl_hash_add(fl_hash_add(fl_hash_text(cycle->seed_key, "mix"), source), draw / rows);
    return self->starts[source] + (int64_t)fl_permute(key, rows, draw % rows);
}

static void close_mix(fl_order *order) {
    fl_free(((mix_order *)order)->counts);
    fl_free(((mix_order *)order)->starts);
}

fl_status fl_order_mix(const int64_t *rows, const int64_t *counts, size_t sources, fl_order **out,
                       fl_error *err) {
    static const fl_order_ops ops = {
        .name = "mix", .row = mixed_row, .close = close_mix, .draw = fl_order_draw_place};
    int64_t length = 0;
    for (size_t i = 0; i < sources; i++)
        length += counts[i];
    mix_order *made = fl_order_create(&ops, sizeof *made, length);
    if (!made)
        return fl_fail_memory(err);
    made->counts = fl_clone(counts, sources, sizeof *counts);
    made->starts = fl_alloc_zeroed(sources + 1, sizeof *made->starts);
    if (!made->counts || !made->starts) {
        fl_order_release(&made->order);
        return fl_fail_memory(err);
    }
    for (size_t i = 0; i < sources; i++) {
        made->starts[i + 1] = made->starts[i] + rows[i];
        made->order.fingerprint = fl_hash_add(
            fl_hash_add(made->order.fingerprint, (uint64_t)rows[i]), (uint64_t)counts[i]);
    }
    *out = &made->order;
    return FL_OK;
}
