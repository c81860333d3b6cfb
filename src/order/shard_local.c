/* A shuffle that reads a few shards at a time, each nearly in sequence.
 *
 * The seed permutes the shards once, and that *line* of rows is cut into one equal *segment* a
 * lane. So a lane has the same rows in every epoch, which keeps its node's cache useful. The rows
 * left over, fewer than the lanes, end each cycle. The part of a shard that lies in a segment is a
 * *piece*.
 *
 * In each cycle, a lane takes its pieces in a new order, a few at a time, interleaves these
 * evenly, and shuffles the result within windows. Positions go to the lanes round-robin. */
#include "base/random.h"
#include "base/search.h"
#include "order/order.h"
#include "order/shares.h"

enum {
    PIECES_AT_A_TIME = 4
};

typedef struct local_order {
    fl_order order;
    int64_t *starts;
    int64_t shards;
} local_order;

/* Where a cycle's table keeps what. Each array of pieces is in the cycle's order. */
typedef struct layout {
    int64_t first_pieces; /* of each segment, of the rows left over, and the end */
    int64_t offsets;      /* of each piece in the line, and the end */
    int64_t first_rows, sizes;
    int64_t scratch; /* two numbers a piece */
    int64_t end;
} layout;

static layout lay_out(const local_order *self) {
    int64_t pieces = self->shards + self->order.lanes + 1, offsets = self->order.lanes + 2;
    return (layout){0,
                    offsets,
                    offsets + pieces,
                    offsets + 2 * pieces,
                    offsets + 3 * pieces,
                    offsets + 5 * pieces};
}

static fl_status cut_pieces(const fl_order *order, const fl_cycle *cycle, int64_t *table,
                            fl_error *err) {
    (void)err;
    const local_order *self = (const local_order *)order;
    layout at = lay_out(self);
    uint64_t line_key = fl_hash_text(cycle->seed_key, "lanes"), taken_shards = 0;
    int64_t piece = 0, offset = 0, row = 0, end_row = 0, *scratch = table + at.scratch;
    for (int64_t segment = 0; segment <= order->lanes; segment++) {
        int64_t count = 0;
        int64_t left =
            segment < order->lanes ? order->length / order->lanes : order->length - offset;
        for (; left > 0; count++) {
            if (row == end_row) {
                uint64_t shard = fl_permute(line_key, (uint64_t)self->shards, taken_shards++);
                row = self->starts[shard];
                end_row = self->starts[shard + 1];
            }
            int64_t size = FL_MIN(left, end_row - row);
            scratch[2 * count] = row;
            scratch[2 * count + 1] = size;
            row += size;
            left -= size;
        }
        table[at.first_pieces + segment] = piece;
        for (int64_t i = 0; i < count; i++, piece++) {
            uint64_t from = fl_permute(fl_hash_add(cycle->key, (uint64_t)segment), (uint64_t)count,
                                       (uint64_t)i);
            table[at.offsets + piece] = offset;
            table[at.first_rows + piece] = scratch[2 * from];
            offset += table[at.sizes + piece] = scratch[2 * from + 1];
        }
    }
    table[at.first_pieces + order->lanes + 1] = piece;
    table[at.offsets + piece] = offset;
    return FL_OK;
}

/* A rank owns every world_size-th lane. Reversing the lane's digits, in the radices of the prime
 * factors, puts those side by side for the usual world sizes, so that fewer shards are shared. */
static int64_t segment_of(int64_t lane, int64_t lanes) {
    int64_t segment = 0;
    for (int64_t factor = 2; lanes > 1;) {
        if (factor * factor > lanes)
            factor = lanes;
        if (lanes % factor) {
            factor++;
            continue;
        }
        segment = segment * factor + lane % factor;
        lane /= factor;
        lanes /= factor;
    }
    return segment;
}

static int64_t local_row(const fl_order *order, const fl_cycle *cycle, int64_t place) {
    const local_order *self = (const local_order *)order;
    int64_t lanes = order->lanes, lane_rows = order->length / lanes;
    int64_t segment = lanes, offset = place;
    if (place < lane_rows * lanes) {
        int64_t window = (order->window - 1) / lanes + 1, index = place / lanes;
        int64_t first = index - index % window;
        segment =
            segment_of((cycle->number % lanes * (order->length % lanes) + place) % lanes, lanes);
        offset = segment * lane_rows + first;
        offset += (int64_t)fl_permute(fl_hash_add(fl_mix(cycle->key), (uint64_t)offset),
                                      (uint64_t)FL_MIN(window, lane_rows - first),
                                      (uint64_t)(index - first));
    }
    layout at = lay_out(self);
    const int64_t *table = cycle->table, *offsets = table + at.offsets;
    int64_t first = table[at.first_pieces + segment];
    int64_t count = table[at.first_pieces + segment + 1] - first;
    /* The pieces fall into groups of nearly equal number, so that none is read alone. */
    int64_t groups = (count - 1) / PIECES_AT_A_TIME + 1;
    int64_t group = ((fl_last_at_most(offsets + first, count, offset) + 1) * groups - 1) / count;
    int64_t low = first + group * count / groups, high = first + (group + 1) * count / groups;
    int64_t earlier;
    size_t piece = fl_share_at(table + at.sizes + low, offsets[high] - offsets[low],
                               offset - offsets[low], &earlier);
    return table[at.first_rows + low + (int64_t)piece] + earlier;
}

static void close_local(fl_order *order) {
    fl_free(((local_order *)order)->starts);
}

fl_status fl_order_shard_local(const int64_t *starts, int64_t shards, int64_t window, int64_t lanes,
                               fl_order **out, fl_error *err) {
    static const fl_order_ops ops = {.name = "shard-local shuffle",
                                     .row = local_row,
                                     .prepare = cut_pieces,
                                     .close = close_local};
    local_order *made = fl_order_create(&ops, sizeof *made, starts[shards]);
    if (!made)
        return fl_fail_memory(err);
    made->starts = fl_clone(starts, (size_t)shards + 1, sizeof *starts);
    if (!made->starts) {
        fl_order_release(&made->order);
        return fl_fail_memory(err);
    }
    made->shards = shards;
    made->order.window = window;
    made->order.is_shard_local = true;
    made->order.lanes = lanes;
    made->order.table_count = lay_out(made).end;
    made->order.fingerprint = fl_hash_bytes(fl_hash_add(made->order.fingerprint, (uint64_t)window),
                                            starts, (size_t)shards * sizeof *starts);
    *out = &made->order;
    return FL_OK;
}

fl_status fl_order_choose_lanes(const fl_order *order, int64_t lanes, fl_order **out,
                                fl_error *err) {
    const local_order *self = (const local_order *)order;
    return fl_order_shard_local(self->starts, self->shards, order->window, lanes, out, err);
}
