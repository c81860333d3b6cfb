#include "order/groups.h"

#include "base/random.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEAST_RADIX_ROWS = 1 << 14
};

static int compare_keyed_rows(const void *left, const void *right) {
    const fl_keyed_row *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

/* A stable sort, in a pass for each byte of the key that `varying_bits` touches. */
static void sort_by_radix(fl_keyed_row *items, fl_keyed_row *spare, size_t count,
                          uint64_t varying_bits) {
    fl_keyed_row *from = items, *to = spare;
    for (int shift = 0; shift < 64; shift += 8) {
        if (!(varying_bits >> shift & 255))
            continue;
        size_t places[256 + 1] = {0};
        for (size_t i = 0; i < count; i++)
            places[(from[i].key >> shift & 255) + 1]++;
        for (size_t digit = 1; digit < 256; digit++)
            places[digit] += places[digit - 1];
        for (size_t i = 0; i < count; i++)
            to[places[from[i].key >> shift & 255]++] = from[i];
        fl_keyed_row *filled = to;
        to = from;
        from = filled;
    }
    if (from != items)
        memcpy(items, from, count * sizeof *items);
}

void fl_sort_keyed_rows(fl_keyed_row *items, int64_t count) {
    bool rows_ascend = true;
    uint64_t varying_bits = 0;
    for (int64_t i = 1; i < count; i++) {
        rows_ascend &= items[i - 1].row <= items[i].row;
        varying_bits |= items[i - 1].key ^ items[i].key;
    }
    bool suits_radix = rows_ascend && count >= LEAST_RADIX_ROWS;
    fl_keyed_row *spare = suits_radix ? fl_alloc((size_t)count, sizeof *spare) : NULL;
    if (spare)
        sort_by_radix(items, spare, (size_t)count, varying_bits);
    else
        qsort(items, (size_t)count, sizeof *items, compare_keyed_rows);
    fl_free(spare);
}

fl_status fl_groups_build(fl_groups *groups, fl_keyed_row *items, int64_t rows, fl_error *err) {
    fl_sort_keyed_rows(items, rows);
    size_t count = 0;
    for (int64_t i = 0; i < rows; i++)
        count += i == 0 || items[i].key != items[i - 1].key;

    *groups = (fl_groups){0, fl_alloc(count + 1, sizeof(int64_t)),
                          fl_alloc((size_t)rows, sizeof(int64_t))};
    if (!groups->starts || !groups->rows) {
        fl_groups_free(groups);
        return fl_fail_memory(err);
    }
    for (int64_t i = 0; i < rows; i++) {
        if (i == 0 || items[i].key != items[i - 1].key)
            groups->starts[groups->count++] = i;
        groups->rows[i] = items[i].row;
    }
    groups->starts[groups->count] = rows;
    return FL_OK;
}

void fl_groups_free(fl_groups *groups) {
    fl_free(groups->starts);
    fl_free(groups->rows);
    *groups = (fl_groups){0};
}

fl_status fl_groups_deal(const fl_groups *groups, const int64_t *sizes, size_t parts, uint64_t seed,
                         uint32_t *part_of, fl_error *err) {
    /* Each row goes to the part that is furthest behind its share. The debts are in units of
     * 1 / total, and all are back at zero after that many rows. */
    int64_t *debts = fl_alloc_zeroed(parts, sizeof *debts);
    if (!debts)
        return fl_fail_memory(err);
    int64_t total = 0;
    for (size_t part = 0; part < parts; part++)
        total += sizes[part];
    uint64_t key = fl_hash_text(seed, "split");
    for (uint64_t turn = 0; turn < (uint64_t)groups->count; turn++) {
        uint64_t group = fl_permute(key, (uint64_t)groups->count, turn);
        const int64_t *members = groups->rows + groups->starts[group];
        uint64_t size = (uint64_t)(groups->starts[group + 1] - groups->starts[group]);
        uint64_t group_key = fl_hash_add(key, group);
        for (uint64_t i = 0; i < size; i++) {
            size_t chosen = 0;
            for (size_t part = 0; part < parts; part++) {
                debts[part] += sizes[part];
                if (debts[part] > debts[chosen])
                    chosen = part;
            }
            debts[chosen] -= total;
            part_of[members[fl_permute(group_key, size, i)]] = (uint32_t)chosen;
        }
    }
    fl_free(debts);
    return FL_OK;
}
