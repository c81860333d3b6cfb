/* Repeated augmentation, as timm's RepeatAugSampler has it: a shuffle in which each row comes
 * several times in a row, cut off at the length of an epoch. */
#include "base/random.h"
#include "order/order.h"

#include <math.h>

typedef struct repeated_order {
    fl_order order;
    int64_t rows;
    double repeats;
} repeated_order;

static int64_t repeated_row(const fl_order *order, const fl_cycle *cycle, int64_t place) {
    const repeated_order *self = (const repeated_order *)order;
    /* The floor of the exact quotient, which a rounded one may overstep. */
    double whole = (double)place - fmod((double)place, self->repeats);
    int64_t turn = FL_MIN((int64_t)rint(whole / self->repeats), self->rows - 1);
    return (int64_t)fl_permute(cycle->key, (uint64_t)self->rows, (uint64_t)turn);
}

fl_status fl_order_repeated(int64_t rows, double repeats, int64_t length, fl_order **out,
                            fl_error *err) {
    static const fl_order_ops ops = {.name = "repeated_augmentation", .row = repeated_row};
    repeated_order *made = fl_order_create(&ops, sizeof *made, length);
    if (!made)
        return fl_fail_memory(err);
    made->rows = rows;
    made->repeats = repeats;
    made->order.ranks_take_turns = true;
    made->order.fingerprint = fl_hash_bytes(fl_hash_add(made->order.fingerprint, (uint64_t)rows),
                                            &repeats, sizeof repeats);
    *out = &made->order;
    return FL_OK;
}
