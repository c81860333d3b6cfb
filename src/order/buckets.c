/* Orders that cut their own batches.
 *
 * The rows are sorted once into a *line*, in which neighbours are alike, and that is cut into
 * batches once, so that every epoch has the same steps. A shuffled cycle permutes the batches, and
 * the rows within each *class*: those of one group, or of equal lengths. */
#include "base/random.h"
#include "base/search.h"
#include "order/order.h"

typedef struct bucket_order {
    fl_order order;
    fl_groups classes; /* its rows are the line */
    int64_t *cuts;     /* the samples before each batch, and then all of them */
    int64_t *starts;   /* where each batch starts in the line; NULL if they lie end to end */
    bool shuffles;
    /* Of an order by groups: */
    int64_t size;
    bool drop_last;
} bucket_order;

/* After the batches' first places, the table has where each starts in the line. */
static fl_status order_batches(const fl_order *order, const fl_cycle *cycle, int64_t *table,
                               fl_error *err) {
    (void)err;
    const bucket_order *self = (const bucket_order *)order;
    uint64_t count = (uint64_t)order->batch_count;
    /* The rows that drop_last leaves out lie before another batch in each cycle. At the end of the
     * line, they would always be of the last class, and all of a small one. */
    int64_t left_out = self->classes.starts[self->classes.count] - order->length;
    uint64_t gap = self->shuffles ? fl_hash_text(cycle->key, "left out") % (count + 1) : count;
    table[0] = 0;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t batch = self->shuffles ? fl_permute(cycle->key, count, i) : i;
        table[i + 1] = table[i] + self->cuts[batch + 1] - self->cuts[batch];
        table[count + 1 + i] =
            self->starts ? self->starts[batch] : self->cuts[batch] + (batch >= gap ? left_out : 0);
    }
    return FL_OK;
}

/* Where a place lies in the line. */
static int64_t index_of(const fl_order *order, const fl_cycle *cycle, int64_t place) {
    int64_t batch = fl_last_at_most(cycle->table, order->batch_count, place);
    return cycle->table[order->batch_count + 1 + batch] + place - cycle->table[batch];
}

/* Where the class at `index` starts in the line, and after that, where it ends. */
static const int64_t *class_at(const fl_groups *classes, int64_t index) {
    return classes->starts + fl_last_at_most(classes->starts, classes->count, index);
}

static int64_t bucketed_row(const fl_order *order, const fl_cycle *cycle, int64_t place) {
    const bucket_order *self = (const bucket_order *)order;
    const fl_groups *classes = &self->classes;
    if (!self->shuffles)
        return classes->rows[self->starts ? index_of(order, cycle, place) : place];
    int64_t index = index_of(order, cycle, place);
    const int64_t *start = class_at(classes, index);
    uint64_t member = fl_permute(fl_hash_add(cycle->key, (uint64_t)*start),
                                 (uint64_t)(start[1] - *start), (uint64_t)(index - *start));
    return classes->rows[*start + (int64_t)member];
}

static int64_t row_in_group(const fl_order *order, const fl_cycle *cycle, int64_t failed_place,
                            int64_t place, uint64_t key, int attempt) {
    const fl_groups *groups = &((const bucket_order *)order)->classes;
    const int64_t *start = class_at(groups, index_of(order, cycle, failed_place));
    if (start == class_at(groups, index_of(order, cycle, place)))
        return bucketed_row(order, cycle, place);
    uint64_t size = (uint64_t)(start[1] - *start);
    return groups->rows[*start + (int64_t)fl_permute(key, size, (uint64_t)attempt % size)];
}

static void close_buckets(fl_order *order) {
    fl_groups_free(&((bucket_order *)order)->classes);
    fl_free(((bucket_order *)order)->cuts);
    fl_free(((bucket_order *)order)->starts);
}

/* Takes over the classes and the cuts, which may be NULL for want of memory. */
static fl_status make_order(const fl_order_ops *ops, fl_groups *classes, int64_t *cuts,
                            int64_t batches, bool shuffles, fl_order **out, fl_error *err) {
    bucket_order *made = cuts ? fl_order_create(ops, sizeof *made, cuts[batches]) : NULL;
    if (!made) {
        fl_groups_free(classes);
        fl_free(cuts);
        return fl_fail_memory(err);
    }
    made->classes = *classes;
    made->cuts = cuts;
    made->shuffles = shuffles;
    fl_order *order = *out = &made->order;
    order->batch_count = batches;
    order->table_count = 2 * batches + 1;
    order->largest_batch = 1;
    for (int64_t i = 0; i < batches; i++)
        order->largest_batch = FL_MAX(order->largest_batch, cuts[i + 1] - cuts[i]);
    uint64_t hash = fl_hash_add(order->fingerprint, shuffles);
    hash = fl_hash_bytes(hash, cuts, (size_t)batches * sizeof *cuts);
    hash = fl_hash_bytes(hash, classes->starts, (size_t)classes->count * sizeof *cuts);
    size_t rows = (size_t)classes->starts[classes->count];
    order->fingerprint = fl_hash_bytes(hash, classes->rows, rows * sizeof *cuts);
    return FL_OK;
}

