/* Groups are placed so as to lower the sum, over parts and classes, of count^2 / fair count, which
 * is least when all counts are fair. For single rows that is Sainte-Laguë's apportionment. The
 * groups that hold most of some class go first, and then each gets chances to move or swap. */
#include "order/partition.h"

#include "base/random.h"

#include <math.h>

#define UNPLACED UINT32_MAX

enum {
    MOST_PASSES = 16,
    MOST_SWAPPED = 128, /* groups, from the first on */
    MOST_SIZE_WEIGHT = 1024
};

void fl_partition_by_hash(const uint64_t *keys, int64_t rows, const double *shares, size_t parts,
                          uint64_t seed, uint32_t *part_of) {
    double total = 0;
    for (size_t part = 0; part < parts; part++)
        total += shares[part];
    while (parts > 1 && shares[parts - 1] == 0)
        parts--;
    uint64_t salt = fl_hash_text(seed, "split by key");
    for (int64_t row = 0; row < rows; row++) {
        double place = (double)(fl_hash_add(salt, keys[row]) >> 11) * 0x1p-53 * total;
        uint32_t part = 0;
        for (double end = shares[0]; part + 1 < parts && place >= end;)
            end += shares[++part];
        part_of[row] = part;
    }
}

/* A group's rows of one class. */
typedef struct holding {
    int64_t class_index;
    double count;
} holding;

typedef struct placement {
    const fl_groups *groups, *classes;
    const double *shares;
    size_t parts;
    holding *holdings;
    int64_t *starts, *ends; /* of each group's holdings */
    fl_keyed_row *turns;    /* the groups, in the order in which they are placed */
    uint32_t *part_of_group;
    double *counts; /* [class][part] */
    double *sizes;  /* of the parts, in rows */
    int64_t *group_counts;
} placement;

static double size_of(const fl_groups *groups, int64_t index) {
    return (double)(groups->starts[index + 1] - groups->starts[index]);
}

/* `group_of` is scratch, with an item a row. */
static void find_holdings(placement *self, int64_t *group_of) {
    const fl_groups *groups = self->groups, *classes = self->classes;
    for (int64_t group = 0; group < groups->count; group++)
        for (int64_t i = groups->starts[group]; i < groups->starts[group + 1]; i++)
            group_of[groups->rows[i]] = group;
    for (int64_t i = 0; classes->count && i < classes->starts[classes->count]; i++)
        self->starts[group_of[classes->rows[i]] + 1]++;
    for (int64_t group = 0; group < groups->count; group++) {
        self->starts[group + 1] += self->starts[group];
        self->ends[group] = self->starts[group];
    }
    for (int64_t each = 0; each < classes->count; each++) {
        for (int64_t i = classes->starts[each]; i < classes->starts[each + 1]; i++) {
            int64_t group = group_of[classes->rows[i]], *end = &self->ends[group];
            if (*end == self->starts[group] || self->holdings[*end - 1].class_index != each)
                self->holdings[(*end)++] = (holding){each, 0};
            self->holdings[*end - 1].count++;
        }
    }
}

/* Weights count only by their power of two, which leaves the seed much to decide. */
static void choose_turns(placement *self, uint64_t seed) {
    const fl_groups *groups = self->groups;
    uint64_t salt = fl_hash_text(seed, "split by group");
    for (int64_t group = 0; group < groups->count; group++) {
        double weight = size_of(groups, group) / (double)groups->starts[groups->count];
        for (const holding *held = self->holdings + self->starts[group];
             held < self->holdings + self->ends[group]; held++)
            weight = FL_MAX(weight, held->count / size_of(self->classes, held->class_index));
        uint64_t rank = (uint64_t)-ilogb(weight);
        self->turns[group] =
            (fl_keyed_row){rank << 56 | fl_hash_add(salt, (uint64_t)group) >> 8, group};
        self->part_of_group[group] = UNPLACED;
    }
    fl_sort_keyed_rows(self->turns, groups->count);
}

/* `sign` is 1 to add the group to its part, and -1 to take it out. */
static void count_group(placement *self, int64_t group, int sign) {
    uint32_t part = self->part_of_group[group];
    for (const holding *held = self->holdings + self->starts[group];
         held < self->holdings + self->ends[group]; held++)
        self->counts[(size_t)held->class_index * self->parts + part] += sign * held->count;
    self->sizes[part] += sign * size_of(self->groups, group);
    self->group_counts[part] += sign;
}

static double cost_of_adding(const placement *self, int64_t group, size_t part,
                             double size_weight) {
    double size = size_of(self->groups, group);
    double cost = size_weight * size * (2 * self->sizes[part] + size) /
                  (double)self->groups->starts[self->groups->count];
    for (const holding *held = self->holdings + self->starts[group];
         held < self->holdings + self->ends[group]; held++) {
        double count = self->counts[(size_t)held->class_index * self->parts + part];
        cost += held->count * (2 * count + held->count) / size_of(self->classes, held->class_index);
    }
    return cost / self->shares[part];
}

