/* Rows drawn in proportion to their weights, as PyTorch's WeightedRandomSampler draws them. */
#include "base/random.h"
#include "order/order.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct weighted_order {
    fl_order order;
    int64_t rows;
    uint64_t *totals;    /* the running sum of the weights, as whole numbers */
    double *log_weights; /* without replacement: -INFINITY for a weight of zero */
} weighted_order;

static int64_t draw_weighted(const fl_order *order, fl_rng *rng) {
    const weighted_order *self = (const weighted_order *)order;
    uint64_t target = fl_rng_below(rng, self->totals[self->rows - 1]);
    int64_t low = 0, high = self->rows - 1;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (self->totals[middle] > target)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static int64_t draw_row(const fl_order *order, const fl_cycle *cycle, int64_t position) {
    return draw_weighted(order, &(fl_rng){cycle->key, (uint64_t)position});
}

/* An integer that sorts as the number does. */
static uint64_t sort_key(double number) {
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits >> 63 ? ~bits : bits | UINT64_C(1) << 63;
}

/* A race: each row arrives after an exponential time whose rate is its weight. */
static fl_status list_rows(const fl_order *order, const fl_cycle *cycle, int64_t *rows,
                           fl_error *err) {
    const weighted_order *self = (const weighted_order *)order;
    fl_keyed_row *arrivals = fl_alloc((size_t)self->rows, sizeof *arrivals);
    if (!arrivals)
        return fl_fail_memory(err);
    fl_rng rng = {cycle->key, 0};
    for (int64_t row = 0; row < self->rows; row++) {
        double uniform = ((double)(fl_rng_next(&rng) >> 12) + 0.5) * 0x1p-52;
        double log_time = fl_log(-fl_log(uniform)) - self->log_weights[row];
        arrivals[row] = (fl_keyed_row){sort_key(log_time), row};
    }
    fl_sort_keyed_rows(arrivals, self->rows);
    for (int64_t position = 0; position < order->length; position++)
        rows[position] = arrivals[position].row;
    fl_free(arrivals);
    return FL_OK;
}

static int64_t listed_row(const fl_order *order, const fl_cycle *cycle, int64_t position) {
    (void)order;
    return cycle->table[position];
}

static void close_weighted(fl_order *order) {
    fl_free(((weighted_order *)order)->totals);
    fl_free(((weighted_order *)order)->log_weights);
}

static bool sum_weights(weighted_order *self, const double *weights, double largest) {
    self->totals = fl_alloc((size_t)self->rows, sizeof *self->totals);
    if (!self->totals)
        return false;
    double sum = 0;
    for (int64_t row = 0; row < self->rows; row++)
        sum += weights[row] / largest;
    uint64_t total = 0;
    for (int64_t row = 0; row < self->rows; row++) {
        total += (uint64_t)ceil(weights[row] / largest / sum * 0x1p56);
        self->totals[row] = total;
    }
    return true;
}

static bool take_logs(weighted_order *self, const double *weights) {
    self->log_weights = fl_alloc((size_t)self->rows, sizeof *self->log_weights);
    for (int64_t row = 0; self->log_weights && row < self->rows; row++)
        self->log_weights[row] = weights[row] > 0 ? fl_log(weights[row]) : -INFINITY;
    return self->log_weights;
}

fl_status fl_order_weighted(const double *weights, int64_t rows, int64_t length, bool replacement,
                            fl_order **out, fl_error *err) {
    static const fl_order_ops with = {
        .name = "weighted", .row = draw_row, .close = close_weighted, .draw = draw_weighted};
    static const fl_order_ops without = {.name = "weighted, without replacement",
                                         .row = listed_row,
                                         .prepare = list_rows,
                                         .close = close_weighted,
                                         .draw = draw_weighted};
    int64_t positive = 0;
    double largest = 0;
    for (int64_t row = 0; row < rows; row++) {
        if (!isfinite(weights[row]) || weights[row] < 0)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "weight %" PRId64 " is %g; weights must be finite and not negative", row,
                           weights[row]);
        positive += weights[row] > 0;
        largest = FL_MAX(largest, weights[row]);
    }
    if (positive == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "at least one weight must be above zero");
    if (!replacement && length > positive)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "cannot draw %" PRId64 " samples without replacement from %" PRId64
                       " rows with a weight above zero; lower num_samples",
                       length, positive);

    weighted_order *made = fl_order_create(replacement ? &with : &without, sizeof *made, length);
    if (!made)
        return fl_fail_memory(err);
    made->rows = rows;
    made->order.table_count = replacement ? 0 : length;
    made->order.fingerprint =
        fl_hash_bytes(made->order.fingerprint, weights, (size_t)rows * sizeof *weights);
    if (!sum_weights(made, weights, largest) || !(replacement || take_logs(made, weights))) {
        fl_order_release(&made->order);
        return fl_fail_memory(err);
    }
    *out = &made->order;
    return FL_OK;
}