/* ---- Groups ---- */

static const fl_order_ops grouped_ops = {.name = "groups",
                                         .row = bucketed_row,
                                         .prepare = order_batches,
                                         .close = close_buckets,
                                         .replacement = row_in_group};
static const fl_order_ops mixing_ops = {
    .name = "groups", .row = bucketed_row, .prepare = order_batches, .close = close_buckets};

static int64_t count_batches(int64_t rows, int64_t size, bool drop_last) {
    return rows / size + (!drop_last && rows % size);
}

/* Whether cutting the whole line at every `size` rows can put two groups in one batch. */
static bool even_cuts_mix(const fl_groups *groups, int64_t size, bool drop_last, bool shuffles) {
    for (int64_t group = 1; group < groups->count; group++)
        if (groups->starts[group] % size)
            return true;
    return groups->count > 1 && drop_last && shuffles && groups->starts[groups->count] % size;
}

static fl_status cut_evenly(const fl_order_ops *ops, fl_groups *groups, int64_t size,
                            bool drop_last, bool shuffles, fl_order **out, fl_error *err) {
    int64_t rows = groups->starts[groups->count], batches = count_batches(rows, size, drop_last);
    int64_t *cuts = fl_alloc((size_t)batches + 1, sizeof *cuts);
    for (int64_t i = 0; cuts && i <= batches; i++)
        cuts[i] = FL_MIN(i * size, rows);
    return make_order(ops, groups, cuts, batches, shuffles, out, err);
}

static fl_status cut_each_group(fl_groups *groups, int64_t size, bool drop_last, bool shuffles,
                                fl_order **out, fl_error *err) {
    int64_t batches = 0;
    for (const int64_t *at = groups->starts; at < groups->starts + groups->count; at++)
        batches += count_batches(at[1] - at[0], size, drop_last);
    int64_t *starts = fl_alloc((size_t)batches + 1, sizeof *starts);
    int64_t *cuts = starts ? fl_alloc_zeroed((size_t)batches + 1, sizeof *cuts) : NULL;
    int64_t batch = 0, least = drop_last ? size : 1;
    for (const int64_t *at = groups->starts; cuts && at < groups->starts + groups->count; at++) {
        for (int64_t start = at[0]; at[1] - start >= least; start += size, batch++) {
            starts[batch] = start;
            cuts[batch + 1] = cuts[batch] + FL_MIN(size, at[1] - start);
        }
    }
    fl_status status = make_order(&grouped_ops, groups, cuts, batches, shuffles, out, err);
    if (status != FL_OK) {
        fl_free(starts);
        return status;
    }
    ((bucket_order *)*out)->starts = starts;
    (*out)->fingerprint = fl_hash_text((*out)->fingerprint, "each group");
    return FL_OK;
}

/* Even cuts that mix no groups are used in both versions, so their saved states are the same. */
static fl_status make_grouped(fl_groups *groups, int64_t size, bool drop_last, bool shuffles,
                              bool may_mix, fl_order **out, fl_error *err) {
    if (!even_cuts_mix(groups, size, drop_last, shuffles))
        FL_TRY(cut_evenly(&grouped_ops, groups, size, drop_last, shuffles, out, err));
    else if (may_mix)
        FL_TRY(cut_evenly(&mixing_ops, groups, size, drop_last, shuffles, out, err));
    else
        FL_TRY(cut_each_group(groups, size, drop_last, shuffles, out, err));
    ((bucket_order *)*out)->size = size;
    ((bucket_order *)*out)->drop_last = drop_last;
    return FL_OK;
}

fl_status fl_order_grouped(fl_groups *groups, int64_t size, bool drop_last, bool shuffles,
                           fl_order **out, fl_error *err) {
    return make_grouped(groups, size, drop_last, shuffles, false, out, err);
}

bool fl_order_mixes_groups(const fl_order *order) {
    return order && order->ops == &mixing_ops;
}

fl_status fl_order_other_version(const fl_order *order, fl_order **out, fl_error *err) {
    const bucket_order *self = (const bucket_order *)order;
    bool mixes = fl_order_mixes_groups(order);
    *out = NULL;
    if (!mixes && !(order && order->ops == &grouped_ops && self->starts))
        return FL_OK;
    const fl_groups *own = &self->classes;
    fl_groups groups = {own->count, fl_clone(own->starts, (size_t)own->count + 1, sizeof(int64_t)),
                        fl_clone(own->rows, (size_t)own->starts[own->count], sizeof(int64_t))};
    if (groups.starts && groups.rows)
        return make_grouped(&groups, self->size, self->drop_last, self->shuffles, !mixes, out, err);
    fl_groups_free(&groups);
    return fl_fail_memory(err);
}