/* False if no group has moved. */
static bool place_all(placement *self, double size_weight) {
    bool has_moved = false;
    for (const fl_keyed_row *turn = self->turns; turn < self->turns + self->groups->count; turn++) {
        uint32_t before = self->part_of_group[turn->row], best = before;
        if (before != UNPLACED)
            count_group(self, turn->row, -1);
        double least =
            before == UNPLACED ? INFINITY : cost_of_adding(self, turn->row, before, size_weight);
        for (size_t i = 0; i < self->parts; i++) {
            size_t part = (i + turn->key % self->parts) % self->parts;
            double cost = self->shares[part] > 0
                              ? cost_of_adding(self, turn->row, part, size_weight)
                              : INFINITY;
            if (cost < least || best == UNPLACED) {
                least = cost;
                best = (uint32_t)part;
            }
        }
        self->part_of_group[turn->row] = best;
        count_group(self, turn->row, 1);
        has_moved |= best != before;
    }
    return has_moved;
}

/* The same for swapping two groups, which helps where both are too large to move alone. */
static bool swap_pairs(placement *self, double size_weight) {
    bool has_moved = false;
    for (int64_t i = 1; i < FL_MIN(self->groups->count, MOST_SWAPPED); i++) {
        for (int64_t j = 0; j < i; j++) {
            int64_t a = self->turns[i].row, b = self->turns[j].row;
            uint32_t part_a = self->part_of_group[a], part_b = self->part_of_group[b];
            if (part_a == part_b)
                continue;
            count_group(self, a, -1);
            count_group(self, b, -1);
            if (cost_of_adding(self, a, part_b, size_weight) +
                    cost_of_adding(self, b, part_a, size_weight) <
                cost_of_adding(self, a, part_a, size_weight) +
                    cost_of_adding(self, b, part_b, size_weight)) {
                self->part_of_group[a] = part_b;
                self->part_of_group[b] = part_a;
                has_moved = true;
            }
            count_group(self, a, 1);
            count_group(self, b, 1);
        }
    }
    return has_moved;
}

/* Whether each part is within 2% and one group of its size. */
static bool are_sizes_fair(const placement *self) {
    double largest = 0, rows = (double)self->groups->starts[self->groups->count];
    for (int64_t group = 0; group < self->groups->count; group++)
        largest = FL_MAX(largest, size_of(self->groups, group));
    for (size_t part = 0; part < self->parts; part++)
        if (fabs(self->sizes[part] - self->shares[part] * rows) >
            0.02 * self->shares[part] * rows + largest)
            return false;
    return true;
}

/* A class that is too small to share favours the largest part, so sizes may have to count more. */
static void settle(placement *self) {
    for (int weight = 1; weight <= MOST_SIZE_WEIGHT; weight *= 4) {
        for (int pass = 0; pass < MOST_PASSES; pass++)
            if (!place_all(self, weight) && !swap_pairs(self, weight))
                break;
        if (are_sizes_fair(self))
            return;
    }
}

static void fill_empty_parts(placement *self) {
    int64_t turn = self->groups->count;
    for (size_t part = 0; part < self->parts; part++) {
        while (self->shares[part] > 0 && !self->group_counts[part] && turn > 0) {
            int64_t group = self->turns[--turn].row;
            if (self->group_counts[self->part_of_group[group]] < 2)
                continue;
            count_group(self, group, -1);
            self->part_of_group[group] = (uint32_t)part;
            count_group(self, group, 1);
        }
    }
}

fl_status fl_partition_groups(const fl_groups *groups, const fl_groups *classes,
                              const double *shares, size_t parts, uint64_t seed, uint32_t *part_of,
                              fl_error *err) {
    size_t count = (size_t)groups->count;
    size_t entries = classes->count ? (size_t)classes->starts[classes->count] : 0;
    placement self = {groups,
                      classes,
                      shares,
                      parts,
                      .holdings = fl_alloc(entries, sizeof(holding)),
                      .starts = fl_alloc_zeroed(count + 1, sizeof(int64_t)),
                      .ends = fl_alloc(count, sizeof(int64_t)),
                      .turns = fl_alloc(count, sizeof(fl_keyed_row)),
                      .part_of_group = fl_alloc(count, sizeof(uint32_t)),
                      .counts = fl_alloc_zeroed((size_t)classes->count, parts * sizeof(double)),
                      .sizes = fl_alloc_zeroed(parts, sizeof(double)),
                      .group_counts = fl_alloc_zeroed(parts, sizeof(int64_t))};
    int64_t *group_of = fl_alloc((size_t)groups->starts[count], sizeof *group_of);
    void *const blocks[] = {self.holdings, self.starts,        self.ends,
                            self.turns,    self.part_of_group, self.counts,
                            self.sizes,    self.group_counts,  group_of};
    bool has_memory = true;
    for (size_t i = 0; i < FL_COUNT(blocks); i++)
        has_memory &= blocks[i] != NULL;
    if (has_memory) {
        find_holdings(&self, group_of);
        choose_turns(&self, seed);
        settle(&self);
        fill_empty_parts(&self);
        for (int64_t row = 0; row < groups->starts[count]; row++)
            part_of[row] = self.part_of_group[group_of[row]];
    }
    for (size_t i = 0; i < FL_COUNT(blocks); i++)
        fl_free(blocks[i]);
    return has_memory ? FL_OK : fl_fail_memory(err);
}
