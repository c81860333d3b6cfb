#include "sources/text/pack_plan.h"

#include "base/memory.h"

/* Four levels of 64 hold 2^24 numbers. */
#define LEVELS 4

/* A set of numbers, in which a bit of each level says that a word of the one below is not 0. */
typedef struct number_set {
    uint64_t *levels[LEVELS];
} number_set;

typedef struct planner {
    const int64_t *lengths;
    int64_t count, row_length;
    int64_t *bin_of; /* for each document with a rest; a bin is a row of rests */
    int64_t bin_count;
    int64_t *sorted; /* the documents with a rest */
    int64_t rest_count;
    /* The bins that have the same room form a stack. */
    number_set rooms;
    int64_t *tops;  /* by room */
    int64_t *below; /* by bin */
} planner;

static void set_add(number_set *set, uint64_t number) {
    for (int level = 0; level < LEVELS; level++, number /= 64)
        set->levels[level][number / 64] |= UINT64_C(1) << number % 64;
}

static void set_remove(number_set *set, uint64_t number) {
    for (int level = 0; level < LEVELS; level++, number /= 64)
        if ((set->levels[level][number / 64] &= ~(UINT64_C(1) << number % 64)) != 0)
            break;
}

/* The least member from `number` on, or -1. */
static int64_t set_next(const number_set *set, uint64_t number) {
    for (int level = 0; level < LEVELS; level++, number = number / 64 + 1) {
        uint64_t later = set->levels[level][number / 64] >> number % 64;
        if (!later)
            continue;
        number += (uint64_t)__builtin_ctzll(later);
        while (level-- > 0)
            number = number * 64 + (uint64_t)__builtin_ctzll(set->levels[level][number]);
        return (int64_t)number;
    }
    return -1;
}

static int64_t rest_of(const planner *self, int64_t document) {
    return self->lengths[document] % self->row_length;
}

/* A counting sort, longest first, which borrows `tops`. */
static void sort_rests(planner *self) {
    int64_t *places = self->tops;
    for (int64_t i = 0; i < self->count; i++)
        places[rest_of(self, i)]++;
    for (int64_t rest = self->row_length - 1; rest > 0; rest--) {
        int64_t equals = places[rest];
        places[rest] = self->rest_count;
        self->rest_count += equals;
    }
    for (int64_t i = 0; i < self->count; i++)
        if (rest_of(self, i))
            self->sorted[places[rest_of(self, i)]++] = i;
    for (int64_t room = 0; room < self->row_length; room++)
        self->tops[room] = -1;
}

static void fill_bins(planner *self) {
    for (int64_t i = 0; i < self->rest_count; i++) {
        int64_t rest = rest_of(self, self->sorted[i]), bin;
        int64_t room = set_next(&self->rooms, (uint64_t)rest);
        if (room < 0) {
            bin = self->bin_count++;
            room = self->row_length;
        } else {
            bin = self->tops[room];
            if ((self->tops[room] = self->below[bin]) < 0)
                set_remove(&self->rooms, (uint64_t)room);
        }
        self->bin_of[self->sorted[i]] = bin;
        room -= rest;
        self->below[bin] = self->tops[room];
        self->tops[room] = bin;
        set_add(&self->rooms, (uint64_t)room);
    }
}

static fl_status list_pieces(planner *self, fl_pack_plan *plan, fl_error *err) {
    int64_t whole_rows = 0;
    for (int64_t i = 0; i < self->count; i++) {
        whole_rows += self->lengths[i] / self->row_length;
        plan->tokens += self->lengths[i];
    }
    plan->starts = fl_alloc((size_t)(whole_rows + self->bin_count) + 1, sizeof *plan->starts);
    plan->pieces = fl_alloc((size_t)(whole_rows + self->rest_count), sizeof *plan->pieces);
    if (!plan->starts || !plan->pieces)
        return fl_fail_memory(err);

    /* Until a bin's row has begun, this is minus its pieces; then, where its next piece goes. */
    int64_t *places = self->below, used = 0;
    for (int64_t bin = 0; bin < self->bin_count; bin++)
        places[bin] = 0;
    for (int64_t i = 0; i < self->rest_count; i++)
        places[self->bin_of[self->sorted[i]]]--;
    for (int64_t i = 0; i < self->count; i++) {
        int64_t start = 0;
        for (; self->lengths[i] - start >= self->row_length; start += self->row_length) {
            plan->starts[plan->rows++] = used;
            plan->pieces[used++] = (fl_document_part){i, start};
        }
        if (start == self->lengths[i])
            continue;
        int64_t *place = &places[self->bin_of[i]];
        if (*place < 0) {
            plan->starts[plan->rows++] = used;
            used -= *place;
            *place += used;
        }
        plan->pieces[(*place)++] = (fl_document_part){i, start};
    }
    plan->starts[plan->rows] = used;
    return FL_OK;
}

fl_status fl_plan_packing(const int64_t *lengths, int64_t count, int64_t row_length,
                          fl_pack_plan *out, fl_error *err) {
    *out = (fl_pack_plan){0};
    planner self = {.lengths = lengths, .count = count, .row_length = row_length};
    self.bin_of = fl_alloc((size_t)count, sizeof *self.bin_of);
    self.sorted = fl_alloc_zeroed((size_t)count, sizeof *self.sorted);
    self.below = fl_alloc((size_t)count, sizeof *self.below);
    self.tops = fl_alloc_zeroed((size_t)row_length, sizeof *self.tops);
    bool has_memory = self.bin_of && self.sorted && self.below && self.tops;
    for (int level = 0; level < LEVELS; level++) {
        size_t words = ((size_t)row_length >> 6 * (level + 1)) + 2;
        has_memory &= (self.rooms.levels[level] = fl_alloc_zeroed(words, 8)) != NULL;
    }
    if (has_memory) {
        sort_rests(&self);
        fill_bins(&self);
    }
    fl_status status = has_memory ? list_pieces(&self, out, err) : fl_fail_memory(err);
    for (int level = 0; level < LEVELS; level++)
        fl_free(self.rooms.levels[level]);
    fl_free(self.tops);
    fl_free(self.below);
    fl_free(self.sorted);
    fl_free(self.bin_of);
    return status;
}

fl_status fl_plan_windows(const int64_t *lengths, int64_t count, int64_t row_length,
                          fl_pack_plan *out, fl_error *err) {
    *out = (fl_pack_plan){0};
    for (int64_t i = 0; i < count; i++)
        out->tokens += lengths[i];
    size_t most_rows = (size_t)(out->tokens / row_length) + 1;
    out->starts = fl_alloc(most_rows + 1, sizeof *out->starts);
    out->pieces = fl_alloc(most_rows + (size_t)count, sizeof *out->pieces);
    if (!out->starts || !out->pieces)
        return fl_fail_memory(err);
    int64_t used = 0, room = 0;
    for (int64_t i = 0; i < count; i++) {
        for (int64_t start = 0, taken; start < lengths[i]; start += taken, room -= taken) {
            if (!room) {
                out->starts[out->rows++] = used;
                room = row_length;
            }
            out->pieces[used++] = (fl_document_part){i, start};
            taken = FL_MIN(room, lengths[i] - start);
        }
    }
    out->starts[out->rows] = used;
    return FL_OK;
}

void fl_pack_plan_free(fl_pack_plan *plan) {
    fl_free(plan->starts);
    fl_free(plan->pieces);
    *plan = (fl_pack_plan){0};
}