/* ---- Buckets ---- */

typedef struct measures {
    const int64_t *lengths;
    size_t fields;
    int64_t rows;
} measures;

static int64_t length_of(const measures *all, size_t field, int64_t row) {
    return all->lengths[(int64_t)field * all->rows + row];
}

static int64_t longest_of(const measures *all, int64_t row) {
    int64_t longest = 1;
    for (size_t field = 0; field < all->fields; field++)
        longest = FL_MAX(longest, length_of(all, field, row));
    return longest;
}

static bool have_same_lengths(const measures *all, int64_t a, int64_t b) {
    bool same = true;
    for (size_t field = 0; same && field < all->fields; field++)
        same = length_of(all, field, a) == length_of(all, field, b);
    return same;
}

/* Sorts a strip by how much longer the first field is than the others, up or down. */
static void sort_strip(const measures *all, fl_keyed_row *items, int64_t count, bool is_rising) {
    uint64_t least_sum = items[0].key;
    for (fl_keyed_row *item = items; item < items + count; item++) {
        int64_t lead = (int64_t)all->fields * length_of(all, 0, item->row) - (int64_t)item->key;
        uint64_t rank = (uint64_t)((INT64_C(1) << 31) + (is_rising ? lead : -lead));
        item->key = rank << 32 | (item->key - least_sum);
    }
    fl_sort_keyed_rows(items, count);
}

/* By the sum of the lengths. With several fields, that leaves each to vary, so the line then winds
 * through strips of a few batches. The more batches there are, the wider a strip can be. */
static void sort_rows(const measures *all, int64_t max_tokens, fl_keyed_row *items) {
    int64_t tokens = 0, width = 1;
    for (int64_t row = 0; row < all->rows; row++) {
        items[row] = (fl_keyed_row){0, row};
        for (size_t field = 0; field < all->fields; field++)
            items[row].key += (uint64_t)length_of(all, field, row);
        tokens += longest_of(all, row);
    }
    fl_sort_keyed_rows(items, all->rows);
    while (12 * width * (width + 1) <= tokens / max_tokens)
        width++;
    bool is_rising = true;
    for (int64_t first = 0, end = 0; all->fields > 1 && first < all->rows; first = end) {
        for (int64_t taken = 0; end < all->rows && (taken < width * max_tokens ||
                                                    items[end].key == items[end - 1].key);
             end++)
            taken += longest_of(all, items[end].row);
        sort_strip(all, items + first, end - first, is_rising);
        is_rising = !is_rising;
    }
}

/* Counts the classes and the batches, and fills in those arrays that are not NULL. */
static int64_t cut_line(const measures *all, const fl_keyed_row *items, int64_t max_tokens,
                        fl_groups *classes, int64_t *cuts) {
    int64_t batches = 0, size = 0, longest = 0;
    classes->count = 0;
    for (int64_t i = 0; i < all->rows; i++) {
        int64_t row = items[i].row, length = longest_of(all, row);
        if (i == 0 || !have_same_lengths(all, row, items[i - 1].row)) {
            if (classes->starts)
                classes->starts[classes->count] = i;
            classes->count++;
        }
        if (i == 0 || (size + 1) * FL_MAX(longest, length) > max_tokens) {
            if (cuts)
                cuts[batches] = i;
            batches++;
            size = longest = 0;
        }
        size++;
        longest = FL_MAX(longest, length);
        if (classes->rows)
            classes->rows[i] = row;
    }
    return batches;
}

fl_status fl_order_buckets(const int64_t *lengths, size_t fields, int64_t rows, int64_t max_tokens,
                           bool shuffles, fl_order **out, fl_error *err) {
    static const fl_order_ops ops = {
        .name = "buckets", .row = bucketed_row, .prepare = order_batches, .close = close_buckets};
    const measures all = {lengths, fields, rows};
    fl_keyed_row *items = fl_alloc((size_t)rows, sizeof *items);
    if (!items)
        return fl_fail_memory(err);
    sort_rows(&all, max_tokens, items);
    fl_groups classes = {0};
    int64_t batches = cut_line(&all, items, max_tokens, &classes, NULL);
    classes.starts = fl_alloc((size_t)classes.count + 1, sizeof(int64_t));
    classes.rows = fl_alloc((size_t)rows, sizeof(int64_t));
    int64_t *cuts =
        classes.starts && classes.rows ? fl_alloc((size_t)batches + 1, sizeof *cuts) : NULL;
    if (cuts) {
        cut_line(&all, items, max_tokens, &classes, cuts);
        classes.starts[classes.count] = cuts[batches] = rows;
    }
    fl_free(items);
    return make_order(&ops, &classes, cuts, batches, shuffles, out, err);
}
